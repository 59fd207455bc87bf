//! `report --functions`: the functions that are listed, and their JSON.

use std::cmp::Reverse;
use std::ops::AddAssign;

use heaplapse_analysis::{Frame, Function, Listing, Metric, Recording, Result, Usage};
use serde_json::{Map, Number, Value, json};

use super::Args;
use crate::json::FrameJson;

/// An amount for each of [`Functions::metrics`].
#[derive(Clone, Default)]
pub(super) struct Amounts(Vec<i128>);

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.0.resize(other.0.len(), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(sum, amount)| *sum += amount);
    }
}

impl Amounts {
    fn get(&self, at: usize) -> i128 {
        self.0.get(at).copied().unwrap_or(0)
    }

    /// Of the metric of `--sort`.
    pub(super) fn sorted_by(&self) -> i128 {
        self.get(0)
    }
}

pub(super) struct Functions<'a> {
    /// Callers and callees are largest first.
    pub(super) all: Vec<Function<'a, Amounts>>,
    /// Over all sites.
    pub(super) whole: Amounts,
    /// That of `--sort` is first.
    metrics: Vec<Metric>,
    unknown: Vec<Metric>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(args: &Args, recording: &'a Recording, heap: &Usage) -> Result<Self> {
        let others = Metric::listed(Listing::Sites).filter(|metric| args.json && *metric != args.sort);
        let metrics: Vec<_> = [args.sort].into_iter().chain(others).collect();
        let (mut whole, mut unknown) = (Amounts::default(), metrics.clone());
        let sites = heap.sites.iter().map(|site| {
            let figures = heap.site_figures(site);
            unknown.retain(|metric| metric.amount(&figures).is_none());
            let amounts =
                Amounts(metrics.iter().map(|metric| metric.amount(&figures).unwrap_or(0)).collect());
            whole += &amounts;
            (site.stack, amounts)
        });
        let folding = args.fold.folding();
        let mut all = recording.functions(sites, (!args.full).then_some(&folding))?;
        for calls in all.iter_mut().flat_map(|function| [&mut function.callers, &mut function.callees]) {
            calls.sort_by_key(|(_, amounts)| Reverse(amounts.sorted_by()));
        }
        Ok(Self { all, whole, metrics, unknown })
    }

    /// The `count` with the largest totals, and the `count` with most of their own, largest total first.
    /// Totals alone would list only the outer frames that all stacks share.
    pub(super) fn largest(&self, count: usize) -> Vec<&Function<'a, Amounts>> {
        let mut places: Vec<usize> = (0..self.all.len()).collect();
        let (own, total) =
            (|at: usize| self.all[at].own.sorted_by(), |at: usize| self.all[at].total.sorted_by());
        places.sort_by_key(|&at| Reverse(own(at)));
        let mut chosen: Vec<_> = places.iter().copied().take(count).filter(|&at| own(at) > 0).collect();
        // A caller was met after its callees.
        let by_total = |&at: &usize| (Reverse(total(at)), own(at), Reverse(at));
        places.sort_by_key(by_total);
        chosen.extend(places.into_iter().take(count));
        chosen.sort_by_key(by_total);
        chosen.dedup();
        chosen.into_iter().map(|at| &self.all[at]).collect()
    }

    pub(super) fn is_known(&self, metric: Metric) -> bool {
        !self.unknown.contains(&metric)
    }

    pub(super) fn json(&self, count: usize) -> impl Iterator<Item = Value> {
        self.largest(count).into_iter().map(|function| {
            let calls = |calls: &[(usize, Amounts)]| -> Value {
                let call = |(at, amounts): &(usize, Amounts)| {
                    let mut call = identity(self.all[*at].frame);
                    call.extend(self.counters(amounts));
                    call
                };
                calls.iter().map(call).collect()
            };
            let mut row = Value::from(identity(function.frame));
            row["own"] = self.counters(&function.own).into();
            row["total"] = self.counters(&function.total).into();
            row["callers"] = calls(&function.callers);
            row["callees"] = calls(&function.callees);
            row
        })
    }

    fn counters(&self, amounts: &Amounts) -> Map<String, Value> {
        let counter = |(at, metric): (usize, &Metric)| {
            let amount = self.is_known(*metric).then(|| Number::from_i128(amounts.get(at)));
            (metric.key().to_owned(), json!(amount))
        };
        self.metrics.iter().enumerate().map(counter).collect()
    }
}

/// The keys of a frame, but for its line.
fn identity(frame: Frame) -> Map<String, Value> {
    let mut keys = json!(FrameJson(frame)).as_object_mut().map(std::mem::take).unwrap_or_default();
    keys.shift_remove("line");
    keys
}
