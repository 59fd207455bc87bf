//! One page that needs nothing else: its style, its script, and the numbers that the script draws.

mod findings;
mod io;
mod memory;
mod sites;
mod summary;
mod tree;
mod workers;

use std::io::Write;

use heaplapse_analysis::{LifetimeClass, Listing, Memory, Metric, Point, Top, Unit, text, units};
use heaplapse_format::{Mode, ProcessId};
use serde_json::{Map, Value, json};

use self::io::IoLines;
use self::sites::Sites;
use self::tree::Tree;
use crate::tables::Cell;
use crate::{Export, Result, Table};

const SCRIPT: &str = concat!(
    include_str!("widgets.js"),
    include_str!("views.js"),
    include_str!("table.js"),
    include_str!("stacks.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
    include_str!("page.js")
);
/// A few for each pixel, so that zooming in shows more.
const COLUMNS: usize = 2400;
/// Of processes, threads, files and mappings.
const MOST_ROWS: usize = 2000;
const LONGEST_NAME: usize = 1000;

impl Export<'_> {
    /// The sites and the flame graph open on `metric`, if the page has it.
    pub fn html_by(&self, metric: Metric, out: &mut dyn Write) -> Result<()> {
        let page = include_str!("page.html").replace("@style@", include_str!("page.css"));
        // Only a `<` can end a script element early, and JSON has it only within strings.
        let data = self.page_data(metric)?.to_string().replace('<', "\\u003c");
        Ok(out.write_all(page.replace("@script@", SCRIPT).replace("@data@", &data).as_bytes())?)
    }

    fn page_data(&self, metric: Metric) -> Result<Value> {
        let header = self.recording.header();
        let sites = Sites::new(self)?;
        let mapped = self.recording.usage(self.scope, Memory::Mapped)?;
        let mapping_groups = self.recording.group_sites(&mapped.sites, self.folding);
        let histogram_note = self.recording.histogram(self.scope)?.note;
        let (endpoints, more_endpoints) = self.largest_rows(Table::Files, &["read", "written"])?;
        let (mut processes, more_processes) = self.largest_rows(Table::Processes, &["peak_bytes"])?;
        let (threads, more_threads) =
            self.largest_rows(Table::Threads, &["allocated_bytes", "read", "written"])?;
        for process in &mut processes {
            let id = ProcessId(process["process"].as_u64().unwrap_or(0) as u32);
            process["exit"] = self.recording.ending_of(id).into();
        }
        let (io_lines, footprint) = (IoLines::new(self)?, self.recording.memory(self.scope)?);
        let lifetimes = self.recording.lifetimes(self.scope)?;
        let mut tree = Tree::new(self, &sites, self.stacks_of_findings().chain(io_lines.stacks()));
        let io_sites = io_lines.to_json(&mut tree);
        let findings = self.findings_json(&sites, &mut tree)?;
        let workers = self.recording.workers(self.scope)?;
        let warnings = self.recording.brief_warnings(&self.heap).into_iter().map(|warning| {
            json!({"kind": text::visible(&warning.kind), "message": text::visible(&warning.message)})
        });
        let io_note = match (header.measured.io, &header.io_paths[..]) {
            (false, _) => Some("I/O was not recorded.".into()),
            (true, []) => None,
            (true, folders) => Some(format!("Files count only below {}.", text::command_line(folders))),
        };
        let unfiltered =
            self.scope.filter.as_ref().map(|_| "The filter applies only to the I/O by line.".into());
        let stacks_note = match (self.heap.seen, header.mode) {
            (false, _) => Some("The heap was not seen.".into()),
            (true, Mode::Stacks) => {
                self.heap.sites.is_empty().then(|| "Nothing was allocated in this scope.".into())
            }
            (true, mode) => Some(format!("--mode {} left stacks out.", text::mode_name(mode))),
        };
        let sizes_note = if self.heap.seen { histogram_note.map(sentence) } else { stacks_note.clone() };
        let worker_metrics = Metric::listed(Listing::Workers).map(|metric| self.column(metric, "Peak"));
        let resident_in = footprint.by_site();
        let mappings = mapping_groups.iter().take(MOST_ROWS).map(|group| {
            let mut row = sites::group_json(&mapped, group);
            row["resident_bytes"] =
                group.stacks.iter().map(|stack| resident_in(*stack)).sum::<Option<u64>>().into();
            row
        });
        Ok(json!({
            "program": text::visible(text::program(&header.command)),
            "command": self.command(),
            "facts": self.facts(),
            "tiles": self.tiles(&footprint),
            "metric": metric.key(),
            "metrics": sites.metrics.iter().map(|metric| self.column(*metric, "At peak")).collect::<Value>(),
            "workerMetrics": worker_metrics.collect::<Value>(),
            "findings": findings,
            "warnings": warnings.collect::<Value>(),
            "timeline": self.chart(&sites)?,
            "limit": self.recording.limit(self.scope).map(|limit| limit.bytes),
            "memory": self.memory_json(&footprint)?,
            "groups": sites.groups_json(lifetimes.as_ref())?,
            "lifetimes": lifetimes.map(|lifetimes| lifetimes_json(&lifetimes.of_all())),
            "ioSites": io_sites,
            "tree": tree.into_json(&sites),
            "sizes": self.largest_rows(Table::Sizes, &[])?.0,
            "mappings": mappings.collect::<Value>(),
            "ioKinds": self.io_kinds(),
            "endpoints": endpoints,
            "workers": workers.iter().map(|worker| self.worker(worker)).collect::<Value>(),
            "processes": processes,
            "threads": threads,
            "notes": {
                "stacks": stacks_note,
                "sites": sites.note(),
                "peaks": self.peaks_note(),
                "ends": self.heap.ends_note(),
                "workers": self.heap.workers_note(&workers),
                "sizes": sizes_note,
                "mappings": left_out(mapping_groups.len().saturating_sub(MOST_ROWS), "sites"),
                "io": joined([io_note, unfiltered, left_out(more_endpoints, "files and peers"), left_out(io_lines.unlisted, "lines")]),
                "threads": joined([left_out(more_processes, "processes"), left_out(more_threads, "threads")]),
            },
        }))
    }

    fn chart(&self, sites: &Sites) -> Result<Value> {
        let points = self.recording.timeline(self.scope, COLUMNS)?;
        let series = |known: bool, value: fn(&Point) -> u64| {
            known.then(|| points.iter().map(value).collect::<Vec<_>>())
        };
        let (seen, measured) = (self.heap.seen, self.recording.header().measured);
        let mut layers = Vec::new();
        for (group, stacks) in sites.layers() {
            let held = self.recording.site_timeline(self.scope, Memory::Heap, stacks, COLUMNS)?;
            layers.push(
                json!({"group": group, "live": held.iter().map(|point| point.live_bytes).collect::<Value>()}),
            );
        }
        let marks = self.recording.marks_in(self.scope).iter();
        let marks = marks.map(|mark| json!({"t": units::seconds(mark.at_ns), "name": shown(&mark.label())}));
        let peak = json!({"t": units::seconds(self.heap.peak_ns), "bytes": self.heap.totals.peak_bytes});
        Ok(json!({
            "start": units::seconds(self.recording.span_ns(self.scope).start),
            "t": points.iter().map(|point| units::seconds(point.end_ns)).collect::<Value>(),
            "live": series(seen, |point| point.live_bytes),
            "maxLive": series(seen, |point| point.peak_bytes),
            "rss": points.iter().map(|point| point.rss_bytes).collect::<Value>(),
            "mapped": series(seen && measured.mappings, |point| point.mapped_bytes),
            "allocations": series(seen, |point| point.allocations),
            "read": series(measured.io, |point| point.io.total().read),
            "written": series(measured.io, |point| point.io.total().written),
            "layers": layers,
            "marks": marks.collect::<Value>(),
            "peak": (self.heap.totals.peak_bytes > 0).then_some(peak),
        }))
    }

    fn title_of(&self, metric: Metric, peak_title: &'static str) -> &'static str {
        match metric {
            Metric::PeakBytes => peak_title,
            Metric::LeakedBytes => self.leaked_title(),
            _ => metric.heading(),
        }
    }

    /// What the script needs to know of a metric.
    fn column(&self, metric: Metric, peak_title: &'static str) -> Value {
        let title = self.title_of(metric, peak_title);
        let unit = match metric.unit() {
            Unit::Bytes => "bytes",
            Unit::Seconds => "seconds",
            _ => "count",
        };
        json!({"key": metric.key(), "title": title, "unit": unit})
    }

    /// The rows in which the columns `by` add up to the most, and how many more there are.
    fn largest_rows(&self, table: Table, by: &[&str]) -> Result<(Vec<Value>, usize)> {
        let columns = table.columns();
        let mut largest = Top::new(MOST_ROWS);
        self.each_row(table, &mut |_| Cell::Unknown, &mut |row| {
            let sizes = columns.iter().zip(row.iter()).map(|(column, cell)| match cell {
                Cell::Whole(size) if by.contains(column) => u128::from(*size),
                _ => 0,
            });
            largest.offer(sizes.sum::<u128>(), row);
            Ok(())
        })?;
        let more = largest.offered().saturating_sub(MOST_ROWS);
        let objects = largest.into_rows().into_iter().map(|row| {
            let values = row.iter().map(|cell| match cell {
                Cell::Unknown => Value::Null,
                Cell::Whole(number) => json!(number),
                Cell::Real(number) => json!(number),
                Cell::Text(content) => json!(text::shorten(content, LONGEST_NAME)),
            });
            Value::from(columns.iter().map(|column| column.to_string()).zip(values).collect::<Map<_, _>>())
        });
        Ok((objects.collect(), more))
    }

    fn peaks_note(&self) -> Option<String> {
        let holders = self.heap.processes.iter().filter_map(|process| process.counters);
        (holders.filter(|counters| counters.peak_bytes > 0).count() > 1).then(|| {
            "“At peak” takes each process at its own peak, so it can add up to more than the peak heap."
                .into()
        })
    }
}

fn lifetimes_json(classes: &[LifetimeClass]) -> Value {
    classes.iter().map(|class| json!({"label": class.label(), "blocks": class.blocks})).collect()
}

fn shown(name: &str) -> String {
    text::shorten(&text::visible(name), LONGEST_NAME).into()
}

/// Only the sums of a damaged file lie beyond what JSON's integers hold.
fn number(amount: i128) -> Value {
    serde_json::Number::from_i128(amount).map_or_else(|| json!(amount as f64), Value::from)
}

fn left_out(count: usize, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{} smaller {what} are not listed.", units::exact(count as u64)))
}

fn joined<const N: usize>(sentences: [Option<String>; N]) -> Option<String> {
    sentences.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

fn sentence(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
