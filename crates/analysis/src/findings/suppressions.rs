//! Reads LeakSanitizer's suppression files and matches frames against them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::pattern::Pattern;
use crate::{Frame, Recording, units};

/// Room for some hundred thousand rules. A device or a wrong file is refused without being read to its end.
const MOST_BYTES: u64 = 16 << 20;

/// Stacks whose leaks and growth are known, and so are not reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Suppressions {
    patterns: Vec<Pattern>,
}

/// A suppression file that can't be used. The message names the file, the line and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SuppressionsError(String);

impl Suppressions {
    /// Joins the `leak:PATTERN` lines of all the files.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, SuppressionsError> {
        let mut patterns = Vec::new();
        for path in paths {
            let name = path.as_ref().display();
            let text = File::open(path).and_then(read_text).map_err(|error| {
                SuppressionsError(format!("cannot read suppressions from {name}: {error}"))
            })?;
            let parsed = Self::parse(&text).map_err(|fault| SuppressionsError(format!("{name}, {fault}")))?;
            patterns.extend(parsed.patterns);
        }
        Ok(Self { patterns })
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut patterns = Vec::new();
        for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            let line = without_comment(line.trim_start_matches('\u{feff}')).trim();
            if !line.is_empty() {
                patterns.push(parse_line(line).map_err(|fault| format!("line {}: {fault}", index + 1))?);
            }
        }
        Ok(Self { patterns })
    }

    /// Tells whether any frame of a stack matches.
    pub(crate) fn matcher(&self, recording: &Recording) -> impl FnMut(StackId) -> bool {
        let matches = |frame: Frame| {
            self.match_frame(
                frame.function,
                frame.file,
                // A Python frame is not in an unknown module. Its file stands for one.
                if frame.is_python() { frame.file } else { frame.module.map(|module| &*module.path) },
            )
        };
        let mut known = FxHashMap::default();
        move |stack| {
            let mut locations = recording.locations_of(stack).take_while(|_| !self.patterns.is_empty());
            locations.any(|id| *known.entry(id).or_insert_with(|| recording.frames_at(id).any(matches)))
        }
    }

    pub(super) fn match_frame(
        &self,
        function: Option<&str>,
        file: Option<&str>,
        module: Option<&str>,
    ) -> bool {
        // LeakSanitizer's name for code outside every module, such as a JIT's.
        let module = module.unwrap_or("<unknown module>");
        self.patterns.iter().any(|pattern| {
            function.is_some_and(|function| pattern.matches_function(function))
                || file.is_some_and(|file| pattern.matches(file))
                || pattern.matches(module)
        })
    }
}

/// Windows editors save UTF-16 with a byte-order mark; other stray bytes are usually in comments.
fn read_text(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    input.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(io::Error::other(format!("it is over {}", units::size(MOST_BYTES))));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A `#` within a word is part of a name, as in `{lambda()#1}`.
fn without_comment(line: &str) -> &str {
    let opens_comment = |&at: &usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(opens_comment).map_or(line, |at| &line[..at])
}

fn parse_line(line: &str) -> Result<Pattern, String> {
    match line.split_once(':') {
        Some((kind, pattern)) if kind.trim().eq_ignore_ascii_case("leak") => match pattern.trim() {
            "" => Err("`leak:` needs a function, source file or library after it".to_owned()),
            pattern => Ok(Pattern::new(pattern)),
        },
        _ if line == "{" => Err("this is Valgrind's syntax; write one `leak:FUNCTION` a line".to_owned()),
        _ => {
            let shown: String = line.chars().take(40).collect();
            Err(format!("expected `leak:PATTERN`, found {shown:?}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_and_modules_match_too() {
        let suppressions = Suppressions::parse("leak:third_party/\nleak:libfontconfig.so").unwrap();
        assert!(suppressions.match_frame(Some("f"), Some("/src/third_party/z.c"), None));
        assert!(suppressions.match_frame(None, None, Some("/usr/lib/libfontconfig.so.1")));
        assert!(!suppressions.match_frame(Some("f"), Some("/src/z.c"), Some("/usr/lib/libz.so")));
        let generated = Suppressions::parse("leak:<unknown module>").unwrap();
        assert!(
            generated.match_frame(None, None, None) && !generated.match_frame(None, None, Some("/bin/sh"))
        );
    }

    #[test]
    fn files_read_as_people_save_them() {
        let plain = Suppressions::parse("leak:a\nleak:b c\n").unwrap();
        let utf16: Vec<u8> = "\u{feff}leak:a\r\nleak:b c".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            b"\xef\xbb\xbfleak:a\r\n\r\nleak:b c\r\n".as_slice(),
            b"# caf\xe9\r  LEAK : a\t# why\rLeak:\tb c  ",
            &utf16,
        ] {
            assert_eq!(Suppressions::parse(&read_text(bytes).unwrap()).unwrap(), plain);
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        let message = Suppressions::read(&["/dev/zero"]).unwrap_err().to_string();
        assert_eq!(message, "cannot read suppressions from /dev/zero: it is over 16.0 MiB");
    }

    #[test]
    fn a_bad_line_is_named() {
        let fault = |text| Suppressions::parse(text).unwrap_err();
        assert_eq!(fault("leak:a\r\n\r\nrace:b"), "line 3: expected `leak:PATTERN`, found \"race:b\"");
        assert!(fault("leak: # later").starts_with("line 1: `leak:` needs"));
        assert!(fault("{\n name\n Memcheck:Leak\n}").contains("Valgrind"));
        assert!(!fault("\x1b[2J").contains('\x1b'));
    }
}
