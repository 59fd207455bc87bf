//! Writes JSON that is safe to show in a terminal, and the pieces that several commands share.

use std::io::{self, Write};

use heaplapse_analysis::{Figures, Frame, Io, Listing, Metric, Traffic, Unit, text};
use heaplapse_format::Exit;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Number, Value};

/// Also escapes the control and bidirectional characters that JSON would let through.
struct Escaping;

impl serde_json::ser::Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, mut rest: &str) -> io::Result<()> {
        while let Some((at, hidden)) = rest.char_indices().find(|(_, c)| text::is_hidden(*c)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(hidden))?;
            rest = &rest[at + hidden.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

pub(crate) fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Escaping))?)
}

/// An object that is written as it is made, with a line for each key and for each item of a list.
pub(crate) struct Object<W: Write> {
    out: W,
    separator: &'static str,
}

impl<W: Write> Object<W> {
    pub(crate) fn new(out: W) -> Self {
        Self { out, separator: "{" }
    }

    pub(crate) fn field(&mut self, key: &str, value: impl Serialize) -> io::Result<()> {
        self.key(key)?;
        write(&mut self.out, &value)
    }

    pub(crate) fn list<T: Serialize>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        self.list_with(key, |list| items.into_iter().try_for_each(|item| write(list.item()?, &item)))
    }

    pub(crate) fn list_with(
        &mut self,
        key: &str,
        fill: impl FnOnce(&mut List<W>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.key(key)?;
        self.out.write_all(b"[")?;
        fill(&mut List { out: &mut self.out, separator: "\n " })?;
        self.out.write_all(b"]")
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"}\n")?;
        self.out.flush()
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        write!(self.out, "{}\"{key}\":", std::mem::replace(&mut self.separator, ",\n"))
    }
}

pub(crate) struct List<'a, W> {
    out: &'a mut W,
    separator: &'static str,
}

impl<W: Write> List<'_, W> {
    /// Starts an item, which the caller writes.
    pub(crate) fn item(&mut self) -> io::Result<&mut W> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n ").as_bytes())?;
        Ok(self.out)
    }
}

/// A metric's value: whole where it counts bytes or calls, and null where it is unknown.
pub(crate) fn value(metric: Metric, figures: &Figures) -> Value {
    match (metric.unit(), metric.amount(figures)) {
        (Unit::Bytes | Unit::Count, Some(amount)) => Number::from_i128(amount).into(),
        _ => metric.value(figures).into(),
    }
}

/// A key for each metric that sites have.
pub(crate) struct CountersJson(pub(crate) Figures);

impl Serialize for CountersJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const FIRST: &[Metric] = &[Metric::Allocations, Metric::Frees, Metric::AllocatedBytes];
        let metrics = Metric::listed_after(FIRST, Listing::Sites);
        serializer.collect_map(metrics.map(|metric| (metric.key(), value(metric, &self.0))))
    }
}

#[derive(Serialize)]
pub(crate) struct TrafficJson {
    read: u64,
    written: u64,
    read_calls: u64,
    write_calls: u64,
}

impl From<Traffic> for TrafficJson {
    fn from(Traffic { read, written, read_calls, write_calls }: Traffic) -> Self {
        Self { read, written, read_calls, write_calls }
    }
}

pub(crate) struct IoJson(pub(crate) Io);

impl Serialize for IoJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Io::KINDS.map(|(kind, name)| (name, TrafficJson::from(self.0.of(kind)))))
    }
}

/// `{"code": N}`, `{"signal": N}` or null.
pub(crate) struct ExitJson(pub(crate) Exit);

impl Serialize for ExitJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Exit::Code(code) => serializer.collect_map([("code", code)]),
            Exit::Signal(signal) => serializer.collect_map([("signal", signal)]),
            Exit::Unknown | Exit::Exec | Exit::StillRunning | Exit::Unwatched => serializer.serialize_none(),
        }
    }
}

pub(crate) struct FrameJson<'a>(pub(crate) Frame<'a>);

impl Serialize for FrameJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(frame) = self;
        let mut map = serializer.serialize_map(None)?;
        // A frame outside every module is a mark, such as `[cut]`, and its name says which.
        let function = (frame.function.is_some() || frame.module.is_none()).then(|| frame.name());
        map.serialize_entry("function", &function)?;
        map.serialize_entry("file", &frame.file)?;
        map.serialize_entry("line", &frame.line)?;
        map.serialize_entry("module", &frame.module.map(|module| &module.path))?;
        if let Some(language) = frame.language() {
            map.serialize_entry("language", language.name())?;
        }
        if let (None, Some(address)) = (function, frame.address()) {
            map.serialize_entry("address", &format_args!("{address:#x}"))?;
        }
        map.end()
    }
}
