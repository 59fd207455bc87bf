//! Both directions of the SPANK interface, declared here so that building needs no Slurm headers.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use crate::options::{self, FLAGS, Site};
use crate::{container, submit, task};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 10] = *b"heaplapse\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "spank_plugin_version")]
static OWN_VERSION: c_uint = 1;
/// Slurm loads only plugins that were built for its own release.
#[unsafe(export_name = "plugin_version")]
static SLURM_VERSION: c_uint = version_number(match option_env!("SLURM_VERSION") {
    Some(version) => version,
    None => "22.05",
});

/// Reads `24.05`, or what `srun --version` prints, such as `slurm-wlm 22.05.8`.
const fn version_number(text: &str) -> c_uint {
    let (mut rest, mut parts, mut part) = (text.as_bytes(), [0; 3], 0);
    while let [byte, tail @ ..] = rest {
        match byte {
            b'0'..=b'9' => parts[part] = parts[part] * 10 + (*byte - b'0') as c_uint,
            b'.' if part < 2 => part += 1,
            _ if parts[0] > 0 => break,
            _ => {}
        }
        rest = tail;
    }
    assert!(part > 0, "SLURM_VERSION must be a release such as 24.05");
    parts[0] << 16 | parts[1] << 8 | parts[2]
}

type Handle = *mut c_void;

#[repr(C)]
struct SpankOption {
    name: *const c_char,
    value_name: *const c_char,
    help: *const c_char,
    has_value: c_int,
    id: c_int,
    callback: Option<unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int>,
}

const CONTEXT_SRUN: c_int = 1;
const CONTEXT_NODE: c_int = 2;
const CONTEXT_ALLOCATOR: c_int = 3;
const ITEM_UID: c_int = 0;
const ITEM_JOB: c_int = 2;
const ITEM_STEP: c_int = 3;
const ITEM_ARGV: c_int = 9;
const ITEM_ENVIRONMENT: c_int = 10;

// The program that loads the plugin defines these.
unsafe extern "C" {
    safe fn spank_context() -> c_int;
    fn spank_option_register(handle: Handle, option: *const SpankOption) -> c_int;
    fn spank_get_item(handle: Handle, item: c_int, ...) -> c_int;
    fn spank_setenv(handle: Handle, name: *const c_char, value: *const c_char, replace: c_int) -> c_int;
    fn spank_option_getopt(handle: Handle, option: *const SpankOption, value: *mut *const c_char) -> c_int;
    /// Slurm's strings come from an allocator of its own, and it may grow or free a command's words.
    fn slurm_xstrdup(text: *const c_char) -> *const c_char;
}

type Prepend = unsafe extern "C" fn(Handle, c_int, *const *const c_char) -> c_int;

/// Older releases lack it, and would not load a plugin that links to it.
static PREPEND: LazyLock<Option<Prepend>> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and its symbol is null or has this type in spank.h.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"spank_prepend_task_argv".as_ptr())) }
});

pub(crate) fn can_prepend() -> bool {
    PREPEND.is_some()
}

/// A fault of ours must never fail a job.
fn shielded(work: impl FnOnce()) -> c_int {
    let _ = catch_unwind(AssertUnwindSafe(work));
    0
}

/// On stderr, which is the user's both in the submitting command and in a task.
pub(crate) fn say(message: &str) {
    let line = format!("heaplapse: {}\n", heaplapse_text::visible(message));
    // SAFETY: the buffer is as long as stated. std's lock on stderr may be held across Slurm's fork.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len()) };
}

/// # Safety
/// `words` is null, or points to C strings: `limit` of them, or fewer and then a null.
unsafe fn strings(words: *const *const c_char, limit: usize) -> Vec<OsString> {
    (0..if words.is_null() { 0 } else { limit })
        // SAFETY: the walk stops at the first null, or at the limit.
        .map(|at| unsafe { *words.add(at) })
        .take_while(|word| !word.is_null())
        // SAFETY: the caller's promise.
        .map(|word| OsStr::from_bytes(unsafe { CStr::from_ptr(word) }.to_bytes()).into())
        .collect()
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn slurm_spank_init(handle: Handle, _: c_int, _: *const *const c_char) -> c_int {
    shielded(|| {
        if !matches!(spank_context(), CONTEXT_SRUN | CONTEXT_NODE | CONTEXT_ALLOCATOR) {
            return;
        }
        crate::timing::loaded();
        // The loader's lock may be held across Slurm's fork.
        LazyLock::force(&PREPEND);
        for (id, flag) in (0..).zip(&FLAGS) {
            let option = SpankOption {
                name: flag.name.as_ptr(),
                value_name: flag.value_name.as_ptr(),
                help: flag.help.as_ptr(),
                has_value: if flag.value_is_optional { 2 } else { 1 },
                id,
                callback: Some(option_given),
            };
            // SAFETY: the handle is Slurm's, and Slurm copies the option.
            unsafe { spank_option_register(handle, &option) };
        }
    })
}

unsafe extern "C" fn option_given(id: c_int, value: *const c_char, on_node: c_int) -> c_int {
    let mut status = 0;
    shielded(|| {
        // SAFETY: the value is null or a C string.
        let value = unsafe { strings(&value, 1) }.pop().unwrap_or_default();
        let flag = &FLAGS[id as usize];
        if on_node == 0
            && let Err(reason) = (flag.check)(&value)
        {
            say(&format!("--{}: {reason}", flag.name.to_string_lossy()));
            status = -1;
        }
        options::remember(flag, value);
    });
    status
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn slurm_spank_init_post_opt(_: Handle, _: c_int, _: *const *const c_char) -> c_int {
    shielded(|| match (spank_context(), options::given()) {
        (CONTEXT_SRUN, Some(request)) => submit::srun(&request, &Submitter(())),
        (CONTEXT_ALLOCATOR, Some(request)) => submit::new_job(&request, &Submitter(())),
        _ => {}
    })
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn slurm_spank_local_user_init(handle: Handle, _: c_int, _: *const *const c_char) -> c_int {
    shielded(|| {
        if let (Some(_), Some(job)) = (options::given(), number(handle, ITEM_JOB)) {
            submit::launch(job, &command(handle), &Submitter(()));
        }
    })
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn slurm_spank_task_init_privileged(_: Handle, _: c_int, _: *const *const c_char) -> c_int {
    shielded(container::note_mounts)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn slurm_spank_task_init(
    handle: Handle,
    count: c_int,
    words: *const *const c_char,
) -> c_int {
    shielded(|| {
        // SAFETY: these are the plugin's arguments in plugstack.conf, `count` of them.
        let words = unsafe { strings(words, count.max(0) as usize) };
        task::start(&Task(handle), &Site::read(&words));
    })
}

fn number(handle: Handle, item: c_int) -> Option<u32> {
    let mut value = 0u32;
    // SAFETY: the handle is Slurm's, and the items that callers name are 32-bit numbers.
    (unsafe { spank_get_item(handle, item, &raw mut value) } == 0).then_some(value)
}

/// Slurm's own array of the step's words, and their number.
fn command_slots(handle: Handle) -> Option<(*mut *const c_char, usize)> {
    let (mut count, mut words): (c_int, *mut *const c_char) = (0, std::ptr::null_mut());
    // SAFETY: the item is a count and an array.
    let status = unsafe { spank_get_item(handle, ITEM_ARGV, &raw mut count, &raw mut words) };
    (status == 0 && count > 0 && !words.is_null()).then_some((words, count as usize))
}

fn command(handle: Handle) -> Vec<OsString> {
    // SAFETY: each slot holds a C string or null.
    command_slots(handle).map(|(words, count)| unsafe { strings(words, count) }).unwrap_or_default()
}

/// The submitting command, whose environment Slurm hands on to the job.
pub(crate) struct Submitter(());

impl Submitter {
    pub(crate) fn set(&self, name: &str, value: impl AsRef<OsStr>) {
        // SAFETY: a `Submitter` exists only in callbacks that run on the command's main thread, at
        // points where Slurm itself calls `setenv`.
        unsafe { std::env::set_var(name, value) };
    }
}

/// A task between slurmstepd's `fork` and its `exec`.
pub(crate) struct Task(Handle);

impl Task {
    pub(crate) fn job(&self) -> Option<u32> {
        number(self.0, ITEM_JOB)
    }

    pub(crate) fn step(&self) -> Option<u32> {
        number(self.0, ITEM_STEP)
    }

    pub(crate) fn runs_as_its_user(&self) -> bool {
        // SAFETY: both calls only read the process's ids.
        let ids = unsafe { [libc::getuid(), libc::geteuid()] };
        let is_user = |user| ids == [user; 2] || ids.map(container::outer_user) == [Some(user); 2];
        number(self.0, ITEM_UID).is_some_and(is_user)
    }

    /// Whether the job has this flag, which takes a value, of any plugin.
    pub(crate) fn has_flag(&self, name: &'static CStr) -> bool {
        let (name, none) = (name.as_ptr(), c"".as_ptr());
        let option = SpankOption { name, value_name: none, help: none, has_value: 1, id: 0, callback: None };
        let mut value = std::ptr::null();
        // SAFETY: the handle is Slurm's, and Slurm copies the option.
        unsafe { spank_option_getopt(self.0, &option, &raw mut value) == 0 }
    }

    pub(crate) fn environment(&self) -> Vec<(OsString, OsString)> {
        let mut entries: *const *const c_char = std::ptr::null();
        // SAFETY: the item is an array of C strings that ends with a null; on failure it stays null.
        let entries = unsafe {
            spank_get_item(self.0, ITEM_ENVIRONMENT, &raw mut entries);
            strings(entries, usize::MAX)
        };
        let split = |entry: &OsString| {
            let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        };
        entries.iter().filter_map(split).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<OsString> {
        self.environment().into_iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Returns whether Slurm took the change.
    pub(crate) fn set(&self, name: &str, value: &OsStr) -> bool {
        let (name, value) = (c_string(name.as_ref()), c_string(value));
        // SAFETY: the handle is Slurm's, and Slurm copies both strings.
        unsafe { spank_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) == 0 }
    }

    /// Under `--multi-prog` it is the file of programs, and replacing it changes nothing.
    pub(crate) fn program(&self) -> Option<OsString> {
        command(self.0).into_iter().next()
    }

    pub(crate) fn replace_program(&self, program: &OsStr) {
        if let Some((words, _)) = command_slots(self.0) {
            // SAFETY: the array is this forked child's own copy, and Slurm owns the new string.
            unsafe { *words = slurm_xstrdup(c_string(program).as_ptr()) };
        }
    }

    /// Puts `words` before the task's command. Returns whether Slurm took them.
    pub(crate) fn prepend(&self, words: &[OsString]) -> bool {
        let words: Vec<CString> = words.iter().map(|word| c_string(word)).collect();
        let words: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).collect();
        // SAFETY: the handle is Slurm's, and Slurm copies this many strings.
        PREPEND.is_some_and(|prepend| unsafe { prepend(self.0, words.len() as c_int, words.as_ptr()) } == 0)
    }
}

/// Everything that we pass back came from C strings, so it holds no NUL.
fn c_string(text: &OsStr) -> CString {
    CString::new(text.as_bytes()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_read_as_slurm_prints_it() {
        assert_eq!(version_number("24.05"), 0x18_05_00);
        assert_eq!(version_number("slurm-wlm 22.05.8\n"), 0x16_05_08);
        assert_eq!(version_number("slurm 23.11.4-2"), 0x17_0b_04);
    }
}
