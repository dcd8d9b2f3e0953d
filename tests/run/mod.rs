//! `terrarium run`, from its input to its verdict.

mod bad_input;
mod claims;
mod lifetime;
mod output;
mod verdicts;
mod workspace;
