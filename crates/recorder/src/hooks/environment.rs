//! Puts the recorder's two variables into the environment of a new program, or takes them out.

use core::ffi::c_char;

use heaplapse_inspect::{launcher, preload};
use heaplapse_shm::session;

use crate::config::{self, Config};
use crate::glibc::{self, Strings, startup, value_of};
use crate::memory::{self, Text};

/// The recorder's own file, followed by a zero.
pub(super) fn recorder_path() -> &'static [u8] {
    config::get().map_or(&[], |config| config.library)
}

/// Whether an inner `heaplapse record` has made this environment.
pub(super) fn is_of_another_session(config: &Config, environment: Strings) -> bool {
    // A process that was attached to may have been started by a `record` that has ended.
    let is_outdated = |value| {
        config.is_attached()
            && glibc::initial_arguments_and_environment().1.value(session::VARIABLE) == Some(value)
    };
    environment
        .value(session::VARIABLE)
        .is_some_and(|value| value != config.session_value() && !is_outdated(value))
}

pub(super) fn has_recorder(environment: Strings) -> bool {
    config::get().is_some_and(|config| environment.value(session::VARIABLE) == Some(config.session_value()))
        && environment.value(preload::VARIABLE).and_then(|list| preload::entries(list).next())
            == Some(recorder_path())
}

fn is_ours(pointer: *const c_char) -> bool {
    // SAFETY: it is an entry of an environment.
    let entry = unsafe { glibc::c_bytes(pointer) };
    [preload::VARIABLE, session::VARIABLE].iter().any(|name| value_of(entry, name).is_some())
}

fn preload_entry_bytes(environment: Strings) -> usize {
    preload::VARIABLE.len()
        + environment.value(preload::VARIABLE).map_or(0, <[u8]>::len)
        + recorder_path().len()
        + 3
}

/// The new `LD_PRELOAD=...`, unless there is nothing to preload.
fn preload_entry(environment: Strings, with_recorder: bool, buffer: &mut [u8]) -> Option<*const c_char> {
    let mut entry = Text::new(buffer);
    let empty_length = entry.add(preload::VARIABLE.as_bytes()).add(b"=").bytes().len();
    let list = environment.value(preload::VARIABLE).unwrap_or_default();
    preload::rewrite(list, recorder_path(), with_recorder.then(recorder_path), |piece| {
        entry.add(piece);
    });
    (entry.bytes().len() > empty_length).then(|| entry.c_string().as_ptr())
}

/// Runs `launch` with a copy of the environment that has the recorder in it, or not.
pub(super) fn adjusted(
    config: &Config,
    environment: Strings,
    with_recorder: bool,
    launch: &dyn Fn(Strings) -> usize,
) -> usize {
    if with_recorder && has_recorder(environment) {
        return launch(environment);
    }
    let pointer_bytes = (environment.pointers().count() + 3) * size_of::<usize>();
    let result = memory::with_buffer(pointer_bytes + preload_entry_bytes(environment), |buffer| {
        let (pointers, text) = buffer.split_at_mut(pointer_bytes);
        let ours = [
            preload_entry(environment, with_recorder, text),
            with_recorder.then_some(config.session_entry.as_ptr().cast()),
        ];
        let entries =
            environment.pointers().filter(|&pointer| !is_ours(pointer)).chain(ours.into_iter().flatten());
        // The last word stays null.
        let places = pointers[..pointer_bytes - size_of::<usize>()].as_chunks_mut().0;
        places.iter_mut().zip(entries).for_each(|(place, entry)| *place = (entry as usize).to_ne_bytes());
        launch(Strings(pointers.as_ptr().cast()))
    });
    result.unwrap_or_else(|| launch(environment))
}

/// Takes the recorder out of the process's own environment, for good.
pub(super) fn remove_recorder() -> Option<()> {
    let environment = glibc::environment();
    environment.value(session::VARIABLE)?;
    let bytes = preload_entry_bytes(environment);
    // SAFETY: the memory is fresh and permanent.
    let text = unsafe { core::slice::from_raw_parts_mut(memory::inherited(bytes)?.as_ptr(), bytes) };
    let rest = preload_entry(environment, false, text);
    let kept =
        environment.pointers().filter(|&pointer| !is_ours(pointer)).chain(rest).chain([core::ptr::null()]);
    for (index, pointer) in kept.enumerate() {
        // SAFETY: the array only gets shorter, and each place is read before it is written, as in `unsetenv`.
        unsafe { environment.0.cast_mut().add(index).write(pointer) };
    }
    Some(())
}

/// Keeps a program that copies its environment to other hosts from seeing the recorder there.
pub(super) fn hide_from_launcher() -> Option<()> {
    let (arguments, modules) = (config::get()?.command.split(|&byte| byte == 0), startup::get()?.all());
    let has_client = || modules.iter().any(|module| launcher::is_client_library(module.path));
    (launcher::is_launcher(arguments) || has_client()).then(remove_recorder)?
}

/// Runs `exec` while the process's own environment is a copy of this one. The copy stays, since other
/// threads may be reading it.
pub(super) fn as_own(environment: Strings, exec: &dyn Fn() -> usize) -> Option<usize> {
    let pointer_bytes = (environment.pointers().count() + 1) * size_of::<usize>();
    let bytes = pointer_bytes + environment.iter().map(|entry| entry.len() + 1).sum::<usize>();
    // SAFETY: the memory is fresh and permanent.
    let copy = unsafe { core::slice::from_raw_parts_mut(memory::inherited(bytes)?.as_ptr(), bytes) };
    let (pointers, text) = copy.split_at_mut(pointer_bytes);
    let mut text = Text::new(text);
    for (place, entry) in pointers.as_chunks_mut().0.iter_mut().zip(environment.iter()) {
        *place = (text.bytes().as_ptr_range().end as usize).to_ne_bytes();
        text.add(entry).add(b"\0");
    }
    let own = glibc::environment();
    // SAFETY: the copy is permanent, and the other is the program's.
    unsafe {
        glibc::set_environment(Strings(pointers.as_ptr().cast()));
        let failure = exec();
        glibc::set_environment(own);
        Some(failure)
    }
}

/// Runs `launch` with a shell command that puts the recorder back and then runs `command`. `system`
/// and `popen` take no environment, and changing the process's own would disturb other threads.
pub(super) fn wrapped_in_shell(
    config: &Config,
    command: &[u8],
    launch: &dyn Fn(usize) -> usize,
) -> Option<usize> {
    let list = glibc::environment().value(preload::VARIABLE).unwrap_or_default();
    let pieces = [list, recorder_path(), config.session_entry, command];
    let bytes =
        pieces.iter().copied().flatten().map(|&byte| if byte == b'\'' { 4 } else { 1 }).sum::<usize>() + 80;
    memory::with_buffer(bytes, |buffer| {
        fn quote(text: &mut Text, piece: &[u8]) {
            for byte in piece {
                text.add(if *byte == b'\'' { b"'\\''" } else { core::slice::from_ref(byte) });
            }
        }
        let mut text = Text::new(buffer);
        text.add(b"export ").add(preload::VARIABLE.as_bytes()).add(b"='");
        preload::rewrite(list, recorder_path(), Some(recorder_path()), |piece| quote(&mut text, piece));
        quote(text.add(b"' ").add(session::VARIABLE.as_bytes()).add(b"='"), config.session_value());
        quote(text.add(b"'; exec /bin/sh -c '"), command);
        launch(text.add(b"' sh").c_string().as_ptr() as usize)
    })
}
