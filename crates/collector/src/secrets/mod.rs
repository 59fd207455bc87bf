//! Keeps secrets out of a recording, which may well be attached to a ticket.
//!
//! It goes by what a value is called and by a few well-known shapes. Where the end of a value is in
//! doubt, it masks too much.

mod names;
mod scan;
#[cfg(test)]
mod tests;

use heaplapse_format::Labels;

use self::scan::MASK;
pub(crate) use self::scan::mask_urls;

/// How much of each command line goes into a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arguments {
    /// All but the values that look like secrets. Labels are masked too.
    #[default]
    Masked,
    /// All, and labels as they are.
    Kept,
    /// Only the program's name. Labels are masked.
    Dropped,
}

impl Arguments {
    /// The words to record of a command line in which each ends in a zero. If the last does not, the
    /// line was cut there.
    pub(crate) fn words(self, command: &[u8]) -> Vec<String> {
        let mut line = heaplapse_text::from_bytes(command);
        if !line.is_empty() && !line.ends_with('\0') {
            // What is left of a URL does not show whether it is a host or a password.
            if self != Self::Kept
                && let Some((start, rest)) = line.rsplit_once("://")
                && !rest.contains([' ', '\0', '@'])
            {
                line.truncate(start.len() + "://".len());
            }
            line += "…\0";
        }
        let line = line.strip_suffix('\0').unwrap_or_default();
        let recorded = match self {
            Self::Masked => scan::mask(line),
            Self::Kept => line.into(),
            Self::Dropped => scan::mask(line.split('\0').next().unwrap_or_default()),
        };
        recorded.split('\0').map(String::from).collect()
    }

    /// The labels as a recording holds them.
    pub fn labels(self, labels: &Labels) -> Labels {
        let recorded = |key: &str, value: &str| match self {
            Self::Kept => value.into(),
            _ if names::is_secret(key) && !names::is_switch(value) => MASK.into(),
            _ => scan::mask(value),
        };
        labels.iter().map(|(key, value)| (key.clone(), recorded(key, value))).collect()
    }
}
