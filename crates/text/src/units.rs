//! Times, sizes and counts, read as people type them and printed as people read them.

use std::time::Duration;

/// Text that is not the quantity that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

pub(crate) const SECOND: u64 = 1_000_000_000;

/// The name of each power of 1024 bytes.
pub const SIZE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// Reads `250ms`, `100 ms`, `1.5s`, `2m`, `1h30m`, `1:42` or a bare number of seconds.
pub fn parse_time(text: &str) -> Result<Duration, ParseError> {
    let error = || ParseError { text: text.into(), expected: "a time such as 250ms, 1.5s or 2m" };
    let lower = text.trim().to_lowercase();
    let ns = if lower.contains(':') { clock_ns(&lower) } else { time_ns(&lower) };
    ns.map(Duration::from_nanos).ok_or_else(error)
}

fn clock_ns(text: &str) -> Option<u64> {
    let mut parts = text.split(':');
    let ns = parts.by_ref().take(3).try_fold(0u64, |ns, part| {
        let (number, "") = split_number(part)? else { return None };
        ns.checked_mul(60)?.checked_add(scale(number, SECOND)?)
    });
    ns.filter(|_| parts.next().is_none())
}

fn time_ns(text: &str) -> Option<u64> {
    let (mut total, mut rest) = (0u64, text);
    loop {
        let (number, after) = split_number(rest)?;
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let unit_ns = match unit {
            "" if rest == text && after.is_empty() => SECOND,
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" | "msec" | "millisecond" | "milliseconds" => 1_000_000,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
            "h" | "hr" | "hour" | "hours" => 3_600 * SECOND,
            "d" | "day" | "days" => 86_400 * SECOND,
            "w" | "week" | "weeks" => 7 * 86_400 * SECOND,
            _ => return None,
        };
        total = total.checked_add(scale(number, unit_ns)?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// Reads `4096`, `1e6`, `64M`, `64MiB` or `1.5 GB`. `M` and `MiB` are powers of 1024, `MB` of 1000.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    quantity(text, 1024)
        .ok_or_else(|| ParseError { text: text.into(), expected: "a size such as 4096, 64M or 1.5GiB" })
}

/// Reads `1000`, `1e6` or `2.5M`, where `k`, `M` and `G` are powers of 1000.
pub fn parse_count(text: &str) -> Result<u64, ParseError> {
    quantity(text, 1000)
        .ok_or_else(|| ParseError { text: text.into(), expected: "a number such as 500, 10k or 1e6" })
}

fn quantity(text: &str, plain_base: u64) -> Option<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = split_number(&lower)?;
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return scale(number, 1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let base = match suffix {
        "" => plain_base,
        "i" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    scale(number, base.pow("kmgtp".find(prefix)? as u32 + 1))
}

/// Splits an unsigned decimal number, with any exponent, from what follows it.
fn split_number(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let digits = |from: usize| {
        from + text[from..].bytes().take_while(|b| b.is_ascii_digit() || b"._".contains(b)).count()
    };
    let mut end = digits(0);
    if let Some(exponent) = text[end..].strip_prefix('e') {
        let start = end + 1 + usize::from(exponent.starts_with(['+', '-']));
        if digits(start) > start {
            end = digits(start);
        }
    }
    (end > 0).then(|| (&text[..end], text[end..].trim_start()))
}

fn scale(number: &str, unit: u64) -> Option<u64> {
    let number = number.replace('_', "");
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let value = (number.parse::<f64>().ok()? * unit as f64).round();
    (value < u64::MAX as f64).then_some(value as u64)
}

/// `512 B`, `1.50 KiB`, `28.7 MiB`, `412 MiB`.
pub fn size(bytes: u64) -> String {
    let (number, power) = abbreviate(bytes, 1024.0);
    format!("{number} {}", SIZE_UNITS[power])
}

/// `512B`, `1.50K`, `412M`: a size for axes and narrow columns, at most 5 characters wide.
pub fn short_size(bytes: u64) -> String {
    let (number, power) = abbreviate(bytes, 1024.0);
    number + &SIZE_UNITS[power][..1]
}

/// `512B`, `1.5K`, `16M`: a [`short_size`] without trailing zeros, for an axis's round values.
pub fn round_size(bytes: u64) -> String {
    let (number, power) = abbreviate(bytes, 1024.0);
    format!("{}{}", without_trailing_zeros(&number), &SIZE_UNITS[power][..1])
}

/// `+1.50 KiB`, `-412 MiB`, `0 B`.
pub fn signed_size(bytes: i64) -> String {
    let sign = ["-", "", "+"][(bytes.signum() + 1) as usize];
    format!("{sign}{}", size(bytes.unsigned_abs()))
}

/// `412`, `9999`, `12.3k`, `9.10M`: at most 5 characters wide.
pub fn count(number: u64) -> String {
    if number < 10_000 {
        number.to_string()
    } else {
        let (number, power) = abbreviate(number, 1000.0);
        number + ["", "k", "M", "G", "T", "P", "E"][power]
    }
}

/// `1,234,567`.
pub fn exact(number: u64) -> String {
    let mut text = number.to_string();
    for at in (3..text.len()).step_by(3).map(|back| number.ilog10() as usize + 1 - back) {
        text.insert(at, ',');
    }
    text
}

/// `1 thread`, `1,200 threads`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{} {}", exact(count as u64), if count == 1 { one } else { many })
}

/// `part` of `whole` as a percentage, rounded to `decimals`.
pub fn percent(part: f64, whole: f64, decimals: usize) -> String {
    format!("{:.decimals$}%", 100.0 * part / whole)
}

/// A whole [`percent`] that reads `0%` or `100%` only where it is none or all: `<1%`, `50%`, `99%`.
pub fn share(part: u64, whole: u64) -> String {
    let (is_some, is_all) = (part > 0, part >= whole);
    let (part, whole) = (part as f64, whole.max(1) as f64);
    match part / whole {
        ..0.0095 if is_some => "<1%".into(),
        0.99.. if is_some && !is_all => "99%".into(),
        _ => percent(part, whole, 0),
    }
}

/// Three digits, and the power of `base` that they count.
fn abbreviate(number: u64, base: f64) -> (String, usize) {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= 999.5 {
        (value, unit) = (value / base, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { decimals_for_three_digits(value) };
    (format!("{value:.decimals$}"), unit)
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn decimals_for_three_digits(value: f64) -> usize {
    usize::from(value < 99.95) + usize::from(value < 9.995)
}

/// `250ms`, `1.5s`, `2m14s`, `3h05m`, `2d04h`, each of which [`parse_time`] reads back.
pub fn time(ns: u64) -> String {
    let rounded = |unit: u64| ns.saturating_add(unit / 2) / unit;
    let small = |unit: u64, name| {
        let value = ns as f64 / unit as f64;
        let text = format!("{value:.*}", decimals_for_three_digits(value));
        format!("{}{name}", without_trailing_zeros(&text))
    };
    let (seconds, minutes, hours) = (rounded(SECOND), rounded(60 * SECOND), rounded(3_600 * SECOND));
    match ns {
        0 => "0s".into(),
        1..1_000 => format!("{ns}ns"),
        1_000..999_500 => small(1_000, "us"),
        999_500..999_500_000 => small(1_000_000, "ms"),
        999_500_000..59_950_000_000 => small(SECOND, "s"),
        _ if seconds < 3_600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ if minutes < 48 * 60 => format!("{}h{:02}m", minutes / 60, minutes % 60),
        _ => format!("{}d{:02}h", hours / 24, hours % 24),
    }
}

/// A time to the microsecond, as `--from` and `--to` read it: `250ms`, `1.5s`, `2m14.3s`, `3h`.
pub fn moment(ns: u64) -> String {
    let decimal = |value: u64, unit: u64, name: &str| {
        let digits = unit.ilog10() as usize;
        let text = format!("{}.{:0digits$}", value / unit, value % unit);
        format!("{}{name}", without_trailing_zeros(&text))
    };
    let micros = ns / 1_000;
    let (hours, minutes, rest) = (micros / 3_600_000_000, micros / 60_000_000 % 60, micros % 60_000_000);
    if (1..1_000_000).contains(&micros) {
        return decimal(micros, 1_000, "ms");
    }
    let hours = (hours > 0).then(|| format!("{hours}h"));
    let minutes = (minutes > 0).then(|| format!("{minutes}m"));
    let seconds = (rest > 0 || micros == 0).then(|| decimal(rest, 1_000_000, "s"));
    [hours, minutes, seconds].into_iter().flatten().collect()
}

/// Nanoseconds as the seconds of JSON and exports.
pub fn seconds(ns: u64) -> f64 {
    ns as f64 / SECOND as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_typed() {
        let cases = [("250ms", 250), (" 100 MS ", 100), ("1.5s", 1_500), ("2m", 120_000), ("0.3", 300)];
        let compound = [("1h 30m", 5_400_000), ("2m14s", 134_000), ("1:42", 102_000), ("1e1", 10_000)];
        for (text, ms) in cases.into_iter().chain(compound) {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "s", "-1s", "1x", "nan", "inf", "1e99", "1m30", "1:2:3:4", "1..2", "1 2"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_typed() {
        let cases = [("64M", 64 << 20), ("64 mib", 64 << 20), ("64MB", 64_000_000), ("1e6", 1_000_000)];
        let others = [("1.5GiB", 3 << 29), ("1_000 B", 1_000), ("18446744073709551615", u64::MAX)];
        for (text, bytes) in cases.into_iter().chain(others) {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert_eq!(parse_count("2.5M"), Ok(2_500_000));
        for text in ["", "M", "-1", "1X", "1Mx", "1e", "1é", "99999999P"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_moment_reads_back_as_itself() {
        let cases =
            [(0, "0s"), (250, "250ms"), (1_500, "1.5s"), (134_300, "2m14.3s"), (10_800_100, "3h0.1s")];
        for (ms, text) in cases {
            assert_eq!(moment(ms * 1_000_000), text);
            assert_eq!(parse_time(text).unwrap().as_millis(), u128::from(ms));
        }
    }

    #[test]
    fn only_none_and_all_read_as_such() {
        assert_eq!([0, 1, 500, 999, 1000].map(|part| share(part, 1000)), ["0%", "<1%", "50%", "99%", "100%"]);
        assert_eq!([share(0, 0), percent(1.0, 8.0, 1)], ["0%", "12.5%"]);
    }

    #[test]
    fn printing_rounds_into_the_next_unit() {
        assert_eq!(
            [999, 1_000, 1_536, 412 << 20, u64::MAX].map(size),
            ["999 B", "0.98 KiB", "1.50 KiB", "412 MiB", "16.0 EiB"]
        );
        assert_eq!([100, 1_536, 10 << 20, 1 << 40].map(round_size), ["100B", "1.5K", "10M", "1T"]);
        assert_eq!([9_999, 12_345, 999_999].map(count), ["9999", "12.3k", "1.00M"]);
        assert_eq!([0, 999, 1_000, 1_234_567].map(exact), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([-2_048, 0, 5].map(signed_size), ["-2.00 KiB", "0 B", "+5 B"]);
        let ms = [100, 1_500, 10_000, 59_990, 134_000, 3_599_900];
        assert_eq!(ms.map(|ms| time(ms * 1_000_000)), ["100ms", "1.5s", "10s", "1m00s", "2m14s", "1h00m"]);
    }
}
