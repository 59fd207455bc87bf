//! Makes what a recorded program supplied into text that a terminal only shows.

use std::borrow::Cow;
use std::fmt::Write;

/// Text as a recording holds it: each byte that is not UTF-8 is spelled `\xNN`.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Spells out the characters that would move the cursor, reorder a line or hide in it.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        // Writing to a string cannot fail.
        let _ = match c {
            '\n' | '\r' | '\t' => write!(shown, "{}", c.escape_default()),
            _ if !is_hidden(c) => shown.write_char(c),
            '\0'..='\x7f' => write!(shown, "\\x{:02x}", u32::from(c)),
            _ => write!(shown, "{}", c.escape_unicode()),
        };
    }
    shown.into()
}

/// Control characters, bidirectional controls, line separators and zero-width spaces.
/// Also the joiner, since terminals disagree about the width of what it joins.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200d}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}')
}

/// Whether the terminal can be sent more than ASCII. `variable` reads the environment.
pub fn is_utf8_locale(variable: impl Fn(&str) -> Option<String>) -> bool {
    let locale =
        ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(variable).find(|value| !value.is_empty());
    locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stray_bytes_are_spelled_out() {
        assert_eq!(from_bytes(b"caf\xe9 \xc3\xa9\n\xf0\x9f"), "caf\\xe9 é\n\\xf0\\x9f");
    }

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(visible("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\n\u{9b}\u{202e}é");
        assert_eq!(visible("👩\u{200d}🔬"), r"👩\u{200d}🔬");
    }
}
