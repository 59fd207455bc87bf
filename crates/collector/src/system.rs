//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use perf_event_open_sys::bindings as perf;
use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::process::Pid;

/// The wait status of a process that someone has reaped. Needs Linux 6.15.
pub(crate) fn status_by_pidfd(pidfd: BorrowedFd) -> Option<i32> {
    const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 8;
    /// The first version of `struct pidfd_info`.
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        mask: u64,
        _cgroup: u64,
        _ids: [u32; 11],
        exit_code: i32,
    }
    let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
    // SAFETY: the request's number says that the kernel uses 64 bytes, which is the struct's size.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, &raw mut info) };
    (result == 0 && info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code)
}

/// The CPU time of any process, which costs far less than a file of /proc.
pub(crate) fn cpu_time_ns(pid: Pid) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one `timespec`.
    let result = unsafe { libc::clock_gettime(!pid.as_raw_pid() << 3 | 2, &mut time) };
    (result == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The address of a thread's list of robust mutexes, which glibc keeps in the thread's descriptor.
pub(crate) fn robust_list(tid: u32) -> Option<u64> {
    let (mut address, mut length) = (0usize, 0usize);
    // SAFETY: the kernel writes one word to each.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut address, &raw mut length) };
    (result == 0 && address != 0).then_some(address as u64)
}

/// Counts an event in the user code of a process's first thread and of the threads made from now on.
/// A read gives the count, the time enabled and the time running.
pub(crate) fn open_perf_counter(pid: Pid, kind: u32, config: u64) -> io::Result<File> {
    let mut attributes = perf::perf_event_attr {
        // The first version has all that is set here, and every kernel takes it.
        size: perf::PERF_ATTR_SIZE_VER0,
        type_: kind,
        config,
        read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
        ..Default::default()
    };
    attributes.set_inherit(1);
    attributes.set_inherit_thread(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    let (any_cpu, no_group, flags) = (-1, -1, perf::PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: the attributes hold no pointer, and the new descriptor has no other owner.
    unsafe {
        match perf_event_open_sys::perf_event_open(
            &mut attributes,
            pid.as_raw_pid(),
            any_cpu,
            no_group,
            flags,
        ) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// Whether this process could take that much more memory, under `ulimit -v`, `ulimit -d` and strict
/// overcommit. No page is touched.
pub(crate) fn has_room_for(bytes: usize) -> bool {
    let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel picks an address that is free, and nothing else learns of it.
    unsafe {
        rustix::mm::mmap_anonymous(null_mut(), bytes, protection, flags)
            .and_then(|start| rustix::mm::munmap(start, bytes))
            .is_ok()
    }
}

/// The start of a memfd that cannot shrink, mapped for as long as this lives.
pub(crate) struct SharedMemory {
    start: *mut libc::c_void,
    bytes: usize,
    file_bytes: usize,
}

impl SharedMemory {
    pub(crate) fn map(memory: &OwnedFd, bytes: usize) -> io::Result<Self> {
        // Without the seal, the program could make a read of this mapping raise SIGBUS.
        if !rustix::fs::fcntl_get_seals(memory)?.contains(rustix::fs::SealFlags::SHRINK) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let file_bytes = rustix::fs::fstat(memory)?.st_size as usize;
        let (bytes, protection) = (bytes.min(file_bytes), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks an address that is free.
        let start = unsafe { rustix::mm::mmap(null_mut(), bytes, protection, MapFlags::SHARED, memory, 0) }?;
        Ok(Self { start, bytes, file_bytes })
    }

    pub(crate) fn grow(&mut self, bytes: usize) -> io::Result<()> {
        let bytes = bytes.min(self.file_bytes);
        if bytes > self.bytes {
            // SAFETY: `&mut self` means that no slice of the old mapping is left.
            self.start = unsafe { rustix::mm::mremap(self.start, self.bytes, bytes, MremapFlags::MAYMOVE) }?;
            self.bytes = bytes;
        }
        Ok(())
    }

    /// Takes the pages out of this process's resident memory, until they are next read.
    pub(crate) fn page_out(&self) {
        // SAFETY: the mapping is shared, so its contents stay as they are.
        let _ = unsafe { rustix::mm::madvise(self.start, self.bytes, Advice::LinuxDontNeed) };
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is mapped and within the file, and atomics may be written by anyone.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes / size_of::<u64>()) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: no slice outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.start, self.bytes) };
    }
}
