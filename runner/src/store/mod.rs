//! The store: runs in SQLite, and files by their digest.

mod objects;

pub use objects::Objects;
