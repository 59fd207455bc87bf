//! `heaplapse record`: runs a command with the recorder preloaded, or attaches to one, and collects what it counts.

pub(crate) mod config;
mod custody;
mod engine;
pub(crate) mod keeper;
pub(crate) mod last_resort;
mod launch;
mod library;
mod naming;
mod options;
mod outcome;
mod output;
mod repeat;
mod running;
mod session;
mod settings;
mod signals;
mod site_scripts;
pub(crate) mod spark;
mod stream;
mod summary;
mod system;
pub(crate) mod task;
mod tree;
mod values;

use std::process::ExitCode;

use heaplapse_format::Exit;

pub(crate) use self::options::Args;
use self::outcome::{Finished, OWN_FAILURE, exit_like};
use self::session::{Descriptors, record, record_running};

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = config::complete(args)?.into_settings()?;
    if let Some(pid) = settings.pid {
        return Ok(match record_running(&settings, pid)? {
            Some(_) => ExitCode::SUCCESS,
            None => OWN_FAILURE.into(),
        });
    }
    if let Some(plan) = settings.series {
        return repeat::run(settings, plan);
    }
    match record(&settings, Descriptors::Release) {
        Ok(Finished { path: None, exit: Exit::Code(0), .. }) => Ok(OWN_FAILURE.into()),
        Ok(finished) => Ok(exit_like(finished.exit)),
        Err(failure) => Ok(failure.report()),
    }
}
