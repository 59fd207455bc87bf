//! From a process's site numbers to the recording's stacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use heaplapse_format::{Location, LocationId, ModuleId, Stack, StackId};
use heaplapse_shm::note::{
    CUT_FRAME, FIRST_ALLOCATOR_FRAME, FIRST_FRAME, FIRST_PYTHON_FRAME, GENERATED_FRAME, MAX_FRAMES, Note,
    PYTHON_CUT_FRAME,
};
use heaplapse_shm::slot::{EMPTY_SITE, MAX_SITES, MERGED_SITE};
use heaplapse_shm::view::Corrupt;
use heaplapse_symbols::Root;
use rustc_hash::FxHashMap;

use super::generated::GeneratedCode;
use super::identity::Identity;
use crate::context::Context;
use crate::ids::Pid;
use crate::output::Sink;
use crate::output::catalog::{Catalog, Use};
use crate::output::python::{self, TextId};
use crate::output::stacks::Full;
use crate::probes::{allocators, files};
use crate::warnings;

/// What a site's stack lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    /// Its outer frames.
    Cut,
    /// The Python frames beyond the limit.
    PythonCut,
    /// The callers of generated code.
    Generated,
    /// All: the recording's tree of stacks had no room for it.
    Merged(Full),
}

#[derive(Clone, Copy)]
struct Site {
    stack: StackId,
    flaw: Option<Flaw>,
}

/// A walk meets frames that no site shows, such as an interpreter's own. Those are neither written nor named.
#[derive(Clone, Copy)]
enum Frame {
    Unused(Location),
    Used(LocationId),
    /// Its address. Other code may be there by the time of the next site.
    Generated(u64),
}

/// What the numbers in one lane's notes mean.
#[derive(Default)]
struct Lane {
    modules: Vec<ModuleId>,
    frames: Vec<Frame>,
    python_texts: Vec<TextId>,
    python_frames: Vec<LocationId>,
    /// The stacks from the outermost frame of the last site down to that site.
    previous: Vec<Result<StackId, Full>>,
    outermost_frame: u32,
    /// Whether the frame just inside that one is generated code.
    ends_in_generated_code: bool,
}

#[derive(Default)]
pub(crate) struct Sites {
    lanes: Vec<Lane>,
    sites: Vec<Option<Site>>,
    /// By the key and path that the recorder gave.
    modules: FxHashMap<(u64, Vec<u8>), Use>,
    warned_of: Vec<Flaw>,
    pub(super) generated: GeneratedCode,
    /// Where its debug files may be. Taken at its start, since its notes may be read only after its end.
    first_root: Option<Arc<Root>>,
}

impl Sites {
    pub(crate) fn new(pid: Pid) -> Self {
        let first_root = Root::of_process(pid.get());
        Self { generated: GeneratedCode::new(first_root.clone()), first_root, ..Self::default() }
    }

    pub(crate) fn define(
        &mut self,
        lane: usize,
        note: Note,
        identity: &Identity,
        context: &mut Context,
    ) -> Result<(), Corrupt> {
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, Lane::default);
        }
        let lane = &mut self.lanes[lane];
        match note {
            Note::Module { key, path } => {
                let used = self
                    .modules
                    .entry((key, path.to_vec()))
                    .or_insert_with(|| acquire(key, path, identity.pid, self.first_root.as_ref(), context));
                lane.modules.push(used.id);
            }
            Note::Frame { module, address } => {
                let module = *lane.modules.get(module as usize).ok_or(Corrupt)?;
                lane.frames.push(Frame::Unused(Location::Code { module, address }));
            }
            Note::GeneratedFrame { address } => lane.frames.push(Frame::Generated(address)),
            Note::PythonText { width, characters } => {
                lane.python_texts.push(context.sink.catalog.python.text(width, characters)?);
            }
            Note::PythonFrame { name, file, line } => {
                let text = |number| lane.python_texts.get(number as usize).copied().ok_or(Corrupt);
                let line = (line != 0).then_some(line as u32);
                let frame = python::Frame { name: text(name)?, file: text(file)?, line };
                let Sink { catalog, records, .. } = context.sink;
                lane.python_frames.push(catalog.python_location(frame, records));
            }
            Note::Site { site, kept, frames } if site < MAX_SITES.into() => {
                let defined = lane.site(
                    kept as usize,
                    frames.as_chunks().0,
                    &mut self.generated,
                    identity,
                    context.sink,
                )?;
                if self.sites.len() <= site as usize {
                    self.sites.resize(site as usize + 1, None);
                }
                self.sites[site as usize] = Some(defined);
            }
            _ => return Err(Corrupt),
        }
        Ok(())
    }

    /// Warns, once an image, if something was allocated at a site whose stack is not whole.
    pub(crate) fn stack(
        &mut self,
        site: u32,
        has_allocated: bool,
        command: &[String],
        sink: &mut Sink,
    ) -> Result<StackId, Corrupt> {
        let Site { stack, flaw } = match site {
            EMPTY_SITE => return Ok(StackId::EMPTY),
            MERGED_SITE => return Ok(sink.catalog.merged_stack(&mut sink.records)),
            _ => self.sites.get(site as usize).copied().flatten().ok_or(Corrupt)?,
        };
        if let Some(flaw) = flaw
            && has_allocated
            && !self.warned_of.contains(&flaw)
        {
            self.warned_of.push(flaw);
            sink.records.warn(match flaw {
                Flaw::Cut => warnings::cut_stacks(command),
                Flaw::PythonCut => warnings::cut_python_stacks(),
                Flaw::Generated => warnings::generated_code(command),
                Flaw::Merged(Full::Nodes) => warnings::too_many_frames(command),
                Flaw::Merged(Full::Memory) => warnings::no_memory_for_stacks(command),
            });
        }
        Ok(stack)
    }

    /// `None` until the site's note has been read.
    pub(crate) fn known_stack(&self, site: u32, sink: &mut Sink) -> Option<StackId> {
        match site {
            EMPTY_SITE => Some(StackId::EMPTY),
            MERGED_SITE => Some(sink.catalog.merged_stack(&mut sink.records)),
            _ => Some(self.sites.get(site as usize).copied()??.stack),
        }
    }

    pub(crate) fn release(&mut self, catalog: &mut Catalog) {
        self.modules.drain().for_each(|(_, used)| catalog.release(used));
    }
}

/// `key` is 0 where the recorder could not open the file.
fn acquire(key: u64, path: &[u8], pid: Pid, first_root: Option<&Arc<Root>>, context: &mut Context) -> Use {
    let (key, path) = ((key != 0).then_some(key), Path::new(OsStr::from_bytes(path)));
    let file =
        key.and_then(|key| context.files.file(key)).or_else(|| files::find(key, path, pid).map(Arc::new));
    let root = || Root::of_process(pid.get()).or_else(|| first_root.cloned());
    context.sink.catalog.acquire(key, path, file, root, &mut context.sink.records)
}

impl Lane {
    /// The site that has the `kept` outermost frames of the last one, and below them `frames`, innermost first.
    fn site(
        &mut self,
        kept: usize,
        frames: &[[u8; 4]],
        generated: &mut GeneratedCode,
        identity: &Identity,
        sink: &mut Sink,
    ) -> Result<Site, Corrupt> {
        if kept > self.previous.len() || kept + frames.len() > MAX_FRAMES + 1 {
            return Err(Corrupt);
        }
        self.previous.truncate(kept);
        let mut stack = self.previous.last().copied().unwrap_or(Ok(StackId::EMPTY));
        for frame in frames.iter().rev().map(|frame| u32::from_ne_bytes(*frame)) {
            let mut is_generated = false;
            let location = match frame {
                FIRST_PYTHON_FRAME.. => {
                    *self.python_frames.get((frame - FIRST_PYTHON_FRAME) as usize).ok_or(Corrupt)?
                }
                CUT_FRAME | PYTHON_CUT_FRAME => sink.catalog.location(Location::Cut, &mut sink.records),
                GENERATED_FRAME => sink.catalog.location(Location::Generated, &mut sink.records),
                FIRST_ALLOCATOR_FRAME..FIRST_FRAME => {
                    let name = allocators::name_of(frame).ok_or(Corrupt)?;
                    sink.catalog.allocator_location(frame, name, &mut sink.records)
                }
                _ => {
                    let known = self.frames.get_mut((frame - FIRST_FRAME) as usize).ok_or(Corrupt)?;
                    match *known {
                        Frame::Used(id) => id,
                        Frame::Unused(location) => {
                            let id = sink.catalog.location(location, &mut sink.records);
                            *known = Frame::Used(id);
                            id
                        }
                        Frame::Generated(address) => {
                            is_generated = true;
                            generated.location(address, identity, sink)
                        }
                    }
                }
            };
            match self.previous.len() {
                0 => self.outermost_frame = frame,
                1 => self.ends_in_generated_code = is_generated,
                _ => {}
            }
            stack =
                stack.and_then(|caller| sink.catalog.stack(Stack { caller, location }, &mut sink.records));
            self.previous.push(stack);
        }
        Ok(match (stack, self.outermost_frame) {
            (Err(full), _) => {
                Site { stack: sink.catalog.merged_stack(&mut sink.records), flaw: Some(Flaw::Merged(full)) }
            }
            (Ok(StackId::EMPTY), _) => Site { stack: StackId::EMPTY, flaw: None },
            (Ok(stack), CUT_FRAME) if self.ends_in_generated_code && self.previous.len() <= MAX_FRAMES => {
                Site { stack, flaw: Some(Flaw::Generated) }
            }
            (Ok(stack), CUT_FRAME) => Site { stack, flaw: Some(Flaw::Cut) },
            (Ok(stack), PYTHON_CUT_FRAME) => Site { stack, flaw: Some(Flaw::PythonCut) },
            (Ok(stack), GENERATED_FRAME) => Site { stack, flaw: Some(Flaw::Generated) },
            (Ok(stack), _) => Site { stack, flaw: None },
        })
    }
}
