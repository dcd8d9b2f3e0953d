//! Sign and verify terrarium receipts.
//!
//! A receipt is a DSSE envelope, signed with Ed25519, around an in-toto Statement v1. This crate
//! reads no file, no clock and no store, so any program can use it to check one.
//!
//! Verifying has two steps, and each gives a type that nothing else can construct:
//!
//! 1. [`Authentic::open`] checks the signature against keys that the caller trusts, and only then
//!    parses what was signed.
//! 2. [`Authentic::correlate`] checks that the receipt answers the caller's question, and gives a
//!    [`VerifiedReceipt`].
//!
//! A verified receipt is a true record of a run. Whether that run passed is a separate question,
//! which [`VerifiedReceipt::passed`] answers.

#![warn(missing_docs)]

mod chain;
mod change;
mod digest;
mod envelope;
mod ids;
mod json;
mod keys;
mod path;
pub mod record;
mod result;
mod statement;
pub mod text;
mod tree;
mod verdict;
mod verify;

pub use chain::{Ending, LOCK_TYPE, LOOP_TYPE, Link, Lock, LoopRecord};
pub use change::{Change, ChangeSet, Conflict, Entry, EntryKind};
pub use digest::{Digest, Hasher};
pub use envelope::{MAX_RECEIPT_BYTES, Refusal};
pub use ids::{Malformed, Nonce, RunId, Ticket};
pub use keys::{KeyError, PublicKey, SigningKey};
pub use path::TreePath;
pub use result::RunResult;
pub use statement::{RESULT_TYPE, is_receipt, sign};
pub use tree::{Node, Tree};
pub use verdict::{Basis, Reason, Verdict};
pub use verify::{Authentic, Check, Correlation, Expect, Status, VerifiedReceipt};
