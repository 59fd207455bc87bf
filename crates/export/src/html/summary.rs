//! The top of the page: what ran, and its totals.

use heaplapse_analysis::{Footprint, text, units};
use heaplapse_format::{Exit, Mode};
use serde_json::{Value, json};

use crate::Export;

impl Export<'_> {
    pub(super) fn facts(&self) -> Value {
        let (recording, header) = (self.recording, self.recording.header());
        let mut facts = Vec::new();
        let mut fact =
            |text: &str, tone: &str| facts.push(json!({"text": text::visible(text), "tone": tone}));
        if !self.scope.is_everything() {
            fact(&format!("scope: {}", self.scope_flags()), "scope");
        }
        fact(&format!("ran {}", units::time(recording.duration_ns())), "");
        match recording.exit() {
            _ if !recording.is_whole() => fact("incomplete", "bad"),
            Exit::Signal(_) | Exit::Code(1..) => fact(&recording.ending(), "bad"),
            _ => fact(&recording.ending(), ""),
        }
        recording
            .limit(self.scope)
            .iter()
            .for_each(|limit| fact(&format!("limit {}", units::size(limit.bytes)), ""));
        let (processes, threads) = match self.scope.is_everything() {
            true => (recording.process_count(), recording.thread_count()),
            false => (self.activity.processes.len(), self.activity.each_thread().len()),
        };
        let amounts = [(processes, "process", "processes"), (threads, "thread", "threads")];
        for (count, one, many) in amounts {
            fact(&units::counted(count, one, many), "");
        }
        if header.mode != Mode::Stacks {
            fact(&format!("mode {}", text::mode_name(header.mode)), "");
        }
        if !header.host.is_empty() {
            fact(&format!("on {}", header.host), "");
        }
        header.labels.iter().for_each(|(key, value)| fact(&format!("{key}={value}"), ""));
        facts.push(json!({"unixMs": header.start_unix_ns / 1_000_000, "tone": ""}));
        facts.into()
    }

    /// Memory that is live is a leak only if the program has ended.
    pub(super) fn leaked_title(&self) -> &'static str {
        if self.recording.ends_at_exit(self.scope) { "Live at exit" } else { "Live at the end" }
    }

    pub(super) fn tiles(&self, footprint: &Footprint) -> Value {
        let tile = |name: &str, known: Option<(String, String)>| {
            let (value, detail) = known.unzip();
            json!({"name": name, "value": value, "detail": detail})
        };
        let heap = self.heap.seen.then_some(self.heap.totals);
        let (vitals, io) = (self.activity.vitals, self.activity.io.map(|io| io.total()));
        let span = self.recording.span_ns(self.scope);
        let peak =
            heap.map(|heap| (units::size(heap.peak_bytes), format!("at {}", units::time(self.heap.peak_ns))));
        let leaked = heap.map(|heap| {
            (units::size(heap.leaked_bytes), format!("{} bytes", units::exact(heap.leaked_bytes)))
        });
        let allocations = heap.map(|heap| {
            let (bytes, temporary) =
                (units::size(heap.allocated_bytes), units::share(heap.temporary, heap.allocations));
            (units::count(heap.allocations), format!("{bytes}, {temporary} temporary"))
        });
        let whole = if self.scope.thread.is_some() || self.scope.filter.is_some() {
            "of whole processes"
        } else {
            ""
        };
        let resident = vitals.max_rss_bytes.map(|bytes| (units::size(bytes), whole.into()));
        let memory = footprint
            .peak
            .map(|peak| (units::size(peak.bytes()), format!("at {} {whole}", units::time(peak.at_ns))));
        let cpu = vitals.cpu_ns.map(|ns| {
            (units::time(ns), format!("{} of a core {whole}", units::share(ns, span.end - span.start)))
        });
        let traffic = io.map(|io| {
            (units::size(io.bytes()), format!("{} in, {} out", units::size(io.read), units::size(io.written)))
        });
        json!([
            tile("Peak heap", peak),
            tile(self.leaked_title(), leaked),
            tile("Allocations", allocations),
            memory
                .map_or_else(|| tile("Peak resident", resident), |memory| tile("Peak memory", Some(memory))),
            tile("CPU", cpu),
            tile("I/O", traffic),
        ])
    }
}
