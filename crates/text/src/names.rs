//! Names for commands, files and signals.

use crate::visible;

/// A command as one line that a shell would read back, made [`visible`].
pub fn command_line(words: &[String]) -> String {
    let plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    let quoted = words.iter().map(|word| match visible(word) {
        word if !word.is_empty() && word.chars().all(plain) => word,
        word => format!("'{}'", word.replace('\'', r"'\''")).into(),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The file name of a command's program, or nothing.
pub fn program(command: &[String]) -> &str {
    command.first().map_or("", |path| file_name(path))
}

/// `SIGKILL`, or `SIG40` for a signal without a name. The numbers are those of Linux on x86 and Arm.
pub fn signal_name(signal: i32) -> String {
    let names = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
                 TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = (1..).zip(names.split(' ')).find(|&(number, _)| number == signal);
    name.map_or_else(|| format!("SIG{signal}"), |(_, name)| format!("SIG{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_named() {
        assert_eq!([0, 9, 24, 31, 40].map(signal_name), ["SIG0", "SIGKILL", "SIGXCPU", "SIGSYS", "SIG40"]);
    }

    #[test]
    fn commands_are_quoted() {
        assert_eq!(
            command_line(&["sh", "-c", "echo it's", ""].map(String::from)),
            r"sh -c 'echo it'\''s' ''"
        );
    }
}
