//! `terrarium run`, from its input to its verdict.

mod bad_input;
mod claims;
mod disk_use;
mod lifetime;
mod like_git;
mod output;
mod scope_flag;
mod stale_builds;
mod steering_files;
mod verdicts;
mod workspace;
