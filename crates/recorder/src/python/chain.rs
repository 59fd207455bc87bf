//! A thread's Python stack, kept from one call to the next.
//!
//! Following the interpreter's list takes a load that waits for the last, for each frame. Checking the frames
//! that were there last time takes loads that don't wait, and only what has changed is numbered and hashed
//! again. A check goes from the innermost frame outwards, so each frame is proved alive before it is read.

use heaplapse_shm::note::PYTHON_CUT_FRAME;

use super::code::{self, Codes, Life, Seen};
use super::layout::Layout;
use super::read::Frame;
use crate::collections::{List, spread};
use crate::journal::Journal;
use crate::unwind::StackHash;

/// A list that is longer than this has a loop in it.
const MAX_LINKS: usize = 1 << 24;
const MIN_HINTS: usize = 256;

/// A polynomial over frame numbers, outermost first, so that the hash of the innermost few is a difference of two.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Hash(u128);

impl Hash {
    const FACTOR: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

    #[inline(always)]
    pub(crate) fn then(self, value: u64) -> Self {
        Self(self.0.wrapping_add(value.into()).wrapping_mul(Self::FACTOR))
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> StackHash {
        StackHash { key: (self.0 >> 64) as u64, fingerprint: self.0 as u64 }
    }
}

/// Where a thread is: its innermost frame's place, under which callers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spot {
    word: usize,
    /// Half of their hash, and the chain's era.
    callers: u64,
}

impl Spot {
    #[inline(always)]
    pub(crate) fn digest(self) -> u64 {
        self.word as u64 ^ self.callers
    }
}

/// One frame of the interpreter's list.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Link {
    address: usize,
    word: usize,
}

/// The stack up to a link, and with it.
#[derive(Clone, Copy, Default)]
struct Sum {
    hash: Hash,
    /// How many frames it shows.
    depth: u32,
    /// Of the link's own code.
    life: Life,
    /// Whether the link shows, and so would any frame with its word.
    has_spot: bool,
}

/// Lists run from the outermost frame inwards. Links beyond those that the limit lets show may be out of date.
pub(super) struct Chain {
    /// The first has the address 0, which ends the interpreter's list.
    links: List<Link>,
    sums: List<Sum>,
    /// The numbers of the frames that show, and their links.
    numbers: List<u32>,
    shown_links: List<u32>,
    /// By a hash of an address, the link that may have it. The length is a power of two.
    hints: List<u32>,
    /// The frames that have changed, innermost first.
    fresh: List<Frame>,
    deaths: u64,
    /// Rises whenever a frame's word may have come to mean something else.
    era: u64,
    limit: usize,
    /// The factor to the power of `limit`.
    shift: u128,
    codes: Codes,
}

impl Chain {
    pub(super) fn new(limit: usize) -> Option<Self> {
        let mut chain = Self {
            links: List::default(),
            sums: List::default(),
            numbers: List::default(),
            shown_links: List::default(),
            hints: List::default(),
            fresh: List::default(),
            deaths: 0,
            era: 1,
            limit,
            shift: Hash::FACTOR.wrapping_pow(limit as u32),
            codes: Codes::default(),
        };
        chain.links.push(Link::default())?;
        chain.sums.push(Sum::default())?;
        chain.grow_hints()?;
        Some(chain)
    }

    /// What `find` has for the spot of the `innermost` frame, if its callers are links that still hold. The chain
    /// stays as it is, so a loop that calls a function finds both of their spots.
    #[inline(always)]
    pub(super) fn recall<T>(
        &self,
        innermost: Frame,
        layout: &Layout,
        find: impl FnOnce(Spot) -> Option<T>,
    ) -> Option<T> {
        if layout.has_frame_objects() {
            self.recall_as::<true, T>(innermost, layout, find)
        } else {
            self.recall_as::<false, T>(innermost, layout, find)
        }
    }

    #[inline(always)]
    fn recall_as<const IS_OBJECT: bool, T>(
        &self,
        innermost: Frame,
        layout: &Layout,
        find: impl FnOnce(Spot) -> Option<T>,
    ) -> Option<T> {
        let mut caller = self.links.len().checked_sub(2)?;
        if !innermost.has_caller(self.links[caller].address, layout) {
            caller = innermost.previous(layout).map_or(Some(0), |frame| self.link_of(frame))?;
        }
        if self.deaths != code::deaths() {
            return None;
        }
        let sum = self.sums.get(caller)?;
        let found = find(self.spot_under(sum, innermost.word::<IS_OBJECT>(layout)))?;
        // Only a frame that shows has a spot.
        let floor = self.floor_at(sum.depth + 1);
        self.innermost_change::<IS_OBJECT>(caller, floor, layout).is_none().then_some(found)
    }

    #[inline(always)]
    fn spot_under(&self, callers: &Sum, word: usize) -> Spot {
        Spot { word, callers: callers.hash.finish().key.wrapping_add(self.era) }
    }

    #[inline(always)]
    pub(super) fn spot(&self) -> Option<Spot> {
        let ([callers, all], innermost) = (self.sums.last_chunk()?, self.links.last()?);
        all.has_spot.then(|| self.spot_under(callers, innermost.word))
    }

    /// Brings the chain up to date.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        innermost: Option<Frame>,
        layout: &Layout,
        journal: &mut Journal,
    ) -> Option<()> {
        if layout.has_frame_objects() {
            self.follow_as::<true>(innermost, layout, journal)
        } else {
            self.follow_as::<false>(innermost, layout, journal)
        }
    }

    #[inline(never)]
    fn follow_as<const IS_OBJECT: bool>(
        &mut self,
        mut next: Option<Frame>,
        layout: &Layout,
        journal: &mut Journal,
    ) -> Option<()> {
        if self.deaths != code::deaths() {
            self.forget_dead_code();
        }
        self.fresh.clear();
        let last_kept = loop {
            let Some(mut frame) = next else { break 0 };
            if let Some(link) = self.link_of(frame) {
                let Some(changed) =
                    self.innermost_change::<IS_OBJECT>(link, self.floor_at(self.sums[link].depth), layout)
                else {
                    break link;
                };
                for address in self.links[changed..link].iter().rev().map(|link| link.address) {
                    self.fresh.push(frame)?;
                    // SAFETY: the check has followed the list this far.
                    frame = unsafe { Frame::at_address(address) };
                }
            }
            self.fresh.push(frame)?;
            next = frame.previous(layout);
            if self.fresh.len() > MAX_LINKS {
                return None;
            }
        };
        self.keep_up_to(last_kept);
        for index in (0..self.fresh.len()).rev() {
            self.add::<IS_OBJECT>(self.fresh[index], layout, journal)?;
        }
        Some(())
    }

    /// Imports make and drop code all the time, far inside the frames that stay.
    #[inline(never)]
    fn forget_dead_code(&mut self) {
        self.deaths = code::deaths();
        self.era += 1;
        self.keep_up_to(self.sums[1..].iter().take_while(|sum| sum.life.goes_on()).count());
    }

    #[inline(always)]
    fn hint(&self, address: usize) -> usize {
        (spread(address as u64) >> 32) as usize & (self.hints.len() - 1)
    }

    #[inline(always)]
    fn link_of(&self, frame: Frame) -> Option<usize> {
        let link = self.hints[self.hint(frame.address())] as usize;
        (self.links.get(link)?.address == frame.address()).then_some(link)
    }

    /// The outermost link that matters to a stack of this depth. It has one frame more than shows, which
    /// says that the stack is cut.
    #[inline(always)]
    fn floor_at(&self, depth: u32) -> usize {
        let beyond = (depth as usize).checked_sub(self.limit + 1);
        beyond.map_or(1, |beyond| self.shown_links[beyond] as usize)
    }

    /// The innermost link, from the live one at `start` out to `floor`, that is at another place or has another caller.
    #[inline(always)]
    fn innermost_change<const IS_OBJECT: bool>(
        &self,
        start: usize,
        floor: usize,
        layout: &Layout,
    ) -> Option<usize> {
        const STRIDE: usize = 8;
        let first = self.links.as_ptr();
        // SAFETY: `floor` is at least 1 and `start` is a link. Its frame, if any, is live, and each call of
        // `holds` that passes proves the next one's.
        unsafe {
            let (mut link, floor) = (first.add(start), first.add(floor));
            let holds = |link: *const Link| {
                let frame = Frame::at_address((*link).address);
                frame.word::<IS_OBJECT>(layout) == (*link).word
                    && frame.has_caller((*link.sub(1)).address, layout)
            };
            // Where a stride fails, the frames are tried again one by one, so that it need not keep count.
            while link >= floor.wrapping_add(STRIDE) && (0..STRIDE).all(|step| holds(link.sub(step))) {
                link = link.sub(STRIDE);
            }
            while link >= floor {
                if !holds(link) {
                    return Some(link.offset_from_unsigned(first));
                }
                link = link.sub(1);
            }
            None
        }
    }

    #[inline(always)]
    fn keep_up_to(&mut self, link: usize) {
        let depth = self.sums[link].depth as usize;
        self.links.truncate(link + 1);
        self.sums.truncate(link + 1);
        self.numbers.truncate(depth);
        self.shown_links.truncate(depth);
    }

    pub(super) fn clear(&mut self) {
        self.keep_up_to(0);
        self.era += 1;
    }

    #[inline(always)]
    fn add<const IS_OBJECT: bool>(
        &mut self,
        frame: Frame,
        layout: &Layout,
        journal: &mut Journal,
    ) -> Option<()> {
        let (link, seen) = (self.links.len(), self.codes.number(frame, layout, journal)?);
        let (life, has_spot) = (Life::of(frame.code(layout)), matches!(seen, Seen::Numbered(_)));
        let mut sum = Sum { life, has_spot, ..*self.sums.last()? };
        if let Seen::Numbered(number) | Seen::Unstarted(number) = seen {
            sum = Sum { hash: sum.hash.then(number.into()), depth: sum.depth + 1, ..sum };
            self.numbers.push(number)?;
            self.shown_links.push(link as u32)?;
        }
        self.sums.push(sum)?;
        self.links.push(Link { address: frame.address(), word: frame.word::<IS_OBJECT>(layout) })?;
        if link * 4 > self.hints.len() {
            return self.grow_hints();
        }
        let hint = self.hint(frame.address());
        self.hints[hint] = link as u32;
        Some(())
    }

    #[cold]
    fn grow_hints(&mut self) -> Option<()> {
        for _ in 0..self.hints.len().max(MIN_HINTS) {
            self.hints.push(0)?;
        }
        for link in 1..self.links.len() {
            let hint = self.hint(self.links[link].address);
            self.hints[hint] = link as u32;
        }
        Some(())
    }

    /// How many frames the limit leaves out.
    #[inline(always)]
    fn beyond_limit(&self) -> usize {
        self.numbers.len().saturating_sub(self.limit)
    }

    pub(super) fn is_cut(&self) -> bool {
        self.beyond_limit() > 0
    }

    /// The frames that show.
    #[inline(always)]
    pub(super) fn numbers(&self) -> &[u32] {
        &self.numbers[self.beyond_limit()..]
    }

    /// Of [`Self::numbers`] and [`Self::is_cut`].
    #[inline(always)]
    pub(super) fn hash(&self) -> Hash {
        let whole = self.sums[self.sums.len() - 1].hash;
        let Some(last_beyond) = self.beyond_limit().checked_sub(1) else { return whole };
        let beyond = self.sums[self.shown_links[last_beyond] as usize].hash;
        Hash(whole.0.wrapping_sub(beyond.0.wrapping_mul(self.shift))).then(PYTHON_CUT_FRAME.into())
    }

    /// The frames that are known to be live, innermost first, each with whether it is in [`Self::numbers`].
    pub(super) fn frames(&self) -> impl Iterator<Item = (Frame, bool)> {
        let outermost =
            self.beyond_limit().checked_sub(1).map_or(0, |last| self.shown_links[last] as usize) + 1;
        (outermost..self.links.len()).rev().map(|link| {
            // SAFETY: `follow` has checked or read each link that is within the limit.
            let frame = unsafe { Frame::at_address(self.links[link].address) };
            (frame, self.sums[link].depth != self.sums[link - 1].depth)
        })
    }
}
