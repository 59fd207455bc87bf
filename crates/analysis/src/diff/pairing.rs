//! Decides which sites of two recordings are the same site.
//!
//! Sites with one path (the functions on the stack) form a family. Only within a family, where two
//! calls in one function must be told apart, do lines, addresses and the counters play a part.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// One step of a path. Equal steps in the two recordings have equal numbers.
/// There are tens of millions, so it is one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step(u32);

impl Step {
    pub(super) fn known(function: u32) -> Self {
        Self(function << 1)
    }

    /// Some function in this module, which has no name for it.
    pub(super) fn unnamed(module: u32) -> Self {
        Self(module << 1 | 1)
    }

    fn function(self) -> Option<u32> {
        (self.0 & 1 == 0).then_some(self.0 >> 1)
    }
}

/// The counters that do not depend on timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Work {
    pub(super) allocations: u64,
    pub(super) allocated_bytes: u64,
    pub(super) frees: u64,
    pub(super) leaked_bytes: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) path: Vec<Step>,
    /// The line, or else the address, of each step. A rebuild changes these but tends to keep their order.
    pub(super) place: Vec<u32>,
    pub(super) work: Work,
    pub(super) peak_bytes: u64,
}

/// Indexes of candidates in the old and in the new recording. A side is empty where the site is
/// absent, and has several where the compiler made copies of one call.
pub(super) type Pair = [Vec<usize>; 2];

/// Puts every candidate into exactly one pair. What finds no partner by its full names tries again
/// with `bare`, which gives the same number for all spellings of a function.
pub(super) fn pair(sides: [&[Candidate]; 2], bare: impl Fn(u32) -> u32) -> Vec<Pair> {
    let all = [0, 1].map(|side| calls(sides[side]));
    let mut pairing = Pairing { pairs: Vec::new() };
    let mut unmatched = [Vec::new(), Vec::new()];
    for family in partition(all, |call| call.path) {
        extend(&mut unmatched, pairing.within_family(family));
    }
    let bare_step = |step: &Step| step.function().map_or(*step, |number| Step::known(bare(number)));
    let bare_paths = unmatched.each_ref().map(|calls| {
        calls.iter().map(|call| call.path.iter().map(bare_step).collect()).collect::<Vec<Vec<Step>>>()
    });
    for (call, path) in unmatched.iter_mut().flatten().zip(bare_paths.iter().flatten()) {
        call.path = path;
    }
    for family in partition(std::mem::take(&mut unmatched), |call| call.path) {
        extend(&mut unmatched, pairing.within_family(family));
    }
    for alike in partition(unmatched, |call| call.work) {
        let [gone, added] = pairing.across_inlining(alike);
        pairing.pairs.extend(gone.into_iter().map(|call| [call.members, Vec::new()]));
        pairing.pairs.extend(added.into_iter().map(|call| [Vec::new(), call.members]));
    }
    pairing.pairs
}

/// The candidates of one recording that share path and place: one call in the source.
struct Call<'a> {
    path: &'a [Step],
    place: &'a [u32],
    work: Work,
    peak_bytes: u64,
    members: Vec<usize>,
}

type Sides<'a> = [Vec<Call<'a>>; 2];

fn calls(candidates: &[Candidate]) -> Vec<Call<'_>> {
    let mut calls: Vec<Call> = Vec::new();
    let mut known = FxHashMap::default();
    for (index, Candidate { path, place, work, peak_bytes }) in candidates.iter().enumerate() {
        let at = *known.entry((path, place)).or_insert(calls.len());
        if at == calls.len() {
            calls.push(Call { path, place, work: Work::default(), peak_bytes: 0, members: Vec::new() });
        }
        let call = &mut calls[at];
        call.work = call.work.plus(*work);
        call.peak_bytes = call.peak_bytes.saturating_add(*peak_bytes);
        call.members.push(index);
    }
    calls
}

impl Work {
    fn plus(self, other: Self) -> Self {
        Self {
            allocations: self.allocations.saturating_add(other.allocations),
            allocated_bytes: self.allocated_bytes.saturating_add(other.allocated_bytes),
            frees: self.frees.saturating_add(other.frees),
            leaked_bytes: self.leaked_bytes.saturating_add(other.leaked_bytes),
        }
    }

    fn block_size(self) -> Option<u64> {
        self.allocated_bytes.checked_div(self.allocations)
    }
}

/// Splits both sides by a key, keeping the order within each part.
fn partition<'a, K: Hash + Eq>(sides: Sides<'a>, key: impl Fn(&Call<'a>) -> K) -> Vec<Sides<'a>> {
    let mut parts: Vec<Sides> = Vec::new();
    let mut known = FxHashMap::default();
    for (side, calls) in sides.into_iter().enumerate() {
        for call in calls {
            let at = *known.entry(key(&call)).or_insert(parts.len());
            if at == parts.len() {
                parts.push(Sides::default());
            }
            let part = &mut parts[at][side];
            // Most parts have one call, and a first push would make room for four.
            if part.is_empty() {
                part.reserve_exact(1);
            }
            part.push(call);
        }
    }
    parts
}

fn extend<'a>(sides: &mut Sides<'a>, more: Sides<'a>) {
    for (side, more) in sides.iter_mut().zip(more) {
        side.extend(more);
    }
}

fn by_place(mut sides: Sides) -> Sides {
    sides.iter_mut().for_each(|side| side.sort_by_key(|call| call.place));
    sides
}

/// Each method pairs what it can and returns the rest.
struct Pairing {
    pairs: Vec<Pair>,
}

impl Pairing {
    /// From the surest evidence to the weakest.
    fn within_family<'a>(&mut self, family: Sides<'a>) -> Sides<'a> {
        let family = by_place(family);
        let nothing_moved =
            family[0].iter().map(|call| call.place).eq(family[1].iter().map(|call| call.place));
        if nothing_moved || family.iter().all(|side| side.len() <= 1) {
            return self.in_order(family);
        }
        let rest = self.by(family, |call| (call.work, call.peak_bytes), Self::in_order);
        let rest = self.by(rest, |call| call.work, Self::in_order);
        let rest = self.by(rest, |call| call.work.block_size(), Self::if_evident);
        let rest = self.if_same_sum(rest);
        let rest = self.by(rest, |call| call.work.allocations, Self::if_evident);
        let rest = self.if_evident(rest);
        self.by(rest, |call| call.place, Self::in_order)
    }

    fn by<'a, K: Hash + Eq>(
        &mut self,
        sides: Sides<'a>,
        key: impl Fn(&Call<'a>) -> K,
        pair: fn(&mut Self, Sides<'a>) -> Sides<'a>,
    ) -> Sides<'a> {
        let mut rest = Sides::default();
        for part in partition(sides, key) {
            extend(&mut rest, pair(self, part));
        }
        by_place(rest)
    }

    fn in_order<'a>(&mut self, [mut old, mut new]: Sides<'a>) -> Sides<'a> {
        let shared = old.len().min(new.len());
        let pairs = old.drain(..shared).zip(new.drain(..shared));
        self.pairs.extend(pairs.map(|(old, new)| [old.members, new.members]));
        [old, new]
    }

    fn if_evident<'a>(&mut self, sides: Sides<'a>) -> Sides<'a> {
        if sides[0].len() == sides[1].len() { self.in_order(sides) } else { self.if_same_sum(sides) }
    }

    /// An unrolled loop spreads one site's work over several addresses.
    fn if_same_sum<'a>(&mut self, sides: Sides<'a>) -> Sides<'a> {
        let [old, new] = sides.each_ref().map(|side| side.iter().map(|call| call.work).reduce(Work::plus));
        if old.is_none() || old != new {
            return sides;
        }
        self.pairs.push(sides.map(|side| side.into_iter().flat_map(|call| call.members).collect()));
        Sides::default()
    }

    /// Inlining, tail calls and stripping take frames away: the same work under a path that is part
    /// of the other's is the same site.
    fn across_inlining<'a>(&mut self, [old, mut new]: Sides<'a>) -> Sides<'a> {
        // Keeps the cost linear where thousands of sites did the same work.
        const MOST_TRIES: usize = 256;
        let mut gone = Vec::new();
        for call in old.into_iter().rev() {
            let related =
                |other: &Call| is_part_of(call.path, other.path) || is_part_of(other.path, call.path);
            match new.iter().enumerate().rev().take(MOST_TRIES).find(|(_, other)| related(other)) {
                Some((at, _)) => self.pairs.push([call.members, new.remove(at).members]),
                None => gone.push(call),
            }
        }
        [gone, new]
    }
}

fn is_part_of(part: &[Step], whole: &[Step]) -> bool {
    let mut whole = whole.iter();
    part.iter().filter(|step| step.function().is_some()).all(|step| whole.any(|other| other == step))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A letter of `path` is a function, and `?` one without a name.
    fn site(path: &str, line: u32, allocations: u64, size: u64) -> Candidate {
        let step = |letter: char| if letter == '?' { Step::unnamed(0) } else { Step::known(letter.into()) };
        let work = Work { allocations, allocated_bytes: allocations * size, ..Work::default() };
        Candidate { path: path.chars().map(step).collect(), place: vec![line], work, peak_bytes: 0 }
    }

    fn paired(old: &[Candidate], new: &[Candidate]) -> String {
        let mut pairs = pair([old, new], |number| number);
        pairs.sort();
        pairs.iter().map(|[old, new]| format!("{old:?}{new:?}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_call_that_moved_onto_its_neighbours_line_is_still_itself() {
        let old = [site("ma", 10, 5, 8), site("ma", 11, 7, 100)];
        assert_eq!(paired(&old, &[site("ma", 11, 5, 8), site("ma", 12, 9, 100)]), "[0][0] [1][1]");
        assert_eq!(paired(&old, &[site("ma", 20, 7, 100), site("ma", 21, 5, 8)]), "[0][1] [1][0]");
    }

    #[test]
    fn calls_that_stayed_in_place_may_trade_their_work() {
        let old = [site("ma", 10, 5, 8), site("ma", 11, 7, 8)];
        assert_eq!(paired(&old, &[site("ma", 10, 7, 8), site("ma", 11, 5, 8)]), "[0][0] [1][1]");
    }

    #[test]
    fn a_call_added_between_two_is_the_new_one() {
        let old = [site("ma", 10, 5, 8), site("ma", 11, 7, 100)];
        let new = [site("ma", 10, 5, 8), site("ma", 11, 1, 64), site("ma", 12, 7, 100)];
        assert_eq!(paired(&old, &new), "[][1] [0][0] [1][2]");
    }

    #[test]
    fn copies_of_an_unrolled_call_are_one_site() {
        let new = [site("??", 7, 1, 8), site("??", 8, 3, 8), site("??", 9, 9, 50)];
        assert_eq!(paired(&[site("??", 1, 4, 8), site("??", 2, 2, 50)], &new), "[0][0, 1] [1][2]");
    }

    #[test]
    fn lost_frames_are_no_change_but_another_function_is() {
        assert_eq!(paired(&[site("mab", 1, 5, 8)], &[site("mb", 1, 5, 8)]), "[0][0]");
        assert_eq!(paired(&[site("s??", 1, 5, 8)], &[site("smab", 1, 5, 8)]), "[0][0]");
        assert_eq!(paired(&[site("ma", 1, 5, 8)], &[site("mb", 1, 5, 8)]), "[][0] [0][]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn every_site_is_paired_once(sides in prop::array::uniform2(
            prop::collection::vec(("[ab?]{1,2}", 0..4u32, 0..4u64, 1..3u64), 0..12)
        )) {
            let sides = sides.map(|side| side.iter().map(|(p, l, a, s)| site(p, *l, *a, *s)).collect::<Vec<_>>());
            let pairs = pair([&sides[0], &sides[1]], |_| 0);
            for side in 0..2 {
                let mut seen: Vec<usize> = pairs.iter().flat_map(|pair| pair[side].clone()).collect();
                seen.sort();
                prop_assert_eq!(seen, (0..sides[side].len()).collect::<Vec<_>>());
            }
        }
    }
}
