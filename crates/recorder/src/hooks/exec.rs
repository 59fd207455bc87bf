//! Every function that starts another program.

use super::environment;
use super::launch::{Child, Way, launch, through_shell};
use super::program::Target;
use crate::glibc::{self, Next, Strings};
use crate::{process, sys};

static EXECVE: Next = Next::new("execve");
static EXECVPE: Next = Next::new("execvpe");

fn word(strings: Strings) -> usize {
    strings.0 as usize
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn execve(path: usize, arguments: Strings, environment: Strings) -> usize {
    // SAFETY: the program's own call, with a valid environment.
    let real = |environment| unsafe { EXECVE.call([path, word(arguments), word(environment)]) };
    launch(Way::Exec, Target::At(sys::AT_FDCWD, path), arguments, environment, &real)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn execvpe(name: usize, arguments: Strings, environment: Strings) -> usize {
    // SAFETY: as above.
    let real = |environment| unsafe { EXECVPE.call([name, word(arguments), word(environment)]) };
    launch(Way::Exec, Target::Searched(name), arguments, environment, &real)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn fexecve(file: usize, arguments: Strings, environment: Strings) -> usize {
    static NEXT: Next = Next::new("fexecve");
    // SAFETY: as above.
    let real = |environment| unsafe { NEXT.call([file, word(arguments), word(environment)]) };
    launch(Way::Exec, Target::Open(file as i32), arguments, environment, &real)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn execveat(
    folder: usize,
    path: usize,
    arguments: Strings,
    environment: Strings,
    flags: usize,
) -> usize {
    static NEXT: Next = Next::new("execveat");
    // SAFETY: as above.
    let real = |environment| unsafe { NEXT.call([folder, path, word(arguments), word(environment), flags]) };
    launch(Way::Exec, Target::below(folder as i32, path), arguments, environment, &real)
}

/// For the functions that take the process's own environment. `own_way` calls the next function of the
/// same name, which may be a preloaded library's, and `with_environment` is its form that takes one.
fn exec_in_own_environment(
    (target, file): (Target, usize),
    arguments: Strings,
    next: &Next,
    own_way: &dyn Fn() -> usize,
    with_environment: &Next,
) -> usize {
    let is_wrapped = next.is_wrapped();
    let own = glibc::environment();
    launch(Way::Exec, target, arguments, own, &|wanted| {
        if wanted.0 == own.0 {
            return own_way();
        }
        // A `vfork` child would leave its parent with the other environment.
        if is_wrapped
            && !process::is_borrowed()
            && let Some(failure) = environment::as_own(wanted, own_way)
        {
            return failure;
        }
        // SAFETY: the program's own call, with a valid environment.
        unsafe { with_environment.call([file, word(arguments), word(wanted)]) }
    })
}

fn by_path(path: usize) -> (Target, usize) {
    (Target::At(sys::AT_FDCWD, path), path)
}

fn by_name(name: usize) -> (Target, usize) {
    (Target::Searched(name), name)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn execv(path: usize, arguments: Strings) -> usize {
    static NEXT: Next = Next::new("execv");
    // SAFETY: the program's own call.
    let real = || unsafe { NEXT.call([path, word(arguments)]) };
    exec_in_own_environment(by_path(path), arguments, &NEXT, &real, &EXECVE)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn execvp(name: usize, arguments: Strings) -> usize {
    static NEXT: Next = Next::new("execvp");
    // SAFETY: as above.
    let real = || unsafe { NEXT.call([name, word(arguments)]) };
    exec_in_own_environment(by_name(name), arguments, &NEXT, &real, &EXECVPE)
}

variadic_entry!(execl, on_execl);
variadic_entry!(execlp, on_execlp);
variadic_entry!(execle, on_execle);

/// Calls `execl` or one of its kin with a list, its null and the environment, which only `execle` reads.
/// A list that is too long for that goes to `with_array`.
fn call_with_list(
    next: &Next,
    with_array: &Next,
    file: usize,
    arguments: Strings,
    environment: Strings,
) -> usize {
    /// After the registers are used up, a structure lies on the stack as so many arguments would.
    #[repr(C)]
    struct Rest([usize; 59]);
    let mut words = [0; 64];
    let count = arguments.pointers().count();
    let Some(after_null) = words.get_mut(count + 1) else {
        // SAFETY: this is what the program's call means.
        return unsafe { with_array.call([file, word(arguments), word(environment)]) };
    };
    *after_null = word(environment);
    words.iter_mut().zip(arguments.pointers()).for_each(|(place, argument)| *place = argument as usize);
    let [a, b, c, d, e, rest @ ..] = words;
    // SAFETY: the program's own call. Words beyond its arguments are ignored.
    unsafe {
        let function: unsafe extern "C" fn(usize, ...) -> usize = core::mem::transmute(next.address());
        function(file, a, b, c, d, e, Rest(rest))
    }
}

unsafe extern "C" fn on_execl(path: usize, arguments: Strings) -> usize {
    static NEXT: Next = Next::new("execl");
    let real = || call_with_list(&NEXT, &EXECVE, path, arguments, glibc::environment());
    exec_in_own_environment(by_path(path), arguments, &NEXT, &real, &EXECVE)
}

unsafe extern "C" fn on_execlp(name: usize, arguments: Strings) -> usize {
    static NEXT: Next = Next::new("execlp");
    let real = || call_with_list(&NEXT, &EXECVPE, name, arguments, glibc::environment());
    exec_in_own_environment(by_name(name), arguments, &NEXT, &real, &EXECVPE)
}

unsafe extern "C" fn on_execle(path: usize, arguments: Strings) -> usize {
    static NEXT: Next = Next::new("execle");
    // SAFETY: the environment follows the null that ends the arguments.
    let environment = unsafe { *arguments.0.add(arguments.pointers().count() + 1).cast() };
    let real = |environment| call_with_list(&NEXT, &EXECVE, path, arguments, environment);
    launch(Way::Exec, Target::At(sys::AT_FDCWD, path), arguments, environment, &real)
}

macro_rules! spawn {
    ($name:ident, $child:path, $target:expr) => {
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        unsafe extern "C" fn $name(
            child: usize,
            path: usize,
            actions: usize,
            attributes: usize,
            arguments: Strings,
            environment: Strings,
        ) -> usize {
            static NEXT: Next = Next::new(stringify!($name));
            let mut unwanted_pid = 0u32;
            let wants_no_pid = $child(child) == Child::Pid(0);
            let child = if wants_no_pid { sys::address_of_mut(&mut unwanted_pid) } else { child };
            // SAFETY: the program's own call, with a valid environment and a place for the pid.
            let real = |environment| unsafe {
                NEXT.call([child, path, actions, attributes, word(arguments), word(environment)])
            };
            launch(Way::Spawn { child: $child(child), actions }, $target(path), arguments, environment, &real)
        }
    };
}

spawn!(posix_spawn, Child::Pid, |path| Target::At(sys::AT_FDCWD, path));
spawn!(posix_spawnp, Child::Pid, Target::Searched);
spawn!(pidfd_spawn, Child::Pidfd, |path| Target::At(sys::AT_FDCWD, path));
spawn!(pidfd_spawnp, Child::Pidfd, Target::Searched);

// With a hidden version, a program that tests for them does not find them. `redirect::match_release`
// shows them where the C library has them.
#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".symver pidfd_spawn, pidfd_spawn@GLIBC_2.39, remove",
    ".symver pidfd_spawnp, pidfd_spawnp@GLIBC_2.39, remove",
);

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn system(command: usize) -> usize {
    static NEXT: Next = Next::new("system");
    // SAFETY: the program's own call, with a valid command.
    through_shell(command, &|command| unsafe { NEXT.call([command]) })
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn popen(command: usize, mode: usize) -> usize {
    static NEXT: Next = Next::new("popen");
    // SAFETY: as above.
    through_shell(command, &|command| unsafe { NEXT.call([command, mode]) })
}
