//! Where every image's results go. Records are handed to the file's writer as they are made, so that
//! a burst of them waits nowhere but in its batch, which is bounded.

pub(crate) mod catalog;
pub(crate) mod endpoints;
pub(crate) mod generated;
pub(crate) mod intervals;
pub(crate) mod marks;
pub(crate) mod python;
pub(crate) mod records;
pub(crate) mod stacks;
pub(crate) mod symbolize;
mod writer;

use heaplapse_shm::marks::Pace;

use self::catalog::Catalog;
use self::endpoints::Endpoints;
use self::intervals::Intervals;
use self::records::Records;
use self::symbolize::Symbolizer;
use crate::clock::Clock;
use crate::image::site_details;
use crate::options::Options;

pub(crate) struct Sink {
    pub(crate) records: Records,
    pub(crate) intervals: Intervals,
    pub(crate) catalog: Catalog,
    pub(crate) endpoints: Endpoints,
    mark_pace: Box<Pace>,
}

impl Sink {
    pub(crate) fn new(options: &Options, clock: Clock, mut records: Records) -> Self {
        site_details::announce(options, &mut records);
        Self {
            records,
            intervals: Intervals::new(clock, options.interval),
            catalog: Catalog::new(Symbolizer::spawn(options.debug_dirs.clone())),
            endpoints: Endpoints::default(),
            mark_pace: Box::default(),
        }
    }

    /// Hands over what is held back to be summed, and the names that have been found.
    pub(crate) fn hand_over(&mut self) {
        self.intervals.hand_over_site_sizes(&mut self.records);
        self.catalog.exchange_with_symbolizer(&mut self.records);
    }
}
