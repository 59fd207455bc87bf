//! The protocol between the recorder, inside the program, and the collector, outside it.
//!
//! Both ends come from one build, so none of this is a stable interface. ARCHITECTURE.md follows
//! one allocation through it.

#![cfg_attr(not(test), no_std)]
#![allow(unsafe_code)]

pub mod control;
pub mod counters;
pub mod layout;
pub mod marks;
pub mod note;
pub mod patch;
pub mod session;
pub mod slot;
pub mod view;
