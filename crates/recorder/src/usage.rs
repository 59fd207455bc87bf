//! The kernel's counters, read from inside at the moments when the collector would come too late:
//! as a thread ends, and as the image ends by `exit` or `exec`.

use core::sync::atomic::Ordering::{Relaxed, Release};

use heaplapse_shm::counters::{ThreadCounters, Transfers};
use heaplapse_shm::note::Note;
use heaplapse_shm::session::option;
use heaplapse_shm::slot::{Slot, Usage};

use crate::arch::call;
use crate::lane::{self, Entered, Work};
use crate::memory::{self, Text};
use crate::threads::{self, Tenant};
use crate::{config, glibc, process, sys};

const PROCESS_CPU_CLOCK: i32 = 2;
const THREAD_CPU_CLOCK: i32 = 3;

/// The number after `name` in a file of /proc.
fn field(text: &[u8], name: &[u8]) -> u64 {
    let line = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let digits = line.trim_ascii_start().iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number: u64, digit| number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')))
}

/// Remembers that the kernel has charged a read of the recorder's to `reader`.
fn charge(reader: &Tenant, bytes: usize) {
    reader.own_reads[0].fetch_add(bytes as u64, Relaxed);
    reader.own_reads[1].fetch_add(1, Relaxed);
}

/// The part of the thread's `status` that has the resident memory. The list of groups before it
/// can fill the buffer many times.
fn status_of_memory<'a>(reader: &Tenant, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    /// More than the lines from `VmHWM` to `VmData` take.
    const OVERLAP: usize = 512;
    let file = sys::Descriptor::open(sys::AT_FDCWD, sys::address_of(c"/proc/thread-self/status")).ok()?;
    let mut kept = 0;
    loop {
        let rest = buffer.get_mut(kept..)?;
        let arguments = [file.0 as usize, sys::address_of_mut(rest), rest.len()];
        // SAFETY: the kernel fills at most the rest of the buffer.
        let length = unsafe { sys::checked(call::READ, &arguments) }.ok()?;
        charge(reader, length);
        let end = kept + length;
        if end < buffer.len() || field(buffer, b"VmData:") != 0 {
            return buffer.get(..end);
        }
        buffer.copy_within(end.checked_sub(OVERLAP)?.., 0);
        kept = OVERLAP;
    }
}

/// The I/O of the thread `of`, less the recorder's own.
fn kernel_io(reader: &Tenant, of: &Tenant) -> Transfers {
    if !config::wants(option::IO) {
        return Transfers::default();
    }
    let own = of.own_reads.each_ref().map(|count| count.load(Relaxed));
    let (mut path, mut buffer) = ([0; 40], [0; 256]);
    let mut path = Text::new(&mut path);
    let path = match core::ptr::eq(reader, of) {
        true => c"/proc/thread-self/io",
        false => path.add(b"/proc/self/task/").add_number(of.tid()).add(b"/io").c_string(),
    };
    let text =
        sys::read_file(path, &mut buffer).inspect(|text| charge(reader, text.len())).unwrap_or_default();
    let [read, read_calls, written, write_calls] =
        [b"rchar:", b"syscr:", b"wchar:", b"syscw:"].map(|name| field(text, name));
    Transfers {
        read: read.saturating_sub(own[0]),
        read_calls: read_calls.saturating_sub(own[1]),
        written,
        write_calls,
    }
}

/// Logs the calling thread's totals, and ends its turn so that the slots before add up to them.
pub(crate) fn sample_own_thread(entered: &mut Entered) -> ThreadCounters {
    let tenant = &entered.lane.tenant;
    let mut counters = ThreadCounters { io: kernel_io(tenant, tenant), ..ThreadCounters::default() };
    if config::wants(option::VITALS) {
        let usage = sys::resource_usage(true);
        counters.cpu_ns = sys::clock_ns(THREAD_CPU_CLOCK).unwrap_or(0);
        counters.voluntary_switches = usage.voluntary_switches;
        counters.involuntary_switches = usage.involuntary_switches;
    }
    entered.journal.open(Slot::Usage(Usage { thread: tenant.thread(), counters }));
    entered.end_turn();
    counters
}

/// Not on the stack: a crash handler exits from a small one.
fn status_buffer(work: &mut Work) -> Option<&mut [u8]> {
    const BYTES: usize = 4096;
    if work.status_buffer.is_none() {
        work.status_buffer = memory::permanent(BYTES);
    }
    // SAFETY: the memory is permanent and this lane's own.
    Some(unsafe { core::slice::from_raw_parts_mut(work.status_buffer?.as_ptr(), BYTES) })
}

/// Counts the time of a wait that will not return, since its thread or its process ends.
pub(crate) fn note_unfinished_wait(entered: &mut Entered, of: &Tenant) {
    let now_ns = glibc::now_ns();
    // An `exec` can fail, and the wait then goes on from now.
    if let Ok(since_ns) =
        of.waiting_since_ns.fetch_update(Relaxed, Relaxed, |since| (since != 0).then_some(now_ns))
    {
        let wait_ns = now_ns.saturating_sub(since_ns);
        entered.journal.note(Note::UnfinishedWait { thread: of.thread().into(), wait_ns });
    }
}

/// Takes the last figures of the image and of all its threads.
pub(crate) fn sample_process() {
    let (Some(header), Some(mut entered)) = (process::recording(), lane::enter()) else {
        return;
    };
    let (last, own) = (&header.last_usage, &entered.lane.tenant);
    for other in threads::running().filter(|tenant| tenant.thread() != own.thread()) {
        let io = kernel_io(own, other);
        let cpu_ns = sys::clock_ns(glibc::cpu_clock_of(other.tid())).unwrap_or(0);
        let counters = ThreadCounters { cpu_ns, io, ..ThreadCounters::default() };
        entered.journal.open(Slot::Usage(Usage { thread: other.thread(), counters }));
        note_unfinished_wait(&mut entered, other);
    }
    if config::wants(option::VITALS) {
        // `ru_maxrss` won't do: it survives `exec`. Nor will the first thread's file, once that has ended.
        let status = status_buffer(&mut entered).and_then(|buffer| status_of_memory(own, buffer));
        let status = status.unwrap_or_default();
        last.max_rss_bytes.store(field(status, b"VmHWM:") << 10, Relaxed);
        last.rss_bytes.store(field(status, b"VmRSS:") << 10, Relaxed);
        last.anonymous_bytes.store(field(status, b"RssAnon:") << 10, Relaxed);
        last.file_bytes.store(field(status, b"RssFile:") << 10, Relaxed);
        last.shared_memory_bytes.store(field(status, b"RssShmem:") << 10, Relaxed);
    }
    let mut counters = sample_own_thread(&mut entered);
    counters.io.read += own.own_reads[0].load(Relaxed);
    counters.io.read_calls += own.own_reads[1].load(Relaxed);
    last.thread.iter().zip(counters.to_words()).for_each(|(word, value)| word.store(value, Relaxed));
    let usage = sys::resource_usage(false);
    last.minor_faults.store(usage.minor_faults, Relaxed);
    last.major_faults.store(usage.major_faults, Relaxed);
    last.cpu_ns.store(sys::clock_ns(PROCESS_CPU_CLOCK).unwrap_or(0), Relaxed);
    last.at_ns.store(glibc::now_ns(), Release);
}
