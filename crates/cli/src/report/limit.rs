//! The cgroup's limit, and the time that `--keep` has thinned.

use heaplapse_analysis::{Limit, units};
use serde_json::{Value, json};

use super::Report;

pub(super) fn json(report: &Report) -> Value {
    let object = |limit: Limit| json!({"bytes": limit.bytes, "peak_bytes": limit.peak_bytes, "oom_kills": limit.oom_kills});
    report.recording.limit(report.scope).map(object).into()
}

pub(super) fn coarse_json(report: &Report) -> Value {
    let coarse = report.recording.coarse();
    coarse.map(|coarse| json!({"until_s": units::seconds(coarse.until_ns), "widest_s": units::seconds(coarse.widest_ns)})).into()
}
