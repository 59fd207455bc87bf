//! What `--from` and `--to` take, and which time that is in a recording.

use std::str::FromStr;

use anyhow::Result;
use heaplapse_analysis::{Recording, units};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum When {
    SinceStart(u64),
    BeforeEnd(u64),
    Mark(String),
    Date(Timestamp),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, TimeZone::system).ok_or_else(|| {
            format!("{text:?} is not a time such as 250ms, 1.5s, 2m, -10m, mark:NAME or '2026-03-14 09:30'")
        })
    }
}

impl When {
    fn parse(text: &str, zone: impl FnOnce() -> TimeZone) -> Option<Self> {
        let ns = |text| units::parse_time(text).ok().map(|time| time.as_nanos() as u64);
        if let Some((prefix, label)) = text.trim_start().split_once(':')
            && prefix.eq_ignore_ascii_case("mark")
        {
            return Some(Self::Mark(label.into()));
        }
        let text = text.trim();
        let duration = match text.strip_prefix('-') {
            Some(rest) => ns(rest).map(Self::BeforeEnd),
            None => ns(text).map(Self::SinceStart),
        };
        let local = || zone().to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
        duration.or_else(|| text.parse().ok().or_else(local).map(Self::Date))
    }

    /// What lies before the recording's start is taken for its start.
    pub(crate) fn ns_in(&self, recording: &Recording) -> Result<u64> {
        Ok(match self {
            Self::SinceStart(ns) => *ns,
            Self::BeforeEnd(ns) => recording.duration_ns().saturating_sub(*ns),
            Self::Mark(label) => recording.find_mark(label)?.at_ns,
            Self::Date(date) => {
                let ns = date.as_nanosecond() - i128::from(recording.header().start_unix_ns);
                ns.clamp(0, u64::MAX.into()) as u64
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_as_typed() {
        let parse = |text| When::parse(text, || TimeZone::fixed(jiff::tz::offset(2)));
        let date = Some(When::Date("2026-03-14T07:30Z".parse().unwrap()));
        assert_eq!(parse("1:30"), Some(When::SinceStart(90_000_000_000)));
        assert_eq!(parse("20260314"), Some(When::SinceStart(20_260_314_000_000_000)));
        assert_eq!(parse(" -10m "), Some(When::BeforeEnd(600_000_000_000)));
        assert_eq!(parse("Mark:a: b#2"), Some(When::Mark("a: b#2".into())));
        for text in ["2026-03-14 09:30", "2026-03-14T09:30:00", "2026-03-14T07:30Z", "2026-03-14 08:30+01:00"]
        {
            assert_eq!(parse(text), date, "{text}");
        }
        for text in ["", "-", "--1s", "deploy", "2026-13-01 09:30"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
