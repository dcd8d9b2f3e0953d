//! The identifiers that bind a receipt to one run of one task.

use std::{fmt, io, str::FromStr};

use rand::{TryRng, rngs::SysRng};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::digest::{Digest, is_lower_hex};

/// A value that does not have the form of its type. The message says what the form is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) &'static str);

/// Gives a type with `Display` and `FromStr` the same string form in JSON, schemas and `Debug`.
macro_rules! string_form {
    ($name:ident, $pattern:literal) => {
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{self}")
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "pattern": $pattern })
            }
        }
    };
}
pub(crate) use string_form;

/// The name of one run: `ter_` and a UUIDv7, so that ids sort by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(Uuid);

impl RunId {
    /// A new id, from the clock and the operating system's random numbers.
    pub fn mint() -> Self {
        Self(Uuid::now_v7())
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ter_{}", self.0.hyphenated())
    }
}

impl FromStr for RunId {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        text.strip_prefix("ter_")
            .and_then(|uuid| Uuid::try_parse(uuid).ok())
            .map(Self)
            .filter(|id| id.to_string() == text)
            .ok_or(Malformed("a run id is `ter_` and a lower-case UUID"))
    }
}

string_form!(RunId, "^ter_[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$");

/// 128 or more random bits, in hex, that no one knew before the run began.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Nonce(String);

impl Nonce {
    /// A new nonce from the operating system.
    pub fn mint() -> io::Result<Self> {
        random::<16>().map(|bytes| Self(hex::encode(bytes)))
    }

    /// The hex digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Nonce {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        if (32..=128).contains(&text.len()) && is_lower_hex(text) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Malformed("a nonce is 32 to 128 lower-case hex digits"))
        }
    }
}

string_form!(Nonce, "^[0-9a-f]{32,128}$");

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    SysRng.try_fill_bytes(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// The three identifiers of a run, minted and stored before its child starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ticket {
    /// The run's name.
    pub run_id: RunId,
    /// The digest of the task file; see [`text::fingerprint`](crate::text::fingerprint).
    pub task_fingerprint: Digest,
    /// What makes an old receipt useless as an answer to this ticket.
    pub nonce: Nonce,
}

impl Ticket {
    /// A new ticket for the task with this fingerprint.
    pub fn mint(task_fingerprint: Digest) -> io::Result<Self> {
        Ok(Self { run_id: RunId::mint(), task_fingerprint, nonce: Nonce::mint()? })
    }
}
