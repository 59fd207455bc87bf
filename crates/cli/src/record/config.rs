//! Reads `record`'s options from a TOML file.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use regex::Regex;
use toml::de::{DeTable, DeValue};

use super::options::Args;
use super::values::{self, nearest};
use crate::debug_files::parse_folder;
use crate::scope::FoldRules;

const MAX_FILE_BYTES: u64 = 1 << 20;

type Setter = fn(&mut Args, &Value<'_>) -> anyhow::Result<()>;

/// A key is its flag's name. A flag `--no-x` is `x = false`, and `no-x = true` too.
const KEYS: &[(&str, Setter)] = &[
    ("output", |args, value| set(&mut args.output, Some(value.path()?.into()))),
    ("interval", |args, value| set(&mut args.interval, Some(values::parse_interval(&value.text()?)?))),
    ("duration", |args, value| set(&mut args.duration, Some(values::parse_duration(&value.text()?)?))),
    ("keep", |args, value| set(&mut args.keep, Some(values::parse_keep(&value.text()?)?))),
    ("max-file-size", |args, value| {
        set(&mut args.max_file_size, Some(values::parse_file_size(&value.text()?)?))
    }),
    ("max-stacks", |args, value| set(&mut args.max_stacks, Some(values::parse_max_stacks(&value.text()?)?))),
    ("repeat", |args, value| set(&mut args.repeat, Some(values::parse_runs(&value.text()?)?))),
    ("warmup", |args, value| set(&mut args.warmup, Some(values::parse_warmups(&value.text()?)?))),
    ("mode", |args, value| set(&mut args.mode, Some(values::parse_mode(&value.text()?)?))),
    ("python", |args, value| set(&mut args.python, Some(values::parse_python(&value.text()?)?))),
    ("python-depth", |args, value| {
        set(&mut args.python_depth, Some(values::parse_python_depth(&value.text()?)?))
    }),
    ("leaks", |args, value| set(&mut args.leaks, value.switch()?)),
    ("lifetimes", |args, value| set(&mut args.lifetimes, value.switch()?)),
    ("label", |args, value| set(&mut args.labels, value.labels()?)),
    ("io-path", |args, value| set(&mut args.io_paths, value.each(|it| values::parse_io_path(&it.path()?))?)),
    ("debug-dir", |args, value| set(&mut args.debug_dirs, value.each(|it| parse_folder(&it.path()?))?)),
    ("fold", |args, value| set(&mut args.folding.fold, value.patterns()?)),
    ("own", |args, value| set(&mut args.folding.own, value.patterns()?)),
    ("unfold", |args, value| set(&mut args.folding.unfold, value.switch()?)),
    ("quiet", |args, value| set(&mut args.quiet, value.switch()?)),
    ("keep-arguments", |args, value| set(&mut args.keep_arguments, value.switch()?)),
    ("arguments", |args, value| set(&mut args.no_arguments, !value.switch()?)),
    ("patch", |args, value| set(&mut args.no_patch, !value.switch()?)),
    ("follow", |args, value| set(&mut args.no_follow, !value.switch()?)),
    ("io", |args, value| set(&mut args.no_io, !value.switch()?)),
    ("mappings", |args, value| set(&mut args.no_mappings, !value.switch()?)),
    ("vitals", |args, value| set(&mut args.no_vitals, !value.switch()?)),
    ("memory-parts", |args, value| set(&mut args.no_memory_parts, !value.switch()?)),
    ("waits", |args, value| set(&mut args.no_waits, !value.switch()?)),
    ("hardware-counters", |args, value| set(&mut args.no_hardware_counters, !value.switch()?)),
];
const NEGATABLE: [&str; 9] = [
    "arguments",
    "follow",
    "patch",
    "io",
    "mappings",
    "vitals",
    "memory-parts",
    "waits",
    "hardware-counters",
];
/// These may be written in the plural.
const LISTS: [&str; 3] = ["label", "io-path", "debug-dir"];

fn set<T>(field: &mut T, value: T) -> anyhow::Result<()> {
    *field = value;
    Ok(())
}

/// Fills in what the flags leave open from the config file, if there is one.
pub(super) fn complete(mut flags: Args) -> anyhow::Result<Args> {
    match flags.config.take().or_else(path_from_environment) {
        Some(path) => Ok(flags.over(read(&path, |_| true)?)),
        None => Ok(flags),
    }
}

pub(crate) fn path_from_environment() -> Option<PathBuf> {
    std::env::var_os("HEAPLAPSE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The other keys' values are not looked at: their folders may be on another machine.
pub(crate) fn fold_rules(path: &Path) -> anyhow::Result<FoldRules> {
    Ok(read(path, |key| ["fold", "own", "unfold"].contains(&key))?.folding)
}

fn read(path: &Path, is_wanted: fn(&str) -> bool) -> anyhow::Result<Args> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the config file {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is too large for a config file", path.display());
    parse(&bytes, is_wanted).map_err(|(line, error)| anyhow!("{}:{line}: {error:#}", path.display()))
}

/// An error, and the line that has it.
type Fault = (usize, anyhow::Error);

fn parse(bytes: &[u8], is_wanted: fn(&str) -> bool) -> Result<Args, Fault> {
    let text = mend_lines(&decode(bytes)?);
    let line_at = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let table = DeTable::parse(&text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let shown = text.lines().nth(line - 1).unwrap_or_default().trim();
        (line, anyhow!("{}: {}", error.message(), heaplapse_analysis::text::shorten(shown, 60)))
    })?;

    let mut entries = Vec::new();
    for (key, value) in table.get_ref() {
        match value.get_ref() {
            DeValue::Table(inner) if key.get_ref().eq_ignore_ascii_case("record") => entries.extend(inner),
            _ => entries.push((key, value)),
        }
    }
    entries.sort_by_key(|(key, _)| key.span().start);

    let mut args = Args::default();
    let mut lines = HashMap::new();
    for (key, value) in entries {
        let (line, written) = (line_at(key.span().start), key.get_ref());
        let (name, setter, negated) = find_key(written).map_err(|error| (line, error))?;
        if let Some(first) = lines.insert(name, line) {
            return Err((line, anyhow!("`{name}` is already set on line {first}")));
        }
        let value = Value { toml: value.get_ref(), negated };
        if is_wanted(name) {
            setter(&mut args, &value).map_err(|error| (line, error.context(written.to_string())))?;
        }
    }
    Ok(args)
}

/// The key's own name, its setter, and whether it was written with `no-`.
fn find_key(written: &str) -> anyhow::Result<(&'static str, Setter, bool)> {
    let spelled = written.trim().trim_start_matches('-').to_lowercase().replace(['_', ' '], "-");
    let positive = spelled.strip_prefix("no-").filter(|name| NEGATABLE.contains(name));
    let singular = spelled.strip_suffix('s').filter(|name| LISTS.contains(name));
    let wanted = positive.or(singular).unwrap_or(&spelled);
    if let Some(&(name, setter)) = KEYS.iter().find(|(name, _)| *name == wanted) {
        return Ok((name, setter, positive.is_some()));
    }
    let negated = NEGATABLE.map(|name| format!("no-{name}"));
    let names: Vec<&str> = KEYS
        .iter()
        .map(|(name, _)| *name)
        .chain(negated.iter().map(String::as_str))
        .chain(["record"])
        .collect();
    bail!("unknown key `{written}`; did you mean `{}`?", nearest(&spelled, &names))
}

/// UTF-8, or UTF-16 as Windows writes it, with `\n` for every kind of line end.
fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // A line end that a Unix tool has added to UTF-16 is half a character.
    let has_odd_byte = encoding != encoding_rs::UTF_8 && bytes.len() % 2 == 1;
    let text = text.strip_suffix(char::REPLACEMENT_CHARACTER).filter(|_| has_odd_byte).unwrap_or(&text);
    if is_malformed && let Some((sound, _)) = text.split_once(char::REPLACEMENT_CHARACTER) {
        let line = sound.split('\n').count();
        return Err((line, anyhow!("this is not {} text; save the file as UTF-8", encoding.name())));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// TOML wants quotes around `100 ms` and `sizes`, and people leave them out; text from a web page
/// has no-break spaces. A valid file stays as it is. In any other, such lines are mended.
fn mend_lines(text: &str) -> String {
    let mend = |line: &str| {
        let (key, rest) = line.split_once('=').filter(|_| DeTable::parse(line).is_err())?;
        let value = rest.split(" #").next()?.split("\t#").next()?.trim();
        let is_bare = !value.is_empty() && !value.contains(['"', '\'', '[', ']', '{', '}', '#', '“', '‘']);
        let quoted = is_bare.then(|| format!("'{value}'"));
        let lines = [rest.trim().to_owned()].into_iter().chain(quoted);
        lines.map(|value| format!("{} = {value}", key.trim())).find(|line| DeTable::parse(line).is_ok())
    };
    if DeTable::parse(text).is_ok() {
        return text.into();
    }
    text.split('\n').map(|line| mend(line).unwrap_or_else(|| line.into())).collect::<Vec<_>>().join("\n")
}

struct Value<'a> {
    toml: &'a DeValue<'a>,
    /// The key was written with `no-`.
    negated: bool,
}

impl<'a> Value<'a> {
    fn new(toml: &'a DeValue<'a>) -> Self {
        Self { toml, negated: false }
    }

    /// Any single value, as it would be written after a flag.
    fn text(&self) -> anyhow::Result<String> {
        Ok(match self.toml {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())?.to_string(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(switch) => switch.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Array(_) => bail!("expected one value, not a list"),
            DeValue::Table(_) => bail!("expected one value, not a table"),
        })
    }

    fn switch(&self) -> anyhow::Result<bool> {
        let text = self.text()?;
        match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(!self.negated),
            "false" | "no" | "off" | "0" => Ok(self.negated),
            _ => {
                let nearest = nearest(&text, &["true", "false", "yes", "no", "on", "off"]);
                bail!("{text:?} is not true or false; did you mean {nearest}?")
            }
        }
    }

    /// No shell has seen it, so `~/` is expanded here.
    fn path(&self) -> anyhow::Result<String> {
        let path = self.text()?;
        ensure!(!path.trim().is_empty(), "the path is empty");
        match path.strip_prefix("~/") {
            Some(rest) => Ok(format!("{}/{rest}", std::env::var("HOME").context("`~` needs HOME")?)),
            None => Ok(path),
        }
    }

    /// Reads a list, or one value as a list of one.
    fn each<T>(&self, read: impl Fn(&Value<'_>) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
        match self.toml {
            DeValue::Array(items) => items.iter().map(|item| read(&Value::new(item.get_ref()))).collect(),
            _ => Ok(vec![read(self)?]),
        }
    }

    fn patterns(&self) -> anyhow::Result<Vec<Regex>> {
        self.each(|item| crate::scope::regex(&item.text()?).map_err(anyhow::Error::msg))
    }

    fn labels(&self) -> anyhow::Result<Vec<(String, String)>> {
        let DeValue::Table(table) = self.toml else {
            return self.each(|item| values::parse_label(&item.text()?));
        };
        let label = |key: &str, value| {
            ensure!(!key.trim().is_empty(), "a label's key is empty");
            Ok((key.to_owned(), Value::new(value).text().with_context(|| key.to_owned())?))
        };
        table.iter().map(|(key, value)| label(key.get_ref(), value.get_ref())).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::Parser;
    use heaplapse_format::{Measured, Mode};

    use super::*;
    use crate::record::settings::Settings;

    #[test]
    fn files_are_read_as_people_type_them() {
        let tidy = "interval = \"100ms\"\nmax-file-size = \"64MiB\"\nmode = \"sizes\"\nio = false\nlabel = \"a=1\"\n";
        let utf16: Vec<u8> = format!("\u{feff}{tidy}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            tidy.as_bytes(),
            &utf16,
 &[&utf16[..], b"\n"].concat(),
 &format!("\u{feff}{tidy}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(),
            tidy.replace(' ', "\u{a0}").as_bytes(),
            format!("\u{feff}{}", tidy.replace('\n', "\r\n")).as_bytes(),
            b"interval = 100 ms # fine\nmax_file_size=64M\nMode = Sizes\nio = Off\n[labels]\na = 1",
            b"[record]\ninterval = 0.1\nmax-file-size = 67_108_864\nmode = 'SIZES'\nno_io = true\nlabels = ['a=1']",
        ] {
            let args = parse(bytes, |_| true).unwrap();
            assert_eq!(args.interval, Some(Duration::from_millis(100)));
            assert_eq!((args.max_file_size, args.mode, args.no_io), (Some(64 << 20), Some(Mode::Sizes), true));
            assert_eq!(args.labels, [("a".into(), "1".into())]);
        }
    }

    #[test]
    fn faults_name_the_line_and_the_nearest_spelling() {
        for (text, line, part) in [
            ("\n\nintervall = 1", 3, "did you mean `interval`?"),
            ("[recrod]\nio = true", 1, "did you mean `record`?"),
            ("no-vital = true", 1, "did you mean `no-vitals`?"),
            ("# a\r\nmode = 'stack'", 2, "did you mean \"stacks\"?"),
            ("interval = '100 mss'", 1, "did you mean \"100 ms\"?"),
            ("max-file-size = 64 MBi", 1, "did you mean \"64 M"),
            ("io = flase", 1, "did you mean false?"),
            ("interval = 0", 1, "between 1ms and 1h"),
            ("mode = ['sizes']", 1, "not a list"),
            ("io = true\nno-io = true", 2, "already set on line 1"),
            ("quiet = true\nmode = \"sizes", 2, "mode = \"sizes"),
        ] {
            let (got, error) = parse(text.as_bytes(), |_| true).unwrap_err();
            assert!(got == line && format!("{error:#}").contains(part), "{text}: line {got}: {error:#}");
        }
    }

    #[test]
    fn bytes_that_are_no_text_are_refused_with_their_line() {
        let lone_surrogate = b"\xff\xfe#\0\n\0#\0\0\xd8\n\0";
        for (bytes, part) in [(&b"#\n# caf\xe9\n"[..], "not UTF-8"), (lone_surrogate, "not UTF-16")] {
            let (line, error) = parse(bytes, |_| true).unwrap_err();
            assert!(line == 2 && error.to_string().contains(part), "line {line}: {error}");
        }
    }

    #[test]
    fn every_flag_has_a_key() {
        let command = <Args as clap::Args>::augment_args(clap::Command::new("record"));
        for flag in command
            .get_arguments()
            .filter_map(clap::Arg::get_long)
            .filter(|flag| !["config", "pid"].contains(flag))
        {
            assert!(find_key(flag).is_ok(), "--{flag}");
        }
    }

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn settings(flags: &str, config: &str) -> Settings {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let start = ["record", "--config", file.path().to_str().unwrap()];
        complete(Line::parse_from(start.into_iter().chain(flags.split(' '))).args)
            .unwrap()
            .into_settings()
            .unwrap()
    }

    #[test]
    fn flags_win_over_the_file() {
        let config = "interval = 1\nmode = 'sizes'\nio = false\nwaits = false\n[labels]\na = 1\nb = 2";
        let got = settings("--interval 5ms --label b=x --io-path / -- ls", config).options;
        assert_eq!((got.interval, got.mode), (Duration::from_millis(5), Mode::Sizes));
        assert_eq!(got.measured, Measured { waits: false, ..Measured::default() });
        assert_eq!(got.labels, [("a".into(), "1".into()), ("b".into(), "x".into())].into());
    }

    #[test]
    fn flags_after_the_program_are_its_own() {
        let got = settings("ls --quiet -o x", "");
        assert_eq!(got.command, ["ls", "--quiet", "-o", "x"]);
        assert_eq!((got.quiet, got.output, got.options.interval), (false, None, Duration::from_millis(100)));
    }
}
