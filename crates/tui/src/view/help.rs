//! The keys of the current tab.

use ratatui::text::Line;

use super::popup;
use crate::keymap::SECTIONS;
use crate::state::State;
use crate::theme::Ink;
use crate::widgets::canvas::Canvas;

/// Two columns of keys, which just fit on a screen of 80.
const WIDTH: u16 = 76;
/// Scope, Anywhere and Mouse are the same on every tab.
const SECTIONS_ON_THE_RIGHT: usize = 3;
const MOUSE: [(&str, &str); 3] =
    [("click", "select, open or sort"), ("drag", "select a range"), ("wheel", "scroll, or zoom a chart")];

pub(super) fn draw(canvas: &mut Canvas, state: &mut State) {
    let mut sections = Vec::new();
    for (title, bindings) in SECTIONS {
        let here = bindings.iter().filter(|binding| binding.tabs.contains(&state.tab));
        let keys: Vec<_> = here.map(|binding| (binding.shown, binding.help)).collect();
        if !keys.is_empty() {
            sections.push(section(title, &keys));
        }
    }
    sections.push(section("Mouse", &MOUSE));
    let width = popup::width(canvas, WIDTH);
    let (left, right) = sections.split_at(sections.len() - SECTIONS_ON_THE_RIGHT);
    let columns = if width == WIDTH { vec![left, right] } else { vec![&sections[..]] };
    let columns = columns.into_iter().map(|sections| sections.join(&Line::default())).collect();
    popup::columns(canvas, "Keys", width, columns, &mut state.overlay_list);
}

fn section(title: &str, keys: &[(&str, &str)]) -> Vec<Line<'static>> {
    let keys = keys.iter().map(|(keys, help)| Ink::Key.span(format!("{keys:>9}  ")) + Ink::Plain.span(help));
    [Ink::Strong.line(format!("{:11}{title}", ""))].into_iter().chain(keys).collect()
}
