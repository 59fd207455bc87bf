//! A flame graph, hung from the top so that it reads as the trees do.

use std::hash::BuildHasher;

use heaplapse_analysis::after_namespace;
use ratatui::layout::Rect;
use ratatui::style::Style;
use regex::Regex;
use rustc_hash::FxBuildHasher;

use super::canvas::{Canvas, inset};
use crate::data::calltree::{CallTree, Label, Node, Weight};
use crate::keymap::Action;
use crate::state::{List, Target};
use crate::text;
use crate::theme::Ink;

const OWN_CODE: &[u8] = &[215, 216, 221, 222, 209, 179];
const LIBRARIES: &[u8] = &[110, 116, 152, 109, 151, 153];
const FOLDED: &[u8] = &[248, 250];
const UNCHANGED: u8 = 251;
const MATCHED: u8 = 213;
const GREW: [u8; 3] = [224, 217, 210];
const SHRANK: [u8; 3] = [194, 157, 114];

pub(crate) struct Flame<'a> {
    pub(crate) tree: &'a CallTree,
    pub(crate) zoom: Node,
    pub(crate) selected: Node,
    pub(crate) root_name: &'a str,
    pub(crate) find: Option<&'a Regex>,
    /// Whether the tints show change, and not whose code it is.
    pub(crate) differential: bool,
}

impl Flame<'_> {
    /// Each frame that is wide enough to see, and the way to the selected one, with its first cell and width.
    fn frames(&self, width: u16) -> Vec<(Node, u16, u16)> {
        let total = u128::from(self.tree.amount(self.zoom).max(1));
        let cell = |amount: u64| ((u128::from(amount) * u128::from(width) + total / 2) / total) as u16;
        let mut frames: Vec<_> =
            (0..self.zoom.depth).map(|depth| (self.tree.ancestor(self.zoom, depth), 0, width)).collect();
        let (mut waiting, mut slivers) = (vec![(self.zoom, 0)], Vec::new());
        while let Some((node, mut offset)) = waiting.pop() {
            let (start, end) = (cell(offset), cell(offset + self.tree.amount(node)));
            if end > start && cell(self.tree.amount(node)) > 0 {
                frames.push((node, start, end - start));
            } else if self.tree.holds(node, self.selected) {
                slivers.push((node, start.min(width.saturating_sub(1)), 1));
            } else {
                continue;
            }
            for child in self.tree.children(node).iter() {
                waiting.push((*child, offset));
                offset += self.tree.amount(*child);
            }
        }
        frames.extend(slivers);
        frames
    }

    pub(crate) fn draw(&self, canvas: &mut Canvas, area: Rect, scroll: &mut List) {
        let graph = inset(area, 1);
        let frames = self.frames(graph.width);
        let levels = frames.iter().map(|(node, ..)| node.depth + 1).max().unwrap_or(0);
        // Some of the callees stay in view below the selection.
        for depth in
            [self.selected.depth + usize::from(area.height / 3), self.selected.depth.saturating_sub(1)]
        {
            scroll.index = depth;
            scroll.scroll(levels, area.height.into());
        }
        let rows: Vec<_> = graph.rows().collect();
        for (node, start, width) in frames {
            if let Some(row) = node.depth.checked_sub(scroll.top).and_then(|level| rows.get(level)) {
                self.frame(canvas, Rect { x: row.x + start, width, ..*row }, node);
            }
        }
        canvas.scrollbar(area, scroll.top, levels);
    }

    fn frame(&self, canvas: &mut Canvas, place: Rect, node: Node) {
        let label = self.tree.label(node);
        let name = label.map_or(self.root_name, |label| &label.name);
        let weight = self.tree.weight(node);
        let matched = label.is_some() && self.find.is_some_and(|pattern| pattern.is_match(name));
        let plain = !canvas.theme.colour;
        let edge = match weight.change.signum() {
            _ if node == self.selected => "▶",
            _ if matched => "*",
            1 => "+",
            -1 => "-",
            _ if plain => "[",
            _ => "▏",
        };
        canvas.fill(place, if plain { '·' } else { ' ' }, Ink::Faint);
        let rest = canvas.line(place, edge);
        if rest.width > 2 {
            canvas.line(rest, fit(name, rest.width));
        }
        let tint = match label {
            _ if matched => MATCHED,
            _ if node.depth < self.zoom.depth => UNCHANGED,
            _ if self.differential => change_tint(weight),
            None => UNCHANGED,
            Some(label) => code_tint(label),
        };
        if node == self.selected {
            canvas.buffer.set_style(place, Style::from(Ink::Selected).bold());
            canvas.target(place, Target::Key(Action::Enter));
        } else {
            canvas.buffer.set_style(place, canvas.theme.tint(tint));
            canvas.target(place, Target::Frame(node));
        }
    }
}

/// Gives up the namespaces before any of the function's own name.
fn fit(mut name: &str, cells: u16) -> String {
    while text::width(name) > cells
        && let Some(rest) = after_namespace(name)
    {
        name = rest;
    }
    if cells < 12 { text::cut_end(name, cells) } else { text::cut_middle(name, cells) }
}

fn code_tint(label: &Label) -> u8 {
    let tints = match label.module.contains(".so") {
        _ if label.folds => FOLDED,
        true => LIBRARIES,
        false => OWN_CODE,
    };
    tints[(FxBuildHasher.hash_one(&label.name) % tints.len() as u64) as usize]
}

fn change_tint(weight: Weight) -> u8 {
    let strength = (weight.change.unsigned_abs() as f64 / weight.amount.max(1) as f64 * 3.0) as usize;
    match weight.change.signum() {
        0 => UNCHANGED,
        1 => GREW[strength.min(2)],
        _ => SHRANK[strength.min(2)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_not_cut_inside_brackets() {
        assert_eq!(fit("app::Pool<std::string>::grow", 24), "Pool<std::string>::grow");
        assert_eq!(fit("app::Pool<std::string>::grow", 16), "grow");
        assert_eq!(fit("<fn() -> a::B as c::D>::call", 20), "call");
        assert_eq!(fit("app::parse<json::Value>", 11), "parse<json…");
        assert_eq!(fit("Id::operator std::string", 11), "operator s…");
    }
}
