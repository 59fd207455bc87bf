//! stdio reaches the kernel from inside the C library, past the `read` and `write` symbols. Its
//! streams call through tables of functions, though, and those are patched here.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{Next, descriptor_of_stream, startup};
use crate::io::{self, Direction, Family};

static READ: Next = Next::new("_IO_file_read");
static WRITE: Next = Next::new("_IO_file_write");
static CLOSE: Next = Next::new("_IO_file_close");

extern "C" fn read(stream: usize, buffer: usize, bytes: usize) -> usize {
    // SAFETY: the C library's own call, passed on.
    let result = unsafe { READ.call([stream, buffer, bytes]) };
    io::count(descriptor_of_stream(stream), Direction::Read, Family::ReadWrite, result);
    result
}

extern "C" fn write(stream: usize, buffer: usize, bytes: usize) -> usize {
    // SAFETY: as above.
    let result = unsafe { WRITE.call([stream, buffer, bytes]) };
    if bytes != 0 {
        io::count(descriptor_of_stream(stream), Direction::Write, Family::ReadWrite, result);
    }
    result
}

extern "C" fn close(stream: usize) -> usize {
    // SAFETY: as above.
    io::closing(descriptor_of_stream(stream), || unsafe { CLOSE.call([stream]) })
}

fn originals() -> [usize; 3] {
    [&READ, &WRITE, &CLOSE].map(Next::address)
}

fn hooks() -> [usize; 3] {
    [read as *const (), write as *const (), close as *const ()].map(|hook| hook as usize)
}

/// Returns whether any table was found.
pub(crate) fn patch() -> bool {
    replace(originals(), hooks())
}

pub(crate) fn unpatch() {
    replace(hooks(), originals());
}

/// Not all tables are exported (that of `popen` is not), so they are known by their content: read, write,
/// seek, close.
fn replace(old: [usize; 3], new: [usize; 3]) -> bool {
    let Some(libc) = startup::get().map(|modules| modules.libc()) else { return false };
    let mut found = false;
    let mut patch_within = |range: Range<usize>| {
        let start = range.start.next_multiple_of(8);
        // SAFETY: the range is the C library's initialised data.
        let words = unsafe {
            core::slice::from_raw_parts(start as *const AtomicUsize, range.end.saturating_sub(start) / 8)
        };
        for slots in words
            .windows(4)
            .filter(|slots| slots[0].load(Relaxed) == old[0] && slots[1].load(Relaxed) == old[1])
        {
            slots[0].store(new[0], Relaxed);
            slots[1].store(new[1], Relaxed);
            let _ = slots[3].compare_exchange(old[2], new[2], Relaxed, Relaxed);
            found = true;
        }
    };
    libc.while_writable(libc.sealed_data(), || patch_within(libc.sealed_data()));
    patch_within(libc.open_data());
    found
}
