//! A process's pages as last read, carried forward by its `status` and by what the recorder has counted.

use heaplapse_format::extras::{Part, Parts};

use super::family;
use super::pages::{Pages, Use, Uses, fraction};
use super::reading::{Reading, RecorderBytes};
use crate::probes::procfs::Resident;

/// What the recorder's counts say that a process may have resident, in bytes. Inherited memory is in it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Demand {
    pub(super) live: u64,
    /// The live blocks' headers and rounding.
    pub(super) overhead: u64,
    /// The most that the allocators can have come to hold. Pages beyond it are from `brk` or a raw system call.
    pub(super) reach: u64,
    pub(super) mapped: u64,
    /// The recorder's table of blocks, and its memory that is shared with the collector.
    pub(super) table: u64,
    pub(super) segment: u64,
    /// A count, by which an allocator is known to be at work.
    pub(super) allocations: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Model {
    pub(super) uses: Uses,
    pub(super) recorder: RecorderBytes,
    /// What the pages above come to by the kernel's count.
    counted: Resident,
    demand: Demand,
    pub(super) has_been_read: bool,
    /// So much of the allocators' pages may hold blocks that were never counted.
    pub(super) unexplained: u64,
}

impl Model {
    pub(super) fn resident(&self) -> u64 {
        self.counted.anonymous + self.counted.of_files + self.counted.shared_memory
    }

    pub(super) fn demand(&self) -> Demand {
        self.demand
    }

    pub(super) fn fork(&mut self) -> Self {
        let anonymous = self.counted.anonymous.saturating_sub(self.recorder.anonymous);
        Self {
            uses: family::fork(&mut self.uses),
            recorder: RecorderBytes::default(),
            counted: Resident { anonymous, ..Resident::default() },
            demand: Demand { table: 0, segment: 0, allocations: 0, ..self.demand },
            ..*self
        }
    }

    /// `status` is from just after the reading.
    pub(super) fn take(&mut self, reading: &Reading, status: Resident) {
        self.uses = reading.uses;
        self.recorder = reading.recorder;
        self.counted = Resident { anonymous: reading.anonymous, ..status };
        self.has_been_read = true;
    }

    /// For where only the program's own mappings were looked at. Whatever they had wrongly is the allocator's.
    pub(super) fn correct_mappings(&mut self, resident: u64) {
        let (from, to) = match resident.checked_sub(self.uses[Use::Mappings].resident()) {
            Some(_) => (Use::Allocator, Use::Mappings),
            None => (Use::Mappings, Use::Allocator),
        };
        let bytes = resident.abs_diff(self.uses[Use::Mappings].resident());
        let moved = self.uses[from].split_off(bytes, 0);
        self.uses[to] += moved;
    }

    /// Moves on to the present. A new page of a file is taken to be in all `peers` processes of this program.
    pub(super) fn follow(&mut self, status: Option<Resident>, demand: Demand, peers: u64) {
        let (old, new) = (self.counted, status.unwrap_or(self.counted));
        let mappings = &mut self.uses[Use::Mappings];
        let unmapped = mappings.shrink(mappings.resident().saturating_sub(demand.mapped));
        match (new.anonymous + unmapped).checked_sub(old.anonymous) {
            Some(gained) => self.grow(gained, demand),
            None => self.shrink(old.anonymous - new.anonymous - unmapped, demand),
        }
        let room = demand.segment.saturating_sub(self.recorder.segment);
        let recorders = new.shared_memory.saturating_sub(old.shared_memory).min(room);
        self.recorder.segment += recorders;
        self.follow_files(Use::Shared, old.shared_memory + recorders, new.shared_memory, peers);
        self.follow_files(Use::Files, old.of_files, new.of_files, peers);
        self.counted = new;
        self.demand = Demand { table: self.demand.table, ..demand };
    }

    fn follow_files(&mut self, purpose: Use, old: u64, new: u64, peers: u64) {
        match new.checked_sub(old) {
            Some(gained) if peers <= 1 => self.uses[purpose].private += gained,
            Some(gained) => self.uses[purpose] += Pages { private: 0, shared: gained, share: gained / peers },
            None => {
                // The kernel counts a file in memory, such as one in /tmp, as shared memory.
                let rest = old - new - self.uses[purpose].shrink(old - new);
                self.uses[Use::Files].shrink(rest);
            }
        }
    }

    /// New anonymous pages go to what was just allocated or mapped, then to what has room from before.
    pub(super) fn grow(&mut self, mut bytes: u64, demand: Demand) {
        let table = demand.table.saturating_sub(self.demand.table).min(bytes);
        self.demand.table += table;
        self.recorder.anonymous += table;
        bytes -= table;
        let heap = |demand: Demand| demand.live + demand.overhead;
        let is_allocating = self.has_been_read && demand.allocations != self.demand.allocations;
        for (purpose, ceiling, most) in [
            (Use::Allocator, heap(demand), heap(demand).saturating_sub(heap(self.demand))),
            (Use::Mappings, demand.mapped, demand.mapped.saturating_sub(self.demand.mapped)),
            (Use::Allocator, heap(demand), u64::MAX),
            (Use::Mappings, demand.mapped, u64::MAX),
            (if is_allocating { Use::Allocator } else { Use::Other }, u64::MAX, u64::MAX),
        ] {
            let taken = ceiling.saturating_sub(self.uses[purpose].resident()).min(most).min(bytes);
            self.uses[purpose].private += taken;
            bytes -= taken;
        }
    }

    fn shrink(&mut self, mut bytes: u64, demand: Demand) {
        let surplus = self.uses[Use::Allocator].resident().saturating_sub(demand.live);
        let unmapped = self.demand.mapped.saturating_sub(demand.mapped);
        let first =
            [(Use::Allocator, self.demand.live.saturating_sub(demand.live)), (Use::Mappings, unmapped)];
        // What was neither freed nor unmapped was given back by `madvise`, most likely by whichever has more to give.
        let mut then = [(Use::Allocator, surplus), (Use::Mappings, self.uses[Use::Mappings].resident())];
        then.sort_by_key(|&(_, most)| std::cmp::Reverse(most));
        for (purpose, most) in first.into_iter().chain(then).chain(Use::ANONYMOUS.map(|it| (it, u64::MAX))) {
            bytes -= self.uses[purpose].shrink(bytes.min(most));
        }
    }

    pub(super) fn parts(&self) -> Parts {
        let pages = self.uses[Use::Allocator];
        let own = |resident: u64| fraction(pages.own(), resident.min(pages.resident()), pages.resident());
        let heap = own(self.demand.live);
        let beyond_reach = pages.resident().saturating_sub(self.demand.reach);
        let unexplained = own(self.unexplained.max(beyond_reach)).min(pages.own() - heap);
        Parts::from_fn(|part| match part {
            Part::Heap => heap,
            Part::Allocator => pages.own() - heap - unexplained,
            Part::Mappings => self.uses[Use::Mappings].own(),
            Part::Files => self.uses[Use::Files].own(),
            Part::Shared => self.uses[Use::Shared].own(),
            Part::Stacks => self.uses[Use::Stacks].own(),
            _ => self.uses[Use::Other].own() + unexplained,
        })
    }

    /// The parts when the resident size was `high`, at some moment between `self` and `after`.
    ///
    /// It is reckoned from both ends, and the lower stands: what was gained or lost besides may have been shared.
    pub(super) fn parts_at_high(&self, after: &Self, high: u64, demand: Demand) -> Parts {
        let reckon = |end: &Self| end.parts().total() + high.saturating_sub(end.resident());
        let total = reckon(self).min(reckon(after));
        let mut nearer = if self.parts().total() > after.parts().total() { *self } else { *after };
        // It was allocating unless nothing was allocated between the two.
        nearer.demand.allocations = self.demand.allocations;
        nearer.grow(total.saturating_sub(nearer.parts().total()), demand);
        nearer.demand = demand;
        nearer.parts()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anonymous(anonymous: u64) -> Option<Resident> {
        Some(Resident { anonymous, ..Resident::default() })
    }

    fn three(parts: Parts) -> [u64; 3] {
        [parts[Part::Heap], parts[Part::Mappings], parts[Part::Other]]
    }

    #[test]
    fn new_pages_go_to_what_was_asked_for_and_the_recorders_table_to_no_part() {
        let mut model = Model::default();
        model.follow(anonymous(1000), Demand { live: 640, table: 80, mapped: 200, ..Demand::default() }, 1);
        assert_eq!((three(model.parts()), model.recorder.total()), ([640, 200, 80], 80));
        model.follow(anonymous(800), Demand { live: 640, table: 80, ..Demand::default() }, 1);
        assert_eq!(three(model.parts()), [640, 0, 80]);
    }

    #[test]
    fn a_spike_between_two_samples_has_its_parts() {
        let mut before = Model::default();
        before.follow(anonymous(100), Demand::default(), 1);
        let parts = before.parts_at_high(&before, 900, Demand { live: 800, ..Demand::default() });
        assert_eq!(three(parts), [800, 0, 100]);
    }

    #[test]
    fn shared_pages_that_a_child_lets_go_are_no_spike_of_its_own() {
        let (mut parent, held) = (Model::default(), Demand { live: 1000, ..Demand::default() });
        parent.follow(anonymous(1000), held, 1);
        let before = parent.fork();
        let mut after = before;
        after.follow(anonymous(20), held, 2);
        assert_eq!(before.parts_at_high(&after, 1010, held).total(), 10);
    }
}
