//! Sign and verify terrarium receipts.
//!
//! A receipt is a DSSE envelope, signed with Ed25519, around an in-toto Statement v1. This crate
//! reads no file and no store, and verifies with no clock, so any program can use it to check one.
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
//!
//! ```
//! use terrarium_receipt::{Authentic, Digest, Expect, SigningKey, sign};
//! # use terrarium_receipt::{RunResult, Ticket, Tree, record::Input};
//! # let ticket = Ticket {
//! #     run_id: "ter_01900000-0000-7000-8000-000000000001".parse()?,
//! #     task_fingerprint: Digest::of("# Fix the parser\n"),
//! #     nonce: "000102030405060708090a0b0c0d0e0f".parse()?,
//! # };
//! # let (now, input) = ("2026-01-01T00:00:00Z".parse()?, Input::new(Tree::default().digest(), 0));
//! # let (task, policy, sandbox) = Default::default();
//! # let unfinished_run = RunResult::begin(ticket, now, task, policy, sandbox, input);
//!
//! let key = SigningKey::generate()?;
//! let receipt = sign(&unfinished_run, &key)?;
//!
//! let mut expect = Expect::default();
//! expect.task_fingerprint = Some(Digest::of("# Fix the parser\n"));
//! let authentic = Authentic::open(receipt.as_bytes(), &[key.public()])?;
//! let verified = authentic.correlate(&expect).verified().map_err(|check| check.detail)?;
//! assert!(!verified.passed(), "a true record, but not of a pass");
//!
//! let stranger = SigningKey::generate()?.public();
//! assert!(Authentic::open(receipt.as_bytes(), &[stranger]).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What may change
//!
//! A type that may grow is `#[non_exhaustive]`. The others are closed on purpose, as the format fixes
//! them: [`Ticket`], [`Entry`], [`EntryKind`], [`Change`] and [`Node`] are compared or hashed whole,
//! a [`record::Command`] is a string or a list, and a check has one of three [`Status`]es.
//!
//! The API has types and traits of `jiff`, `serde`, `serde_json` and `schemars`, each at version 1.
//! The libraries that sign and hash are no part of it.

#![warn(missing_docs, missing_debug_implementations)]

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
pub mod schema;
mod signed;
mod statement;
pub mod text;
mod tree;
mod verdict;
mod verify;

pub use chain::{Ending, ItemTests, LOCK_TYPE, LOOP_TYPE, Link, Lock, LoopRecord, LoopRun};
pub use change::{Change, ChangeSet, Conflict, Entry, EntryKind};
pub use digest::{Digest, Hasher};
pub use envelope::{MAX_RECEIPT_BYTES, Refusal};
pub use ids::{Malformed, Nonce, RunId, Ticket};
pub use keys::{KeyError, PublicKey, SigningKey};
pub use path::TreePath;
pub use result::RunResult;
pub use signed::{Signable, Signed};
pub use statement::{RESULT_TYPE, is_receipt, sign};
pub use tree::{Node, Tree};
pub use verdict::{Basis, Reason, Verdict};
pub use verify::{Authentic, Check, Correlation, Expect, Status, VerifiedReceipt};
