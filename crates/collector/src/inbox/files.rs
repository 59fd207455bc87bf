//! The module files that processes have sent, one descriptor for each however many have it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::fs::fstat;

use crate::probes::descriptors;

/// Files that no process has are kept a while, for the forked children of one that has just ended.
const UNUSED_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Files {
    /// By key, with the count of files received when each last came.
    open: FxHashMap<u64, (Arc<File>, u64)>,
    received: u64,
}

impl Files {
    pub(super) fn get(&self, key: u64) -> Option<Arc<File>> {
        self.open.get(&key).map(|(file, _)| Arc::clone(file))
    }

    pub(super) fn keep(&mut self, key: u64, file: OwnedFd) -> Option<Arc<File>> {
        self.received += 1;
        // Another process may have sent another file under this key.
        if let Some((known, received)) = self.open.get_mut(&key).filter(|(known, _)| is_same(known, &file)) {
            *received = self.received;
            return Some(Arc::clone(known));
        }
        if self.open.len() > UNUSED_KEPT {
            self.close_unused();
        }
        // Processes matter more than files, which can usually be found by their paths.
        if self.open.len() as u64 > descriptors::limit() / 3 {
            return None;
        }
        let file = Arc::new(File::from(descriptors::keep(file)?));
        self.open.insert(key, (Arc::clone(&file), self.received));
        Some(file)
    }

    fn close_unused(&mut self) {
        let unused = self.open.iter().filter(|(_, (file, _))| Arc::strong_count(file) == 1);
        let mut unused: Vec<_> = unused.map(|(&key, &(_, received))| (received, key)).collect();
        unused.sort_unstable();
        for (_, key) in &unused[..unused.len().saturating_sub(UNUSED_KEPT)] {
            self.open.remove(key);
        }
    }
}

fn is_same(known: &File, sent: &OwnedFd) -> bool {
    let identity = |file: BorrowedFd| fstat(file).ok().map(|status| (status.st_dev, status.st_ino));
    identity(known.as_fd()) == identity(sent.as_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_gets_its_own_file_whatever_another_has_sent_under_that_key() {
        let mut files = Files::default();
        let mut send = |path: &str| files.keep(7, File::open(path).unwrap().into()).unwrap();
        let [forged, real, again] = ["/dev/null", "/dev/zero", "/dev/zero"].map(&mut send);
        assert!(!Arc::ptr_eq(&forged, &real) && Arc::ptr_eq(&real, &again));
    }
}
