//! Starting another program: the recorder goes along, or the collector is told why not.

use heaplapse_inspect::{Obstacle, preload};
use heaplapse_shm::layout::flag;
use heaplapse_shm::note::{MAX_COMMAND_BYTES, Note};
use heaplapse_shm::session::option;

use super::program::{self, Missing, Target};
use super::{environment, trust};
use crate::arch::call;
use crate::config::{self, Config};
use crate::glibc::{self, Strings};
use crate::link::Link;
use crate::memory::Text;
use crate::sys::{self, Descriptor};
use crate::{memory, process, sandbox, usage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Exec,
    /// With the address of the file actions.
    Spawn {
        child: Child,
        actions: usize,
    },
}

/// The address at which a spawn leaves its child.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Child {
    Pid(usize),
    Pidfd(usize),
}

impl Child {
    /// # Safety
    /// The spawn must have succeeded.
    unsafe fn pid(self) -> Option<u32> {
        let (Self::Pid(place) | Self::Pidfd(place)) = self;
        // SAFETY: the caller's promise.
        let number = unsafe { *(place as *const u32).as_ref()? };
        if self == Self::Pid(place) {
            return Some(number);
        }
        let (mut path, mut text) = ([0; 32], [0; 256]);
        let mut path = Text::new(&mut path);
        let text =
            sys::read_file(path.add(b"/proc/self/fdinfo/").add_number(number).c_string(), &mut text).ok()?;
        let pid = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Pid:\t"))?;
        core::str::from_utf8(pid).ok()?.parse().ok()
    }
}

/// What stands in the way of any program that this process starts.
fn general_obstacle(config: &Config, environment: Strings) -> Option<Obstacle> {
    if environment::is_of_another_session(config, environment) {
        Some(Obstacle::Nested)
    } else if !sandbox::spares_new_image() {
        Some(Obstacle::Sandboxed)
    } else if environment.value(preload::VARIABLE).is_some_and(preload::has_sanitizer) {
        Some(Obstacle::Sanitizer)
    } else {
        (!trust::may_load_recorder(config)).then_some(Obstacle::Unreachable)
    }
}

fn is_followed(config: &Config, is_exec: bool) -> bool {
    !process::collector_is_gone()
        && (config.wants(option::FOLLOW) || (is_exec && sys::id(call::GETPID) == config.session.first_pid))
}

pub(super) fn launch(
    way: Way,
    target: Target,
    arguments: Strings,
    environment: Strings,
    real: &dyn Fn(Strings) -> usize,
) -> usize {
    // The kernel refuses wild pointers with EFAULT, and the program may go on from there.
    let is_sound = |_: &&Config| !arguments.is_wild() && !environment.is_wild();
    let Some(config) = config::get().filter(is_sound) else { return real(environment) };
    let general = general_obstacle(config, environment);
    let run = |with_recorder| match general {
        Some(Obstacle::Nested) => real(environment),
        _ => environment::adjusted(config, environment, with_recorder, real),
    };
    if !is_followed(config, way == Way::Exec) {
        return run(false);
    }
    let actions = if let Way::Spawn { actions, .. } = way { actions } else { 0 };
    let obstacle = match program::obstacle(target, actions) {
        Err(Missing) => return run(general.is_none()),
        Ok(particular) => general.or(particular),
    };
    if way == Way::Exec && process::recording().is_some() && !process::is_borrowed() {
        usage::sample_process();
    }
    let Some(obstacle) = obstacle else { return run(true) };
    let at_ns = glibc::now_ns();
    let keeps_variables = obstacle.keeps_variables(arguments.iter());
    if let Way::Spawn { child, .. } = way {
        let failure = run(keeps_variables);
        if failure as i32 == 0 {
            // SAFETY: it has succeeded.
            match unsafe { child.pid() } {
                Some(pid) => announce(config, obstacle, Some(pid), at_ns, arguments),
                None => process::raise(flag::CHILD_LOST),
            }
        }
        return failure;
    }
    announce(config, obstacle, None, at_ns, arguments);
    let failure = run(keeps_variables);
    let _ = Link::connect(config).map(|link| link.send(&[Note::ExecFailed {}], &[]));
    failure
}

/// Tells the collector of a program that runs without the recorder: a child, or else this process.
fn announce(config: &Config, obstacle: Obstacle, child: Option<u32>, at_ns: u64, arguments: Strings) {
    let bytes = arguments.iter().map(|argument| argument.len() + 1).sum::<usize>().min(MAX_COMMAND_BYTES / 4);
    let send = |buffer: &mut [u8]| {
        let link = Link::connect(config).ok()?;
        let unseen = Note::Unseen {
            obstacle: obstacle as u64,
            child_pid: child.unwrap_or(0).into(),
            parent_pid: sys::id(if child.is_some() { call::GETPID } else { call::GETPPID }).into(),
            at_ns,
            command: config::join(arguments, &mut buffer[..bytes]),
        };
        let sent = match Descriptor::of_process(child.unwrap_or_else(|| sys::id(call::GETPID))) {
            Ok(pidfd) => link.send(&[unseen, Note::Pidfd {}], &[pidfd.0]),
            Err(_) => link.send(&[unseen], &[]),
        };
        sent.then_some(())
    };
    if memory::with_buffer(bytes, send).flatten().is_none() {
        process::raise(flag::CHILD_LOST);
    }
}

/// `system` and `popen` spawn a shell from inside the C library, with the process's own environment.
pub(super) fn through_shell(command: usize, real: &dyn Fn(usize) -> usize) -> usize {
    let Some(config) = config::get().filter(|_| command != 0) else { return real(command) };
    match general_obstacle(config, glibc::environment()) {
        Some(Obstacle::Nested) => {}
        Some(_) => {
            environment::remove_recorder();
            process::raise(flag::CHILD_LOST);
        }
        None if environment::has_recorder(glibc::environment()) || !is_followed(config, false) => {}
        None => {
            // SAFETY: the program vouches for the command.
            let text = unsafe { glibc::c_bytes(command as *const _) };
            return environment::wrapped_in_shell(config, text, real).unwrap_or_else(|| real(command));
        }
    }
    real(command)
}
