//! From a frame of the interpreter to a frame number, which stands for a function, a file and a line.
//!
//! Code is known by its contents, so that `exec` in a loop adds nothing, and found by its address. Addresses
//! are used again at once, so the recorder sits in the type's `tp_dealloc` to hear when one dies.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use heaplapse_shm::note::{FIRST_PYTHON_FRAME, Note, PYTHON_CUT_FRAME};

use super::layout::{Field, Layout, OWNED_BY_EVALUATOR, OWNED_BY_GENERATOR};
use super::lines;
use super::read::{Frame, Object, Source, Text};
use crate::collections::{Table, spread};
use crate::journal::Journal;
use crate::{memory, unwind};

const BUCKET_BITS: u32 = 12;
/// Dead code leaves its address behind, so the table starts again at this size.
const MAX_ADDRESSES: usize = 1 << 18;

static DEATHS: AtomicU64 = AtomicU64::new(0);
/// The same by a hash of the address, so that one death outdates few of the addresses that lanes know.
static DEATHS_BY_BUCKET: [AtomicU32; 1 << BUCKET_BITS] = [const { AtomicU32::new(0) }; _];
static WATCHED_TYPE: AtomicUsize = AtomicUsize::new(0);
static REAL_DEALLOC: AtomicUsize = AtomicUsize::new(0);

/// Rises whenever an address may have come to mean other code.
#[inline(always)]
pub(super) fn deaths() -> u64 {
    DEATHS.load(Acquire)
}

#[inline(always)]
fn bucket_of(address: usize) -> u32 {
    (spread(address as u64) >> (64 - BUCKET_BITS)) as u32
}

#[inline(always)]
fn deaths_in(bucket: u32) -> &'static AtomicU32 {
    &DEATHS_BY_BUCKET[bucket as usize % DEATHS_BY_BUCKET.len()]
}

/// Tells later whether a code object is sure to be still there.
#[derive(Clone, Copy, Default)]
pub(super) struct Life {
    bucket: u32,
    deaths: u32,
}

impl Life {
    #[inline(always)]
    pub(super) fn of(code: Object) -> Self {
        let bucket = bucket_of(code.address());
        Self { bucket, deaths: deaths_in(bucket).load(Relaxed) }
    }

    pub(super) fn goes_on(self) -> bool {
        deaths_in(self.bucket).load(Relaxed) == self.deaths
    }
}

extern "C" fn on_dealloc(code: usize) {
    deaths_in(bucket_of(code)).fetch_add(1, Relaxed);
    DEATHS.fetch_add(1, Release);
    // SAFETY: it is the type's own function, stored before this one took its place.
    unsafe { core::mem::transmute::<usize, extern "C" fn(usize)>(REAL_DEALLOC.load(Acquire))(code) }
}

/// The type is taken from an object, since a program that embeds the interpreter may have a copy of the symbol.
fn watch(code_type: usize, layout: &Layout) {
    if WATCHED_TYPE.load(Acquire) == code_type {
        return;
    }
    // SAFETY: a word of the type, which is static and writable.
    let slot = unsafe { AtomicUsize::from_ptr((code_type + layout.offset(Field::Dealloc)) as *mut usize) };
    let (real, own) = (slot.load(Acquire), on_dealloc as *const () as usize);
    if real != own {
        REAL_DEALLOC.store(real, Release);
        slot.store(own, Release);
    }
    WATCHED_TYPE.store(code_type, Release);
}

/// The interpreter is gone, and all its code with it.
pub(super) fn forget_all() {
    WATCHED_TYPE.store(0, Release);
    for deaths in &DEATHS_BY_BUCKET {
        deaths.fetch_add(1, Relaxed);
    }
    DEATHS.fetch_add(1, Release);
}

#[derive(Clone, Copy)]
struct Code {
    /// For the place before the first unit, each unit, and all after them: the line, which gives way to the
    /// frame number once there is one. A frame number is the larger.
    places: NonNull<u32>,
    last_place: u32,
    first_traceable: i32,
    name: u32,
    file: u32,
}

#[derive(Clone, Copy)]
struct Sighting {
    code: Code,
    deaths: u32,
}

pub(super) enum Seen {
    Numbered(u32),
    /// That of a generator which has not started. At the same place, the call that makes it is hidden.
    Unstarted(u32),
    /// One that a traceback leaves out as well.
    Hidden,
}

#[derive(Default)]
pub(super) struct Codes {
    by_address: Table<Sighting>,
    by_contents: Table<Code>,
    texts: Table<u32>,
    frames: Table<u32>,
}

impl Codes {
    #[inline(always)]
    pub(super) fn number(&mut self, frame: Frame, layout: &Layout, journal: &mut Journal) -> Option<Seen> {
        let owner = frame.owner(layout);
        if owner >= OWNED_BY_EVALUATOR {
            return Some(Seen::Hidden);
        }
        let object = frame.code(layout);
        let deaths = Life::of(object).deaths;
        let code = match self.by_address.get(object.address() as u64) {
            Some(sighting) if sighting.deaths == deaths => sighting.code,
            _ => match self.meet(object, deaths, layout, journal)? {
                Ok(code) => code,
                Err(instead) => return Some(instead),
            },
        };
        let unit = frame.unit(object, layout);
        let has_started = unit >= code.first_traceable as isize;
        if !has_started && owner != OWNED_BY_GENERATOR {
            return Some(Seen::Hidden);
        }
        // SAFETY: the index is within the places, which are permanent and this lane's own.
        let place = unsafe { code.places.add(((unit + 1) as usize).min(code.last_place as usize)).as_mut() };
        if *place < FIRST_PYTHON_FRAME {
            *place = self.define_frame(code.name, code.file, *place, journal)?;
        }
        Some(if has_started { Seen::Numbered(*place) } else { Seen::Unstarted(*place) })
    }

    /// The code at a new address, or what to show for a frame that has none to keep.
    #[inline(never)]
    fn meet(
        &mut self,
        object: Object,
        deaths: u32,
        layout: &Layout,
        journal: &mut Journal,
    ) -> Option<Result<Code, Seen>> {
        let Some(code_type) = object.code_type(layout) else { return Some(Err(Seen::Hidden)) };
        watch(code_type, layout);
        let source = object.source(layout);
        let (name, file) = (hash_of_text(&source.name), hash_of_text(&source.file));
        let fields = [name, file, source.first_line as u64, source.first_traceable as u64];
        let key = hash(fields.into_iter().fold(0, mix), source.line_table);
        let code = match self.by_contents.get(key) {
            Some(code) => code,
            // No site has this code and none will be made, so endless new code takes no more memory.
            None if unwind::has_no_room_for_sites() => return Some(Err(Seen::Numbered(PYTHON_CUT_FRAME))),
            None => {
                let name = self.define_text(name, &source.name, journal)?;
                let file = self.define_text(file, &source.file, journal)?;
                let (places, last_place) = places(&source, layout)?;
                let code =
                    Code { places, last_place, first_traceable: source.first_traceable as i32, name, file };
                self.by_contents.insert(key, code)?;
                code
            }
        };
        if self.by_address.len() >= MAX_ADDRESSES {
            self.by_address.clear();
        }
        self.by_address.insert(object.address() as u64, Sighting { code, deaths })?;
        Some(Ok(code))
    }

    fn define_text(&mut self, key: u64, text: &Text, journal: &mut Journal) -> Option<u32> {
        if let Some(number) = self.texts.get(key) {
            return Some(number);
        }
        let number = self.texts.len() as u32;
        journal.note(Note::PythonText { width: text.width as u64, characters: text.characters })?;
        self.texts.insert(key, number).map(|()| number)
    }

    #[inline(never)]
    fn define_frame(&mut self, name: u32, file: u32, line: u32, journal: &mut Journal) -> Option<u32> {
        let key = mix(mix(0, u64::from(name) << 32 | u64::from(file)), line.into()).max(1);
        if let Some(number) = self.frames.get(key) {
            return Some(number);
        }
        let number = FIRST_PYTHON_FRAME + self.frames.len() as u32;
        journal.note(Note::PythonFrame { name: name.into(), file: file.into(), line: line.into() })?;
        self.frames.insert(key, number).map(|()| number)
    }
}

/// [`Code::places`], and the index of the last.
fn places(source: &Source, layout: &Layout) -> Option<(NonNull<u32>, u32)> {
    let decode = |run: &mut dyn FnMut(usize, i32)| {
        lines::decode(layout.line_format(), source.line_table, source.first_line, run)
    };
    let mut units = 0;
    let line_after = decode(&mut |end, _| units = end);
    let start = memory::permanent((units + 2) * size_of::<u32>())?.cast::<u32>();
    // SAFETY: the memory is fresh and that large.
    let places = unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), units + 2) };
    let stored = |line: i32| line.max(lines::NO_LINE) as u32;
    places[0] = stored(source.first_line);
    places[units + 1] = stored(line_after);
    let mut filled = 0;
    decode(&mut |end, line| {
        places[1 + filled..1 + end].fill(stored(line));
        filled = end;
    });
    Some((start, units as u32 + 1))
}

fn mix(state: u64, value: u64) -> u64 {
    let product = u128::from(state ^ value ^ 0x243f_6a88_85a3_08d3) * 0xd6e8_feb8_6659_fd93;
    product as u64 ^ (product >> 64) as u64
}

/// Never 0. Among a million texts, two share their 64 bits once in 30 million runs.
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let state =
        words.iter().fold(mix(seed, bytes.len() as u64), |state, word| mix(state, u64::from_le_bytes(*word)));
    mix(state, rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))).max(1)
}

fn hash_of_text(text: &Text) -> u64 {
    hash(spread(text.width as u64), text.characters)
}
