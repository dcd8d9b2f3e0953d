//! A policy file as it is written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU16;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer, SeqAccess, Visitor};
use terrarium_receipt::record::Protection;
use toml::Spanned;

use crate::size;

/// What a terrarium sandbox may touch.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
#[schemars(title = "terrarium policy")]
pub(crate) struct PolicyFile {
    /// The policy that this one adds to: `default`, `strict`, `readonly`, or a file.
    #[schemars(with = "Option<String>")]
    pub(crate) extends: Option<Spanned<String>>,
    /// Refuse to run where one of these cannot be enforced.
    pub(crate) require: List<Protection>,
    pub(crate) files: Files,
    pub(crate) network: Network,
    pub(crate) env: Env,
    pub(crate) limits: Limits,
    /// Grants for `setup` only.
    pub(crate) setup: Section,
    /// Grants for the child only.
    pub(crate) child: Section,
    /// Grants for the proof only.
    pub(crate) proof: Section,
}

/// Grants for one phase.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub(crate) struct Section {
    pub(crate) files: Files,
    pub(crate) network: Network,
    pub(crate) env: Env,
}

/// Paths outside the workspace. `~` is the home folder, and a relative path starts at this file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with `read` or `write`")]
pub(crate) struct Files {
    /// Paths that may be read and run.
    pub(crate) read: List<String>,
    /// Paths that may also be written.
    pub(crate) write: List<String>,
}

/// The network, which is closed unless it is opened here.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    expecting = "a table with `allow`, `forward`, `host` or `provider_tools`"
)]
pub(crate) struct Network {
    /// Hosts such as `api.example.com` or `*.example.org:8443`. No port means 80 and 443.
    pub(crate) allow: List<String>,
    /// Ports of the host's loopback that appear on the sandbox's own, such as 5432 for a database.
    #[schemars(with = "Vec<NonZeroU16>")]
    pub(crate) forward: Vec<Port>,
    /// Open the host's whole network.
    #[schemars(with = "Option<bool>")]
    pub(crate) host: Option<Spanned<bool>>,
    /// Let an agent's model use the tools that its provider runs, such as web search.
    #[schemars(with = "Option<bool>")]
    pub(crate) provider_tools: Option<Spanned<bool>>,
}

/// Environment variables.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with `pass` or `set`")]
pub(crate) struct Env {
    /// Variables to copy from terrarium's own environment.
    pub(crate) pass: List<String>,
    /// Variables to set.
    #[schemars(with = "BTreeMap<String, String>")]
    pub(crate) set: BTreeMap<String, Spanned<String>>,
}

/// Limits on the whole process tree of each phase.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table of limits")]
pub(crate) struct Limits {
    /// Memory in use.
    pub(crate) memory: Option<Amount<true>>,
    /// Processes at one time.
    pub(crate) processes: Option<Amount<false>>,
    /// What may be written to disk.
    pub(crate) disk: Option<Amount<true>>,
    /// What is kept of each output stream: its head and its tail.
    pub(crate) output: Option<Amount<true>>,
}

/// A list, or one string that stands for a list of one. It keeps the place of each item.
pub(crate) struct List<T>(pub(crate) Vec<Spanned<T>>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

enum Items<T> {
    One(T),
    Many(Vec<Spanned<T>>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Items<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Items<T>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Items<T>, E> {
                T::deserialize(text.into_deserializer()).map(Items::One)
            }
            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Items<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Items::Many)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Spanned::<Items<T>>::deserialize(deserializer)?;
        let span = items.span();
        Ok(Self(match items.into_inner() {
            Items::One(item) => vec![Spanned::new(span, item)],
            Items::Many(items) => items,
        }))
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}List", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [item, { "type": "array", "items": item }] })
    }
}

/// A TCP port.
pub(crate) struct Port(pub(crate) u16);

impl<'de> Deserialize<'de> for Port {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number =
            toml::Value::deserialize(deserializer)?.as_integer().and_then(|number| number.try_into().ok());
        let port = number.and_then(NonZeroU16::new).map(|port| Self(port.get()));
        port.ok_or_else(|| de::Error::custom("expected a port from 1 to 65535, as in `forward = [5432]`"))
    }
}

/// A limit above zero: a size if `BYTES`, else a count.
#[derive(Clone, Copy)]
pub(crate) struct Amount<const BYTES: bool>(pub(crate) u64);

impl<'de, const BYTES: bool> Deserialize<'de> for Amount<BYTES> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(number) => u64::try_from(number).ok(),
            toml::Value::String(text) if BYTES => size::parse(&text),
            _ => None,
        };
        Err(de::Error::custom(match amount {
            Some(amount @ 1..=size::MAX) => return Ok(Self(amount)),
            Some(0) => "a limit cannot be zero, and there is no `unlimited`: give a large one",
            Some(_) => "this limit is too large: it must be below 2^53",
            None if BYTES => "expected a size such as \"4GiB\" or \"512MB\", or a number of bytes",
            None => "expected a whole number such as 512",
        }))
    }
}

impl<const BYTES: bool> JsonSchema for Amount<BYTES> {
    fn schema_name() -> Cow<'static, str> {
        if BYTES { "Size" } else { "Count" }.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let number = json_schema!({ "type": "integer", "minimum": 1, "maximum": size::MAX });
        if BYTES {
            json_schema!({ "anyOf": [number, { "type": "string", "examples": ["4GiB", "512MB"] }] })
        } else {
            number
        }
    }
}
