//! `--fail-on` rules: limits on a total, or on how far it may move.

use std::fmt;
use std::str::FromStr;

use crate::{Listing, Metric, Unit, units};

/// Reads the key of a total that two runs can be compared by.
impl FromStr for Metric {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let key = text.trim().to_lowercase().replace(['-', ' '], "_");
        Self::listed(Listing::Diff).find(|metric| metric.key() == key).ok_or_else(|| {
            let keys: Vec<_> = Self::listed(Listing::Diff).map(Self::key).collect();
            RuleError(format!("{:?} is not one of the totals: {}", text.trim(), keys.join(", ")))
        })
    }
}

/// A condition under which a comparison fails, such as `peak_bytes>+10%`. It prints as it was typed.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    text: String,
    metric: Metric,
    above: bool,
    or_equal: bool,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Total(f64),
    Change(f64),
    Percent(f64),
}

/// Why a rule can't be read or checked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RuleError(pub(super) String);

impl Rule {
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Whether it is a high value that breaks the rule, rather than a low one.
    pub fn is_upper_limit(&self) -> bool {
        self.above
    }

    /// Whether the old total plays a part.
    pub fn is_relative(&self) -> bool {
        !matches!(self.limit, Limit::Total(_))
    }

    /// The new total at which the rule starts to break.
    pub fn threshold(&self, old: f64) -> f64 {
        match self.limit {
            Limit::Total(total) => total,
            Limit::Change(change) => old + change,
            // In this order, whole percentages of whole numbers come out exact.
            Limit::Percent(percent) => old + old * percent / 100.0,
        }
    }

    pub fn is_broken(&self, old: f64, new: f64) -> bool {
        let threshold = self.threshold(old);
        // Every share of zero is zero, yet a total that stays there has not moved by any of them.
        let stays_zero = old == 0.0 && new == 0.0;
        match self.limit {
            Limit::Percent(percent) if stays_zero && percent != 0.0 => (percent < 0.0) == self.above,
            _ if new == threshold => self.or_equal,
            _ => (new > threshold) == self.above,
        }
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let fail = |cause: &str| RuleError(cause.to_owned());
        let Some(at) = text.find(['>', '<']) else {
            return Err(fail("it has no > or <; write it in quotes, as in 'peak_bytes>+10%'"));
        };
        let metric: Metric = text[..at].parse()?;
        let after_operator = &text[at + 1..];
        let limit = after_operator.strip_prefix('=').unwrap_or(after_operator).trim();
        let (sign, amount) = match limit.split_at_checked(1) {
            Some(("+", amount)) => (Some(1.0), amount.trim()),
            Some(("-", amount)) => (Some(-1.0), amount.trim()),
            _ => (None, limit),
        };
        if amount.contains(['>', '<']) {
            return Err(fail("it holds more than one comparison; give each its own --fail-on"));
        }
        if !amount.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return Err(fail("a number must follow the comparison, as in >+10%, >+1MiB or >1e6"));
        }
        let limit = match (amount.strip_suffix('%'), sign) {
            (Some(percent), Some(sign)) => {
                let number = percent.trim().parse::<f64>().ok().filter(|number| number.is_finite());
                Limit::Percent(sign * number.ok_or_else(|| fail(&format!("{amount:?} is not a percentage")))?)
            }
            (Some(_), None) => return Err(fail("a percentage is a change and needs its sign, as in >+10%")),
            (None, sign) => {
                let amount = parse_value(metric, amount).map_err(|error| fail(&error.to_string()))?;
                sign.map_or(Limit::Total(amount), |sign| Limit::Change(sign * amount))
            }
        };
        let (above, or_equal) = (text[at..].starts_with('>'), after_operator.starts_with('='));
        Ok(Self { text: text.to_owned(), metric, above, or_equal, limit })
    }
}

fn parse_value(metric: Metric, text: &str) -> Result<f64, units::ParseError> {
    Ok(match metric.unit() {
        Unit::Bytes => units::parse_size(text)? as f64,
        Unit::Count | Unit::Share => units::parse_count(text)? as f64,
        Unit::Seconds => units::parse_time(text)?.as_secs_f64(),
    })
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_break_just_past_their_limit() {
        for (text, old, holds, breaks) in [
            ("peak_bytes>+10%", 1000.0, 1100.0, 1101.0),
            ("peak_bytes>=+10%", 1000.0, 1099.0, 1100.0),
            (" Peak-Bytes > + 2.5 % ", 1000.0, 1025.0, 1026.0),
            ("leaked_bytes>+1MiB", 5.0, 1_048_581.0, 1_048_582.0),
            ("leaked_bytes>+1MB", 0.0, 1e6, 1e6 + 1.0),
            ("leaked_bytes>+0", 7.0, 7.0, 8.0),
            ("leaked_bytes>+10%", 0.0, 0.0, 1.0),
            ("leaked_bytes>=+10%", 0.0, 0.0, 1.0),
            ("allocations>1e6", 5e6, 1e6, 1e6 + 1.0),
            ("allocations>1M", 0.0, 1e6, 1e6 + 1.0),
            ("allocations<-50%", 100.0, 50.0, 49.0),
            ("allocations<=0", 100.0, 1.0, 0.0),
            ("peak_bytes>-10%", 1000.0, 900.0, 901.0),
            ("cpu_s>+500ms", 1.0, 1.5, 1.6),
        ] {
            let rule: Rule = text.parse().unwrap();
            assert!(!rule.is_broken(old, holds), "{text} at {holds}");
            assert!(rule.is_broken(old, breaks), "{text} at {breaks}");
            assert_eq!(rule.to_string(), text);
        }
    }

    #[test]
    fn a_rule_that_cannot_be_read_says_why() {
        for (text, cause) in [
            ("", "no > or <"),
            ("peak_bytes", "in quotes"),
            ("peak>+10%", "peak_bytes, leaked_bytes"),
            ("peak_bytes>", "a number must follow"),
            ("peak_bytes>+-1", "a number must follow"),
            ("peak_bytes>+nan%", "a number must follow"),
            ("peak_bytes>+1e999%", "not a percentage"),
            ("peak_bytes>+1,5%", "not a percentage"),
            ("peak_bytes>10%", "needs its sign"),
            ("peak_bytes>+1 parsec", "not a size"),
            ("peak_bytes>+10%,frees>1", "its own --fail-on"),
            ("peak_bytes>é", "a number must follow"),
        ] {
            let message = text.parse::<Rule>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
