//! What the user asks for on the command line, and what the site sets in plugstack.conf.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use heaplapse_text::units;

/// Values by their key in plugstack.conf.
pub(crate) type Values = BTreeMap<&'static str, OsString>;

pub(crate) struct Flag {
    key: &'static str,
    pub(crate) name: &'static CStr,
    pub(crate) value_name: &'static CStr,
    pub(crate) value_is_optional: bool,
    pub(crate) help: &'static CStr,
    pub(crate) check: fn(&OsStr) -> Result<(), String>,
}

pub(crate) const FLAGS: [Flag; 3] = [
    Flag {
        key: "folder",
        name: c"heaplapse",
        value_name: c"[FOLDER]",
        value_is_optional: true,
        help: c"Record each task's heap and I/O into FOLDER (default: the site's, or heaplapse-JOBID)",
        check: check_folder,
    },
    Flag {
        key: "mode",
        name: c"heaplapse-mode",
        value_name: c"MODE",
        value_is_optional: false,
        help: c"The level of detail: stacks, sizes or counts",
        check: check_mode,
    },
    Flag {
        key: "interval",
        name: c"heaplapse-interval",
        value_name: c"TIME",
        value_is_optional: false,
        help: c"The step of the recording's timeline, such as 100ms or 2s",
        check: check_interval,
    },
];

fn check_folder(folder: &OsStr) -> Result<(), String> {
    if folder.as_bytes().iter().any(u8::is_ascii_control) {
        return Err("the folder's name holds a control character".into());
    }
    // Whether it is writable is for the nodes to say: they may mount other file systems.
    match Path::new(folder).ancestors().find(|path| path.exists()) {
        Some(path) if !path.is_dir() => Err(format!("{} is not a folder", path.display())),
        _ => Ok(()),
    }
}

fn check_mode(mode: &OsStr) -> Result<(), String> {
    let known = ["stacks", "sizes", "counts"].iter().any(|known| mode.eq_ignore_ascii_case(known));
    if known { Ok(()) } else { Err(format!("{mode:?} is not stacks, sizes or counts")) }
}

fn check_interval(interval: &OsStr) -> Result<(), String> {
    let time = units::parse_time(&interval.to_string_lossy()).map_err(|error| error.to_string())?;
    let allowed = (0.001..=3600.0).contains(&time.as_secs_f64());
    if allowed { Ok(()) } else { Err(format!("{interval:?} is not between 1ms and 1h")) }
}

static GIVEN: Mutex<Values> = Mutex::new(Values::new());

pub(crate) fn remember(flag: &Flag, value: OsString) {
    // A missing value reaches a job's later commands as printf's spelling of a null pointer.
    let value = if value == "(null)" { OsString::new() } else { value };
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(flag.key, value);
}

/// `None` where the job did not ask to be profiled. Any of the flags asks; only a folder can be empty.
pub(crate) fn given() -> Option<Values> {
    Some(GIVEN.lock().unwrap_or_else(PoisonError::into_inner).clone()).filter(|given| !given.is_empty())
}

/// `sbatch --export=NONE` loses a plugin's flags on the way to the script, but keeps them for its steps.
pub(crate) fn kept_for_steps(variable: impl Fn(&str) -> Option<OsString>) -> Option<Values> {
    for flag in &FLAGS {
        let name = flag.name.to_string_lossy().replace('-', "_");
        if let Some(value) = variable(&format!("SLURM_SPANK__SLURM_SPANK_OPTION_heaplapse_{name}")) {
            remember(flag, value);
        }
    }
    given()
}

const SITE_KEYS: [&str; 7] = ["heaplapse", "folder", "mode", "interval", "config", "before", "after"];

pub(crate) struct Site {
    pub(crate) values: Values,
    /// The arguments that mean nothing.
    pub(crate) unknown: Vec<OsString>,
}

impl Site {
    pub(crate) fn read(words: &[OsString]) -> Self {
        let defaults = [("heaplapse", "/usr/local/bin/heaplapse".into()), ("folder", "heaplapse-%A".into())];
        let mut site = Self { values: defaults.into(), unknown: Vec::new() };
        for word in words {
            let mut parts = word.as_bytes().trim_ascii().splitn(2, |&byte| byte == b'=');
            let key = parts.next().unwrap_or_default();
            let key = SITE_KEYS.iter().find(|known| known.as_bytes().eq_ignore_ascii_case(key));
            match key.zip(parts.next().filter(|value| !value.is_empty())) {
                Some((key, value)) => drop(site.values.insert(key, OsStr::from_bytes(value).into())),
                None => site.unknown.push(word.clone()),
            }
        }
        site
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_values_are_refused_with_the_cause() {
        assert_eq!(check_mode("Sizes".as_ref()), Ok(()));
        assert_eq!(check_interval("1.5 s".as_ref()), Ok(()));
        assert_eq!(check_folder("not/made/yet".as_ref()), Ok(()));
        assert!(check_mode("all".as_ref()).unwrap_err().contains("stacks, sizes or counts"));
        assert!(check_interval("0".as_ref()).unwrap_err().contains("between"));
        assert_eq!(check_folder("Cargo.toml/runs".as_ref()).unwrap_err(), "Cargo.toml is not a folder");
    }

    #[test]
    fn site_arguments_replace_the_defaults() {
        let site = Site::read(&["Folder=/scratch/a=b", "after=/x\r", "colour=red", "mode"].map(Into::into));
        assert_eq!(site.values["folder"], "/scratch/a=b");
        assert_eq!(site.values["after"], "/x");
        assert_eq!(site.values["heaplapse"], "/usr/local/bin/heaplapse");
        assert_eq!(site.unknown, ["colour=red", "mode"]);
    }
}
