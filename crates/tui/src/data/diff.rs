//! The Diff tab's rows. Processes and threads differ from run to run, so only names narrow the older one.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::diff::{Diff, Sides, SiteGroup};
use heaplapse_analysis::{Counters, Figures, Frame, Metric, Point, Recording, Scope, ThreadChoice, Traffic};
use heaplapse_format::StackId;

use super::calltree::{CallTree, Layout, Shape, Weight};
use super::metrics::Remains;
use super::{Answer, Data, Query};
use crate::state::State;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum DiffPane {
    #[default]
    Sites,
    Flame,
    Sizes,
    Io,
}

impl DiffPane {
    pub(crate) const ALL: [Self; 4] = [Self::Sites, Self::Flame, Self::Sizes, Self::Io];
}

/// A line of the user's code that has a changed stack, with the figures of all its stacks.
pub(crate) struct ChangedSite {
    /// The stack that changed most, and whether it is the older recording's.
    pub(crate) stack: StackId,
    pub(crate) gone: bool,
    pub(crate) counters: Sides<Counters>,
    figures: Sides<Figures>,
}

impl ChangedSite {
    pub(crate) fn amounts(&self, metric: Metric) -> Sides<u64> {
        self.figures.map(|figures| metric.weight(&figures))
    }
}

const COMPARING: Query = Query::new("comparing the recordings").large();

/// A line's name and place, and its traffic.
type IoLineChange = (String, Sides<Traffic>);

impl Data {
    pub(crate) fn recordings(&self) -> Option<Sides<&Recording>> {
        self.base.as_ref().map(|old| Sides { old, new: &self.recording })
    }

    pub(crate) fn both_have_scans(&self) -> bool {
        self.recording.has_scans() && self.base.as_ref().is_some_and(Recording::has_scans)
    }

    pub(crate) fn recording_of(&self, site: &ChangedSite) -> &Recording {
        self.base.as_ref().filter(|_| site.gone).unwrap_or(&self.recording)
    }

    /// A mark stands for the older recording's of the same name and number, if it has one.
    fn times_in(&self, base: &Recording, scope: &Scope) -> (Option<u64>, Option<u64>) {
        let times = |scope: &Scope| (scope.from_ns, scope.to_ns);
        if let Some(first) = self.first_scopes.as_ref().filter(|first| times(&first.new) == times(scope)) {
            return times(&first.old);
        }
        let in_base = |ns| {
            let mark = self.recording.marks().iter().find(|mark| mark.at_ns == ns);
            mark.and_then(|mark| base.find_mark(&mark.label()).ok()).map_or(ns, |mark| mark.at_ns)
        };
        (scope.from_ns.map(in_base), scope.to_ns.map(in_base))
    }

    /// A pid stands for the older recording's processes with the same program, and a tid for its threads of that name.
    fn scopes(&self, base: &Recording, scope: &Scope) -> Sides<Scope> {
        let mut old = scope.clone();
        (old.from_ns, old.to_ns) = self.times_in(base, scope);
        if let Some(pid) = old.pid.take() {
            let chosen: Vec<_> =
                self.recording.processes().iter().filter(|process| process.pid == pid).collect();
            let program =
                |command: &[String]| command.first().map(|path| crate::text::file_name(path).to_owned());
            let alike = (0..).zip(base.processes()).filter(|(_, process)| {
                chosen.iter().any(|chosen| program(&chosen.command) == program(&process.command))
            });
            old.processes = Some(alike.map(|(id, _)| heaplapse_format::ProcessId(id)).collect());
        }
        if let Some(ThreadChoice::NameOrTid(name)) = &mut old.thread {
            let thread = self.recording.threads().iter().find(|thread| name.parse() == Ok(thread.tid));
            thread.into_iter().for_each(|thread| name.clone_from(&thread.name));
        }
        Sides { old, new: scope.clone() }
    }

    /// Like `diff`, it counts what processes held when they ended.
    pub(crate) fn diff_remains(&self, state: &State) -> Remains {
        let scope = state.scope();
        let both_exit =
            self.base.iter().chain([&self.recording]).all(|recording| recording.ends_at_exit(&scope));
        if both_exit { Remains::AtExit } else { Remains::AtEnd }
    }

    pub(crate) fn diff(&self, scope: &Scope) -> Answer<Arc<Option<Diff>>> {
        self.ask(COMPARING, scope.clone(), |data, scope| {
            let Some(recordings) = data.recordings() else { return Ok(None) };
            Ok(Some(Diff::with_suppressions(
                recordings,
                data.scopes(recordings.old, scope).as_ref(),
                &data.suppressions,
            )?))
        })
    }

    pub(crate) fn changed_sites(&self, state: &State) -> Answer<Arc<Vec<ChangedSite>>> {
        self.ask(COMPARING, (state.scope(), state.diff.metric), |data, (scope, metric)| {
            let diff = data.diff(scope)?;
            let (Some(diff), Some(recordings)) = (&*diff, data.recordings()) else { return Ok(Vec::new()) };
            let row = |line: SiteGroup| ChangedSite {
                stack: line.largest.stack(recordings).1,
                gone: line.largest.stacks.new.is_empty(),
                counters: line.counters,
                figures: line.figures(),
            };
            let mut rows: Vec<_> =
                diff.changed_groups(recordings, &data.folding).into_iter().map(row).collect();
            rows.sort_by_key(|site| {
                Reverse(metric.map(|metric| site.amounts(metric).change().unsigned_abs()))
            });
            Ok(rows)
        })
    }

    /// The lines whose I/O changed, each with its name and place.
    pub(crate) fn changed_io_lines(&self, state: &State) -> Answer<Arc<Vec<IoLineChange>>> {
        self.ask(COMPARING, state.scope(), |data, scope| {
            let diff = data.diff(scope)?;
            let (Some(diff), Some(recordings)) = (&*diff, data.recordings()) else { return Ok(Vec::new()) };
            let lines =
                diff.io_lines(recordings, &data.folding).into_iter().filter(|line| line.traffic.differ());
            let name = |frame: Frame| format!("{}  {}", frame.short_name(), frame.place());
            Ok(lines.map(|line| (line.frame.map_or("[no stack]".into(), name), line.traffic)).collect())
        })
    }

    /// A stack is as wide as the larger of its two amounts, so that what is gone shows too.
    pub(crate) fn diff_tree(&self, state: &State) -> Answer<Arc<CallTree>> {
        let key = (state.scope(), state.diff.metric.unwrap_or(Metric::PeakBytes), state.whole_names);
        self.ask(COMPARING, key, |data, &(ref scope, metric, whole)| {
            let diff = data.diff(scope)?;
            let sites = diff.iter().flat_map(|diff| &diff.sites).collect::<Vec<_>>();
            let stacks = sites.iter().filter_map(|site| Some(site.stack(data.recordings()?)));
            let shape = Shape::new(stacks, &data.folding, Layout { bottom_up: false, whole });
            Ok(CallTree::new(shape.with_sources(&data.sources).into(), |site| {
                let amounts = sites[site].figures().map(|figures| metric.weight(&figures));
                let change = if sites[site].changed { amounts.change() } else { 0 };
                Weight { amount: amounts.old.max(amounts.new), change }
            }))
        })
    }

    /// Both runs' timelines, each over its part of as many cells as the longer one gets.
    pub(crate) fn diff_timelines(&self, state: &State, columns: u16) -> Answer<Arc<Sides<Vec<Point>>>> {
        self.ask(Query::new("drawing the chart"), (state.scope(), columns), |data, &(ref scope, columns)| {
            let Some(recordings) = data.recordings() else { return Ok(Sides::default()) };
            let scopes = data.scopes(recordings.old, scope);
            let spans =
                Sides { old: recordings.old.span_ns(&scopes.old), new: recordings.new.span_ns(&scopes.new) };
            let longest = spans.old.end.max(spans.new.end).saturating_sub(spans.new.start).max(1);
            let timeline = |recording: &Recording, scope, span: std::ops::Range<u64>| {
                let share = (span.end - span.start) as f64 / longest as f64;
                let cells = ((share * f64::from(columns)).round() as usize).max(1);
                let points = recording.timeline(scope, cells)?;
                Answer::Ok(
                    (0..cells).filter_map(|cell| points.get(cell * points.len() / cells).copied()).collect(),
                )
            };
            Ok(Sides {
                old: timeline(recordings.old, &scopes.old, spans.old)?,
                new: timeline(recordings.new, &scopes.new, spans.new)?,
            })
        })
    }
}
