//! Opens the user's editor on a line. It is chosen and run as git does it.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

/// What the shell exits with when it cannot find a command.
const NOT_FOUND: i32 = 127;

pub(crate) struct Editor {
    /// Shell text, so it may have arguments and quotes.
    command: OsString,
    /// The variable that named it, or else the one that would.
    variable: &'static str,
}

impl Editor {
    /// A variable that is empty counts as unset.
    pub(crate) fn from_environment(read: impl Fn(&str) -> Option<OsString>) -> Self {
        let chosen = ["VISUAL", "EDITOR"].into_iter().find_map(|variable| {
            let command =
                read(variable).filter(|command| !command.as_encoded_bytes().trim_ascii().is_empty())?;
            Some(Self { command, variable })
        });
        chosen.unwrap_or(Self { command: "vi".into(), variable: "EDITOR" })
    }

    /// The path is passed as an argument, never as shell text.
    pub(crate) fn command(&self, path: &Path, line: u32) -> Command {
        let mut script = self.command.clone();
        script.push(" \"$@\"");
        let mut command = Command::new("sh");
        command.arg("-c").arg(script).arg(&self.command);
        let mut place = path.as_os_str().to_owned();
        place.push(format!(":{line}"));
        match self.program().as_str() {
            "code" | "code-insiders" | "codium" => command.arg("--goto").arg(place),
            "subl" | "zed" | "hx" => command.arg(place),
            _ => command.arg(format!("+{line}")).arg(path),
        };
        command
    }

    /// The file name of the command's first word.
    fn program(&self) -> String {
        let first = shlex::Shlex::new(&self.command.to_string_lossy()).next().unwrap_or_default();
        heaplapse_text::file_name(&first).into()
    }

    /// What went wrong, if anything did.
    pub(crate) fn complaint(&self, outcome: io::Result<ExitStatus>) -> Option<String> {
        let editor = self.command.display();
        match outcome {
            Ok(status) if status.success() => None,
            Ok(status) if status.code() == Some(NOT_FOUND) => {
                Some(format!("Cannot find the editor {editor}. Set ${}.", self.variable))
            }
            Ok(status) => Some(format!("{editor} ended with {status}")),
            Err(error) => Some(format!("Cannot run {editor}: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn editor(visual: Option<&str>, editor: Option<&str>) -> Editor {
        Editor::from_environment(|name| if name == "VISUAL" { visual } else { editor }.map(Into::into))
    }

    #[test]
    fn visual_wins_unless_it_is_empty() {
        assert_eq!(editor(Some("emacs"), Some("ed")).command, "emacs");
        assert_eq!(editor(Some(" "), Some("ed")).command, "ed");
        assert_eq!(editor(None, Some("")).command, "vi");
    }

    #[test]
    fn the_command_is_shell_text_and_the_path_is_not() {
        let output =
            editor(Some("printf '[%s]' 'x y'"), None).command(Path::new("/a b/$HOME;.c"), 7).output();
        assert_eq!(output.unwrap().stdout, b"[x y][+7][/a b/$HOME;.c]");
    }

    #[test]
    fn an_editor_is_known_by_its_name_behind_quotes() {
        let command = editor(Some("'/opt/VS Code/code' --wait"), None).command(Path::new("/a.c"), 7);
        assert_eq!(command.get_args().skip(3).collect::<Vec<_>>(), ["--goto", "/a.c:7"]);
    }

    #[test]
    fn a_missing_editor_is_blamed_on_the_variable_that_named_it() {
        let editor = editor(Some("no-such-editor -w"), Some("ed"));
        let outcome = editor.command(Path::new("/a.c"), 1).output().map(|output| output.status);
        assert_eq!(
            editor.complaint(outcome).unwrap(),
            "Cannot find the editor no-such-editor -w. Set $VISUAL."
        );
    }
}
