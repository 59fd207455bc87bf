//! The ELF notes of a loaded module.

pub(crate) struct ElfNote<'a> {
    pub(crate) kind: u32,
    /// With its final zero.
    pub(crate) name: &'a [u8],
    pub(crate) contents: &'a [u8],
}

/// Those of one segment, up to the first that is cut short.
pub(super) fn parse(mut bytes: &[u8], alignment: usize) -> impl Iterator<Item = ElfNote<'_>> {
    const HEADER_BYTES: usize = 12;
    const GNU_PROPERTIES: u32 = 5;
    core::iter::from_fn(move || {
        let word = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        let (name_end, kind) = (HEADER_BYTES + word(0)? as usize, word(8)?);
        // mold puts all notes into one segment, which is aligned for the one kind that needs more.
        let alignment = if alignment == 8 && kind == GNU_PROPERTIES { 8 } else { 4 };
        let start = name_end.next_multiple_of(alignment);
        let end = start + word(4)? as usize;
        let note =
            ElfNote { kind, name: bytes.get(HEADER_BYTES..name_end)?, contents: bytes.get(start..end)? };
        bytes = bytes.get(end.next_multiple_of(alignment)..).unwrap_or_default();
        Some(note)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_read_until_one_is_cut_short() {
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
        let bytes =
            [&words(&[2, 1, 7])[..], b"a\0\0\0x\0\0\0", &words(&[0, 4, 8, 0]), &words(&[u32::MAX, 9, 9])]
                .concat();
        let read: Vec<_> = parse(&bytes, 8).map(|note| (note.kind, note.name, note.contents.len())).collect();
        assert_eq!(read, [(7, &b"a\0"[..], 1), (8, &b""[..], 4)]);
        assert!((0..bytes.len()).all(|length| parse(&bytes[..length], 8).count() <= 2));
    }
}
