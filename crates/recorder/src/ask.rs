//! Asking the collector something, and waiting for its answer.
//!
//! Both go over one connection. So the question wakes the collector, and a collector that dies ends the wait.

use heaplapse_shm::note::{HEARD, Note};

use crate::link::Link;
use crate::sys::Errno;
use crate::{config, glibc, process};

/// How long the calling thread may be held up. The two add up.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// Until the collector has read the question. It may be stopped, or busy with another process.
    pub(crate) to_be_heard_ms: u64,
    pub(crate) for_answer_ms: u64,
}

/// `None` if the collector is gone, out of reach or late, gives no answer, or one that `buffer` can't hold.
///
/// The question is the last of `notes`. Before it may come a `File` for each of `descriptors`.
pub(crate) fn ask<'a>(
    notes: &[Note],
    descriptors: &[i32],
    patience: Patience,
    buffer: &'a mut [u8],
) -> Option<&'a [u8]> {
    wait(&send(notes, descriptors)?, patience, buffer)
}

/// The first half of [`ask`]. Once it has succeeded, a collector that is late still gets the question.
pub(crate) fn send(notes: &[Note], descriptors: &[i32]) -> Option<Link> {
    connect().filter(|link| link.send_after(Note::Question { waits: 1 }, notes, descriptors))
}

/// The second half.
pub(crate) fn wait<'a>(link: &Link, patience: Patience, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let word = |patience_ms| {
        let mut word = [0; 8];
        receive(link, patience_ms, &mut word).map(|()| u64::from_le_bytes(word))
    };
    word(patience.to_be_heard_ms).filter(|&word| word == HEARD)?;
    let answer = buffer.get_mut(..word(patience.for_answer_ms)? as usize)?;
    if !answer.is_empty() {
        receive(link, patience.to_be_heard_ms, answer)?;
    }
    Some(answer)
}

/// Like [`ask`], without the wait. Returns whether it was sent.
pub(crate) fn tell(notes: &[Note], descriptors: &[i32]) -> bool {
    connect().is_some_and(|link| link.send_after(Note::Question { waits: 0 }, notes, descriptors))
}

fn connect() -> Option<Link> {
    if process::collector_is_gone() {
        return None;
    }
    Link::connect(config::get()?).ok()
}

/// Takes a packet of just the size of `packet`. A signal, or a stop, interrupts the wait but does not prolong it.
fn receive(link: &Link, patience_ms: u64, packet: &mut [u8]) -> Option<()> {
    let (start_ns, mut left_ms) = (glibc::now_ns(), patience_ms);
    while left_ms > 0 {
        match link.receive(left_ms, packet) {
            Err(Errno::INTR) if start_ns != 0 => {
                left_ms = patience_ms.saturating_sub(glibc::now_ns().checked_sub(start_ns)? / 1_000_000);
            }
            result => return (result == Ok(packet.len())).then_some(()),
        }
    }
    None
}
