//! The stacks of `report --json`: spelled out in each row, or with `--compact` in two tables at the end.

use std::io::{self, Write};

use heaplapse_analysis::{CallTree, Recording, TreeDetail};
use heaplapse_format::{LocationId, StackId};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::json::{self, FrameJson, List, Object};

pub(super) struct Stacks<'a> {
    recording: &'a Recording,
    /// Each location is turned into text once: a large recording has millions of frames but few locations.
    texts: FxHashMap<LocationId, Vec<u8>>,
    tables: Option<CallTree<'a>>,
}

impl<'a> Stacks<'a> {
    pub(super) fn new(recording: &'a Recording, is_compact: bool) -> Self {
        let tables = is_compact.then(|| CallTree::new(recording, TreeDetail::Line));
        Self { recording, texts: FxHashMap::default(), tables }
    }

    /// Writes an object of the stack and the keys of `rest`.
    pub(super) fn write(
        &mut self,
        list: &mut List<impl Write>,
        stack: StackId,
        rest: &impl Serialize,
    ) -> io::Result<()> {
        let out = list.item()?;
        out.write_all(b"{\"stack\":")?;
        match &mut self.tables {
            Some(tables) => json::write(out, &tables.add(stack))?,
            None => self.spell_out(out, stack)?,
        }
        let mut keys = Vec::new();
        json::write(&mut keys, rest)?;
        out.write_all(b",")?;
        out.write_all(&keys[1..])
    }

    fn spell_out(&mut self, out: &mut impl Write, stack: StackId) -> io::Result<()> {
        out.write_all(b"[")?;
        for (depth, location) in self.recording.locations_of(stack).enumerate() {
            let text = self.texts.entry(location).or_default();
            if text.is_empty() {
                for frame in self.recording.frames_at(location) {
                    text.push(b',');
                    json::write(text, &FrameJson(frame))?;
                }
            }
            out.write_all(&text[usize::from(depth == 0)..])?;
        }
        out.write_all(b"]")
    }

    /// To be called after the last row that has a stack.
    pub(super) fn write_tables(self, object: &mut Object<impl Write>) -> io::Result<()> {
        let Some(tables) = self.tables else { return Ok(()) };
        object.list("frames", tables.frames().iter().copied().map(FrameJson))?;
        object.list("stacks", tables.nodes().map(|node| (node.frame, node.caller)))
    }
}
