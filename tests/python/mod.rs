//! Python's frames and objects, on real interpreters of each version.

mod modes;
mod reading;
mod stacks;
mod unharmed;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Folder, project_path};

/// Static and stripped.
const DEBIAN: &str = "/usr/bin/python3";

/// One of those that .ci/install.d/python.sh installs.
fn prefix(version: &str) -> PathBuf {
    Path::new(&std::env::var("HEAPLAPSE_PYTHONS").expect("HEAPLAPSE_PYTHONS")).join(version)
}

pub(crate) fn python(version: &str) -> String {
    match version {
        "debian" => DEBIAN.into(),
        "debug" => "/usr/bin/python3-dbg".into(),
        _ => prefix(version).join("bin/python").display().to_string(),
    }
}

fn source(file: &str) -> String {
    fs::read_to_string(project_path("tests/python").join(file)).unwrap()
}

fn folder_with(files: &[&str]) -> Folder {
    let folder = Folder::new();
    for file in files {
        folder.write(file, source(file));
    }
    folder
}

fn stack(site: &Value) -> &[Value] {
    site["stack"].as_array().unwrap()
}

/// A site's Python frames as `function:line`, innermost first.
fn python_frames(site: &Value) -> Vec<String> {
    let frames = stack(site).iter().filter(|frame| frame["language"] == "python");
    frames.map(|frame| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"])).collect()
}

/// Makes a test of a function for each version.
macro_rules! on_each_version {
    ($test:ident $(, $name:ident = $other:literal)*) => {
        on_each_version!(@ $test, v3_9 = "3.9", v3_10 = "3.10", v3_11 = "3.11", v3_12 = "3.12", v3_13 = "3.13",
            v3_13t = "3.13t", v3_14 = "3.14", v3_14t = "3.14t" $(, $name = $other)*);
    };
    (@ $test:ident $(, $name:ident = $version:literal)*) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs the interpreters of .ci/install.d/python.sh"]
                fn $name() {
                    super::$test($version);
                }
            )*
        }
    };
}
use on_each_version;
