//! Verifying receipts, and reading runs and keys from the store.

mod forgery;
mod gc;
mod store;
mod verify;
