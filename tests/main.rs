//! Black-box tests of the built binary, against the real kernel.
//!
//! They need only Rust, git, a C compiler, bash, coreutils and util-linux. Tests that need more are
//! in `tools/`.

mod agents;
mod apply;
mod audit_list;
mod caches;
mod ci;
mod completions;
mod confinement;
mod doctor;
mod drive;
mod examples;
mod fan_out;
mod faults;
mod gate;
mod heartbeat;
mod init;
mod invariants;
mod investigate;
mod judging;
mod layers;
mod logging;
mod loop_examples;
mod loops;
mod manual;
mod mcp;
mod mistakes;
mod nights;
mod receipts;
mod refine;
mod released;
mod report;
mod run;
mod schemas;
mod support;
mod team;
mod workspaces;
