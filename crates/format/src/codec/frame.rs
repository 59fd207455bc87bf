//! A length and a zstd frame, and the bound on the memory that one may ask for.

use std::cell::RefCell;
use std::io::{self, Write};

use super::tables::{Unpacker, put_varint};
use crate::error::{Checked, Fault, ensure};

/// What any frame may weigh, and how much more for each of its stored bytes. Its weight is its plain
/// size, plus [`super::tables::ROW_WEIGHT`] for each row and the length of each repeated text.
const BASE_WEIGHT: usize = 32 << 20;
const WEIGHT_PER_BYTE: usize = 64;

/// Tight compression is slow, so it is kept for frames that are done in a few milliseconds anyway.
fn level(plain_bytes: usize) -> i32 {
    if plain_bytes <= 256 << 10 { 9 } else { 6 }
}

/// Each of `breaks` starts a new zstd block, which gets a Huffman table of its own.
pub(super) fn compress(plain: &[u8], breaks: &[usize], weight: usize) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    if !plain.is_empty() {
        let mut encoder = zstd::Encoder::new(&mut packed, level(plain.len()))?;
        encoder.set_pledged_src_size(Some(plain.len() as u64))?;
        let mut done = 0;
        for &end in breaks {
            encoder.write_all(&plain[std::mem::replace(&mut done, end)..end])?;
            encoder.flush()?;
        }
        encoder.write_all(&plain[done..])?;
        encoder.finish()?;
    }
    // What compresses absurdly well is padded, so that a reader can refuse all else that does.
    let needed = weight.saturating_sub(BASE_WEIGHT).div_ceil(WEIGHT_PER_BYTE);
    packed.resize(packed.len().max(needed), 0);
    let mut frame = Vec::with_capacity(packed.len() + 4);
    put_varint(&mut frame, packed.len() as u64);
    frame.extend(packed);
    Ok(frame)
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    /// Splits a frame off the start of `payload`.
    pub(crate) fn take(payload: &mut &'a [u8]) -> Checked<Self> {
        let mut unpacker = Unpacker::plain(payload);
        let length = unpacker.number()?;
        let frame = unpacker.bytes(length)?;
        *payload = unpacker.rest();
        Ok(Self(frame))
    }

    /// For a frame at the end of a payload, which a writer may leave out.
    pub(crate) fn take_optional(payload: &mut &'a [u8]) -> Checked<Option<Self>> {
        if payload.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self::take(payload)?).filter(|frame| !frame.is_empty()))
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn decompress(self, max_bytes: usize) -> Checked<Vec<u8>> {
        thread_local! {
            static CONTEXT: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
        }
        const BROKEN: Fault = Fault("a chunk cannot be decompressed");
        let size = zstd::zstd_safe::get_frame_content_size(self.0).ok().flatten().ok_or(BROKEN)?;
        ensure(size <= max_bytes as u64, "a chunk claims an absurd size")?;
        let unpadded = zstd::zstd_safe::find_frame_compressed_size(self.0).map_err(|_| BROKEN)?;
        let mut plain = Vec::new();
        plain.try_reserve_exact(size as usize).map_err(|_| Fault("a chunk claims an absurd size"))?;
        CONTEXT
            .with_borrow_mut(|context| context.decompress(&mut plain, &self.0[..unpadded]))
            .map_err(|_| BROKEN)?;
        Ok(plain)
    }

    /// Bytes that `read` leaves are for later versions.
    pub(crate) fn unpack<T>(self, read: impl FnOnce(&mut Unpacker) -> Checked<T>) -> Checked<T> {
        let allowance = BASE_WEIGHT + WEIGHT_PER_BYTE * self.0.len();
        let plain = self.decompress(allowance)?;
        read(&mut Unpacker::new(&plain, allowance.saturating_sub(plain.len())))
    }
}
