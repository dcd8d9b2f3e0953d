//! Files and trees by their digest: storing them, holding changes to rules, and writing them out.

pub mod apply;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod index;
pub mod merge;
pub(crate) mod objects;
mod packs;
pub mod patch;
pub(crate) mod pins;
pub mod rules;
pub(crate) mod way;
