//! The page's comparison of a job's ranks or tasks.

use heaplapse_analysis::{Listing, Metric, Worker, text, units};
use serde_json::{Value, json};

use super::shown;
use crate::Export;

impl Export<'_> {
    pub(super) fn worker(&self, worker: &Worker) -> Value {
        let site = worker.site.and_then(|site| {
            let frame = self.recording.site_frame(site.stack, self.folding)?;
            let (peak, left) = (units::size(site.counters.peak_bytes), units::size(site.counters.leaked_bytes));
            let amounts = format!("{peak} at the peak, {left} at the end");
            Some(json!({"name": shown(&frame.short_name()), "place": shown(&frame.place()), "amounts": amounts}))
        });
        let mut row = json!({
            "name": text::visible(&worker.name),
            "host": text::visible(&worker.host),
            "failure": worker.failure.map(text::ending),
            "reasons": worker.standouts.iter().map(ToString::to_string).collect::<Value>(),
            "standsOutIn": worker.standouts.iter().map(|standout| standout.metric.key()).collect::<Value>(),
            "site": site,
        });
        for metric in Metric::listed(Listing::Workers) {
            row[metric.key()] = metric.value(&worker.figures).into();
        }
        row
    }
}
