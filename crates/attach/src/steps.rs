//! The order of the steps, in and out.

use std::ops::Range;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use heaplapse_collector::code_files;
use heaplapse_shm::control::{STEP_NS, Step, answer};
use heaplapse_shm::note::MAX_COMMAND_BYTES;
use heaplapse_shm::session;
use heaplapse_trace::{Call, procfs};
use object::pod::bytes_of_slice;

use crate::control::Control;
use crate::jumps::{self, Jump};
use crate::process::command_of;
use crate::visit::{Guest, PATIENCE, Try, Visit};
use crate::{Error, Recorder, detours, moment};

/// A process that is just starting, or has just begun another program, is looked at again after this.
const START_TIME: Duration = Duration::from_millis(10);
/// The kernel frees this much in a few milliseconds.
const UNMAP_AT_ONCE: u64 = 32 << 20;

/// What a recorder is told.
#[non_exhaustive]
pub struct Session<'a> {
    pub recorder: &'a Recorder,
    /// The value of the variable that leads to the collector.
    pub value: &'a str,
    /// Where the programs that the process starts find the recorder.
    pub library: &'a str,
    /// Where to look for the symbols of a linked-in allocator.
    pub debug_dirs: &'a [PathBuf],
}

impl<'a> Session<'a> {
    pub fn new(recorder: &'a Recorder, value: &'a str, library: &'a str) -> Self {
        Self { recorder, value, library, debug_dirs: &[] }
    }
}

/// On success the process is counting, and has announced itself to the collector.
pub fn attach(pid: u32, session: &Session) -> Result<(), Error> {
    let start = Instant::now();
    loop {
        let outcome = Visit::begin(pid).and_then(|mut visit| {
            step_in(&mut visit, session)
                .map_err(|error| if visit.process.has_execed() { Error::Starting } else { error })
        });
        match outcome {
            Err(Error::Starting) if start.elapsed() < PATIENCE => sleep(START_TIME),
            outcome => return outcome,
        }
    }
}

/// Leaves a process alone that has another session, or none.
pub fn detach(pid: u32, session: &Session) -> Result<(), Error> {
    let mut visit = Visit::begin(pid)?;
    let Some(entry) = session.recorder.entry_in(&visit.process)? else { return Ok(()) };
    let outcome = step_out(&mut visit, Control(entry), session.value);
    if visit.process.has_execed() { Ok(()) } else { outcome }
}

fn step_in(visit: &mut Visit, session: &Session) -> Result<(), Error> {
    let entry = session.recorder.entry_in(&visit.process)?;
    visit.read_sandbox()?.allows_recording()?;
    let control = Control(entry.map_or_else(|| session.recorder.load(visit), Ok)?);

    let mut command = command_of(procfs::living_thread(visit.process.pid)?).join(&0);
    command.push(0);
    command.truncate(MAX_COMMAND_BYTES);
    let settings = [session.value.as_bytes(), session.library.as_bytes(), &command].join(&0);
    let mut reply = control.make(visit, Step::Configure, &settings)?;
    if reply.answer == answer::UNFINISHED {
        step_out(visit, control, "")?;
        reply = control.make(visit, Step::Configure, &settings)?;
    }
    match reply.answer {
        answer::DONE => {}
        answer::TAKEN => return Err(Error::Taken),
        _ => return Err(Error::Failed("take its settings")),
    }
    begin_counting(visit, control, reply.detours, session)
        .inspect_err(|_| _ = step_out(visit, control, session.value))
}

fn begin_counting(visit: &mut Visit, control: Control, table: u64, session: &Session) -> Result<(), Error> {
    let make = |visit: &mut Visit, step, input: &[u8], job| {
        let reply = control.make(visit, step, input)?;
        if reply.answer == answer::DONE { Ok(reply.output) } else { Err(Error::Failed(job)) }
    };
    detours::prepare(visit, table)?;
    let mut jumps = detours::jumps(table, &visit.process.memory)?;

    let options = session::Session::parse(session.value.as_bytes()).map_or(0, |session| session.options);
    let searched = match options & session::option::PATCH {
        0 => Vec::new(),
        _ => make(visit, Step::Survey, &[], "find the loader's lock")?,
    };
    let (pid, mut modules) = (visit.process.pid, Vec::new());
    for file in code_files(pid) {
        let (address, key, mut outcomes) = (file.range.start, file.key, 0);
        if let Some(code) = searched.iter().find(|address| file.range.contains(address))
            && let Some(plan) = file.plan(pid, session.debug_dirs)
        {
            let output =
                make(visit, Step::Prepare, &[&code.to_ne_bytes(), &plan[..]].concat(), "patch an allocator")?;
            if let Some((&first, rest)) = output.split_first() {
                outcomes = first;
                jumps.extend(Jump::all_in(rest));
            }
        }
        modules.extend([address, key, outcomes]);
    }

    make(visit, Step::Hook, &[], "change the imports of its modules")?;
    jumps::put_in(visit, &jumps)?;
    let job = "make its shared memory and hand that over. The process may be out of descriptors or memory";
    make(visit, Step::Start, bytes_of_slice(&modules), job).map(drop)
}

/// `session` is empty for whichever there is.
fn step_out(visit: &mut Visit, control: Control, session: &str) -> Result<(), Error> {
    let reply = control.make(visit, Step::Stop, session.as_bytes())?;
    if reply.answer != answer::DONE {
        return Ok(());
    }
    control.make(visit, Step::Unhook, &[])?;
    let mut jumps = detours::jumps(reply.detours, &visit.process.memory)?;
    jumps.extend(Jump::all_in(&reply.output));

    let mut left = visit.at_standstill(|mut all| {
        const IN_RECORDER: &str = "some thread was always inside the recorder";
        jumps::take_out(&jumps, &all.process.memory)?;
        if all.has_thread(moment::is_in_recorder) {
            return Ok(Try::Again(IN_RECORDER));
        }
        let pointers: Vec<u64> = all.threads.iter().map(|held| held.registers().thread_pointer()).collect();
        let Some((mut guest, others)) = all.borrow_one()? else {
            return Ok(Try::Again("no thread could be borrowed"));
        };
        let reply = control.call(&mut guest, Step::Release, bytes_of_slice(&pointers), 0)?;
        drop(others);
        if reply.answer != answer::DONE {
            return Ok(Try::Again(IN_RECORDER));
        }
        let ranges =
            reply.output.as_chunks().0.iter().map(|&[start, bytes]| start..start.saturating_add(bytes));
        let mut left = ranges.collect();
        unmap_some(&mut guest, &mut left)?;
        Ok(Try::Done(left))
    })?;
    while !left.is_empty() {
        visit.at_safe_moment(|guest| unmap_some(guest, &mut left).map(Try::Done))?;
    }
    Ok(())
}

fn unmap_some(guest: &mut Guest, left: &mut Vec<Range<u64>>) -> Result<(), Error> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_nanos(STEP_NS)
        && let Some(range) = left.pop()
    {
        let bytes = (range.end - range.start).min(UNMAP_AT_ONCE);
        guest.thread.system_call(Call::new(libc::SYS_munmap, &[range.start, bytes]))??;
        if range.start + bytes < range.end {
            left.push(range.start + bytes..range.end);
        }
    }
    Ok(())
}
