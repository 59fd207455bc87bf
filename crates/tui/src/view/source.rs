//! Lines of source around a frame's own.

use ratatui::layout::Rect;

use crate::data::Data;
use crate::data::calltree::Label;
use crate::theme::Ink;
use crate::widgets::canvas::{Canvas, inset};

pub(super) fn is_present(data: &Data, label: &Label) -> bool {
    label.line.is_some() && label.file.as_ref().is_some_and(|file| data.sources.get(file).is_some())
}

/// The file and line that are shown, where `--source-dir` led to another path than the recorded one.
pub(super) fn found_elsewhere(data: &Data, label: &Label) -> Option<String> {
    let source = data.sources.get(label.file.as_ref()?)?;
    Some(format!("{}:{}", source.elsewhere.as_ref()?, label.line?))
}

/// `notes` stand in the margin of their lines.
pub(super) fn draw(canvas: &mut Canvas, area: Rect, data: &Data, label: &Label, notes: &[(u32, String)]) {
    let source = label.file.as_ref().and_then(|file| data.sources.get(file));
    let Some((source, line)) = source.zip(label.line.map(|line| line as usize)) else { return };
    let (count, height) = (source.lines.len(), usize::from(area.height));
    if line > count {
        return canvas.notice(
            area,
            &format!("This copy of the file has no line {line}, so it has changed since the build."),
        );
    }
    let first = line.saturating_sub(height / 2 + 1).min(count.saturating_sub(height));
    let shown = &source.lines[first..count.min(first + height)];
    // Indentation that all these lines share would only push them off a narrow screen.
    let indents = shown
        .iter()
        .filter(|code| !code.trim().is_empty())
        .map(|code| code.bytes().take_while(|&b| b == b' ').count());
    let (indent, digits) = (indents.min().unwrap_or(0), (first + shown.len()).max(1).ilog10() as usize + 1);
    let lines = shown.iter().zip(first + 1..).map(|(code, number)| {
        let note = notes.iter().find(|(noted, _)| *noted as usize == number).map_or("", |(_, note)| note);
        let margin = if notes.is_empty() { 0 } else { 8 };
        let (mark, ink) = if number == line { ("▶", Ink::Strong) } else { (" ", Ink::Plain) };
        Ink::Site.span(format!("{note:>margin$} {mark}"))
            + Ink::Faint.span(format!(" {number:digits$} │ "))
            + ink.span(code.get(indent..).unwrap_or_default())
    });
    canvas.lines(inset(area, 1), lines);
}
