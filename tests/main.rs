//! End-to-end tests: each module drives the built `heaplapse` binary as a user would.

mod attach;
mod cases;
mod cluster;
mod config;
mod demo;
mod diff;
mod exact;
mod export;
mod files;
mod findings;
mod keep;
mod marks;
mod out_of_memory;
mod parts;
mod pools;
mod python;
mod record;
mod release;
mod report;
mod report_views;
mod samples;
mod sites;
mod stats;
mod support;
mod symbols;
mod view;
