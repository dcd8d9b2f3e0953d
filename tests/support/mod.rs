//! The harness that every test program shares.
//!
//! A test makes a [`Fixture`], runs the binary in it, and asserts on the [`Outcome`].
#![allow(dead_code, unused_imports, reason = "each test program uses its own part of the harness")]

mod fixture;
mod host;
mod outcome;
mod process;
mod suite;

pub(crate) use fixture::Fixture;
pub(crate) use host::{cannot_run, in_each_tier, is_root, kernel_abi, note, probe, tier_works};
pub(crate) use outcome::{Outcome, changed_paths, lists, text};
pub(crate) use process::{Background, Marker, Run, wait_until};
pub(crate) use suite::{REPAIR, SUITE};
