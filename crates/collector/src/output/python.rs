//! The recording's Python frames. The recorder gives their names, so no symbolizer is asked.

use std::rc::Rc;

use heaplapse_format::{LocationId, ModuleId, Symbol};
use heaplapse_shm::view::Corrupt;
use heaplapse_text as text;
use rustc_hash::FxHashMap;

/// The path of the module that stands for them all.
pub(super) const MODULE: &str = "[python]";

/// A function's name, or a file's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TextId(u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) name: TextId,
    pub(crate) file: TextId,
    pub(crate) line: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Python {
    pub(super) module: Option<ModuleId>,
    pub(super) locations: FxHashMap<Frame, LocationId>,
    texts: Vec<Rc<str>>,
    text_ids: FxHashMap<Rc<str>, TextId>,
}

impl Python {
    /// `characters` are code points of `width` bytes each.
    pub(crate) fn text(&mut self, width: u64, characters: &[u8]) -> Result<TextId, Corrupt> {
        let text: Rc<str> = decode(width, characters)?.into();
        Ok(*self.text_ids.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            TextId(self.texts.len() as u32 - 1)
        }))
    }

    pub(super) fn symbol(&self, Frame { name, file, line }: Frame) -> Symbol {
        let text = |TextId(index)| Some(self.texts[index as usize].to_string());
        Symbol { function: text(name), file: text(file), line }
    }
}

fn decode(width: u64, characters: &[u8]) -> Result<String, Corrupt> {
    if !matches!(width, 1 | 2 | 4) {
        return Err(Corrupt);
    }
    let mut bytes = Vec::with_capacity(characters.len());
    for character in characters.chunks(width as usize) {
        match character.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte)) {
            // Python spells a byte of a file name that is not UTF-8 as one of these surrogates.
            point @ 0xdc80..=0xdcff => bytes.push(point as u8),
            point => {
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    Ok(text::from_bytes(&bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_decoded_whatever_they_hold() {
        assert_eq!(decode(1, b"caf\xe9").unwrap(), "café");
        assert_eq!(decode(2, &[b'a', 0, 0xff, 0xdc, 0x00, 0xd8]).unwrap(), "a\\xff\u{fffd}");
        assert_eq!(decode(4, &[0x0d, 0xf4, 1, 0, 0xff, 0xff, 0xff, 0xff]).unwrap(), "🐍\u{fffd}");
        assert!(decode(0, b"a").is_err());
    }
}
