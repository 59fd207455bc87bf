//! The plugin's work in srun, sbatch and salloc: note what only the submitting side knows.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::{env, fs};

use crate::options::Values;
use crate::slurm::{Submitter, can_prepend, say};
use crate::timing::{self, LAUNCHED, QUEUE_WAIT, SUBMITTED};

/// The folder as it was typed, and where that was. A script may `cd` before its srun inherits the flag.
pub(crate) const FOLDER: &str = "SLURM_HEAPLAPSE_FOLDER";
pub(crate) const FOLDER_BASE: &str = "SLURM_HEAPLAPSE_FOLDER_BASE";

pub(crate) fn new_job(request: &Values, submitter: &Submitter) {
    submitter.set(SUBMITTED, timing::loaded().to_string());
    note_folder(request, submitter);
}

pub(crate) fn srun(request: &Values, submitter: &Submitter) {
    if env::var_os("SLURM_JOB_ID").is_none() && !env::args_os().any(names_a_job) {
        return new_job(request, submitter);
    }
    // The job has been running for some time, so its submission says nothing about its wait.
    submitter.set(SUBMITTED, "");
    if env::var_os(FOLDER).as_deref() != Some(typed_folder(request)) {
        note_folder(request, submitter);
    }
}

/// Called once srun has its nodes, just before it sends them the step.
pub(crate) fn launch(job: u32, command: &[OsString], submitter: &Submitter) {
    if !can_prepend() && is_multi_prog(command) {
        say(
            "this Slurm's --multi-prog tasks are not profiled: put `heaplapse record -o FOLDER/ --` on each line",
        );
    }
    let wait = timing::wait_of(job, env::var_os(QUEUE_WAIT))
        .or_else(|| Some(timing::now() - timing::moment(env::var_os(SUBMITTED))?))
        .or_else(|| timing::wait_by_controller(job, env::vars_os().collect()));
    if let Some(wait) = wait {
        submitter.set(QUEUE_WAIT, timing::wait_variable(job, wait));
    }
    submitter.set(LAUNCHED, timing::now().to_string());
}

/// However the flag was abbreviated, srun has put the file's text after its name.
fn is_multi_prog(command: &[OsString]) -> bool {
    let [file, text, ..] = command else { return false };
    fs::metadata(file).is_ok_and(|file| file.is_file() && file.len() == text.len() as u64)
        && fs::read(file).is_ok_and(|bytes| bytes == text.as_encoded_bytes())
}

fn names_a_job(word: OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"--jobid")
}

pub(crate) fn typed_folder(request: &Values) -> &OsStr {
    request.get("folder").map_or("".as_ref(), OsString::as_os_str)
}

fn note_folder(request: &Values, submitter: &Submitter) {
    submitter.set(FOLDER, typed_folder(request));
    submitter.set(FOLDER_BASE, env::current_dir().unwrap_or_else(|_| PathBuf::new()));
}
