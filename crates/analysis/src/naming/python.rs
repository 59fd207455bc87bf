//! Whose code a Python frame is, going by its file.

use crate::Frame;

const PACKAGE_FOLDERS: [&str; 3] = ["site-packages", "dist-packages", "__pypackages__"];
/// Not all of /usr: containers keep the application in /usr/src.
const SYSTEM_FOLDERS: [&str; 7] =
    ["/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/libexec/", "/usr/share/", "/snap/", "/nix/store/"];
/// How the prompts name what was typed.
const TYPED: [&str; 4] = ["<stdin", "<python-input", "<ipython-input", "<console"];
/// The command that pip, uv or conda writes for a package has called it by this line.
const LAUNCHER_LINES: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// It only imports a package and calls it, as `bin/gunicorn` does.
    Launcher,
    StandardLibrary,
    Package,
    /// Given to `-c` or `exec`: the user's, or what a library made up, such as a dataclass's methods.
    Snippet,
    Script,
}

impl Source {
    pub(crate) fn of(frame: &Frame) -> Self {
        let file = frame.file.unwrap_or_default();
        let folders = || file.rsplit('/').skip(1);
        if file == "<string>" {
            Self::Snippet
        } else if TYPED.iter().any(|start| file.starts_with(start)) {
            Self::Script
        } else if file.starts_with('<') {
            Self::StandardLibrary
        } else if folders().any(|folder| PACKAGE_FOLDERS.contains(&folder)) {
            Self::Package
        } else if folders().zip(folders().skip(1)).any(is_standard_library) {
            Self::StandardLibrary
        } else if is_launcher(frame, file) {
            Self::Launcher
        } else if SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder)) {
            Self::Package
        } else {
            Self::Script
        }
    }
}

/// `lib/python3.13t` or `lib64/python39.zip`, under any prefix.
fn is_standard_library((folder, parent): (&str, &str)) -> bool {
    let version =
        folder.strip_prefix("python3").map(|rest| rest.trim_end_matches(".zip").trim_end_matches('t'));
    matches!(parent, "lib" | "lib64")
        && version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

fn is_launcher(frame: &Frame, file: &str) -> bool {
    let mut names = file.rsplit('/');
    names.next().is_some_and(|name| !name.ends_with(".py"))
        && names.next() == Some("bin")
        && frame.function == Some("<module>")
        && frame.line.is_some_and(|line| line <= LAUNCHER_LINES)
}

/// Whether it is the machinery of `import`.
pub(crate) fn is_importing(frame: &Frame) -> bool {
    frame.file.is_some_and(|file| file.starts_with("<frozen importlib._bootstrap"))
}
