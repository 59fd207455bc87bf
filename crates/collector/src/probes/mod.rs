//! What is learnt of a process from outside it. A probe writes nothing to the file: an image turns
//! its answers into rows and warnings.

pub(crate) mod allocators;
#[allow(dead_code)]
pub(crate) mod blocks;
pub(crate) mod cgroup;
pub(crate) mod code_files;
pub(crate) mod descriptors;
pub(crate) mod files;
pub(crate) mod hardware;
pub(crate) mod life;
pub(crate) mod pagemap;
pub(crate) mod perf_map;
pub(crate) mod procfs;
pub(crate) mod smaps;
pub(crate) mod static_data;

use self::allocators::Allocators;
use self::hardware::Hardware;
use crate::options::Options;
use crate::scan::Known;

/// What probes remember for all processes.
pub(crate) struct Probes {
    pub(crate) hardware: Hardware,
    pub(crate) allocators: Allocators,
    pub(crate) scans: Known,
}

impl Probes {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            hardware: Hardware::new(options.measured.hardware),
            scans: Known::new(options),
            allocators: Allocators::new(options.debug_dirs.clone()),
        }
    }
}
