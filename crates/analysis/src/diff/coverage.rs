//! What a recording counted, and what can still be compared where recordings differ in that.
//!
//! A new way of counting needs its row in [`Way::of`], and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use heaplapse_format::extras::{Counted, Counting, Extras};
use heaplapse_format::{Mode, WarningKind};

use super::{Rule, Sides};
use crate::naming::installed;
use crate::{Frame, Memory, Metric, Recording, Result, Scope};

/// pymalloc passes larger objects on to `malloc`.
const LARGEST_SMALL_OBJECT: u64 = 512;
const SMALLEST_ARENA: u64 = 256 << 10;

/// The recorder's own time and memory are in these, and grow with what it counts.
const COSTS: [Metric; 3] = [Metric::MaxRssBytes, Metric::CpuS, Metric::DurationS];

/// How far a way of counting was applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    /// The release that made the recording did not know it.
    #[default]
    Unstated,
    Off,
    Part,
    Whole,
    /// The run had nothing that it applies to, so it compares with any other.
    Moot,
}

struct Way {
    /// Whether it only adds blocks to those that are counted without it.
    only_adds: bool,
    /// Larger blocks are counted with or without it.
    largest_block: u64,
    /// How to record with it, and without.
    with: &'static str,
    without: &'static str,
}

impl Way {
    fn of(what: Counting) -> Self {
        let usual = Self {
            only_adds: true,
            largest_block: u64::MAX,
            with: "with the flags of the old one",
            without: "with the release and flags of the old one",
        };
        match what {
            Counting::PythonObjects => Self {
                largest_block: LARGEST_SMALL_OBJECT,
                with: "with --python objects",
                without: "with --python off or --python lines",
                ..usual
            },
            Counting::LinkedInAllocators => Self {
                with: "with its allocator's symbols and without --no-patch",
                without: "with --no-patch",
                ..usual
            },
            Counting::SinceAttach => {
                Self { only_adds: false, with: "by attaching", without: "from its start", ..usual }
            }
            _ => Self { only_adds: false, ..usual },
        }
    }
}

/// What one recording counted beyond, or short of, every `malloc` since the start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<Counting, Extent>);

impl Coverage {
    /// As far as the recording says so itself.
    pub fn stated(extras: &Extras) -> Self {
        let extent = |row: &Counted| match (row.found.0, row.partly.0) {
            (true, false) => Extent::Whole,
            (true, true) => Extent::Part,
            (false, true) => Extent::Off,
            (false, false) => Extent::Moot,
        };
        Self(extras.all::<Counted>().map(|row| (row.what, extent(&row))).collect())
    }

    /// Whether the stated coverages of these recordings must be [`Self::found_in`] them to be compared.
    pub fn are_in_doubt<'a>(stated: impl IntoIterator<Item = &'a Self>) -> bool {
        let extents = stated.into_iter().map(|coverage| coverage.extent(Counting::PythonObjects));
        extents.filter(|extent| *extent != Extent::Moot).collect::<BTreeSet<_>>().len() > 1
    }

    /// Whether [`Self::found_in`] can tell no more.
    pub fn is_settled(&self) -> bool {
        self.extent(Counting::PythonObjects) > Extent::Off
    }

    /// Under `PYTHONMALLOC=malloc` every object is counted unasked, so this looks for Python's arenas.
    pub fn found_in(recording: &Recording) -> Result<Self> {
        let mut coverage = Self::stated(recording.extras());
        if !coverage.is_settled() {
            let extent = objects_in(recording, coverage.extent(Counting::PythonObjects))?;
            coverage.0.insert(Counting::PythonObjects, extent);
        }
        Ok(coverage)
    }

    fn extent(&self, what: Counting) -> Extent {
        self.0.get(&what).copied().unwrap_or_default()
    }
}

fn objects_in(recording: &Recording, stated: Extent) -> Result<Extent> {
    // A release that could not count them warned of that.
    let warns_of_arenas = (recording.warnings().iter()).any(|warning| {
        warning.is(WarningKind::Allocator) && warning.message.contains("Python's small objects")
    });
    let header = recording.header();
    let shows_arenas = header.mode == Mode::Stacks && header.measured.mappings;
    if warns_of_arenas || (stated == Extent::Off && !shows_arenas) {
        return Ok(Extent::Off);
    }
    if !recording.runs_python() {
        return Ok(Extent::Moot);
    }
    let mapped = recording.usage(&Scope::default(), Memory::Mapped)?;
    let mut large = mapped.sites.iter().filter(|site| site.counters.peak_bytes >= SMALLEST_ARENA);
    let has_arenas = large.any(|site| recording.frames(site.stack).next().is_some_and(is_pythons));
    Ok(if has_arenas { Extent::Off } else { Extent::Whole })
}

fn is_pythons(frame: Frame) -> bool {
    frame.is_python() || frame.module.is_some_and(|module| installed::is_python(&module.path))
}

impl Recording {
    /// As far as its stacks show.
    pub(crate) fn runs_python(&self) -> bool {
        self.has_python() || self.modules().iter().any(|module| installed::is_python(&module.path))
    }

    /// By stack id, whether Python has a part in it: by its own frames, or by the interpreter's.
    pub(super) fn stacks_of_python(&self) -> Vec<bool> {
        self.stacks_with(is_pythons)
    }
}

/// The ways of counting in which some recordings differ. Their heap totals do not compare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mismatch {
    /// With each, the one side that has it throughout while the other has none of it.
    ways: Vec<(Counting, Option<Side>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Old,
    New,
}

impl Mismatch {
    /// Either side may be any number of recordings.
    pub fn between(sides: Sides<&[&Coverage]>) -> Self {
        let all = sides.old.iter().chain(sides.new);
        let stated: BTreeSet<Counting> = all.flat_map(|coverage| coverage.0.keys().copied()).collect();
        let mut ways = Vec::new();
        for what in stated {
            let Sides { old, new } = sides.map(|coverages| {
                let extents = coverages.iter().map(|coverage| coverage.extent(what).max(Extent::Off));
                extents.filter(|extent| *extent != Extent::Moot).collect::<BTreeSet<_>>()
            });
            let both = &old | &new;
            // Two parts need not be the same part.
            let are_parts = both.contains(&Extent::Part) && !old.is_empty() && !new.is_empty();
            if both.len() > 1 || are_parts {
                let side = match (Vec::from_iter(old).as_slice(), Vec::from_iter(new).as_slice()) {
                    ([Extent::Off], [Extent::Whole | Extent::Part]) => Some(Side::New),
                    ([Extent::Whole], [Extent::Off]) => Some(Side::Old),
                    _ => None,
                };
                ways.push((what, side));
            }
        }
        Self { ways }
    }

    pub fn is_empty(&self) -> bool {
        self.ways.is_empty()
    }

    /// Whether the metric means something else in some of the recordings.
    pub fn spoils(&self, metric: Metric) -> bool {
        !self.is_empty() && metric.memory().is_some()
    }

    /// Whether the sites that it affects can be told from the others.
    pub(crate) fn spares_some_sites(&self) -> bool {
        self.ways
            .iter()
            .all(|(what, _)| matches!(what, Counting::PythonObjects | Counting::LinkedInAllocators))
    }

    pub(crate) fn is_about(&self, counting: Counting) -> bool {
        self.ways.iter().any(|(what, _)| *what == counting)
    }

    pub(crate) fn forget_python(&mut self) {
        self.ways.retain(|(what, _)| *what != Counting::PythonObjects);
    }

    /// Whether all the recordings counted every block of this size and above.
    pub(crate) fn spares_sizes_from(&self, size: u64) -> bool {
        self.ways.iter().all(|(what, _)| size > Way::of(*what).largest_block)
    }

    /// Sentences on what differs and what follows from that, unless nothing does.
    pub fn note(&self) -> Option<String> {
        (!self.is_empty()).then(|| {
            format!(
                "The recordings counted different things, so heap totals are not compared: {}. Resident memory and \
                 time include the cost of counting.",
                self.causes()
            )
        })
    }

    /// How to make the new recording count as the old one did.
    pub fn remedy(&self) -> String {
        let remedy = |&(what, side): &(Counting, Option<Side>)| match side {
            Some(Side::New) => format!("record the new run {}", Way::of(what).without),
            Some(Side::Old) => format!("record the new run {}", Way::of(what).with),
            None => format!("record all runs {}", Way::of(what).without),
        };
        let remedies: Vec<_> = self.ways.iter().map(remedy).collect();
        format!("For the old counts, {}; or record the old run again", remedies.join(", and "))
    }

    /// Why the verdict on a rule may be owed to the mismatch. One stands that is reached in spite of it.
    pub fn doubt(&self, rule: &Rule, is_broken: bool) -> Option<String> {
        let metric = rule.metric();
        if !(self.spoils(metric) || COSTS.contains(&metric)) {
            return None;
        }
        let is_high = is_broken == rule.is_upper_limit();
        let counts_more = if is_high { Side::Old } else { Side::New };
        let is_in_spite =
            |&(what, side): &(Counting, Option<Side>)| Way::of(what).only_adds && side == Some(counts_more);
        // What one side did not count may have changed by any amount.
        let stands = self.ways.iter().all(is_in_spite) && !(self.spoils(metric) && rule.is_relative());
        let effect = if self.spoils(metric) { "" } else { ", which has a cost in time and resident memory" };
        (!stands).then(|| {
            format!("the recordings counted different things: {}{effect}. {}", self.causes(), self.remedy())
        })
    }

    fn causes(&self) -> String {
        let cause = |&(what, side): &(Counting, Option<Side>)| match side {
            Some(Side::Old) => format!("the old counted {} and the new did not", what.name()),
            Some(Side::New) => format!("the new counted {} and the old did not", what.name()),
            None => format!("not all of them counted {} throughout", what.name()),
        };
        self.ways.iter().map(cause).collect::<Vec<_>>().join(", and ")
    }
}

#[cfg(test)]
mod tests {
    use Extent::{Moot, Off, Part, Unstated, Whole};

    use super::*;

    fn mismatch(what: Counting, old: Extent, new: Extent) -> Mismatch {
        let [old, new] = [old, new].map(|extent| Coverage([(what, extent)].into()));
        Mismatch::between(Sides { old: &[&old], new: &[&new] })
    }

    #[test]
    fn only_a_difference_in_what_was_there_to_count_matters() {
        let differ = |(old, new)| !mismatch(Counting::LinkedInAllocators, old, new).is_empty();
        assert_eq!(
            [(Unstated, Off), (Unstated, Moot), (Moot, Whole), (Whole, Whole)].map(differ),
            [false; 4]
        );
        assert_eq!([(Unstated, Whole), (Whole, Off), (Part, Whole), (Part, Part)].map(differ), [true; 4]);
    }

    #[test]
    fn a_verdict_stands_only_in_spite_of_the_mismatch() {
        let more = mismatch(Counting::PythonObjects, Off, Whole);
        let fewer = mismatch(Counting::PythonObjects, Whole, Off);
        let attached = mismatch(Counting::SinceAttach, Unstated, Whole);
        // Whether a pass stands, and whether a break does.
        for (mismatch, rule, expected) in [
            (&more, "peak_bytes>+10%", [false, false]),
            (&more, "peak_bytes>1M", [true, false]),
            (&more, "allocations<5", [false, true]),
            (&more, "cpu_s>+10%", [true, false]),
            (&more, "written>+10%", [true, true]),
            (&fewer, "peak_bytes>1M", [false, true]),
            (&fewer, "max_rss_bytes>+10%", [false, true]),
            (&attached, "peak_bytes>1M", [false, false]),
            (&Mismatch::default(), "peak_bytes>+10%", [true, true]),
        ] {
            let stands =
                [false, true].map(|is_broken| mismatch.doubt(&rule.parse().unwrap(), is_broken).is_none());
            assert_eq!(stands, expected, "{rule} with {mismatch:?}");
        }
        assert!(more.remedy().contains("--python off") && fewer.remedy().contains("--python objects"));
    }
}
