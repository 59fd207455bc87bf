//! The panel under a table or graph that says more about its selection: the stack, and the source.

use heaplapse_analysis::Recording;
use heaplapse_format::StackId;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::{site_line, source};
use crate::data::Data;
use crate::data::calltree::{self, CallTree, Label, Node};
use crate::text;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};

/// A site's first stack beside its source, or on one row its callers.
pub(super) fn site(
    canvas: &mut Canvas,
    area: Rect,
    data: &Data,
    recording: &Recording,
    stacks: &[StackId],
    whole: bool,
) {
    let shape = data.one_stack(recording, stacks[0], calltree::Layout { bottom_up: true, whole });
    let labels: Vec<_> = shape.labels_of(0).collect();
    if area.height <= 1 {
        let callers = labels.iter().map(|label| label.name.as_str()).collect::<Vec<_>>().join(" ← ");
        canvas.rule(area, Ink::Faint.span(text::cut_end(&callers, area.width.saturating_sub(4))));
        return;
    }
    let site = data.line_label(recording, stacks, whole);
    let shows_source = source::is_present(data, &site) && area.width >= 100;
    let source_width = if shows_source { area.width / 20 * 11 } else { 0 };
    let [left, right] = Layout::horizontal([Fill(1), Length(source_width)]).areas(area);
    if shows_source {
        let place =
            source::found_elsewhere(data, &site).unwrap_or_else(|| site.place.clone()) + &site.allocator;
        let below = canvas.rule(right, Ink::Strong.span(text::cut_start(&place, right.width - 4)));
        source::draw(canvas, below, data, &site, &[]);
    }
    let mut title = Ink::Strong.line("stack");
    if stacks.len() > 1 {
        title += Ink::Faint.span(format!("  the largest of {}; Enter shows all", stacks.len()));
    }
    let area = inset(canvas.rule(left, title), 2);
    let room = usize::from(area.height);
    let shown = if labels.len() > room { room.saturating_sub(1) } else { labels.len() };
    let mut lines: Vec<_> = labels[..shown].iter().map(|label| site_line("", label, area.width)).collect();
    if shown < labels.len() {
        lines.push(Ink::Faint.line(format!("… {} more", labels.len() - shown)));
    }
    canvas.lines(area, lines);
}

/// How many rows [`node`] would like, out of `height`. It keeps that size as the selection moves.
pub(super) fn node_height(height: u16, tree: &CallTree) -> u16 {
    let most = if tree.has_source() { 16 } else { 3 + height / 24 };
    (height * 2 / 5).min(most)
}

/// A frame of a call tree: `facts` about it, and its source with the amount that passes through each line.
pub(super) fn node(
    canvas: &mut Canvas,
    area: Rect,
    data: &Data,
    tree: &CallTree,
    node: Node,
    facts: Line<'static>,
    show: &dyn Fn(u64) -> String,
) {
    let lines = tree.lines(node);
    let room = area.width.saturating_sub(text::line_width(&facts) + 6);
    let title = |name: &str| {
        let mut title = Ink::Strong.span(text::cut_middle(name, room)) + Ink::Plain.span("  ");
        title.extend(facts);
        title
    };
    let Some(&(label, _)) = lines.first() else {
        canvas.rule(area, title("all"));
        return;
    };
    let fits = text::width(&label.whole_name) <= room;
    let area = canvas.rule(area, title(if fits { &label.whole_name } else { &label.name }));
    let is_present = source::is_present(data, label);
    let most_rows = match (fits, is_present) {
        (true, _) => 0,
        (false, true) => area.height / 5,
        (false, false) => area.height.saturating_sub(1 + u16::from(label.file.is_some())),
    };
    let whole_name =
        text::cut_middle(&label.whole_name, area.width.saturating_sub(4).saturating_mul(most_rows));
    let whole_name = text::wrap(&whole_name, area.width.saturating_sub(2));
    let [name, row, below] =
        Layout::vertical([Length(most_rows.min(whole_name.len() as u16)), Length(1), Fill(1)]).areas(area);
    canvas.lines(inset(name, 1), whole_name.iter().map(|line| Ink::Faint.line(line)));

    let row = canvas.line(inset(row, 1), Ink::Faint.line(format!("  {}", label.module)).right_aligned());
    let Some(place) = source::found_elsewhere(data, label).or_else(|| recorded_place(label)) else {
        canvas.line(row, Ink::Faint.span("No source line: built without -g, or stripped."));
        return;
    };
    canvas.line(row, text::cut_start(&place, row.width));
    if is_present {
        let same_file = lines.iter().filter(|(other, _)| other.file == label.file);
        let notes: Vec<_> =
            same_file.filter_map(|(other, amount)| Some((other.line?, show(*amount)))).collect();
        source::draw(canvas, below, data, label, &notes);
    } else {
        let advice = "That file is not on this machine. --source-dir DIR says where to look.";
        canvas.line(inset(below, 1), Ink::Faint.span(advice));
    }
}

fn recorded_place(label: &Label) -> Option<String> {
    let file = label.file.as_ref()?;
    Some(label.line.map_or(file.clone(), |line| format!("{file}:{line}")))
}
