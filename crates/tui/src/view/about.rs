//! The facts of the run, the scope's exact totals and vitals, and the command that reports them.

use heaplapse_analysis::{Memory, Scope, ThreadChoice};
use heaplapse_format::Mode;
use heaplapse_text::units::{self, moment};

use super::popup;
use crate::data::{Answer, Data};
use crate::state::State;
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;
use ratatui::text::Line;

const NAMES: u16 = 20;

pub(super) fn draw(canvas: &mut Canvas, state: &mut State, data: &Data) -> Answer<()> {
    let (header, scope) = (data.recording.header(), state.moment());
    let (usage, mapped, activity) =
        (data.usage(&scope, Memory::Heap)?, data.usage(&scope, Memory::Mapped)?, data.activity(&scope)?);
    let known =
        |value: Option<u64>, show: fn(u64) -> String| value.map_or_else(|| "not available".into(), show);
    let bytes = |bytes| format!("{} ({} bytes)", units::size(bytes), units::exact(bytes));
    let peak = |peak: Option<u64>| known(peak, bytes) + peak.map_or("", |_| super::peak_caveat(&scope));
    let pair = |first, first_name, second, second_name| match (first, second) {
        (Some(first), Some(second)) => {
            format!("{} {first_name}, {} {second_name}", units::exact(first), units::exact(second))
        }
        _ => known(None, units::exact),
    };
    let (totals, vitals) = (usage.seen.then_some(usage.totals), activity.vitals);
    let mode = match header.mode {
        Mode::Stacks => "stacks",
        Mode::Sizes => "sizes, which leaves stacks out",
        Mode::Counts => "counts, which leaves stacks and sizes out",
    };
    let labels =
        header.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ");
    let unscanned = if data.recording.has_scans() { "not known in this scope" } else { "" };
    let facts = [
        ("command", text::command_line(&header.command)),
        ("host", header.host.clone()),
        ("labels", labels),
        ("mode", format!("{mode}; every {}", units::time(header.interval_ns))),
        ("", String::new()),
        ("this scope", format!("heaplapse report FILE {}", text::command_line(&flags(&scope, data)))),
        ("peak", peak(totals.map(|totals| totals.peak_bytes))),
        ("live at its end", known(totals.map(|totals| totals.leaked_bytes), bytes)),
        ("lost", usage.losses.total().map_or_else(|| unscanned.into(), |lost| lost.to_string())),
        ("allocated", known(totals.map(|totals| totals.allocated_bytes), bytes)),
        (
            "allocations",
            pair(
                totals.map(|totals| totals.allocations),
                "in all",
                totals.map(|totals| totals.temporary),
                "temporary",
            ),
        ),
        ("peak mapped", peak(mapped.seen.then_some(mapped.totals.peak_bytes))),
        ("peak resident", known(vitals.max_rss_bytes, bytes)),
        ("CPU", known(vitals.cpu_ns, units::time)),
        ("page faults", pair(vitals.minor_faults, "minor", vitals.major_faults, "major")),
        (
            "context switches",
            pair(vitals.voluntary_switches, "voluntary", vitals.involuntary_switches, "involuntary"),
        ),
        ("threads created", units::exact(activity.threads_created)),
        (
            "waits",
            data.waits(&scope)?.map_or_else(
                || known(None, units::exact),
                |(waits, ns)| format!("{}, for {}", units::exact(waits), units::time(ns)),
            ),
        ),
        ("instructions", known(vitals.instructions, units::exact)),
        ("branches", known(vitals.branches, units::exact)),
        ("loads and stores", pair(vitals.loads, "loads", vitals.stores, "stores")),
    ];
    let width = popup::width(canvas, 90);
    let mut lines = Vec::new();
    for (name, value) in facts {
        if name.is_empty() {
            lines.push(Line::default());
        }
        for (index, line) in text::wrap(&value, width - NAMES).into_iter().enumerate() {
            let name = format!("{:>1$}  ", if index == 0 { name } else { "" }, usize::from(NAMES) - 2);
            lines.push(Ink::Faint.span(name) + Ink::Plain.span(line));
        }
    }
    popup::columns(canvas, "About this recording", width, vec![lines], &mut state.overlay_list);
    Ok(())
}

fn flags(scope: &Scope, data: &Data) -> Vec<String> {
    let thread = scope.thread.as_ref().map(|thread| match thread {
        ThreadChoice::NameOrTid(typed) => typed.clone(),
        ThreadChoice::Id(id) => data.recording.thread(*id).tid.to_string(),
    });
    let flags = [
        ("--from", scope.from_ns.map(moment)),
        ("--to", scope.to_ns.map(moment)),
        ("--host", scope.host.clone()),
        ("--pid", scope.pid.map(|pid| pid.to_string())),
        ("--thread", thread),
        ("--filter", scope.filter.as_ref().map(ToString::to_string)),
    ];
    let labels = scope.labels.iter().map(|(key, value)| ("--label", Some(format!("{key}={value}"))));
    flags
        .into_iter()
        .chain(labels)
        .filter_map(|(flag, value)| Some((flag, value?)))
        // On its own, a value with a leading dash would be taken for a flag.
        .flat_map(|(flag, value)| match value.starts_with('-') {
            true => vec![format!("{flag}={value}")],
            false => vec![flag.to_owned(), value],
        })
        .collect()
}
