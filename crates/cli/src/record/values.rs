//! Reads the values of `record`'s options, whether they come from flags or from the config file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use heaplapse_analysis::units;
use heaplapse_collector::{Options, Python};
use heaplapse_format::Mode;

const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3_600);
const MIN_FILE_BYTES: u64 = 1 << 10;
const MAX_MAX_STACKS: u64 = 8_000_000;

pub(super) fn parse_warmups(text: &str) -> anyhow::Result<u32> {
    let count = units::parse_count(text).ok().filter(|_| !text.contains('.'));
    count.and_then(|count| count.try_into().ok()).with_context(|| format!("{text:?} is not a number of runs"))
}

pub(super) fn parse_runs(text: &str) -> anyhow::Result<u32> {
    let runs = parse_warmups(text)?;
    ensure!(runs > 0, "there must be at least one run");
    Ok(runs)
}

pub(super) fn parse_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = parse_time(text)?;
    ensure!((MIN_INTERVAL..=MAX_INTERVAL).contains(&interval), "{text:?} is not between 1ms and 1h");
    Ok(interval)
}

pub(super) fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_time(text)?;
    ensure!(!duration.is_zero(), "{text:?} leaves no time to record");
    Ok(duration)
}

pub(super) fn parse_keep(text: &str) -> anyhow::Result<Duration> {
    let keep = parse_time(text)?;
    ensure!(!keep.is_zero(), "{text:?} leaves no time at full detail");
    Ok(keep)
}

fn parse_time(text: &str) -> anyhow::Result<Duration> {
    let names = ["ms", "s", "m", "h", "d", "sec", "min", "milliseconds", "seconds", "minutes", "hours"];
    units::parse_time(text).map_err(|error| with_nearest_unit(error, text, &names))
}

pub(super) fn parse_file_size(text: &str) -> anyhow::Result<u64> {
    let names = ["MiB", "KiB", "GiB", "MB", "kB", "GB", "bytes"];
    let bytes = units::parse_size(text).map_err(|error| with_nearest_unit(error, text, &names))?;
    ensure!(bytes >= MIN_FILE_BYTES, "{text:?} is below 1KiB; a bare number is bytes");
    Ok(bytes)
}

pub(super) fn parse_max_stacks(text: &str) -> anyhow::Result<u32> {
    let count = units::parse_count(text)?;
    ensure!((1..=MAX_MAX_STACKS).contains(&count), "{text:?} is not between 1 and 8M");
    Ok(count as u32)
}

fn with_nearest_unit(error: units::ParseError, text: &str, names: &[&str]) -> anyhow::Error {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    match number.trim().parse::<f64>() {
        Ok(value) if value >= 0.0 && !unit.contains(|c: char| c.is_ascii_digit()) => {
            anyhow::anyhow!("{error}; did you mean \"{number}{}\"?", nearest(unit, names))
        }
        _ => error.into(),
    }
}

pub(super) fn parse_mode(text: &str) -> anyhow::Result<Mode> {
    match text.trim().to_lowercase().as_str() {
        "stacks" => Ok(Mode::Stacks),
        "sizes" => Ok(Mode::Sizes),
        "counts" => Ok(Mode::Counts),
        other => {
            let nearest = nearest(other, &["stacks", "sizes", "counts"]);
            bail!("{text:?} is not stacks, sizes or counts; did you mean {nearest:?}?")
        }
    }
}

pub(super) fn parse_python(text: &str) -> anyhow::Result<Python> {
    match text.trim().to_lowercase().as_str() {
        "objects" => Ok(Python::Objects),
        "lines" => Ok(Python::Lines),
        "native" => Ok(Python::Native),
        // A config file's other switches are turned off with these too.
        "off" | "false" | "no" => Ok(Python::Off),
        other => {
            let nearest = nearest(other, &["objects", "lines", "native", "off"]);
            bail!("{text:?} is not objects, lines, native or off; did you mean {nearest:?}?")
        }
    }
}

pub(super) fn parse_python_depth(text: &str) -> anyhow::Result<u32> {
    let (depth, most) = (units::parse_count(text)?, Options::MAX_PYTHON_DEPTH.into());
    ensure!((1..=most).contains(&depth), "{text:?} is not between 1 and {}", units::exact(most));
    Ok(depth as u32)
}

pub(super) fn parse_label(text: &str) -> anyhow::Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.trim().into())),
        _ => bail!("{text:?} is not KEY=VALUE"),
    }
}

/// Absolute and with links resolved, as the kernel names files. The program may yet create its end.
pub(super) fn parse_io_path(text: &str) -> anyhow::Result<PathBuf> {
    let path = std::path::absolute(text).context("the path is empty")?;
    let resolved = path.ancestors().find_map(|start| {
        let mut resolved = start.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(start).ok()?);
        Some(resolved)
    });
    Ok(resolved.unwrap_or(path))
}

/// The choice that is spelled most like `text`; the first of equals.
pub(super) fn nearest<'a>(text: &str, choices: &[&'a str]) -> &'a str {
    let text = text.trim().to_lowercase();
    let likeness = |choice: &str| {
        let choice = choice.to_lowercase();
        strsim::jaro_winkler(&text, &choice) + strsim::normalized_damerau_levenshtein(&text, &choice)
    };
    choices.iter().rev().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn io_paths_are_resolved_as_far_as_they_exist() {
        let folder = tempfile::tempdir().unwrap();
        let real = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink(&real, real.join("link")).unwrap();
        assert_eq!(parse_io_path(&format!("{}/link/later/", real.display())).unwrap(), real.join("later"));
    }
}
