//! The few lines with which `record` ends.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use heaplapse_analysis::findings::{Finding, Suppressions, by_cause};
use heaplapse_analysis::{Folding, Memory, Recording, Scope, Usage, text, units};
use heaplapse_format::WarningKind;

use super::system;
use crate::failure::say;

const MAX_FINDINGS: usize = 3;
const MAX_WARNINGS: usize = 5;

/// The findings of a recording with no more bytes and sites than these take a few milliseconds.
const SMALL: (u64, usize) = (64 << 10, 2_000);
/// Once the rest is ready, others are waited for a hundredth of the run's time, within these bounds.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_millis(500));
/// Findings take this long for each site at the least, so a search that can't end in time is not begun.
const TIME_FOR_EACH_SITE: Duration = Duration::from_micros(1);

fn size_of_file(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
}

/// Adds up what the file holds so far, which leaves [`print`] only its end.
pub(super) fn read_ahead(path: &Path) -> Option<Recording> {
    size_of_file(path)?;
    Recording::open(path).ok().filter(|recording| recording.usage(&Scope::default(), Memory::Heap).is_ok())
}

/// Reads the file back, so that these numbers are the ones that every other command shows.
pub(super) fn print(path: &Path, ahead: Option<Recording>, folding: &Folding) {
    let Some(size) = size_of_file(path) else { return };
    if size > SMALL.0 {
        system::give_back_free_memory();
    }
    let refreshed = ahead.and_then(|mut recording| recording.refresh().ok().map(|_| recording));
    let Some(recording) = refreshed.or_else(|| Recording::open(path).ok()).map(Arc::new) else { return };
    let usage = recording.usage(&Scope::default(), Memory::Heap).unwrap_or_default();
    let search = Search::start(&recording, folding, size, usage.sites.len());
    let mut totals = totals(&recording, &usage, folding);
    totals.extend(memory(&recording, &usage));
    // Nearly every program uses some stripped library, which must not push another warning out.
    let (nameless, others): (Vec<_>, Vec<_>) =
        recording.brief_warnings(&usage).into_iter().partition(|warning| warning.is(WarningKind::NoSymbols));
    let file = text::command_line(&[path.display().to_string()]);

    match search.and_then(Search::findings) {
        Some(findings) => {
            for finding in findings.iter().take(MAX_FINDINGS) {
                say(&format!("{}: {}", finding.kind.name(), finding.message));
            }
            say_rest(findings.len().saturating_sub(MAX_FINDINGS), "finding is", "findings are");
        }
        None => {
            // Nothing else says why the program died.
            if let Ok(Some(finding)) = recording.out_of_memory_finding(folding) {
                say(&format!("{}: {}", finding.kind.name(), finding.message));
            }
            say(&format!("the findings take longer. See them with: heaplapse report {file}"));
        }
    }
    totals.iter().for_each(|line| say(line));
    others.iter().take(MAX_WARNINGS).for_each(|warning| say(&format!("warning: {}", warning.message)));
    say_rest(others.len().saturating_sub(MAX_WARNINGS), "warning is", "warnings are");
    nameless.iter().for_each(|warning| say(&format!("warning: {}", warning.message)));
    say(&format!("wrote {}. Open it with: heaplapse view {file}", units::size(size)));
}

fn say_rest(count: usize, one: &str, many: &str) {
    if count > 0 {
        say(&format!("{count} more {} in the report", if count == 1 { one } else { many }));
    }
}

/// The search for findings, which runs beside the rest of the summary.
struct Search {
    found: mpsc::Receiver<Option<Vec<Finding>>>,
    patience: Duration,
}

impl Search {
    fn start(recording: &Arc<Recording>, folding: &Folding, size: u64, sites: usize) -> Option<Self> {
        let patience = Duration::from_nanos(recording.duration_ns() / 100).clamp(PATIENCE.0, PATIENCE.1);
        let (recording, folding, (done, found)) = (Arc::clone(recording), folding.clone(), mpsc::channel());
        let find = move || {
            let findings = recording.findings(&Scope::default(), &folding, &Suppressions::default());
            let _too_late = done.send(findings.ok().map(|findings| by_cause(&findings)));
        };
        if size <= SMALL.0 && sites <= SMALL.1 {
            find();
        } else if TIME_FOR_EACH_SITE.mul_f64(sites as f64) <= patience {
            system::give_back_free_memory();
            thread::Builder::new().spawn(find).ok()?;
        } else {
            return None;
        }
        Some(Self { found, patience })
    }

    /// `None` if they would keep the user waiting. The search then ends with the process.
    fn findings(self) -> Option<Vec<Finding>> {
        self.found.recv_timeout(self.patience).ok()?
    }
}

/// Only where the heap's peak would give a wrong idea of it.
fn memory(recording: &Recording, heap: &Usage) -> Option<String> {
    const LEAST_GAP: u64 = 16 << 20;
    let peak = recording.memory(&Scope::default()).ok()?.peak?;
    if peak.bytes().abs_diff(heap.totals.peak_bytes) < LEAST_GAP.max(peak.bytes() / 4) {
        return None;
    }
    let mut parts: Vec<_> = peak.parts.iter().filter(|&(_, bytes)| bytes >= peak.bytes() / 10).collect();
    parts.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    let parts: Vec<_> =
        parts.iter().map(|(part, bytes)| format!("{} {}", part.name(), units::size(*bytes))).collect();
    Some(format!("memory {} at {}: {}", units::size(peak.bytes()), units::time(peak.at_ns), parts.join(", ")))
}

fn totals(recording: &Recording, usage: &Usage, folding: &Folding) -> Vec<String> {
    if !usage.seen {
        return Vec::new();
    }
    let (totals, processes) = (usage.totals, recording.process_count());
    let lost =
        usage.losses.total().map(|lost| format!(", {} lost", units::size(lost.bytes))).unwrap_or_default();
    let mut lines = vec![format!(
        "peak {} at {}, {} allocation{}, {} live at the end{lost}{}",
        units::size(totals.peak_bytes),
        units::time(usage.peak_ns),
        units::count(totals.allocations),
        if totals.allocations == 1 { "" } else { "s" },
        units::size(totals.leaked_bytes),
        if processes > 1 { format!(", {} processes", units::exact(processes as u64)) } else { String::new() },
    )];
    let holders = &usage.sites[..usage.sites.partition_point(|site| site.counters.peak_bytes > 0)];
    let groups = recording.group_sites(holders, folding);
    if let Some(top) = groups.iter().rev().max_by_key(|group| group.counters.peak_bytes)
        && let Some(frame) = top.frame
    {
        let name = format!("{}  {}", text::shorten(&frame.short_name(), 60), frame.place());
        lines.push(format!(
            "top site {}, {} at the peak",
            name.trim_end(),
            units::size(top.counters.peak_bytes)
        ));
    }
    lines
}
