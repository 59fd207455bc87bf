//! Whether an output may take the place of a file.

use std::path::Path;

use anyhow::bail;
use heaplapse_format::{Error, Reader, read_summary};

use crate::Plan;

/// Also one that is damaged, or from a newer version. Links are followed.
fn is_recording(path: &Path) -> bool {
    path.is_file() && !matches!(Reader::open(path), Err(Error::Empty | Error::Foreign | Error::Io(_)))
}

/// For an output that is no recording. With its name forgotten, `-o *.lapse` makes one the output.
pub fn spare_recording(output: &Path) -> anyhow::Result<()> {
    if is_recording(output) {
        bail!("{} is a recording, and would be lost; choose another output", output.display());
    }
    Ok(())
}

impl Plan {
    /// It is an error if `output` is a recording, unless that is an earlier merge or wholly in this one.
    pub fn check_output(&self, output: &Path) -> anyhow::Result<()> {
        if is_recording(output)
            && let Some(loss) = self.loss_of(output)
        {
            bail!("{} is a recording {loss}, and would be lost; choose another output", output.display());
        }
        Ok(())
    }

    fn loss_of(&self, output: &Path) -> Option<&'static str> {
        let Ok(old) = read_summary(output) else { return Some("that cannot be read") };
        if !old.header.sources.is_empty() {
            return None;
        }
        let Some(holder) = self.inputs().find(|input| input.originals().contains(&old.header.id)) else {
            return Some("that is not among the inputs");
        };
        // The input may be an early copy of it, or a merge that was made while it grew.
        let holds_all = read_summary(&holder.path)
            .is_ok_and(|held| if held.header.sources.is_empty() { held.complete } else { held.is_whole() });
        if !(old.complete && holds_all) {
            return Some("of which the result would hold only a part");
        }
        let new = self.header();
        let keeps_detail = old.header.interval_ns == new.interval_ns && old.header.measured == new.measured;
        (!keeps_detail).then_some("with more detail than the result would have")
    }
}
