//! Small pieces of sentences.

use std::io::{self, Write};

use heaplapse_analysis::{text, units};

pub(crate) const LINE: usize = 80;

/// `1 run`, `1,200 runs`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", units::exact(number as u64), if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b, c and 4 more`.
pub(crate) fn list(items: impl IntoIterator<Item = impl Into<String>>, most: usize) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > most + 1 {
        let more = items.split_off(most).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Writes `sentence` as safe text, broken into lines that hang under `lead`.
pub(crate) fn paragraph(out: &mut dyn Write, lead: &str, sentence: &str) -> io::Result<()> {
    let (sentence, indent) = (text::visible(sentence), " ".repeat(lead.len()));
    let leads = std::iter::once(lead).chain(std::iter::repeat(&*indent));
    let mut lines = leads.zip(text::wrap(&sentence, LINE.saturating_sub(lead.len())));
    lines.try_for_each(|(lead, line)| writeln!(out, "{lead}{line}"))
}
