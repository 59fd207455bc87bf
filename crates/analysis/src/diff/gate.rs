//! Holds a diff against a `--fail-on` rule.

use heaplapse_format::Exit;

use super::{Diff, Rule, RuleError, Sides};
use crate::text;

const NOT_WHOLE: &str = "is cut short or damaged, or lacks a part";

/// How a rule fared.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    pub broken: bool,
    /// The new recording's total.
    pub total: f64,
    /// The total at which the rule starts to break.
    pub threshold: f64,
}

impl Diff {
    /// A rule on something that is not known is an error, since it must never pass unseen.
    pub fn check(&self, rule: &Rule) -> Result<Verdict, RuleError> {
        let Sides { old, new } = if self.mismatch.is_empty() {
            self.total(rule.metric())
        } else {
            self.others.map(|others| rule.metric().value(&others.figures))
        };
        let unknown = |side, has_scans| {
            let cause = match (rule.metric().needs_scan(), has_scans) {
                (false, _) => "",
                (true, false) => "; record it with --leaks",
                (true, true) => ": a process has no scan in this scope, and `heaplapse report` says why",
            };
            RuleError(format!("the {side} recording did not measure {}{cause}", rule.metric().key()))
        };
        let total = new.ok_or_else(|| unknown("new", self.others.new.has_scans))?;
        let old = if rule.is_relative() {
            old.ok_or_else(|| unknown("old", self.others.old.has_scans))?
        } else {
            0.0
        };
        let broken = rule.is_broken(old, total);
        if let Some(doubt) = self.mismatch.doubt(rule, broken) {
            return Err(RuleError(doubt));
        }
        // A total that is too high halfway through a run is too high.
        if let Some(doubt) = self.doubt(rule).filter(|_| !(broken && rule.is_upper_limit())) {
            return Err(RuleError(doubt));
        }
        if rule.is_relative() && !self.others.old.is_whole {
            return Err(RuleError(format!("the old recording {NOT_WHOLE}")));
        }
        Ok(Verdict { broken, total, threshold: rule.threshold(old) })
    }

    /// Why the new total may be lower than that of a whole run.
    fn doubt(&self, rule: &Rule) -> Option<String> {
        let Sides { old, new } = self.others;
        let stopped_early = match new.exit {
            Exit::Code(code) => code != 0,
            Exit::Signal(_) => true,
            exit => exit.was_running(),
        };
        if !new.is_whole {
            Some(format!("the new recording {NOT_WHOLE}"))
        } else if stopped_early && new.exit != old.exit {
            let (old, new) = (text::ending(old.exit), text::ending(new.exit));
            Some(format!("the new run did not end as the old one did ({new}, not {old})"))
        } else {
            let program = self.newly_unseen.first().filter(|_| rule.metric().is_of_heap())?;
            Some(format!("the new recording could not see the heap of {program}"))
        }
    }
}
