//! What a proof is held to, and what its output shows.

pub mod evidence;
pub(crate) mod terms;
