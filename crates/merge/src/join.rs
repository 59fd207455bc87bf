//! Merges the inputs in order of time, a few at once, so that memory and open files stay bounded.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use heaplapse_format::extras::{Counted, LostInAll, Max, MaxMemory, MemoryUnknown, Sum};
use heaplapse_format::{End, Exit, Header, Interval, Labels, Reader, Record, Warning, WarningKind, Writer};
use rustc_hash::FxHashMap;

use crate::inputs::{self, Input};
use crate::sink::Sink;
use crate::source::{Origin, Source};

/// Each open input holds a descriptor and a decoded chunk. More are merged in rounds.
const AT_ONCE: usize = 32;

/// The label that says which file a process came from.
const ORIGIN_LABEL: &str = "recording";

/// What is to be merged.
pub struct Plan {
    header: Header,
    inputs: Vec<(Input, Labels)>,
    warnings: Vec<Warning>,
}

impl Plan {
    /// `places` are recordings, and folders of them.
    pub fn new(places: &[PathBuf]) -> anyhow::Result<Self> {
        let (inputs, mut warnings) = inputs::gather(places)?;
        let header = crate::header::common(&inputs, &mut warnings);
        let labels = inherited_labels(&inputs);
        Ok(Self { header, inputs: inputs.into_iter().zip(labels).collect(), warnings })
    }

    pub(crate) fn header(&self) -> &Header {
        &self.header
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|(input, _)| input)
    }

    /// How many original recordings the result holds.
    pub fn recordings(&self) -> usize {
        self.header.sources.len()
    }

    /// Returns all the warnings in the result. That has no end if an unfinished input is `growing`.
    pub fn write(
        &self,
        out: &mut dyn Write,
        growing: &dyn Fn(&Path) -> bool,
    ) -> anyhow::Result<Vec<Warning>> {
        self.round(&self.inputs, &self.warnings, Writer::new(out, &self.header)?, growing)
    }

    fn round(
        &self,
        inputs: &[(Input, Labels)],
        warnings: &[Warning],
        writer: Writer<&mut dyn Write>,
        growing: &dyn Fn(&Path) -> bool,
    ) -> anyhow::Result<Vec<Warning>> {
        let mut sink = Sink::new(writer);
        warnings.iter().try_for_each(|warning| sink.warn(warning.clone()))?;
        let mut sources = Vec::new();
        if inputs.len() > AT_ONCE {
            for group in inputs.chunks(inputs.len().div_ceil(AT_ONCE).max(AT_ONCE)) {
                let mut part = scratch_file()?;
                let writer = Writer::new(&mut part as &mut dyn Write, &self.header)?;
                self.round(group, &[], writer.with_small_batches(), growing)?;
                part.rewind()?;
                let origin = Origin { path: "a temporary file".into(), labels: Labels::new(), growing: true };
                sources.push(Source::new(Reader::new(BufReader::new(part))?, origin, &self.header));
            }
        } else {
            for (Input { path, header }, labels) in inputs {
                match Reader::open(path) {
                    Ok(reader) if reader.header().id == header.id => {
                        let origin =
                            Origin { path: path.clone(), labels: labels.clone(), growing: growing(path) };
                        sources.push(Source::new(reader, origin, &self.header));
                    }
                    Ok(_) => sink.warn(inputs::skipped(path, "it was replaced during the merge"))?,
                    Err(error) => sink.warn(inputs::skipped(path, error))?,
                }
            }
        }
        interleave(&mut sources, &mut sink)?;
        note_what_only_some_counted(&sources, &mut sink)?;
        note_unknown_memory(&sources, &mut sink)?;
        note_missing_scans(&sources, &mut sink)?;
        let ends: Option<Vec<End>> = sources.into_iter().map(|source| source.end).collect();
        Ok(sink.finish(ends.map(|ends| last_of(&ends)))?)
    }
}

pub(crate) fn scratch_file() -> anyhow::Result<File> {
    let place = || format!("cannot make a temporary file in {} (see TMPDIR)", std::env::temp_dir().display());
    tempfile::tempfile().with_context(place)
}

fn interleave(sources: &mut [Source], sink: &mut Sink<impl Write>) -> io::Result<()> {
    sources.iter_mut().try_for_each(|source| source.advance(sink))?;
    while let Some(index) = sources.iter().filter_map(Source::next_index).min() {
        let mut merged = Interval { index, ..Interval::default() };
        for source in sources.iter_mut().filter(|source| source.next_index() == Some(index)) {
            source.add_to(&mut merged, sink)?;
        }
        sink.memory.close_interval(&mut sink.writer)?;
        sink.writer.add(Record::Interval(merged))?;
    }
    Ok(())
}

fn note_what_only_some_counted(sources: &[Source], sink: &mut Sink<impl Write>) -> io::Result<()> {
    let all: Vec<Counted> = sink.writer.summary().all().collect();
    for Counted { what, found, partly, .. } in all {
        let is_lacking = sources.iter().any(|source| !source.counted.contains(&what));
        if is_lacking {
            sink.writer.add_extra(Counted::new(what, found, Max(true)))?;
        }
        if found.0 && (is_lacking || partly.0) {
            let message = format!("only a part of the job was set to count {}", what.name());
            sink.warn(Warning::new(WarningKind::Mixed, message))?;
        }
    }
    Ok(())
}

fn note_unknown_memory(sources: &[Source], sink: &mut Sink<impl Write>) -> io::Result<()> {
    let unknown: Vec<_> = sources.iter().flat_map(Source::processes_without_memory).collect();
    if unknown.is_empty() || sink.writer.summary().all::<MaxMemory>().next().is_none() {
        return Ok(());
    }
    sink.writer.add_extra(MaxMemory::new(Max(0), Max(true)))?;
    unknown.into_iter().try_for_each(|&process| sink.writer.add_extra(MemoryUnknown::new(process)))?;
    let message = "only a part of the job has its memory in parts, so the sum is unknown";
    sink.warn(Warning::new(WarningKind::Mixed, message))
}

fn note_missing_scans(sources: &[Source], sink: &mut Sink<impl Write>) -> io::Result<()> {
    if (1..sources.len()).contains(&sources.iter().filter(|source| source.has_scans).count()) {
        sink.writer.add_extra(LostInAll::new(Sum(0), Sum(0), Max(true)))?;
        let message =
            "only a part of the job was recorded with --leaks, so the sum of what it lost is unknown";
        sink.warn(Warning::new(WarningKind::Mixed, message))?;
    }
    Ok(())
}

/// A job ends with its last task, and as the first of them that failed.
fn last_of(ends: &[End]) -> End {
    let badness = |exit: &Exit| match exit {
        Exit::Code(0) => 0,
        Exit::Code(_) | Exit::Signal(_) => 2,
        _ => 1,
    };
    End {
        duration_ns: ends.iter().map(|end| end.duration_ns).max().unwrap_or(0),
        exit: ends.iter().rev().map(|end| end.exit).max_by_key(badness).unwrap_or_default(),
    }
}

/// An input's own labels, and its name: without folders, unless another input has the same.
fn inherited_labels(inputs: &[Input]) -> Vec<Labels> {
    let mut uses = FxHashMap::default();
    for input in inputs {
        *uses.entry(input.path.file_name()).or_insert(0) += 1;
    }
    let labels = |Input { path, header }: &Input| {
        let name = path.file_name().filter(|_| uses[&path.file_name()] == 1).unwrap_or(path.as_os_str());
        let mut labels = header.labels.clone();
        labels.entry(ORIGIN_LABEL.into()).or_insert_with(|| name.to_string_lossy().into());
        labels
    };
    inputs.iter().map(labels).collect()
}
