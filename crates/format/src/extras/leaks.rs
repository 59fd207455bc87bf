//! What scans for lost blocks have found. A level stands until a later scan of its process changes it.

use super::{Last, Max, Sum};
use crate::{ProcessId, StackId, extra_kind};

extra_kind! {
    /// Says that the process's lost blocks are known. Without it they are not, whatever other rows say.
    pub struct Scanned = 45 in Intervals {
        process: ProcessId,
        /// From the process's start to its last scan. 0 where it needed none, since it ended by `exec` or with
        /// no block left.
        after_ns: Last,
    }
}

extra_kind! {
    /// Live blocks of a site to which no chain of pointers leads.
    pub struct Lost = 46 in Intervals {
        process: ProcessId,
        stack: StackId,
        /// `None` for those that were dropped. Others hang from a dropped block of this site.
        with: Option<StackId>,
        bytes: Last,
        blocks: Last,
    }
}

extra_kind! {
    /// A way by which blocks are held. It is a root, or continues another way by a site. Only each site's main
    /// ways are kept.
    pub struct Held = 47 in Intervals {
        process: ProcessId,
        /// It means nothing beyond the process.
        way: u64,
        /// The way that it continues, which has a lower number. `None` for a root.
        holder: Option<u64>,
        /// The site. Of a root, it is that of the mapping which the root is.
        stack: Option<StackId>,
        /// What any other root is called: a variable, or a description.
        root: Option<String>,
        /// The site's blocks that are held this way.
        bytes: Last,
        blocks: Last,
        /// With all that is held through them.
        total_bytes: Last,
    }
}

extra_kind! {
    /// The sum over the last scans of all processes.
    pub struct LostInAll = 48 in Summary {
        bytes: Sum,
        blocks: Sum,
        /// Whether some process, or some input of a merge, has no scan.
        is_partial: Max<bool>,
    }
}

impl Scanned {
    /// In the place of a time: the last scan failed, so that earlier ones no longer hold.
    pub const FAILED: u64 = 1 << 61;
}
