//! The page's memory in parts.

use heaplapse_analysis::{Footprint, units};
use heaplapse_format::extras::Part;
use serde_json::{Value, json};

use super::{COLUMNS, MOST_ROWS, shown};
use crate::{Export, Result};

impl Export<'_> {
    /// Null where it is unknown. The columns are those of the heap's chart.
    pub(super) fn memory_json(&self, footprint: &Footprint) -> Result<Value> {
        let Some(peak) = footprint.peak else { return Ok(Value::Null) };
        let points = self.recording.memory_timeline(self.scope, COLUMNS)?;
        let part = |part: Part| {
            json!({
                "name": part.name(),
                "meaning": part.meaning(),
                "bytes": peak.parts[part],
                "values": points.iter().map(|point| point.parts[part]).collect::<Value>(),
            })
        };
        let files = footprint.files.iter().take(MOST_ROWS);
        Ok(json!({
            "t": units::seconds(peak.at_ns),
            "bytes": peak.bytes(),
            "recorderBytes": peak.recorder_bytes,
            "parts": Part::ALL.map(part),
            "files": files.map(|(path, bytes)| json!({"path": shown(path), "bytes": bytes})).collect::<Value>(),
        }))
    }
}
