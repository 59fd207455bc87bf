//! Memory in parts, as `report --json` has it.

use heaplapse_analysis::{MemoryPeak, units};
use heaplapse_format::extras::Parts;
use serde::{Serialize, Serializer};

pub(crate) struct PartsJson(pub(crate) Parts);

impl Serialize for PartsJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(part, bytes)| (part.name(), bytes)))
    }
}

/// The keys of the totals and of each process.
#[derive(Serialize)]
pub(super) struct PeakJson {
    max_memory_bytes: Option<u64>,
    max_memory_s: Option<f64>,
    memory: Option<PartsJson>,
    recorder_bytes: Option<u64>,
}

impl PeakJson {
    pub(super) fn new(peak: Option<&MemoryPeak>) -> Self {
        Self {
            max_memory_bytes: peak.map(MemoryPeak::bytes),
            max_memory_s: peak.map(|peak| units::seconds(peak.at_ns)),
            memory: peak.map(|peak| PartsJson(peak.parts)),
            recorder_bytes: peak.map(|peak| peak.recorder_bytes),
        }
    }
}
