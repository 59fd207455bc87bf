//! A chart of layers, one on top of the other.

use ratatui::style::Style;

use super::bars::{rising, scaled};
use super::canvas::Canvas;
use super::chart::Plot;
use crate::theme::Ink;

/// How a layer looks. The glyph stands in for the colour where there is none.
#[derive(Clone, Copy)]
pub(crate) struct Look {
    pub(crate) ink: Ink,
    pub(crate) glyph: char,
}

impl Plot {
    /// Fills one column, from the foot up.
    pub(crate) fn stack(&self, canvas: &mut Canvas, column: u16, layers: &[(Look, u64)]) {
        let mut sum = 0u64;
        let mut eighths = |bytes: u64| {
            sum = sum.saturating_add(bytes);
            scaled(sum, self.top, u32::from(self.area.height) * 8)
        };
        let tops: Vec<_> = layers.iter().map(|&(look, bytes)| (look, eighths(bytes))).collect();
        let whole = tops.last().map_or(0, |&(_, top)| top);
        let is_lit = self.lit.contains(&column);
        for level in 0..whole.div_ceil(8) {
            let (x, y) = (self.area.x + column, self.area.bottom() - 1 - level as u16);
            let within = |top: u32| top.saturating_sub(level * 8).min(8);
            // Each layer's height in this cell, its place, and where it ends.
            let bottoms = [0].into_iter().chain(tops.iter().map(|&(_, top)| within(top)));
            let heights = bottoms.zip(&tops).map(|(bottom, &(_, top))| within(top) - bottom);
            let mut ranked: Vec<_> = heights.zip(0..).filter(|&(height, _)| height != 0).collect();
            ranked.sort_unstable_by(|a, b| b.cmp(a));
            let (filled, largest) = (within(whole), tops[ranked[0].1].0);
            match ranked.get(1) {
                _ if !canvas.theme.colour => {
                    let glyph = if filled > 3 { largest.glyph } else { '_' };
                    canvas.mark(x, y, glyph, if is_lit { Ink::Plain } else { Ink::Rule });
                }
                _ if !is_lit => canvas.mark(x, y, rising(filled), Ink::Rule),
                // A cell has two colours, and the top one needs one of them for the background.
                Some(&(_, second)) if filled == 8 => {
                    let (lower, upper) = (tops[second.min(ranked[0].1)], tops[second.max(ranked[0].1)]);
                    canvas.mark(x, y, rising(within(lower.1)), lower.0.ink);
                    let behind = Style::from(upper.0.ink).fg.unwrap_or_default();
                    canvas.cell(x, y).map(|cell| cell.set_bg(behind));
                }
                _ => canvas.mark(x, y, rising(filled), largest.ink),
            }
        }
    }
}
