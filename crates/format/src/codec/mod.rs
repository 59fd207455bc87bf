//! Turns records into the payloads of chunks, and back.

mod batch;
mod catalog;
mod definitions;
mod extras;
mod frame;
mod names;
mod row_kinds;
mod rows;
mod site_sizes;
mod stacks;
mod tables;

pub(crate) use batch::{Batch, Outline, Pending};
pub(crate) use catalog::{Catalog, MAX_INDEX};
pub(crate) use definitions::{Definitions, Dictionary};
pub(crate) use extras::{Layouts, Stated, get_series};
pub(crate) use frame::Frame;
pub(crate) use rows::{Row, get_rows, get_tables, put_rows, put_tables, sum_rows};
pub(crate) use tables::{Packer, Unpacker, put_varint};
