//! Has the process's own loader load the recorder.
//!
//! The process may see none of our files, and have no /proc. So it is asked for a path that cannot exist, and
//! its call to open that is turned into one that makes a memfd, which is filled from outside.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use heaplapse_inspect::preload::MEMORY_NAME;
use heaplapse_shm::control::ENTRY;
use heaplapse_trace::{Call, Step, Watcher};
use object::elf::PF_X;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSegment, ObjectSymbol, SegmentFlags};
use rustix::fs::{Mode, OFlags};

use crate::Error;
use crate::moment::LOADER_BUSY;
use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::visit::{Guest, Try, Visit};

const PATH: &[u8] = b"/dev/null/libheaplapse-attached.so\0";
/// Without these first bytes, the loader refuses the file.
const MAGIC_BYTES: usize = 4;

/// The recorder's file.
pub struct Recorder {
    file: Vec<u8>,
    code: Vec<u8>,
    entry: u64,
}

impl Recorder {
    /// `None` for a file that is no recorder.
    pub fn new(file: Vec<u8>) -> Option<Self> {
        let elf = ElfFile64::<NativeEndian>::parse(&*file).ok()?;
        let is_code = |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & PF_X != 0);
        let code = elf.segments().find(|segment| is_code(segment.flags()))?.data().ok()?.to_vec();
        let entry = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(ENTRY))?.address();
        Some(Self { file, code, entry })
    }

    /// Where the process has the function that steers it, if it has a recorder.
    pub(crate) fn entry_in(&self, process: &Process) -> Result<Option<u64>, Error> {
        let Some(module) = &process.recorder else { return Ok(None) };
        let code = module.code().filter(|code| code.end - code.start == self.code.len() as u64);
        match code.map(|code| process.memory.bytes(code.start, self.code.len())).transpose()? {
            Some(code) if code == self.code => Ok(Some(module.bias.wrapping_add(self.entry))),
            _ => Err(Error::OtherBuild),
        }
    }

    /// Returns the entry.
    pub(crate) fn load(&self, visit: &mut Visit) -> Result<u64, Error> {
        /// Before glibc 2.34, `dlopen` is in another library. The C library's own form takes this flag.
        const AS_DLOPEN: u64 = 0x8000_0000;
        let Process { libc, memory, .. } = &visit.process;
        let find = |name| libc.find(name, memory).map(|function| function.start);
        let (dlopen, flag) = match find("dlopen") {
            Some(dlopen) => (dlopen, 0),
            None => (find("__libc_dlopen_mode").ok_or(Error::Foreign)?, AS_DLOPEN),
        };
        let (mode, dlerror) = ((libc::RTLD_NOW | libc::RTLD_NODELETE) as u64 | flag, find("dlerror"));
        // A later step needs a standstill. If there can be none, nothing has been changed yet.
        visit.at_standstill(|_| Ok(Try::Done(())))?;
        let complaint = visit.at_safe_moment(|guest| {
            let path = guest.thread.place(PATH)?;
            let name = guest.thread.place(format!("{MEMORY_NAME}\0").as_bytes())?;
            let (process, sandbox, tid) = (guest.process, guest.sandbox, guest.thread.tid());
            let mut opener = Opener {
                file: &self.file,
                process,
                sandbox,
                tid,
                name,
                stage: Stage::Locking,
                failure: None,
            };
            guest.thread.call(dlopen, &[path, mode], &mut opener)?;
            if opener.stage == Stage::Abandoned {
                return Ok(Try::Again(LOADER_BUSY));
            }
            let from_loader = dlerror.map(|dlerror| take_loader_error(guest, dlerror)).transpose()?.flatten();
            Ok(Try::Done(opener.failure.map(|error| format!("no memfd: {error}")).or(from_loader)))
        })?;
        visit.refresh()?;
        let complaint = || Error::NotLoaded(complaint.unwrap_or("it gave no reason".into()));
        self.entry_in(&visit.process)?.ok_or_else(complaint)
    }
}

/// The message is made by one call of `dlerror`, and freed by the next.
fn take_loader_error(guest: &mut Guest, dlerror: u64) -> Result<Option<String>, Error> {
    /// In `struct dl_action_result`.
    const MESSAGE: u64 = 24;
    const MOST_BYTES: u64 = 300;
    let memory = &guest.process.memory;
    let pending = guest.loader_error.and_then(|place| memory.word(place).ok());
    let Some(pending) = pending.filter(|&pending| pending != 0) else { return Ok(None) };
    guest.thread.call(dlerror, &[], &mut guest.sandbox)?;
    let message = memory.word(pending.wrapping_add(MESSAGE)).ok().map(|start| {
        let bytes =
            (0..MOST_BYTES).map_while(|offset| memory.bytes(start.wrapping_add(offset), 1).ok()?.pop());
        let text =
            String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned();
        text.split_once(".so: ").map_or(text.clone(), |(_, cause)| cause.into())
    });
    guest.thread.call(dlerror, &[], &mut guest.sandbox)?;
    Ok(message)
}

#[derive(PartialEq, Eq)]
enum Stage {
    /// `dlopen` has changed nothing yet.
    Locking,
    Abandoned,
    Loading,
}

struct Opener<'a> {
    file: &'a [u8],
    process: &'a Process,
    sandbox: &'a Sandbox,
    tid: u32,
    /// The address of the memfd's name.
    name: u64,
    stage: Stage,
    failure: Option<io::Error>,
}

impl Opener<'_> {
    fn make_memfd(&self) -> Call {
        Call::new(libc::SYS_memfd_create, &[self.name, libc::MFD_CLOEXEC.into()])
    }

    /// The start comes last. Should we be killed, the loader would otherwise map a file that is too short.
    fn fill(&self, descriptor: i64) -> io::Result<()> {
        if descriptor < 0 {
            return Err(io::Error::from_raw_os_error(-descriptor as i32));
        }
        // Another thread may have put there a file that we may write, and the process may not.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let found = rustix::fs::open(format!("/proc/{}/fd/{descriptor}", self.tid), flags, Mode::empty())?;
        let path = format!("/proc/self/fd/{}", found.as_raw_fd());
        let (name, file) = (fs::read_link(&path)?, fs::metadata(&path)?);
        let is_new = file.is_file() && file.len() == 0 && file.nlink() == 0;
        if !is_new || name != Path::new(&format!("/memfd:{MEMORY_NAME} (deleted)")) {
            return Err(io::Error::other("its descriptor was replaced"));
        }
        let memfd = File::options().write(true).open(path)?;
        let (magic, rest) = self.file.split_at(MAGIC_BYTES);
        memfd.write_all_at(rest, MAGIC_BYTES as u64)?;
        memfd.write_all_at(magic, 0)
    }
}

impl Watcher for Opener<'_> {
    fn before(&mut self, call: &Call) -> Step {
        let is_path = |address| self.process.memory.bytes(address, PATH.len()).is_ok_and(|path| path == PATH);
        if call.number == libc::SYS_openat && is_path(call.arguments[1]) {
            self.stage = Stage::Loading;
            return Step::MakeInstead(self.make_memfd());
        }
        // Another thread has just begun to load something, which may take long or need a lock that this one has.
        let waits_for_loader = call.number == libc::SYS_futex
            && call.arguments[1] as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT
            && self.process.loader_state.contains(&call.arguments[0]);
        if waits_for_loader && self.stage == Stage::Locking {
            self.stage = Stage::Abandoned;
            return Step::Abandon;
        }
        self.sandbox.before(call)
    }

    fn after(&mut self, call: &Call, result: i64) {
        if *call == self.make_memfd() {
            self.failure = self.fill(result).err();
        }
    }
}
