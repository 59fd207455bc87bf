//! The plugin's work on a node: have Slurm start `heaplapse task` in place of the task's program.
//!
//! Calling `exec` from here would skip what Slurm still has to do: other plugins, task prologs,
//! `TMPDIR` and the user's limits. So words are put before the command. Where Slurm has no call for
//! that, its first word is replaced, and the others travel in a variable that `heaplapse` reads and removes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::container;
use crate::options::{self, Site, Values};
use crate::slurm::{Task, can_prepend, say};
use crate::submit::{self, FOLDER, FOLDER_BASE};
use crate::timing::{self, LAUNCHED, QUEUE_WAIT, SUBMITTED};

/// One word a line: how heaplapse was started, then what to put before its arguments.
const WORDS: &str = "HEAPLAPSE_TASK_WORDS";

/// Keys of plugstack.conf, each with its flag of `heaplapse task`.
const PASSED_ON: [(&str, &str); 5] = [
    ("mode", "--with=--mode"),
    ("interval", "--with=--interval"),
    ("config", "--with=--config"),
    ("before", "--before"),
    ("after", "--after"),
];

const BATCH_STEP: u32 = 0xffff_fffb;
/// Above it are Slurm's own steps, such as salloc's shell.
const LAST_ORDINARY_STEP: u32 = 0xffff_fff0;

pub(crate) fn start(task: &Task, site: &Site) {
    let (request, batch) = match task.step() {
        Some(BATCH_STEP) => {
            (options::given().or_else(|| options::kept_for_steps(|name| task.get(name))), true)
        }
        Some(..=LAST_ORDINARY_STEP) => (options::given(), false),
        _ => (None, false),
    };
    let Some(request) = request else { return };
    for word in &site.unknown {
        say(&format!("plugstack.conf: ignoring {word:?}, which is not a known KEY=VALUE"));
    }
    if let Err(reason) = wrap(task, batch, &request, site) {
        say(&format!("this task runs without profiling: {reason}"));
    }
}

fn wrap(task: &Task, batch: bool, request: &Values, site: &Site) -> Result<(), String> {
    if !task.runs_as_its_user() {
        return Err("Slurm has not yet become the job's user".into());
    }
    container::check_none_follows(task)?;
    let program = completed(task.program().ok_or("it has no command")?, task)?;
    let heaplapse = marked(Path::new(&site.values["heaplapse"]))?;
    try_out(Path::new(&site.values["heaplapse"]), task)?;

    let mut values = site.values.clone();
    values.extend(request.clone().into_iter().filter(|(_, value)| !value.is_empty()));
    let folder = folder(task, request, &values["folder"]);
    container::check_outlives(&folder)?;
    let mut words = vec![heaplapse];
    words.extend(arguments(task, batch, &folder, &values));

    if can_prepend() {
        task.replace_program(&program);
        return if task.prepend(&words) { Ok(()) } else { Err("Slurm refused to change its command".into()) };
    }
    words.push(program);
    if words.iter().any(|word| word.as_bytes().contains(&b'\n')) {
        return Err("its program or folder has a line break in its name".into());
    }
    if !task.set(WORDS, &words.join("\n".as_ref())) {
        return Err("Slurm refused to set a variable".into());
    }
    task.replace_program(&words[0]);
    Ok(())
}

/// What goes between `heaplapse` and the task's command.
fn arguments(task: &Task, batch: bool, folder: &Path, values: &Values) -> Vec<OsString> {
    let mut words: Vec<OsString> = vec!["task".into()];
    let mut flag = |name: &str, value: &OsStr| words.push([name.as_ref(), value].join("=".as_ref()));
    flag("--folder", folder.as_os_str());
    for (key, name) in PASSED_ON {
        if let Some(value) = values.get(key) {
            flag(name, value);
        }
    }
    if let Some(wait) = queue_wait(task, batch) {
        flag("--with=--label", format!("queue_wait_s={wait:.3}").as_ref());
    }
    if let Some(launched) = if batch { Some(timing::loaded()) } else { timing::moment(task.get(LAUNCHED)) } {
        flag("--launched", launched.to_string().as_ref());
    }
    if batch {
        flag("--with=--label", "step=batch".as_ref());
    }
    words.push("--".into());
    words
}

/// After `--bcast` to a folder, Slurm adds the copy's name at the last moment, and only to the first word.
fn completed(mut program: OsString, task: &Task) -> Result<OsString, String> {
    if program.as_bytes().ends_with(b"/") {
        let (job, step) = task.job().zip(task.step()).unwrap_or_default();
        program.push(format!("slurm_bcast_{job}.{step}_"));
        program.push(task.get("SLURMD_NODENAME").unwrap_or_default());
        if !Path::new(&program).exists() {
            return Err(format!("--bcast left no {}", program.display()));
        }
    }
    Ok(program)
}

/// The same file, spelled as nobody types it: a task prolog sees [`WORDS`] too, and may run heaplapse.
fn marked(heaplapse: &Path) -> Result<OsString, String> {
    match heaplapse.parent().zip(heaplapse.file_name()) {
        Some((folder, name)) if folder.is_absolute() => Ok(folder.join(".").join(name).into()),
        _ => Err(format!("heaplapse={} in plugstack.conf is not an absolute path", heaplapse.display())),
    }
}

/// Once Slurm's `exec` fails it is too late to fall back, so see first that heaplapse runs on this node.
fn try_out(heaplapse: &Path, task: &Task) -> Result<(), String> {
    let mut command = Command::new(heaplapse);
    command.args(["task", "--help"]).env_clear().envs(task.environment()).stdin(Stdio::null());
    let cause = match command.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) if output.stderr.is_empty() => output.status.to_string(),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().into(),
        Err(error) => error.to_string(),
    };
    Err(format!("cannot run {}: {cause}", heaplapse.display()))
}

/// Relative to where the flag was typed, and with `%` doubled there, since heaplapse expands it.
fn folder(task: &Task, request: &Values, folder: &OsStr) -> PathBuf {
    let noted = task.get(FOLDER).unwrap_or_default() == submit::typed_folder(request);
    let base = task.get(FOLDER_BASE).filter(|_| noted).unwrap_or_default();
    let parts: Vec<_> = base.as_bytes().split(|&byte| byte == b'%').map(OsStr::from_bytes).collect();
    Path::new(&parts.join("%%".as_ref())).join(folder).join("")
}

fn queue_wait(task: &Task, batch: bool) -> Option<f64> {
    let job = task.job()?;
    if batch {
        let requeued = task.get("SLURM_RESTART_COUNT").is_some_and(|count| count != "0");
        let wait = match timing::moment(task.get(SUBMITTED)) {
            Some(submitted) if !requeued => timing::loaded() - submitted,
            _ => timing::wait_by_controller(job, task.environment())?,
        };
        // The script's steps inherit it.
        task.set(QUEUE_WAIT, timing::wait_variable(job, wait).as_ref());
    }
    timing::wait_of(job, task.get(QUEUE_WAIT))
}
