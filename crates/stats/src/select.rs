//! Which runs are looked at: `--where`, `--since` and `--until`.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use heaplapse_analysis::units;
use heaplapse_format::Exit;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use crate::run::{FIELDS, Run, number};
use crate::{Error, words};

/// A `--where`, such as `host=node3`, `exit!=0` or `input_bytes>=1G`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub(crate) key: String,
    operator: &'static str,
    value: String,
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let split = text.find(['=', '!', '<', '>']).and_then(|at| {
            let operator =
                ["!=", "<=", ">=", "==", "=", "<", ">"].into_iter().find(|o| text[at..].starts_with(o))?;
            Some((text[..at].trim(), operator, text[at + operator.len()..].trim()))
        });
        let Some((key, operator, value)) = split.filter(|(key, ..)| !key.is_empty()) else {
            return Err(Error("expected KEY=VALUE, such as host=node3, exit!=0 or 'input_bytes>1G'".into()));
        };
        if operator.starts_with(['<', '>']) && number(value).is_none() {
            return Err(Error(format!("{operator} compares numbers, and {value:?} is not one")));
        }
        Ok(Self {
            key: key.into(),
            operator: if operator == "==" { "=" } else { operator },
            value: value.into(),
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}{}", self.key, self.operator, self.value)
    }
}

impl Condition {
    fn holds(&self, run: &Run) -> bool {
        let Some(text) = run.field(&self.key) else { return self.operator == "!=" };
        let order = || number(&text)?.partial_cmp(&number(&self.value)?);
        let equal = || {
            text.trim() == self.value
                || (is_exit(&self.key) && self.names_exit_of(run))
                || (order() == Some(Ordering::Equal) && !are_different_ids(&text, &self.value))
        };
        match self.operator {
            "=" => equal(),
            "!=" => !equal(),
            "<" => order().is_some_and(Ordering::is_lt),
            "<=" => order().is_some_and(Ordering::is_le),
            ">" => order().is_some_and(Ordering::is_gt),
            _ => order().is_some_and(Ordering::is_ge),
        }
    }

    fn names_exit_of(&self, run: &Run) -> bool {
        let value = self.value.to_uppercase();
        let verdict = if run.failure().is_some() { "FAILED" } else { "OK" };
        let as_in_a_shell =
            matches!(run.summary.exit, Exit::Signal(s) if value.parse() == Ok(128 + i64::from(s)));
        value == verdict
            || as_in_a_shell
            || [format!("SIG{value}"), value].contains(&run.exit().to_uppercase())
    }
}

/// Versions such as 1.1 and 1.10, and ids too long for an `f64`, are equal as numbers only.
fn are_different_ids(a: &str, b: &str) -> bool {
    let bare = |text: &str| text.trim().bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    bare(a) && bare(b) && a.contains('.') == b.contains('.')
}

pub(crate) fn is_exit(key: &str) -> bool {
    key.eq_ignore_ascii_case("exit")
}

/// A `--since` or `--until`: a day, a local or zoned time, or an age such as `7d`.
#[derive(Clone, Debug, PartialEq)]
pub struct Moment {
    text: String,
    /// Nanoseconds since 1970, both included. They differ for a whole day.
    first: i128,
    last: i128,
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.trim(), Timestamp::now(), &TimeZone::system()).ok_or_else(|| {
            Error("expected a day (2026-03-14), a time (2026-03-14T09:30) or an age (7d, 2h)".into())
        })
    }
}

impl Moment {
    fn parse(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Self> {
        let local = |time: civil::DateTime| Some(zone.to_timestamp(time).ok()?.as_nanosecond());
        let day = |day: civil::Date| Some((local(day.into())?, local(day.tomorrow().ok()?.into())? - 1));
        let instant = |ns: i128| (ns, ns);
        let today = zone.to_datetime(now).date();
        let (first, last) = if let Ok(time) = text.parse::<Timestamp>() {
            instant(time.as_nanosecond())
        } else if let Ok(time) = text.parse::<civil::DateTime>() {
            if text.contains([' ', 'T', 't']) { instant(local(time)?) } else { day(time.date())? }
        } else if text.contains(':') {
            instant(local(today.to_datetime(text.parse().or_else(|_| format!("0{text}").parse()).ok()?))?)
        } else {
            match text.to_lowercase().as_str() {
                "today" => day(today)?,
                "yesterday" => day(today.yesterday().ok()?)?,
                // A bare number could be a year, an age or seconds since 1970.
                bare if bare.parse::<f64>().is_ok() => return None,
                age => {
                    let age = units::parse_time(age.trim_end_matches("ago")).ok()?;
                    instant(now.as_nanosecond() - age.as_nanos() as i128)
                }
            }
        };
        Some(Self { text: text.into(), first, last })
    }
}

pub(crate) fn start_of(run: &Run) -> Timestamp {
    Timestamp::from_nanosecond(run.start_ns().into()).unwrap_or(Timestamp::MAX)
}

/// To the minute, in the local time zone.
pub(crate) fn local_start(run: &Run) -> String {
    TimeZone::system().to_datetime(start_of(run)).strftime("%Y-%m-%d %H:%M").to_string()
}

/// The runs that meet the conditions. Of several `=` on one key, any one will do.
pub(crate) fn select<'a>(runs: &'a [Run], options: &crate::Options) -> Result<Vec<&'a Run>, Error> {
    let conditions = &options.conditions;
    let all: Vec<&Run> = runs.iter().collect();
    for condition in conditions {
        require_field(&all, &condition.key, "--where")?;
    }
    let meets = |run: &Run, condition: &Condition| {
        let is_choice = |other: &&Condition| {
            [condition.operator, other.operator] == ["="; 2] && other.key == condition.key
        };
        condition.holds(run) || conditions.iter().filter(is_choice).any(|other| other.holds(run))
    };
    let in_time = |run: &Run| {
        let start = i128::from(run.start_ns());
        options.since.as_ref().is_none_or(|since| start >= since.first)
            && options.until.as_ref().is_none_or(|until| start <= until.last)
    };
    let chosen: Vec<&Run> =
        runs.iter().filter(|run| in_time(run) && conditions.iter().all(|c| meets(run, c))).collect();
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let asked = describe(options);
    let hint = if let Some(unmet) = conditions.iter().find(|c| !runs.iter().any(|run| meets(run, c))) {
        let seen: BTreeSet<String> = runs.iter().filter_map(|run| run.field(&unmet.key)).collect();
        format!("; they have {} {}", unmet.key, words::list(seen, 6))
    } else if let ([first, ..], [.., last], false) = (runs, runs, runs.iter().any(in_time)) {
        format!("; they started from {} to {}", local_start(first), local_start(last))
    } else {
        String::new()
    };
    Err(Error(format!("none of {} matches {asked}{hint}", words::count(runs.len(), "run"))))
}

/// The selection, as flags.
pub(crate) fn describe(options: &crate::Options) -> String {
    let conditions = options.conditions.iter().map(|condition| format!("--where {condition}"));
    let since = options.since.iter().map(|moment| format!("--since {}", moment.text));
    let until = options.until.iter().map(|moment| format!("--until {}", moment.text));
    conditions.chain(since).chain(until).collect::<Vec<_>>().join(" ")
}

/// Whether the user asked about exits, so that failed runs are the subject rather than set apart.
pub(crate) fn is_about_exit(options: &crate::Options) -> bool {
    options.conditions.iter().map(|condition| &condition.key).chain(&options.group_by).any(|key| is_exit(key))
}

/// A key that no run has is a slip of the keyboard, so the error lists those that they have.
pub(crate) fn require_field(runs: &[&Run], key: &str, flag: &str) -> Result<(), Error> {
    if runs.iter().any(|run| run.field(key).is_some()) {
        return Ok(());
    }
    if crate::metric::named(key).is_some() {
        return Err(Error(format!("{flag} {key}: it was not measured in any run")));
    }
    let labels: BTreeSet<&String> = runs.iter().flat_map(|run| run.summary.header.labels.keys()).collect();
    let labels = if labels.is_empty() {
        format!("they have no labels (record --label {key}=VALUE gives one)")
    } else {
        format!("they have {}", words::list(labels, 12))
    };
    let others = if flag == "--against" { "read and written".into() } else { words::list(FIELDS, 4) };
    Err(Error(format!("{flag} {key}: no run has that label; {labels}, and {others} need none")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moments_are_local_unless_they_name_a_zone() {
        let utc = |text: &str| text.parse::<Timestamp>().unwrap();
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let parse = |text| Moment::parse(text, utc("2026-03-14T12:00Z"), &zone).map(|m| [m.first, m.last]);
        let day = ["2026-03-12T22:00Z", "2026-03-13T21:59:59.999999999Z"];
        for (text, span) in [
            ("2026-03-13", day),
            ("Yesterday", day),
            ("2026-03-13 09:30", ["2026-03-13T07:30Z"; 2]),
            ("2026-03-13T09:30:00Z", ["2026-03-13T09:30Z"; 2]),
            ("9:30", ["2026-03-14T07:30Z"; 2]),
            ("2h", ["2026-03-14T10:00Z"; 2]),
            ("7 days ago", ["2026-03-07T12:00Z"; 2]),
        ] {
            assert_eq!(parse(text), Some(span.map(|end| utc(end).as_nanosecond())), "{text}");
        }
        for text in ["", "2026", "2026-02-30", "soon", "25:00"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
