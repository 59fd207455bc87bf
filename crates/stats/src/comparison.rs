//! Two sets of runs: how each total changed, and whether by more than the noise.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use heaplapse_analysis::Listing;
use heaplapse_analysis::diff::{Mismatch, Rule};

use crate::math::sample::{RUNS_FOR_MEAN, Sample};
use crate::math::{Estimate, RunsNeeded};
use crate::metric::Metric;
use crate::run::{self, Run};
use crate::{Error, Runs, grouping, words};

/// The answer of `heaplapse diff` for two folders.
pub struct Comparison<'a> {
    /// One, unless both sets hold several commands.
    pub(crate) pairs: Vec<Pair<'a>>,
    pub(crate) newcomers: Vec<Newcomer>,
    /// All runs that count, old and new.
    pub(crate) runs: [Vec<&'a Run>; 2],
    pub(crate) rules: &'a [Rule],
    pub(crate) notes: Vec<String>,
}

/// The old and the new runs of one command.
pub(crate) struct Pair<'a> {
    pub(crate) key: String,
    pub(crate) runs: [Vec<&'a Run>; 2],
    pub(crate) mismatch: Mismatch,
    pub(crate) changes: Vec<Change>,
    /// One for each rule.
    pub(crate) verdicts: Vec<Verdict>,
}

/// A command that only the new runs have.
pub(crate) struct Newcomer {
    pub(crate) key: String,
    pub(crate) runs: usize,
    /// One for each rule, and `None` for a rule on a change.
    pub(crate) verdicts: Vec<Option<Verdict>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Change {
    pub(crate) total: Metric,
    pub(crate) old: Estimate,
    pub(crate) new: Estimate,
    pub(crate) change: Estimate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Holds,
    /// The means break the rule, but noise could explain that.
    WithinNoise,
    Broken,
}

pub(crate) fn sample(runs: &[&Run], total: Metric) -> Option<Sample> {
    Sample::new(runs.iter().filter_map(|run| run.value(total)))
}

impl<'a> Comparison<'a> {
    /// A rule that the runs are too few to judge, or that holds only for a part of them, is an error,
    /// never a pass.
    pub fn new(old: &'a Runs, new: &'a Runs, rules: &'a [Rule]) -> Result<Self, Error> {
        let mut notes = [old.warnings(), new.warnings()].concat();
        let exit = old.all[0].exit();
        // Some programs end with 1 when all is well.
        let same_exit =
            old.all.iter().chain(&new.all).all(|run| run.exit() == exit) && exit.parse::<i32>().is_ok();
        let mut counted = |side: &str, runs: &'a Runs| {
            let (good, failed): (Vec<&Run>, Vec<&Run>) =
                runs.all.iter().partition(|run| same_exit || run.failure().is_none());
            let reasons =
                failed.iter().map(|run| format!("{} ({})", run.name(), run.failure().unwrap_or_default()));
            let reasons = words::list(reasons, 3);
            if good.is_empty() {
                return Err(Error(format!("none of the {side} runs succeeded: {reasons}")));
            }
            if !failed.is_empty() {
                notes.push(format!("Left out of the {side} runs: {reasons}."));
            }
            Ok(good)
        };
        let runs = [counted("old", old)?, counted("new", new)?];
        let (pairs, lone) = pair_up(&runs, &mut notes);
        let pairs: Vec<_> = pairs.into_iter().map(|runs| Pair::new(runs, rules)).collect::<Result<_, _>>()?;
        for Pair { key, mismatch, .. } in &pairs {
            notes.extend(mismatch.note().map(|note| format!("{key}: {note} {}.", mismatch.remedy())));
        }
        let newcomers =
            lone.iter().map(|runs| Newcomer::new(runs, rules, &mut notes)).collect::<Result<_, _>>()?;
        let comparison = Self { pairs, newcomers, runs, rules, notes };
        // A total that is too high in a part of the runs is too high.
        if !comparison.broken().iter().any(|rule| rule.is_upper_limit()) {
            for rule in rules {
                if let Some(doubt) = doubt(old, new, rule) {
                    return Err(Error(format!("cannot judge '{rule}': {doubt}")));
                }
            }
        }
        Ok(comparison)
    }

    /// The rules that did not hold, by more than the noise.
    pub fn broken(&self) -> Vec<&'a Rule> {
        let is_broken = |at: &usize| {
            self.pairs.iter().any(|pair| pair.verdicts[*at] == Verdict::Broken)
                || self.newcomers.iter().any(|newcomer| newcomer.verdicts[*at] == Some(Verdict::Broken))
        };
        (0..self.rules.len()).filter(is_broken).map(|at| &self.rules[at]).collect()
    }

    /// A typical old and new recording, whose sites can explain the change: of a command that broke a
    /// rule, if one did.
    pub fn typical(&self) -> [&'a Path; 2] {
        let culprit = self.pairs.iter().find(|pair| pair.verdicts.contains(&Verdict::Broken));
        culprit.unwrap_or(&self.pairs[0]).typical(self.rules).map(|run| run.file.as_path())
    }
}

fn command_of(run: &Run) -> (&str, Option<&[String]>) {
    (run.program(), run.summary.header.command.get(1..))
}

/// What the runs leave out, which may be just what breaks `rule`.
fn doubt(old: &Runs, new: &Runs, rule: &Rule) -> Option<String> {
    let mut old_exits: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for run in &old.all {
        old_exits.entry(command_of(run)).or_default().insert(run.exit());
    }
    let any_exit: BTreeSet<String> = old_exits.values().flatten().cloned().collect();
    let is_new = |run: &&Run| !old_exits.get(&command_of(run)).unwrap_or(&any_exit).contains(&run.exit());
    let failed: Vec<String> = (new.all.iter().filter(is_new))
        .filter_map(|run| Some(format!("{} ({})", run.name(), run.failure()?)))
        .collect();
    if !failed.is_empty() {
        let (count, all, named) = (failed.len(), new.all.len(), words::list(failed, 3));
        return Some(format!("{count} of {all} new runs failed as no old one did: {named}"));
    }
    // Whatever the other side lacks too, the part that is missing here may be the one that matters.
    let judged = if rule.is_relative() { vec![new, old] } else { vec![new] };
    for runs in judged {
        if let Some(skipped) = runs.warnings().first() {
            return Some(skipped.clone());
        }
        if let Some(run) = runs.all.iter().find(|run| !run.summary.is_whole()) {
            return Some(format!("{} lacks a part", run.name()));
        }
    }
    // The recorded programs match each other whatever they are called.
    let key = |run: &Run, name: &String| (name != run.program()).then(|| name.clone());
    let unseen_in_old: BTreeSet<_> = (old.all.iter())
        .flat_map(|run| run.summary.gaps.unseen_programs.iter().map(move |name| key(run, name)))
        .collect();
    new.all.iter().filter(|_| rule.metric().is_of_heap()).find_map(|run| {
        let name =
            run.summary.gaps.unseen_programs.iter().find(|name| !unseen_in_old.contains(&key(run, name)))?;
        Some(format!("{} could not see the heap of {name}", run.name()))
    })
}

/// The difference between two commands is no noise, so each is compared with itself where that can be done.
/// With the pairs come the runs of each command that is new and must be judged by itself.
fn pair_up<'a>(
    runs: &[Vec<&'a Run>; 2],
    notes: &mut Vec<String>,
) -> (Vec<[Vec<&'a Run>; 2]>, Vec<Vec<&'a Run>>) {
    let mut commands: BTreeMap<_, [Vec<&Run>; 2]> = BTreeMap::new();
    for (side, runs) in runs.iter().enumerate() {
        for &run in runs {
            commands.entry(command_of(run)).or_default()[side].push(run);
        }
    }
    let is_mixed = (0..2).any(|side| commands.values().filter(|pair| !pair[side].is_empty()).count() > 1);
    let (paired, lone): (Vec<_>, Vec<_>) =
        commands.into_values().partition(|pair| pair.iter().all(|runs| !runs.is_empty()));
    let added = lone.iter().map(|[_, new]| new.clone()).filter(|new| !new.is_empty());
    if !paired.iter().any(|pair| pair.iter().all(|runs| runs.len() >= RUNS_FOR_MEAN)) {
        if is_mixed {
            notes.push(
                "The runs are of different commands, and the differences between those count as noise."
                    .into(),
            );
        }
        let enough = |new: &Vec<&Run>| (RUNS_FOR_MEAN..runs[1].len()).contains(&new.len());
        return (vec![runs.clone()], added.filter(enough).collect());
    }
    if !lone.is_empty() {
        let commands = lone.iter().map(|pair| grouping::pattern(&pair.concat()));
        notes.push(format!("Only in one folder, and not compared: {}.", words::list(commands, 3)));
    }
    (paired, added.collect())
}

impl Newcomer {
    fn new(runs: &[&Run], rules: &[Rule], notes: &mut Vec<String>) -> Result<Self, Error> {
        let key = grouping::pattern(runs);
        let mut verdict = |rule: &Rule| {
            if rule.is_relative() {
                return Ok(None);
            }
            let fail = |cause: String| Error(format!("cannot judge '{rule}' for {key}: {cause}"));
            let total = rule.metric();
            let new = sample(runs, total).ok_or_else(|| fail(format!("{} was not measured", total.key())))?;
            // A rule on a total looks at neither the old mean nor the change.
            let mean = new.mean();
            let verdict = Change { total, old: mean, new: mean, change: mean }.judge(rule).map_err(
                |RunsNeeded(needed)| fail(format!("it needs {needed} new runs, not {}", new.len())),
            )?;
            let mean = total.show(mean.value);
            notes.push(format!("For the new command {key}, at {mean}, {rule} {}", verdict.sentence()));
            Ok(Some(verdict))
        };
        let verdicts = rules.iter().map(&mut verdict).collect::<Result<_, _>>()?;
        Ok(Self { key, runs: runs.len(), verdicts })
    }
}

impl<'a> Pair<'a> {
    fn new(runs: [Vec<&'a Run>; 2], rules: &[Rule]) -> Result<Self, Error> {
        let key = grouping::pattern(&runs[1]);
        let change = |total: Metric| {
            let (old, new) = (sample(&runs[0], total)?, sample(&runs[1], total)?);
            Some(Change { total, old: old.mean(), new: new.mean(), change: new.change_from(&old) })
        };
        let mismatch = run::mismatch(&runs[0], &runs[1]);
        let mut changes: Vec<Change> = Metric::listed(Listing::Diff).filter_map(change).collect();
        let verdict = |rule: &Rule| {
            let fail = |cause: String| Error(format!("cannot judge '{rule}' for {key}: {cause}"));
            let change = changes.iter().find(|change| change.total == rule.metric());
            let change =
                change.ok_or_else(|| fail(format!("{} was not measured in both", rule.metric().key())))?;
            let verdict = change.judge(rule);
            if let Some(doubt) = mismatch.doubt(rule, verdict.is_ok_and(|verdict| verdict == Verdict::Broken))
            {
                return Err(fail(doubt));
            }
            verdict.map_err(|RunsNeeded(needed)| {
                let [old, new] = [0, 1].map(|side| sample(&runs[side], rule.metric()).map_or(0, |s| s.len()));
                fail(format!(
                    "telling a change from noise needs {needed} runs in each folder, not {old} and {new}"
                ))
            })
        };
        let verdicts = rules.iter().map(verdict).collect::<Result<_, _>>()?;
        changes.retain(|change| !mismatch.spoils(change.total));
        Ok(Self { key, runs, mismatch, changes, verdicts })
    }

    /// The runs nearest to the median of the first broken rule's total, or else of the peak.
    pub(crate) fn typical(&self, rules: &[Rule]) -> [&'a Run; 2] {
        let broken = rules.iter().zip(&self.verdicts).find(|&(_, &verdict)| verdict == Verdict::Broken);
        let total = broken.map_or(Metric::PeakBytes, |(rule, _)| rule.metric());
        self.runs.each_ref().map(|runs| {
            let median = sample(runs, total).map_or(0.0, |sample| sample.median());
            let distance = |run: &Run| run.value(total).map_or(f64::INFINITY, |value| (value - median).abs());
            runs.iter().fold(runs[0], |best, &run| if distance(run) < distance(best) { run } else { best })
        })
    }
}

impl Change {
    /// Whether the interval leaves out zero. It is unknown for too few runs.
    pub(crate) fn is_beyond_noise(&self) -> Option<bool> {
        self.change.interval.ok().map(|[low, high]| low > 0.0 || high < 0.0)
    }

    fn judge(&self, rule: &Rule) -> Result<Verdict, RunsNeeded> {
        let old = self.old.value;
        // The end of an interval that is kindest to the new runs.
        let kindest = |[low, high]: [f64; 2]| if rule.is_upper_limit() { low } else { high };
        let is_sure = if rule.is_relative() {
            let least = kindest(self.change.interval?);
            let moved = if rule.is_upper_limit() { least > 0.0 } else { least < 0.0 };
            // A rule can also demand a change, as `peak_bytes>-10%` does.
            if rule.is_broken(old, old) { rule.is_broken(old, old + least) } else { moved }
        } else {
            rule.is_broken(old, kindest(self.new.interval?))
        };
        Ok(match rule.is_broken(old, self.new.value) {
            false => Verdict::Holds,
            true if is_sure => Verdict::Broken,
            true => Verdict::WithinNoise,
        })
    }
}
