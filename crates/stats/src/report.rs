//! The statistics of all groups, from which each output is written.

use crate::axis::Axis;
use crate::group::Group;
use crate::{Error, Options, Runs, grouping, select};

/// The answer of `heaplapse stats`.
pub struct Report<'a> {
    pub(crate) options: &'a Options,
    pub(crate) axis: Option<Axis>,
    /// Costliest first.
    pub(crate) groups: Vec<Group<'a>>,
    pub(crate) warnings: &'a [String],
}

impl<'a> Report<'a> {
    pub fn new(runs: &'a Runs, options: &'a Options) -> Result<Self, Error> {
        options.check()?;
        let chosen = select::select(runs.as_meant_by(options), options)?;
        for key in &options.group_by {
            select::require_field(&chosen, key, "--group-by")?;
        }
        let axis = options.against.as_ref().map(|key| Axis::new(key, options.predict.as_deref(), &chosen));
        let axis = axis.transpose()?;
        let groups = grouping::group(chosen, &options.group_by, axis.as_ref()).into_iter();
        let mut groups: Vec<Group> =
            groups.map(|(key, runs)| Group::new(key, runs, axis.as_ref(), options)).collect();
        groups.sort_by(|a, b| b.cost_s.total_cmp(&a.cost_s));
        Ok(Self { options, axis, groups, warnings: runs.warnings() })
    }
}
