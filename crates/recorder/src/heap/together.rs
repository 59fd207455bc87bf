//! Blocks that one call frees together, if it succeeds.

use core::mem::MaybeUninit;

use super::shadow::{Source, Taken};
use crate::process::LOCAL;
use crate::{lane, memory};

/// Runs `real`, which says whether it has freed the blocks at `addresses`. There are at most `count`, and
/// they lie in the paged table. Returns `false` if there was no memory to count that in.
pub(crate) fn release_together(
    count: usize,
    addresses: impl Iterator<Item = usize>,
    mut real: impl FnMut() -> bool,
) -> bool {
    type Item = (usize, Taken);
    // They must leave the table first, since the call lets their addresses be used again.
    let release = |buffer: &mut [u8]| {
        // SAFETY: any bytes are a valid `MaybeUninit`.
        let (_, places, _) = unsafe { buffer.align_to_mut::<MaybeUninit<Item>>() };
        let blocks = addresses.filter_map(|address| Some((address, LOCAL.shadow.take(address)?)));
        let mut taken = 0;
        for (place, block) in places.iter_mut().zip(blocks) {
            place.write(block);
            taken += 1;
        }
        let are_freed = real();
        for place in &places[..taken] {
            // SAFETY: that many were written.
            let (address, taken) = unsafe { place.assume_init_read() };
            if !are_freed {
                LOCAL.shadow.put(Source::Other, address, taken.block);
            } else if let Some(mut entered) = lane::enter() {
                let work = &mut *entered;
                work.heap.freed(taken, address, &mut work.journal);
            }
        }
    };
    let is_counted = memory::with_buffer(count * size_of::<Item>(), release).is_some();
    if !is_counted {
        real();
    }
    is_counted
}
