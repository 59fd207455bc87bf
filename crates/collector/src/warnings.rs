//! The words for what was not seen, each with what to do about it.

pub(crate) mod scans;

use std::path::Path;

use heaplapse_format::{Measured, Warning, WarningKind as Kind};
use heaplapse_inspect::Obstacle;
use heaplapse_shm::layout::flag;
use heaplapse_shm::note::MAX_FRAMES;
use heaplapse_text::{self as text, units};

use crate::linked_in::OTHER_WAYS;
use crate::probes::perf_map::{self, Fault};

fn program(command: &[String]) -> String {
    text::shorten(command.first().map_or("the program", |program| text::file_name(program)), 60).into_owned()
}

pub(crate) fn unseen(obstacle: Obstacle, command: &[String]) -> Warning {
    let (kind, reason, advice) = match obstacle {
        Obstacle::Static => (Kind::Static, "is statically linked", "Link it dynamically to see its heap"),
        Obstacle::Privileged => (
            Kind::Setuid,
            "runs with other privileges (setuid, setgid or capabilities)",
            "Record it as the user that it runs as, or record a copy without them",
        ),
        Obstacle::ThirtyTwoBit => {
            (Kind::ThirtyTwoBit, "is a 32-bit program", "Build it for x86-64 to see its heap")
        }
        Obstacle::Foreign => {
            (Kind::Foreign, "is not built for glibc on x86-64", "Build it for that to see its heap")
        }
        Obstacle::Sanitizer => (
            Kind::Sanitizer,
            "has a sanitizer's own allocator",
            "Build it without -fsanitize to see its heap",
        ),
        Obstacle::Unreachable => (
            Kind::Unreachable,
            "could not load the recorder, whose file was removed, hidden (a chroot, a container) or open to other users",
            "Run `heaplapse record` inside, or keep the folder in LD_PRELOAD visible and unchanged",
        ),
        Obstacle::Sandboxed => (
            Kind::Sandbox,
            "was started under a seccomp filter that forbids the recorder's calls",
            "Turn the sandbox off to see its heap",
        ),
        Obstacle::Nested => (
            Kind::Nested,
            "was started by another `heaplapse record`",
            "It is in that recording, with its children",
        ),
        Obstacle::NoResources => (
            Kind::Limit,
            "could not share memory with the collector",
            "Raise `ulimit -n`, `-v` or `-f`; the recorder also needs Linux 4.14",
        ),
        Obstacle::NeverLoaded => (
            Kind::NotLoaded,
            "never loaded the recorder",
            "It may have failed before it started, or have a loader that ignores LD_PRELOAD",
        ),
    };
    Warning::new(
        kind,
        format!(
            "{} {reason}, so only its vitals and I/O totals were recorded, as sampled each interval, and not its forks. {advice}",
            program(command)
        ),
    )
}

pub(crate) fn attached() -> Warning {
    Warning::new(
        Kind::Attached,
        "the process was running before the recording began. Older blocks are missing from every count, and so are their frees, so a cache that replaces its older entries seems to grow. Their pages count as other memory",
    )
}

pub(crate) fn of_flags(flags: u64, command: &[String], max_stacks: u32) -> Vec<Warning> {
    let name = program(command);
    let describe = |bit: u64| match bit {
        flag::OUT_OF_MEMORY => Some((
            Kind::Limit,
            format!(
                "the recorder could get no more memory in {name} and stopped counting there, so what was live then shows as leaked. Raise `ulimit -v` or `ulimit -f`"
            ),
        )),
        flag::LOCK_LIMIT => Some((
            Kind::Limit,
            format!(
                "{name} had locked all the memory that it may, so the recorder could map none and stopped counting there, and what was live then shows as leaked. Raise `ulimit -l`"
            ),
        )),
        flag::FORKED_IN_HOOK => Some((
            Kind::Limit,
            format!(
                "a signal handler of {name} forked while the recorder was counting a call. Some or all of what the child did was not counted"
            ),
        )),
        flag::OVERRUN => Some((
            Kind::Limit,
            format!(
                "the collector fell 512 MiB behind a thread of {name}, which stopped counting there, so what was live then shows as leaked. Use a shorter --interval"
            ),
        )),
        flag::COPIED_POINTERS_UNSEEN => Some((
            Kind::Attached,
            format!(
                "the code of `free` or `realloc` in {name} could not be patched. A block that is freed through a pointer to one, copied before attaching, shows as leaked"
            ),
        )),
        flag::MARKS_THINNED => Some((Kind::Limit, marks_thinned().message)),
        flag::STACKS_MERGED => Some((
            Kind::Limit,
            format!(
                "{name} had more than {} stacks, and further ones are merged into one site. The totals are still exact. Raise --max-stacks to keep more apart",
                units::exact(max_stacks.into())
            ),
        )),
        flag::CHILD_LOST => Some((
            Kind::Unreachable,
            format!(
                "{name} started a process that could not be recorded, from inside a sandbox or a chroot, or after the recorder's file was removed. Run `heaplapse record` inside to see it"
            ),
        )),
        flag::PYTHON_TOO_OLD => Some(unread_python(&name, "is older than 3.9")),
        flag::PYTHON_TOO_NEW => Some(unread_python(&name, "is newer than 3.14, or an alpha or a beta")),
        flag::PYTHON_UNUSUAL => {
            Some(unread_python(&name, "is not laid out as its version is in a usual build"))
        }
        flag::PYTHON_OBJECTS_UNSEEN => Some((
            Kind::Python,
            format!(
                "{name} keeps Python's objects in mimalloc, so they show as mapped memory: counting them would break sys.getallocatedblocks(). Run it with the default allocator"
            ),
        )),
        flag::PYTHON_ALLOCATOR_TAKEN => Some((
            Kind::Python,
            format!(
                "tracemalloc or another tool had wrapped the allocator of {name}, so Python's small objects show as mapped memory. Stop that, and attach again"
            ),
        )),
        flag::STDIO_UNSEEN => Some((
            Kind::Io,
            format!("the stdio calls of {name} could not be hooked, so they show as unattributed I/O"),
        )),
        flag::EARLY_CALLS => Some((
            Kind::Allocator,
            format!(
                "{name} called the C library from an IFUNC resolver, before the recorder could start. What it allocated, mapped, read or wrote there is not counted"
            ),
        )),
        flag::ALLOCATOR_LOOKED_UP => Some((
            Kind::Allocator,
            format!(
                "{name} looked up malloc or free in one library. Calls through that pointer are not counted, and a block that is freed so shows as leaked. Look it up with RTLD_DEFAULT, or ctypes.CDLL(None) in Python"
            ),
        )),
        flag::OTHER_NAMESPACE => Some((
            Kind::Allocator,
            format!(
                "{name} opened a library with dlmopen, which gives it a C library of its own. What it allocates or maps is not counted. Open it with dlopen"
            ),
        )),
        flag::ALLOCATORS_UNSEARCHED => Some((
            Kind::Allocator,
            format!(
                "{name} loaded a module that may have an allocator linked in, but could not ask for it to be searched, from inside a sandbox or for lack of descriptors. What such an allocator serves shows only as mapped and resident memory"
            ),
        )),
        flag::DESTRUCTION_UNSEEN => Some((
            Kind::Allocator,
            format!(
                "{name} destroyed a heap or an arena whose blocks could not be listed, so they show as leaked. Link mimalloc with -Wl,--undefined=mi_heap_visit_blocks, or use jemalloc 5.1 or later"
            ),
        )),
        flag::ALLOCATIONS_UNSEEN => Some((
            Kind::Allocator,
            format!(
                "{name} has a linked-in allocator that is inlined into its callers, so some or all of its blocks are not counted. Compile the allocator by itself, without -flto"
            ),
        )),
        flag::FREES_UNSEEN => Some((
            Kind::Allocator,
            format!(
                "{name} frees some blocks of a linked-in allocator without calling its functions, so those show as leaked, and the peak is too high. If the allocator is compiled with -flto, compile it without"
            ),
        )),
        flag::PLUGIN_UNSEEN => Some((
            Kind::Allocator,
            format!(
                "{name} opened a plugin with RTLD_DEEPBIND that has an allocator of its own or calls past a preloaded library, and those calls are not counted. Open it without that flag"
            ),
        )),
        _ => None,
    };
    let bits = (0..u64::BITS).map(|shift| 1 << shift).filter(|bit| flags & bit != 0);
    bits.filter_map(describe).map(|(kind, message)| Warning::new(kind, message)).collect()
}

fn unread_python(name: &str, reason: &str) -> (Kind, String) {
    let message = format!(
        "the Python in {name} {reason}, so stacks show the interpreter's functions and not the script's, and small objects show as mapped memory. Use a release of CPython 3.9 to 3.14"
    );
    (Kind::Python, message)
}

pub(crate) fn cut_python_stacks() -> Warning {
    let message = format!(
        "some stacks lack their outer Python frames: they are deeper than --python-depth, which is at most {}. The counts are exact",
        units::exact(MAX_FRAMES as u64)
    );
    Warning::new(Kind::CutStacks, message)
}

pub(crate) fn own_malloc(command: &[String]) -> Warning {
    let message = format!(
        "{} has a malloc of its own, so its heap shows only as mapped and resident memory. {OTHER_WAYS}",
        program(command)
    );
    Warning::new(Kind::Allocator, message)
}

pub(crate) fn linked_in(command: &[String], allocator: &str) -> Warning {
    let message = format!(
        "{} has {allocator} linked in, and what that serves shows only as mapped and resident memory. {OTHER_WAYS}",
        program(command)
    );
    Warning::new(Kind::Allocator, message)
}

pub(crate) fn stripped(module: &str, allocator: &str) -> Warning {
    let message = format!(
        "{module} has {allocator} linked in but is stripped, so what that serves shows only as mapped and resident memory. Record a build with symbols, or give --debug-dir a folder with its debug file. {}",
        OTHER_WAYS.replacen("Link", "Or link", 1)
    );
    Warning::new(Kind::Allocator, message)
}

pub(crate) fn resident(command: &[String], rss: u64, explained: u64, measured: Measured) -> Warning {
    let name = program(command);
    let message = format!(
        "{name} had {} resident, far above the {} of {} that was seen. The rest is mapped files, stacks, static data, pages from its parent, memory from brk or raw system calls, or the recorder's own if there are millions of stacks; /proc/PID/smaps tells which",
        units::size(rss),
        units::size(explained),
        if measured.mappings { "heap and mappings" } else { "heap" },
    );
    Warning::new(Kind::Resident, message)
}

pub(crate) fn unexplained(command: &[String], bytes: u64) -> Warning {
    let message = format!(
        "{} had {} resident that has no site: static data, or memory from brk or raw system calls. It is the part `other`; /proc/PID/smaps tells which",
        program(command),
        units::size(bytes),
    );
    Warning::new(Kind::Resident, message)
}

pub(crate) fn memory_unknown(command: &[String]) -> Warning {
    let message = format!(
        "`record` may not read /proc/PID/smaps of {}, so its memory is unknown, and so is the sum. Record it as root, or leave it out with `report --pid`",
        program(command)
    );
    Warning::new(Kind::Resident, message)
}

pub(crate) fn corrupt(command: &[String]) -> Warning {
    let message = format!(
        "{} wrote over the recorder's memory, so its counts end there. That is a wild write: try valgrind or AddressSanitizer on it",
        program(command)
    );
    Warning::new(Kind::Damaged, message)
}

pub(crate) fn cut_stacks(command: &[String]) -> Warning {
    let message = format!(
        "some stacks of {} lack their outer frames: they are over {MAX_FRAMES} frames deep, or pass through code without unwind tables. The counts are exact. Build with -fasynchronous-unwind-tables",
        program(command)
    );
    Warning::new(Kind::CutStacks, message)
}

pub(crate) fn generated_code(command: &[String]) -> Warning {
    let message = format!(
        "some stacks of {} end in generated code that keeps no frame pointer. The counts are exact. For Java, add -XX:+PreserveFramePointer",
        program(command)
    );
    Warning::new(Kind::CutStacks, message)
}

pub(crate) fn perf_map(fault: Fault, file_name: &str, command: &[String]) -> Warning {
    let name = program(command);
    let passed_over = |reason: &str| {
        format!(
            "/tmp/{file_name} {reason}, and was passed over, so the generated code of {name} has no names"
        )
    };
    let message = match fault {
        Fault::Missing => format!(
            "the generated code of {name} has no names, because it wrote no perf map. Start node with --perf-basic-prof --interpreted-frames-native-stack, and Java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
        ),
        Fault::Unreadable => passed_over("cannot be read"),
        Fault::NotRegular => passed_over("is no regular file"),
        Fault::OtherOwner => passed_over("belongs to another user"),
        Fault::Stale => passed_over("is older than the process"),
        Fault::TooLarge => passed_over(&format!("is over {}", units::size(perf_map::MAX_BYTES))),
        Fault::Malformed => passed_over("is malformed"),
        Fault::SomeLinesMalformed => format!(
            "/tmp/{file_name} has malformed lines, which were passed over, so some generated code of {name} may have no names"
        ),
    };
    Warning::new(Kind::NoSymbols, message)
}

pub(crate) fn too_many_frames(command: &[String]) -> Warning {
    let message = format!(
        "the recording's tree of stacks is full, and further stacks of {} are merged into one site. The totals are still exact. Record less of the tree, with --no-follow or --duration",
        program(command)
    );
    Warning::new(Kind::Limit, message)
}

pub(crate) fn missing_io_path(folder: &Path) -> Warning {
    Warning::new(
        Kind::Io,
        format!("--io-path {} does not exist, so no file I/O was counted there", folder.display()),
    )
}

pub(crate) fn too_many_endpoints(limit: usize) -> Warning {
    let limit = units::exact(limit as u64);
    Warning::new(
        Kind::Limit,
        format!(
            "files and peers beyond the first {limit} are summed as (others). The totals are still exact. Narrow it with --io-path"
        ),
    )
}

pub(crate) fn no_memory_for_stacks(command: &[String]) -> Warning {
    let message = format!(
        "`record` had no memory for more stacks, and further ones of {} are merged into one site. The totals are still exact. Raise `ulimit -v` or `ulimit -d`",
        program(command)
    );
    Warning::new(Kind::Limit, message)
}

pub(crate) fn segment_too_large(command: &[String]) -> Warning {
    let message = format!(
        "`record` had no address space left for the counts of {}, so they end there: what was live then shows as leaked, and its later children are missing. Raise `ulimit -v`",
        program(command)
    );
    Warning::new(Kind::Limit, message)
}

pub(crate) fn guests_lost() -> Warning {
    let message =
        "a list of forked children could not be read from the recorder's memory, so some may be missing";
    Warning::new(Kind::Limit, message)
}

pub(crate) fn marks_thinned() -> Warning {
    let message = "the program set marks faster than they can be kept, so some are left out, and mark:NAME#N counts \
                   those that remain. Mark less often, or use a shorter --interval";
    Warning::new(Kind::Limit, message)
}

pub(crate) fn backlog_overflowed() -> Warning {
    let message = "`record` was stopped or held up while more processes started than its socket lets wait (net.core.somaxconn), so some may be missing";
    Warning::new(Kind::Limit, message)
}

pub(crate) fn no_descriptors_for_counters() -> Warning {
    let message = "`record` had no descriptors left for the hardware counters of some processes, so those totals are too low. Raise the hard `ulimit -n`";
    Warning::new(Kind::Limit, message)
}

pub(crate) fn naming_cut_short(frames: usize, lacked_memory: bool) -> Warning {
    let cause = if lacked_memory { " for lack of memory" } else { "" };
    let message = format!(
        "naming was cut short{cause} with {frames} frames to go. To name them, pass --debug-dir with the program's folder to `report` or `view`"
    );
    Warning::new(Kind::NoSymbols, message)
}

pub(crate) fn hidden_in_proc() -> Warning {
    let message = "`record` may not read some processes in /proc, so their resident memory and threads were not sampled while they ran. Mount /proc without hidepid, or record as their user";
    Warning::new(Kind::Resident, message)
}
