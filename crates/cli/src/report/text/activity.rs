//! The report's sections on I/O, vitals, processes and threads.

use std::cmp::Reverse;
use std::io::{self, Write};

use heaplapse_analysis::units::{count, exact, size, time};
use heaplapse_analysis::{Io, Top, Traffic, text};
use heaplapse_format::{IoKind, ThreadId};

use super::known;
use crate::report::Report;
use crate::table::Table;

pub(super) fn io(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Some(io) = report.activity.io else { return Ok(()) };
    let paths = &report.recording.header().io_paths;
    let limit =
        if paths.is_empty() { String::new() } else { format!(" (files only below {})", paths.join(", ")) };
    writeln!(out, "\nI/O{}", text::visible(&limit))?;
    if io == Io::default() {
        return writeln!(out, "  none");
    }
    let kinds = Io::KINDS.into_iter().map(|(kind, name)| (name.to_owned(), io.of(kind)));
    traffic_table("KIND", kinds.filter(|(_, traffic)| *traffic != Traffic::default())).write(out)?;
    super::io_sites::write(report, io.total(), out)?;

    let mut threads = Top::new(report.top());
    if report.recording.threads().len() > 1 {
        for thread in report.activity.each_thread() {
            let traffic = thread.io.unwrap_or_default().total();
            if traffic != Traffic::default() {
                threads.offer(traffic.bytes(), (thread.id, traffic));
            }
        }
    }
    let busy_threads = threads.offered();
    let threads = threads.into_rows().into_iter().map(|(id, traffic)| (thread_name(report, id), traffic));
    let named = |kinds| {
        let rows: Vec<_> =
            report.endpoints(kinds).map(|(name, traffic)| (name.to_owned(), traffic)).collect();
        (rows.len(), rows)
    };
    let lists = [
        ("THREAD", (busy_threads, threads.collect())),
        ("FILE", named(&[IoKind::File])),
        ("PEER", named(&[IoKind::Network])),
        ("PIPE OR OTHER", named(&[IoKind::Pipe, IoKind::Other])),
    ];
    for (heading, (all, rows)) in lists.iter().filter(|(_, (all, _))| *all > 0 && report.top() > 0) {
        writeln!(out)?;
        let shown = rows.iter().take(report.top()).map(|(name, traffic)| (report.shorten(name), *traffic));
        traffic_table(heading, shown).write(out)?;
        report.write_rest(out, *all)?;
    }
    Ok(())
}

pub(super) fn traffic_table(heading: &str, rows: impl Iterator<Item = (String, Traffic)>) -> Table {
    let mut table = Table::new(&["    READ", "CALLS", " WRITTEN", "CALLS", heading]);
    rows.for_each(|(name, traffic)| table.row(traffic_cells(traffic, name)));
    table
}

pub(super) fn traffic_cells(traffic: Traffic, name: String) -> [String; 5] {
    [size(traffic.read), count(traffic.read_calls), size(traffic.written), count(traffic.write_calls), name]
}

pub(super) fn vitals(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let (activity, vitals) = (&report.activity, report.activity.vitals);
    let pair = |first: Option<u64>, second: Option<u64>, names: [&str; 2]| {
        Some(format!("{} {}, {} {}", exact(first?), names[0], exact(second?), names[1]))
    };
    let hardware = [
        (vitals.instructions, "instructions"),
        (vitals.branches, "branches"),
        (vitals.loads, "loads"),
        (vitals.stores, "stores"),
    ];
    let described = hardware.map(|(value, name)| match value {
        Some(value) => format!("{} {name}", count(value)),
        None => format!("{name} not available"),
    });
    let lines = [
        ("peak resident", vitals.max_rss_bytes.map(size)),
        ("CPU time", vitals.cpu_ns.map(time)),
        ("page faults", pair(vitals.minor_faults, vitals.major_faults, ["minor", "major"])),
        (
            "context switches",
            pair(vitals.voluntary_switches, vitals.involuntary_switches, ["voluntary", "involuntary"]),
        ),
        ("threads created", Some(exact(activity.threads_created))),
        (
            "condition waits",
            activity.waits().map(|(waits, ns)| format!("{}, for {}", exact(waits), time(ns))),
        ),
        (
            "hardware counters",
            hardware.iter().any(|(value, _)| value.is_some()).then(|| described.join(", ")),
        ),
    ];
    let whole =
        if report.scope.thread.is_some() { " (of whole processes; waits are the thread's)" } else { "" };
    writeln!(out, "\nVITALS{whole}")?;
    lines.iter().try_for_each(|(name, value)| {
        writeln!(out, "  {name:<18} {}", value.as_deref().unwrap_or("not available"))
    })
}

pub(super) fn processes(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if report.recording.processes().len() < 2 || report.activity.processes.is_empty() || report.top() == 0 {
        return Ok(());
    }
    let heap = |id| report.heap.of(id).and_then(|usage| usage.counters);
    let mut processes: Vec<_> = report.activity.processes.iter().collect();
    processes.sort_by_cached_key(|process| {
        Reverse(report.args.sort.amount(&report.heap.process_figures(process)))
    });
    writeln!(out, "\nPROCESSES")?;
    let mut table = Table::new(&[
        "PID", "PARENT", "PEAK", "AT END", "ALLOCS", "MEMORY", "RESIDENT", "CPU", "END", "COMMAND",
    ]);
    for process in processes.iter().take(report.top()) {
        let (info, counters) = (report.recording.process(process.id), heap(process.id));
        table.row([
            info.pid.to_string(),
            info.parent.map_or_else(|| "-".into(), |parent| report.recording.process(parent).pid.to_string()),
            known(counters.map(|counters| counters.peak_bytes), size),
            known(counters.map(|counters| counters.leaked_bytes), size),
            known(counters.map(|counters| counters.allocations), count),
            known(process.vitals.max_memory_bytes, size),
            known(process.vitals.max_rss_bytes, size),
            known(process.vitals.cpu_ns, time),
            report.recording.ending_of(process.id),
            report.shorten(&text::command_line(&info.command)),
        ]);
    }
    table.write(out)?;
    report.write_rest(out, processes.len())
}

pub(super) fn threads(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let recording = report.recording;
    let threads = report.activity.each_thread();
    // With one thread to a process, the table of processes has said it all.
    if (threads.len() <= report.activity.processes.len() && report.scope.thread.is_none())
        || report.top() == 0
    {
        return Ok(());
    }
    let mut largest = Top::new(report.top());
    threads.clone().for_each(|thread| largest.offer((thread.allocated_bytes, thread.cpu_ns), thread));
    writeln!(out, "\nTHREADS")?;
    let mut table =
        Table::new(&["ALLOCATED", "ALLOCS", "FREES", "CPU", "WAITS", "WAITED", "LIVED", "THREAD"]);
    for thread in largest.into_rows() {
        let info = recording.thread(thread.id);
        let seen = |value| recording.process(info.process).heap_seen.then_some(value);
        table.row([
            known(seen(thread.allocated_bytes), size),
            known(seen(thread.allocations), count),
            known(thread.frees, count),
            known(thread.cpu_ns, time),
            known(thread.waits, count),
            known(thread.wait_ns, time),
            time(info.end_ns.unwrap_or(recording.duration_ns()).saturating_sub(info.start_ns)),
            thread_name(report, thread.id),
        ]);
    }
    table.write(out)?;
    report.write_rest(out, threads.len())
}

fn thread_name(report: &Report, thread: ThreadId) -> String {
    let info = report.recording.thread(thread);
    format!("{} (tid {})", info.name, info.tid)
}
