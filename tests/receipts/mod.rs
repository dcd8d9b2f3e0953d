//! Verifying receipts, and reading runs and keys from the store.

pub(crate) mod forgery;
mod gc;
mod keys;
mod places;
mod store;
mod verify;
