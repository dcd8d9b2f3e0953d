//! What a proof is held to, and what its tests show.

pub(crate) mod audit;
pub(crate) mod canary;
pub(crate) mod commands;
pub(crate) mod comparison;
pub(crate) mod definitions;
pub mod evidence;
pub(crate) mod exempt;
pub(crate) mod hidden;
pub(crate) mod hooks;
pub(crate) mod junit;
pub(crate) mod ledger;
mod mask;
pub(crate) mod mixed_trees;
mod python_source;
pub(crate) mod report;
mod rust_source;
pub(crate) mod summary_lines;
pub(crate) mod terms;
pub(crate) mod test_edits;
pub(crate) mod test_files;
