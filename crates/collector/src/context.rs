//! What the collector lends to the tree and its images for one step.

use crate::options::Options;
use crate::output::Sink;
use crate::probes::Probes;
use crate::probes::files::ModuleFiles;

pub(crate) struct Context<'a> {
    pub(crate) options: &'a Options,
    pub(crate) sink: &'a mut Sink,
    pub(crate) probes: &'a mut Probes,
    pub(crate) files: &'a mut dyn ModuleFiles,
}
