//! The ways by which blocks are held: a tree whose tops are roots, and whose other nodes are sites.

use std::cmp::Reverse;
use std::iter::successors;
use std::rc::Rc;

use heaplapse_format::StackId;
use rustc_hash::FxHashMap;

use super::marking::Amount;

/// A longer way leaves out the sites before its last.
const MAX_DEPTH: usize = 64;
/// A way is kept if it holds this part of its site's held bytes.
const SMALLEST_PART: u64 = 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Root(Rc<str>),
    /// A mapping of the program's, by its site.
    Mapping(StackId),
    Site(StackId),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Way {
    /// The place of the way that this one continues, which comes earlier.
    pub(crate) holder: Option<usize>,
    pub(crate) step: Step,
    pub(crate) own: Amount,
    /// With all that is held through it.
    pub(crate) total_bytes: u64,
}

#[derive(Default)]
pub(super) struct Ways {
    all: Vec<Way>,
    roots: FxHashMap<Step, u32>,
    continued: FxHashMap<(u32, StackId), u32>,
}

impl Ways {
    fn begin(all: &mut Vec<Way>, holder: Option<usize>, step: Step) -> u32 {
        all.push(Way { holder, step, own: Amount::default(), total_bytes: 0 });
        all.len() as u32 - 1
    }

    pub(super) fn root(&mut self, step: Step) -> u32 {
        *self.roots.entry(step).or_insert_with_key(|step| Self::begin(&mut self.all, None, step.clone()))
    }

    /// Counts a block that is held by way of `holder`, and returns its own way.
    ///
    /// A way has no site twice: all nodes of a list or a tree have the way of the first.
    pub(super) fn hold(&mut self, holder: u32, stack: StackId, bytes: u64) -> u32 {
        let way = self.continued(holder, stack);
        self.all[way as usize].own.add(bytes);
        way
    }

    fn continued(&mut self, holder: u32, stack: StackId) -> u32 {
        if let Some(&way) = self.continued.get(&(holder, stack)) {
            return way;
        }
        let upwards = || successors(Some(holder as usize), |&way| self.all[way].holder);
        let way = match upwards().find(|&way| self.all[way].step == Step::Site(stack)) {
            Some(earlier) => earlier as u32,
            None => match self.all[holder as usize].holder.filter(|_| upwards().count() > MAX_DEPTH) {
                Some(above) => self.continued(above as u32, stack),
                None => Self::begin(&mut self.all, Some(holder as usize), Step::Site(stack)),
            },
        };
        self.continued.insert((holder, stack), way);
        way
    }

    /// Each site's main ways, with those that they continue.
    pub(super) fn into_main_ways(self) -> Vec<Way> {
        let mut all = self.all;
        let mut by_site = FxHashMap::<_, Vec<usize>>::default();
        for (index, way) in all.iter().enumerate() {
            if let Step::Site(stack) = way.step {
                by_site.entry(stack).or_default().push(index);
            }
        }
        let mut is_kept = vec![false; all.len()];
        for ways in by_site.values_mut() {
            ways.sort_by_key(|&way| Reverse(all[way].own));
            let held: u64 = ways.iter().map(|&way| all[way].own.bytes).sum();
            let large = ways[1..].iter().take_while(|&&way| all[way].own.bytes > held / SMALLEST_PART);
            large.chain(&ways[..1]).for_each(|&way| is_kept[way] = true);
        }
        for index in (0..all.len()).rev() {
            all[index].total_bytes += all[index].own.bytes;
            if let Some(holder) = all[index].holder {
                all[holder].total_bytes += all[index].total_bytes;
                is_kept[holder] |= is_kept[index];
            }
        }
        let (mut kept, mut places) = (Vec::new(), vec![0; all.len()]);
        for (index, way) in all.into_iter().enumerate().filter(|&(index, _)| is_kept[index]) {
            places[index] = kept.len();
            kept.push(Way { holder: way.holder.map(|holder| places[holder]), ..way });
        }
        kept
    }
}

/// The number of the way that one continues, and the step that it takes.
pub(crate) type WayKey = (Option<u64>, Step);
/// Ways by their numbers and keys, each with its own blocks and its total bytes.
pub(crate) type Numbered = FxHashMap<(u64, WayKey), (Amount, u64)>;

/// A way has one number in all scans of a recording, so that each writes only what has changed.
#[derive(Default)]
pub(crate) struct Numbers(FxHashMap<WayKey, u64>);

impl Numbers {
    pub(crate) fn number(&mut self, ways: Vec<Way>) -> Numbered {
        let (mut numbers, mut numbered) = (Vec::new(), Numbered::default());
        for way in ways {
            let (key, next) = ((way.holder.map(|holder| numbers[holder]), way.step), self.0.len() as u64);
            let number = *self.0.entry(key.clone()).or_insert(next);
            numbers.push(number);
            numbered.insert((number, key), (way.own, way.total_bytes));
        }
        numbered
    }
}
