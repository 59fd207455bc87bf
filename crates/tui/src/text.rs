//! Fits text and lines to the screen's cells, on top of [`heaplapse_text`].

pub(crate) use heaplapse_text::{command_line, file_name, visible};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::theme::Ink;

pub(crate) fn width(text: &str) -> u16 {
    heaplapse_text::width(text).try_into().unwrap_or(u16::MAX)
}

pub(crate) fn line_width(line: &Line) -> u16 {
    line.width().try_into().unwrap_or(u16::MAX)
}

/// For names and paths, whose ends say the most.
pub(crate) fn cut_middle(text: &str, cells: u16) -> String {
    heaplapse_text::shorten(&visible(text), cells.into()).into_owned()
}

pub(crate) fn cut_end(text: &str, cells: u16) -> String {
    heaplapse_text::cut_end(&visible(text), cells.into()).into_owned()
}

pub(crate) fn cut_start(text: &str, cells: u16) -> String {
    heaplapse_text::cut_start(&visible(text), cells.into()).into_owned()
}

pub(crate) fn wrap(text: &str, cells: u16) -> Vec<String> {
    heaplapse_text::wrap_within(&visible(text), cells.into()).into_iter().map(String::from).collect()
}

/// Every line passes through here on its way to the screen. It comes out [`visible`], with `…` where
/// ratatui would cut it without a sign, and taking no style from what it is drawn over.
pub(crate) fn fit(line: Line, mut cells: u16) -> Line<'static> {
    let mut fitted = Line { alignment: line.alignment, ..Line::default() };
    for span in line.spans {
        let text = cut_end(&span.content, cells);
        cells = cells.saturating_sub(width(&visible(&span.content)));
        fitted += Span::styled(text, Style::reset().patch(line.style).patch(span.style));
    }
    fitted
}

/// Those of `items` that fit in a row, in their order. `measure` gives an item's width and rank, and the
/// lowest rank is left out first. At least one is kept.
pub(crate) fn keep_fitting<T>(
    mut items: Vec<T>,
    gap: u16,
    cells: u16,
    measure: impl Fn(&T) -> (u16, u8),
) -> Vec<T> {
    let needed =
        |items: &[T]| items.iter().map(|item| u32::from(measure(item).0) + u32::from(gap)).sum::<u32>();
    while items.len() > 1 && needed(&items) > u32::from(cells) + u32::from(gap) {
        let least = (0..items.len()).rev().min_by_key(|&at| measure(&items[at]).1);
        items.remove(least.unwrap_or(0));
    }
    items
}

/// Joins as many of the ranked `parts` as fit.
pub(crate) fn join_fitting(parts: Vec<(Line<'static>, u8)>, gap: &str, cells: u16) -> Line<'static> {
    let mut joined = Line::default();
    for (part, _) in keep_fitting(parts, width(gap), cells, |(part, rank)| (line_width(part), *rank)) {
        if !joined.spans.is_empty() {
            joined += Ink::Faint.span(gap);
        }
        joined.extend(part);
    }
    joined
}

/// A command without the folders of its absolute paths.
pub(crate) fn brief_command(words: &[String]) -> String {
    let brief = |word: &String| match file_name(word) {
        name if word.starts_with('/') && !name.is_empty() => name.to_owned(),
        _ => word.clone(),
    };
    command_line(&words.iter().map(brief).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fitted_line_is_visible_and_shows_where_it_was_cut() {
        let line = || Line::from_iter(["a\u{202e}", "日本語", "z"]);
        assert_eq!(fit(line(), 16).to_string(), r"a\u{202e}日本語z");
        assert_eq!(fit(line(), 13).to_string(), r"a\u{202e}日…");
    }

    #[test]
    fn the_last_of_the_lowest_rank_goes_first() {
        let parts = || [("aa", 1), ("bb", 2), ("cc", 1)].map(|(text, rank)| (Line::from(text), rank)).into();
        let joined = [8, 7, 4, 0].map(|cells| join_fitting(parts(), " ", cells).to_string());
        assert_eq!(joined, ["aa bb cc", "aa bb", "bb", "bb"]);
    }
}
