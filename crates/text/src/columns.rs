//! Fits text to a number of terminal columns.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The terminal columns that `text` takes.
pub fn width(text: &str) -> usize {
    UnicodeWidthStr::width(text)
}

/// Fits `text` into `columns` by replacing its middle with `…`.
pub fn shorten(text: &str, columns: usize) -> Cow<'_, str> {
    shorten_with(text, columns, "…")
}

/// Like [`shorten`], with another mark for the gap, such as `..` where there is only ASCII.
pub fn shorten_with<'a>(text: &'a str, columns: usize, mark: &str) -> Cow<'a, str> {
    if width(text) <= columns {
        return text.into();
    }
    let Some(room) = columns.checked_sub(width(mark)) else { return start(text, columns).into() };
    let head = start(text, room.div_ceil(2));
    format!("{head}{mark}{}", end(text, room - width(head))).into()
}

/// Fits `text` into `columns` by replacing its end with `…`.
pub fn cut_end(text: &str, columns: usize) -> Cow<'_, str> {
    match columns {
        _ if width(text) <= columns => text.into(),
        0 => "".into(),
        _ => format!("{}…", start(text, columns - 1)).into(),
    }
}

/// Fits `text` into `columns` by replacing its start with `…`.
pub fn cut_start(text: &str, columns: usize) -> Cow<'_, str> {
    match columns {
        _ if width(text) <= columns => text.into(),
        0 => "".into(),
        _ => format!("…{}", end(text, columns - 1)).into(),
    }
}

/// The longest start of `text` that fits into `columns`.
pub fn start(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|&(_, c)| {
        used += char_width(c);
        used > columns
    });
    &text[..over.map_or(text.len(), |(at, _)| at)]
}

/// The longest end of `text` that fits into `columns`.
pub fn end(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().rfind(|&(_, c)| {
        used += char_width(c);
        used > columns
    });
    &text[over.map_or(0, |(at, c)| at + c.len_utf8())..]
}

/// Never less than the character adds to a string: the emoji selector widens what it follows.
fn char_width(c: char) -> usize {
    if c == '\u{fe0f}' { 1 } else { c.width().unwrap_or(1) }
}

/// Breaks a sentence into lines at its spaces, but never between a number and its unit. A word that is
/// longer than a line stays whole, so that it can be copied or searched for.
pub fn wrap(sentence: &str, columns: usize) -> Vec<&str> {
    let sentence = sentence.trim();
    let spaces = sentence.match_indices(' ').map(|(at, _)| at);
    let breaks = spaces.filter(|&at| !sentence[..at].ends_with(|last: char| last.is_ascii_digit()));
    let (mut lines, mut line_start, mut last_break) = (Vec::new(), 0, None);
    for next in breaks.chain([sentence.len()]) {
        if let Some(cut) = last_break
            && width(&sentence[line_start..next]) > columns
        {
            lines.push(sentence[line_start..cut].trim());
            line_start = cut + 1;
        }
        last_break = Some(next);
    }
    lines.push(sentence[line_start..].trim());
    lines.retain(|line| !line.is_empty());
    lines
}

/// Like [`wrap`], for a screen that would clip a long line: what cannot fit is broken too.
pub fn wrap_within(sentence: &str, columns: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    for mut rest in wrap(sentence, columns) {
        while let Some(first) = rest.chars().next() {
            let mut length = start(rest, columns).len().max(first.len_utf8());
            if length < rest.len() && !rest[length..].starts_with(' ') {
                length = rest[..length].rfind(' ').unwrap_or(length);
            }
            lines.push(rest[..length].trim_end());
            rest = rest[length..].trim_start();
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_counts_columns() {
        assert_eq!(shorten("abcdefgh", 5), "ab…gh");
        assert_eq!(shorten_with("abcdefgh", 1, ".."), "a");
        for columns in 0..16 {
            assert!(width(&shorten("日本語のa名前❤\u{fe0f}", columns)) <= columns);
        }
    }

    #[test]
    fn either_end_can_be_cut() {
        assert_eq!(cut_end("日本語のスレッド", 6), "日本…");
        assert_eq!(cut_start("/var/log/app.log", 8), "…app.log");
        assert_eq!([cut_end("ab", 0), cut_start("ab", 0), cut_end("ab", 2)], ["", "", "ab"]);
    }

    #[test]
    fn a_number_stays_with_its_unit() {
        let sentence = "it grew by 12 MiB in a_very_long_name";
        assert_eq!(wrap(sentence, 13), ["it grew by", "12 MiB in", "a_very_long_name"]);
        assert!(wrap(" ", 13).is_empty());
    }

    #[test]
    fn wrapping_within_a_screen_loses_nothing() {
        assert_eq!(wrap_within("grew by 3 MiB", 7), ["grew by", "3 MiB"]);
        assert_eq!(wrap_within("a std::vector", 5), ["a", "std::", "vecto", "r"]);
        assert_eq!(wrap_within("10 20 30 40", 6), ["10 20", "30 40"]);
        assert_eq!(wrap_within("日本", 0), ["日", "本"]);
    }
}
