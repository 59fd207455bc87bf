//! Keeps text from a recorded program text, in a spreadsheet and in a page.

use std::borrow::Cow;

use crate::visible;

/// One CSV field. What a spreadsheet would run as a formula gets an apostrophe in front.
pub fn csv(field: &str) -> Cow<'_, str> {
    let mut field = visible(field);
    if field.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        field = format!("'{field}").into();
    }
    // Some spreadsheets also split at semicolons.
    if field.contains([',', ';', '"']) { format!("\"{}\"", field.replace('"', "\"\"")).into() } else { field }
}

/// Text for an HTML element or a quoted attribute.
pub fn html(content: &str) -> Cow<'_, str> {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(visible(content), |content, (c, entity)| {
        if content.contains(c) { content.replace(c, entity).into() } else { content }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_never_a_formula_or_two_fields() {
        assert_eq!(["a b", "=1+1", " @x", "-1"].map(csv), ["a b", "'=1+1", "' @x", "'-1"]);
        assert_eq!(["a,\"b\"", "a;=1", "\t=1\n"].map(csv), [r#""a,""b""""#, r#""a;=1""#, r"\t=1\n"]);
    }

    #[test]
    fn markup_becomes_text() {
        assert_eq!(html("<a b='&'>\"\x1b"), r"&lt;a b=&#39;&amp;&#39;&gt;&quot;\x1b");
    }
}
