//! Tells installed native code from the user's own, by where its file lies.

use crate::text;

const SYSTEM_FOLDERS: &[&str] = &["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/nix/store/", "/snap/"];

/// The folders in which package managers install software in a home folder, without a leading dot or a version.
const PACKAGE_FOLDERS: &[&str] = &[
    "toolchains",
    "site-packages",
    "dist-packages",
    "node_modules",
    "linuxbrew",
    "conda",
    "anaconda",
    "miniconda",
    "miniforge",
    "mamba",
    "mambaforge",
    "micromamba",
];

/// Interpreters and virtual machines, which are often installed in a home folder with debug information.
const INTERPRETERS: &[&str] =
    &["python", "pypy", "perl", "ruby", "php", "php-cgi", "php-fpm", "node", "nodejs", "java", "jvm", "jli"];

/// What may follow the version in an interpreter's name, as in `python3.13t` and `libpypy3-c.so`.
const BUILD_TAGS: &[&str] = &["", "d", "m", "t", "dm", "td", "-c", "-dbg"];

/// How the sources of a distribution's packages are named in their debug files.
const PACKAGE_SOURCES: &[&str] = &["./", "../", "/usr/src/debug/", "/build/", "/builddir/"];

/// What a frame's module and source say about whose code it is.
pub(crate) enum Evidence {
    Installed,
    /// It either has source lines or lies outside the system's folders.
    Mixed,
    Own,
}

/// `source` is the file of a frame that has a line.
pub(crate) fn evidence(module: &str, source: Option<&str>) -> Evidence {
    match (is_installed(module), source) {
        _ if is_part_of_interpreter(module) => Evidence::Installed,
        (true, None) => Evidence::Installed,
        (true, Some(file)) if PACKAGE_SOURCES.iter().any(|start| file.starts_with(start)) => {
            Evidence::Installed
        }
        (false, Some(_)) => Evidence::Own,
        _ => Evidence::Mixed,
    }
}

pub(crate) fn is_installed(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || path.rsplit('/').skip(1).any(is_package_folder)
}

fn is_part_of_interpreter(path: &str) -> bool {
    is_interpreter(text::file_name(path))
        || ["/lib-dynload/", "/libffi", "/jvm/"].iter().any(|part| path.contains(part))
}

/// CPython's program or library.
pub(crate) fn is_python(path: &str) -> bool {
    let file = text::file_name(path);
    file.strip_prefix("lib").unwrap_or(file).starts_with("python") && is_interpreter(file)
}

fn is_package_folder(name: &str) -> bool {
    let name = name.strip_prefix('.').unwrap_or(name);
    PACKAGE_FOLDERS.iter().any(|folder| name.strip_prefix(folder).is_some_and(is_version))
}

fn is_interpreter(file: &str) -> bool {
    let name = file.strip_prefix("lib").unwrap_or(file);
    let name = name.split_once(".so").map_or(name, |(name, _)| name);
    INTERPRETERS.iter().filter_map(|interpreter| name.strip_prefix(interpreter)).any(|rest| {
        let mut versions = BUILD_TAGS.iter().filter_map(|tag| rest.strip_suffix(tag));
        rest.is_empty() || versions.any(|version| !version.is_empty() && is_version(version))
    })
}

/// `3`, `-3.1`, or nothing.
fn is_version(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | '-'))
}
