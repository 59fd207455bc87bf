//! A comparison of two folders in words, and as JSON.

use heaplapse_analysis::Metric;
use serde_json::{Map, Value, json};

use crate::Comparison;
use crate::comparison::{Change, Verdict, sample};
use crate::math::RunsNeeded;
use crate::metric::percent;
use crate::run::Run;

/// The change of one command, in words.
#[non_exhaustive]
pub struct ChangeTable {
    pub command: String,
    /// Old and new.
    pub runs: [usize; 2],
    /// The old mean, the new mean, the change, its 95% interval, and whether it is noise.
    pub rows: Vec<(Metric, [String; 5])>,
    /// One for each rule.
    pub verdicts: Vec<&'static str>,
    /// Compares two typical runs.
    pub diff_command: String,
}

impl Change {
    fn cells(&self) -> [String; 5] {
        let (total, old, change) = (self.total, self.old.value, self.change.value);
        let relative = |change: f64| match change {
            0.0 => "0".into(),
            _ if old == 0.0 || change.abs() < 1e-4 * old => total.show_change(change),
            _ => format!("{}{}", if change < 0.0 { '-' } else { '+' }, percent(change.abs() / old)),
        };
        let (interval, mark) = match self.change.interval {
            Err(RunsNeeded(runs)) => (format!("needs {runs} runs each"), ""),
            Ok([low, high]) if low == high => ("exact".into(), if change == 0.0 { "" } else { "changed" }),
            Ok([low, high]) => (
                format!("{} to {}", relative(low), relative(high)),
                if self.is_beyond_noise() == Some(true) { "changed" } else { "noise" },
            ),
        };
        [total.show(old), total.show(self.new.value), relative(change), interval, mark.into()]
    }

    fn json(&self) -> Value {
        json!({
            "old": self.old.value,
            "new": self.new.value,
            "change": self.change.value,
            "ci95": self.change.interval.ok(),
            "beyond_noise": self.is_beyond_noise(),
        })
    }
}

impl Verdict {
    pub(crate) fn sentence(self) -> &'static str {
        match self {
            Self::Holds => "held.",
            Self::WithinNoise => {
                "held: the means break it, but noise could explain that. More runs would tell."
            }
            Self::Broken => "is BROKEN, by more than the noise.",
        }
    }
}

impl Comparison<'_> {
    /// One for each command.
    pub fn tables(&self) -> impl Iterator<Item = ChangeTable> {
        self.pairs.iter().map(|pair| ChangeTable {
            command: pair.key.clone(),
            runs: pair.runs.each_ref().map(Vec::len),
            rows: pair.changes.iter().map(|change| (change.total, change.cells())).collect(),
            verdicts: pair.verdicts.iter().map(|verdict| verdict.sentence()).collect(),
            diff_command: {
                let [old, new] = pair.typical(self.rules);
                new.diff_command(old)
            },
        })
    }

    /// What was left out, and why.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn rules_with<V: PartialEq>(&self, verdicts: &[V], wanted: V) -> Vec<String> {
        let judged = self.rules.iter().zip(verdicts);
        judged.filter(|&(_, verdict)| *verdict == wanted).map(|(rule, _)| rule.to_string()).collect()
    }

    /// The object of `diff --json`, but for its `sites`.
    pub fn json(&self) -> Value {
        let means = |runs: &[&Run]| -> Map<String, Value> {
            let mean = |total| {
                let is_spoiled = self.pairs.iter().any(|pair| pair.mismatch.spoils(total));
                if is_spoiled { None } else { sample(runs, total).map(|sample| sample.mean().value) }
            };
            Metric::ALL.iter().map(|&total| (total.key().into(), json!(mean(total)))).collect()
        };
        let groups = self.pairs.iter().map(|pair| {
            let changes: Map<String, Value> =
                pair.changes.iter().map(|c| (c.total.key().into(), c.json())).collect();
            let [old, new] = pair.typical(self.rules).map(Run::name);
            json!({
                "key": pair.key,
                "runs": {"old": pair.runs[0].len(), "new": pair.runs[1].len()},
                "changes": changes,
                "typical": {"old": old, "new": new},
                "broken": self.rules_with(&pair.verdicts, Verdict::Broken),
                "within_noise": self.rules_with(&pair.verdicts, Verdict::WithinNoise),
            })
        });
        let newcomers = self.newcomers.iter().map(|newcomer| {
            json!({
                "key": newcomer.key,
                "runs": newcomer.runs,
                "broken": self.rules_with(&newcomer.verdicts, Some(Verdict::Broken)),
                "within_noise": self.rules_with(&newcomer.verdicts, Some(Verdict::WithinNoise)),
            })
        });
        json!({
            "schema": 1,
            "totals": {"old": means(&self.runs[0]), "new": means(&self.runs[1])},
            "groups": groups.collect::<Value>(),
            "new_commands": newcomers.collect::<Value>(),
            "broken": self.broken().iter().map(ToString::to_string).collect::<Value>(),
            "notes": self.notes,
        })
    }
}
