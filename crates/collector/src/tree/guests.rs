//! The segments in which a forked child may yet turn up as a guest.

use std::rc::Rc;
use std::time::{Duration, Instant};

use heaplapse_shm::view::Corrupt;

use crate::output::records::Records;
use crate::protocol::segment::{Guest, Segment};
use crate::warnings;

/// A fork that failed never arrives, so a segment that nobody uses waits only this long for one.
const FORK_TIME: Duration = Duration::from_secs(2);

/// Each with the last time when an image was seen to use it.
#[derive(Default)]
pub(super) struct Hosts(Vec<(Rc<Segment>, Instant)>);

impl Hosts {
    pub(super) fn add(&mut self, segment: &Rc<Segment>) {
        self.0.push((Rc::clone(segment), Instant::now()));
    }

    pub(super) fn take_new_guests(&mut self, records: &mut Records) -> Vec<Guest> {
        let mut guests = Vec::new();
        self.0.retain_mut(|(segment, last_used)| {
            match segment.new_guests() {
                Ok(new) => guests.extend(new),
                Err(Corrupt) => records.warn(warnings::guests_lost()),
            }
            if Rc::strong_count(segment) > 1 {
                *last_used = Instant::now();
                return true;
            }
            // A child joins the list before it takes back its fork, so the list is looked at last.
            (segment.awaits_fork() && last_used.elapsed() < FORK_TIME) || segment.has_unseen_guests()
        });
        guests
    }

    pub(super) fn detach(&self) {
        self.0.iter().for_each(|(segment, _)| segment.detach());
    }
}
