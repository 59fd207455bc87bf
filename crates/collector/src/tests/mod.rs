//! The protocol alone. Each test plays the recorder, store by store, in plain memory, and reads back
//! the file that the collector writes. Nothing here depends on a process, a second thread or the time.

mod bench;
mod damage;
mod deaths;
mod epochs;
mod notes;
mod recorder;
mod tree;
