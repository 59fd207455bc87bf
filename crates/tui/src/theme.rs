//! Colours and glyphs, and what becomes of them on a terminal that lacks either.
//!
//! Text keeps the terminal's own colours, accents are mid-tones, and whatever has a background sets
//! its foreground too. So one palette reads on light and on dark, with no need to ask which it is.

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Theme {
    pub(crate) colour: bool,
    pub(crate) unicode: bool,
}

/// What a piece of text or a mark stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ink {
    #[default]
    Plain,
    Strong,
    Faint,
    Rule,
    Key,
    Heap,
    Site,
    SiteOutside,
    Resident,
    Mapped,
    Stacks,
    Rate,
    Read,
    Written,
    Good,
    Bad,
    Warning,
    Selected,
    Chip,
}

const SELECTION: Color = Color::Indexed(24);
const CHIP: Color = Color::Indexed(179);
const BLACK: Color = Color::Indexed(16);
pub(crate) const WHITE: Color = Color::Indexed(231);

impl Ink {
    /// `text` is made visible here, so that the span is measured as it will be shown.
    pub(crate) fn span(self, text: impl AsRef<str>) -> Span<'static> {
        Span::styled(heaplapse_text::visible(text.as_ref()).into_owned(), self)
    }

    pub(crate) fn line(self, text: impl AsRef<str>) -> Line<'static> {
        self.span(text).into()
    }
}

impl From<Ink> for Style {
    fn from(ink: Ink) -> Self {
        let tone = |index| Self::new().fg(Color::Indexed(index));
        match ink {
            Ink::Plain => Self::new(),
            Ink::Strong => Self::new().bold(),
            Ink::Faint => tone(244),
            Ink::Rule => tone(242),
            Ink::Key => tone(32).bold(),
            Ink::Heap => tone(67),
            Ink::Site => tone(208),
            Ink::SiteOutside => tone(137),
            Ink::Resident => tone(134),
            Ink::Mapped => tone(37),
            Ink::Stacks => tone(143),
            Ink::Rate => tone(103),
            Ink::Read => tone(71),
            Ink::Written => tone(168),
            Ink::Good => tone(35),
            Ink::Bad => tone(167),
            Ink::Warning => tone(172).bold(),
            Ink::Selected => Self::new().fg(WHITE).bg(SELECTION),
            Ink::Chip => Self::new().fg(BLACK).bg(CHIP),
        }
    }
}

impl Theme {
    pub(crate) fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        Self {
            colour: set("NO_COLOR").is_none() && !set("TERM").is_some_and(|term| term.starts_with("vt")),
            unicode: heaplapse_text::is_utf8_locale(&variable),
        }
    }

    /// Black text on a tint, for a flame graph's frames.
    pub(crate) fn tint(self, index: u8) -> Style {
        if self.colour { Style::new().fg(BLACK).bg(Color::Indexed(index)) } else { Style::new() }
    }

    /// Lays the selection over a row that is already drawn. Its charts keep their colours.
    pub(crate) fn highlight(self, cell: &mut Cell) {
        let is_mark = cell.symbol().starts_with(|c| ('▁'..='▏').contains(&c));
        if !is_mark {
            cell.set_style(Ink::Selected);
        } else if self.colour {
            cell.set_bg(SELECTION);
        }
    }

    /// Replaces whatever the terminal cannot show. Doing it last, to the whole screen, lets nothing slip by.
    pub(crate) fn finish(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if !self.colour {
                shade(cell);
            }
            if !self.unicode && !cell.symbol().is_ascii() {
                cell.set_char(cell.symbol().chars().next().map_or('?', ascii));
            }
        }
    }
}

/// Says with reverse video and dimming what the cell's colours said.
fn shade(cell: &mut Cell) {
    let recedes = |ink| Style::from(ink).fg == Some(cell.fg);
    if [SELECTION, CHIP].contains(&cell.bg) {
        cell.modifier |= Modifier::REVERSED;
    } else if [Ink::Faint, Ink::Rule, Ink::SiteOutside].into_iter().any(recedes) {
        cell.modifier |= Modifier::DIM;
    }
    cell.set_fg(Color::Reset).set_bg(Color::Reset);
}

fn ascii(glyph: char) -> char {
    match glyph {
        '▁' | '▂' => '_',
        '▃' | '▄' => 'o',
        '▅' | '▆' => 'x',
        '■' | '▇' | '█' | '▉' | '▊' | '▋' | '▌' => '#',
        '▍' | '▎' | '▏' | '│' | '┃' | '┊' => '|',
        '░' => ':',
        '─' | '–' | '−' | '╌' => '-',
        '━' => '=',
        '╭' | '╮' | '╰' | '╯' | '┤' | '├' | '┬' | '┴' | '┼' => '+',
        '└' => '`',
        '·' => '.',
        '…' | '≈' => '~',
        '▶' | '▸' | '→' | '›' => '>',
        '←' | '◀' => '<',
        '▲' | '↑' => '^',
        '▼' | '▾' | '↓' => 'v',
        '●' | '•' | '◆' => '*',
        '×' => 'x',
        'µ' => 'u',
        other if other.is_ascii() => other,
        _ => '?',
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn theme(variables: &[(&str, &str)]) -> Theme {
        Theme::from_environment(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string())
        })
    }

    #[test]
    fn the_first_locale_variable_that_is_set_decides() {
        assert!(theme(&[("LANG", "en_GB.UTF-8")]).unicode);
        assert!(theme(&[("LC_ALL", ""), ("LC_CTYPE", "C.utf8"), ("LANG", "C")]).unicode);
        assert!(!theme(&[("LC_ALL", "C"), ("LANG", "en_GB.UTF-8")]).unicode);
        assert!(!theme(&[]).unicode);
    }

    #[test]
    fn an_empty_no_color_does_not_count() {
        assert!(theme(&[("NO_COLOR", "")]).colour);
        assert!(!theme(&[("NO_COLOR", "1")]).colour);
    }
}
