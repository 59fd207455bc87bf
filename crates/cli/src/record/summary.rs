//! The few lines with which `record` ends.

use std::path::Path;

use heaplapse_analysis::{Folding, Memory, Recording, Scope, text, units};
use heaplapse_format::WarningKind;

use crate::failure::say;

const MAX_WARNINGS: usize = 5;

fn size_of_file(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
}

/// Adds up what the file holds so far, which leaves [`print`] only its end.
pub(super) fn read_ahead(path: &Path) -> Option<Recording> {
    size_of_file(path)?;
    Recording::open(path).ok().filter(|recording| recording.usage(&Scope::default(), Memory::Heap).is_ok())
}

/// Reads the file back, so that these numbers are the ones that every other command shows.
pub(super) fn print(path: &Path, ahead: Option<Recording>) {
    let Some(size) = size_of_file(path) else { return };
    let refreshed = ahead.and_then(|mut recording| recording.refresh().ok().map(|_| recording));
    let Some(recording) = refreshed.or_else(|| Recording::open(path).ok()) else { return };
    if let Ok(usage) = recording.usage(&Scope::default(), Memory::Heap)
        && usage.seen
    {
        let (totals, processes) = (usage.totals, recording.processes().len());
        say(&format!(
            "peak {} at {}, {} allocation{}, {} live at the end{}",
            units::size(totals.peak_bytes),
            units::time(usage.peak_ns),
            units::count(totals.allocations),
            if totals.allocations == 1 { "" } else { "s" },
            units::size(totals.leaked_bytes),
            if processes > 1 {
                format!(", {} processes", units::exact(processes as u64))
            } else {
                String::new()
            },
        ));
        let holders = &usage.sites[..usage.sites.partition_point(|site| site.counters.peak_bytes > 0)];
        let groups = recording.group_sites(holders, &Folding::default());
        if let Some(top) = groups.iter().rev().max_by_key(|group| group.counters.peak_bytes)
            && let Some(frame) = top.frame
        {
            let name = format!("{}  {}", text::shorten(&frame.short_name(), 60), frame.place());
            say(&format!(
                "top site {}, {} at the peak",
                name.trim_end(),
                units::size(top.counters.peak_bytes)
            ));
        }
    }
    // Nearly every program uses some stripped library, which must not bury the other warnings.
    let (nameless, others): (Vec<_>, Vec<_>) =
        recording.warnings().into_iter().partition(|warning| warning.is(WarningKind::NoSymbols));
    others.iter().take(MAX_WARNINGS).for_each(|warning| say(&format!("warning: {}", warning.message)));
    if others.len() > MAX_WARNINGS {
        say(&format!("{} more warnings are in the report", others.len() - MAX_WARNINGS));
    }
    match &nameless[..] {
        [] => {}
        [only] => say(&format!("warning: {}", only.message)),
        many => say(&format!(
            "warning: some frames in {} modules have no name. The report lists them. Install their debug packages, or use --debug-dir or DEBUGINFOD_URLS",
            many.len()
        )),
    }
    let file = text::command_line(&[path.display().to_string()]);
    say(&format!("wrote {}. Open it with: heaplapse view {file}", units::size(size)));
}
