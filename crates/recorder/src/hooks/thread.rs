//! Threads: their start, their names, and their waits on condition variables.

use core::sync::atomic::Ordering::Relaxed;

use heaplapse_shm::note::Note;
use heaplapse_shm::session::option;
use heaplapse_shm::slot::word;

use crate::arch::Jump;
use crate::glibc::{self, Next};
use crate::lane::{self, Lane};
use crate::{config, fork, leaks, process, sys, threads};

// It jumps on to the start routine, so the thread's stack is what it would have been.
dispatching_entry!(thread_start, on_thread_start);

extern "C" fn on_thread_start(lane: &'static Lane) -> Jump {
    let (target, first_argument) = lane.tenant.start.take();
    threads::adopt(Some(lane));
    Jump { target, first_argument }
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn pthread_create(
    thread: usize,
    attributes: usize,
    start: usize,
    argument: usize,
) -> usize {
    static NEXT: Next = Next::new("pthread_create");
    // SAFETY: the program's own call, with a start routine that leads to its own.
    create(start, argument, stack_bytes_in(attributes), |start, argument| unsafe {
        NEXT.call([thread, attributes, start, argument])
    })
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn thrd_create(thread: usize, start: usize, argument: usize) -> usize {
    static NEXT: Next = Next::new("thrd_create");
    // SAFETY: as above.
    create(start, argument, None, |start, argument| unsafe { NEXT.call([thread, start, argument]) })
}

fn stack_bytes_in(attributes: usize) -> Option<usize> {
    static GET: Next = Next::new("pthread_attr_getstacksize");
    let mut bytes = 0usize;
    // SAFETY: the program vouches for the attributes.
    let is_known =
        attributes != 0 && unsafe { GET.call([attributes, sys::address_of_mut(&mut bytes)]) } as i32 == 0;
    is_known.then_some(bytes)
}

#[inline(always)]
fn create(
    start: usize,
    argument: usize,
    stack_bytes: Option<usize>,
    real: impl FnOnce(usize, usize) -> usize,
) -> usize {
    let _creating = fork::Creating::begin();
    // The lane carries the routine and its argument across, so that nothing need be allocated.
    let Some(lane) = process::recording().and_then(|_| threads::vacant_lane(stack_bytes)) else {
        return real(start, argument);
    };
    lane.tenant.start.set((start, argument));
    leaks::keep_thread_argument(lane, argument);
    let failure = real(thread_start as *const () as usize, sys::address_of(lane));
    if failure as i32 != 0 {
        lane.tenant.start.take();
        threads::vacate(lane);
    }
    failure
}

pub(super) fn renamed(tid: Option<u32>, name: &[u8]) -> Option<()> {
    let mut entered = lane::enter()?;
    let tid = tid.unwrap_or(entered.tenant().tid()).into();
    entered.journal.note(Note::ThreadName { tid, at_ns: glibc::now_ns(), name })
}

hook!(real = pthread_setname_np(thread, name) {
    let (tid, failure) = (glibc::tid_of(thread), real());
    if failure as i32 == 0 && tid.is_some() {
        // SAFETY: the C library has just read the name.
        renamed(tid, unsafe { glibc::c_bytes(name as *const _) });
    }
    failure
});

fn wait(real: impl FnOnce() -> usize) -> usize {
    if !config::wants(option::WAITS) {
        return real();
    }
    // It counts from its start, since it may never return.
    if let Some(entered) = lane::enter() {
        entered.journal.turn.add(word::WAITS, 1);
        entered.tenant().waiting_since_ns.store(glibc::now_ns(), Relaxed);
    }
    let result = real();
    if let Some(entered) = lane::enter()
        && let since_ns @ 1.. = entered.tenant().waiting_since_ns.swap(0, Relaxed)
    {
        entered.journal.turn.add(word::WAIT_NS, glibc::now_ns().saturating_sub(since_ns));
    }
    result
}

hook!(real = pthread_cond_wait | cnd_wait(condition, mutex) { wait(real) });
hook!(real = pthread_cond_timedwait | cnd_timedwait(condition, mutex, deadline) { wait(real) });
hook!(real = pthread_cond_clockwait(condition, mutex, clock, deadline) { wait(real) });
