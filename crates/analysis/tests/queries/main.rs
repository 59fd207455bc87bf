//! Tests of reading and querying recordings, through the public API.

mod against_model;
mod damage;
mod meanings;
mod memory;
mod model;
mod names;
mod python;
mod runs;
