//! The recorder's part of `record --pid`: the steps by which a session begins in a running process, and ends.
//!
//! Hooks are put in while nothing counts, and counting then begins for all of them at once. It ends the same
//! way. The recorder is never unloaded, since the program may have kept the address of a hook.

pub(crate) mod detours;
mod linked_in;

use core::ops::Range;

use heaplapse_shm::control::{Request, STEP_NS, Step, answer};
use heaplapse_shm::layout::flag;

use crate::config::{self, Config};
use crate::glibc::imports::{self, Binding};
use crate::glibc::{self, LoadLock, loaded, startup};
use crate::link::Link;
use crate::{arch, fork, hooks, memory, process, python, ranges, sandbox, segment, sys, threads};

/// # Safety
/// The request must be as [`Step`] describes it. The calling thread must hold none of the C library's locks.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn heaplapse_control(request: &mut Request) {
    // SAFETY: the caller's promise. The input is aligned.
    let (input, words, output) = unsafe {
        (
            core::slice::from_raw_parts(request.input as *const u8, request.input_bytes as usize),
            core::slice::from_raw_parts(request.input as *const u64, request.input_bytes as usize / 8),
            core::slice::from_raw_parts_mut(request.output as *mut u64, request.output_words as usize),
        )
    };
    let mut output = Output { room: output, used: 0 };
    request.detours = detours::address();
    request.answer = match request.step {
        Step::Filter => {
            sandbox::inherit(words);
            answer::DONE
        }
        Step::Configure => configure(input),
        Step::Survey => with_loader_idle(|lock| linked_in::survey(lock, &mut output)),
        Step::Prepare => with_loader_idle(|lock| linked_in::prepare(lock, input, &mut output)),
        Step::Hook => {
            detours::settle();
            rebind(Binding::Hook, &mut request.progress)
        }
        Step::Start => start(words.as_chunks().0),
        Step::Stop => stop(input, &mut output),
        Step::Unhook => rebind(Binding::Real, &mut request.progress),
        // SAFETY: the caller's promise.
        Step::Release => unsafe { release(words, &mut output) },
    };
    request.output_words = output.used as u64;
}

struct Output<'a> {
    room: &'a mut [u64],
    used: usize,
}

impl Output<'_> {
    /// Adds all the words, or none.
    fn add(&mut self, words: &[u64]) -> Option<()> {
        self.room.get_mut(self.used..self.used + words.len())?.copy_from_slice(words);
        self.used += words.len();
        Some(())
    }
}

fn configure(input: &[u8]) -> u64 {
    if let Some(config) = config::get() {
        return if has_collector(config) { answer::TAKEN } else { answer::UNFINISHED };
    }
    process::end_session();
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let [session, library, command] = [(); 3].map(|()| parts.next().unwrap_or_default());
    // SAFETY: there is none, and so nothing refers to one.
    if unsafe { config::set(session, library, command) }.is_none() {
        return answer::FAILED;
    }
    hooks::register_handlers();
    detours::list();
    answer::DONE
}

fn has_collector(config: &Config) -> bool {
    process::recording().is_some() && Link::connect(config).is_ok()
}

/// A preloaded recorder has had the imports all along.
fn rebind(binding: Binding, progress: &mut u64) -> u64 {
    if startup::get().is_none_or(|modules| !modules.is_recorder_late()) {
        return answer::DONE;
    }
    with_loader_idle(|lock| {
        hooks::take_over_allocator();
        let start_ns = glibc::now_ns();
        for (_, module) in lock.modules().skip(*progress as usize) {
            if glibc::now_ns() - start_ns > STEP_NS {
                return answer::AGAIN;
            }
            if imports::rebind(&module, binding).is_none() && binding == Binding::Hook {
                return answer::FAILED;
            }
            *progress += 1;
        }
        answer::DONE
    })
}

fn with_loader_idle(work: impl FnOnce(&LoadLock) -> u64) -> u64 {
    match LoadLock::try_take() {
        Ok(lock) => work(&lock),
        Err(glibc::NoLock::Taken) => answer::AGAIN,
        Err(glibc::NoLock::NotFound) => answer::FAILED,
    }
}

fn start(modules: &[[u64; 3]]) -> u64 {
    with_loader_idle(|lock| {
        // The program may have asked for all its future mappings to be locked.
        memory::expect_locks();
        let started = process::start_session(|| {
            hooks::unlock_own();
            if detours::misses_frees() {
                process::raise(flag::COPIED_POINTERS_UNSEEN);
            }
            for (link_map, module) in lock.modules() {
                let code_page = module.code_address().map(|address| address & !(arch::PAGE - 1));
                let known = modules.iter().find(|&&[address, ..]| Some(address as usize) == code_page);
                if let Some(&[_, key, outcomes]) = known {
                    // The file at the module's path may have been replaced long ago.
                    loaded::set_file_key(link_map, &module, key);
                    linked_in::report(&module, key, outcomes);
                }
            }
            lock.modules().for_each(|(_, module)| python::meet_running(&module));
        });
        if started { answer::DONE } else { answer::FAILED }
    })
}

fn stop(session: &[u8], output: &mut Output) -> u64 {
    let Some(config) = config::get() else { return answer::IDLE };
    if !session.is_empty() && session != config.session_value() {
        return answer::TAKEN;
    }
    process::end_session();
    glibc::stdio::unpatch();
    linked_in::list_jumps(output);
    // Nothing has told of unloading since the collector left, so the interpreter may be gone.
    with_loader_idle(|lock| {
        lock.modules().for_each(|(_, module)| python::leave(&module));
        answer::DONE
    })
}

/// # Safety
/// All other threads must be stopped, and none may go on with anything that it has read of the session.
unsafe fn release(thread_pointers: &[u64], output: &mut Output) -> u64 {
    if fork::is_frozen() || !threads::have_all_left() {
        return answer::AGAIN;
    }
    for &pointer in thread_pointers {
        // SAFETY: the caller's promise.
        unsafe { arch::clear_thread_word_of(pointer as usize) };
    }
    // Unmapping can take long, and is left until the other threads run again.
    let mut give_up = |range: Range<usize>| {
        if output.add(&[range.start as u64, range.len() as u64]).is_none() {
            // SAFETY: the caller's promise.
            unsafe { sys::unmap(range.start, range.len()) };
        }
    };
    let first_window = segment::forget();
    ranges::for_each(|range, _| {
        if Some(&range) != first_window.as_ref() {
            give_up(range);
        }
    });
    first_window.into_iter().chain(python::forget()).for_each(&mut give_up);
    ranges::own_pages().for_each(&mut give_up);
    loaded::forget_plugins();
    hooks::forget();
    // SAFETY: the caller's promise.
    unsafe {
        config::forget();
        process::forget();
    }
    answer::DONE
}
