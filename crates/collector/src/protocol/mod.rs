//! The reading end of `heaplapse_shm`. It trusts nothing that it reads, and makes no system call
//! but to map more of a segment.

pub(crate) mod lanes;
pub(crate) mod segment;
