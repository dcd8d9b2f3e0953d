//! Verifying receipts, and reading runs and keys from the store.

pub(crate) mod forgery;
mod gc;
mod store;
mod verify;
