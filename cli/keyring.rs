//! The keys that a command trusts, and whose they are.

use std::path::PathBuf;

use serde_json::{Value, json};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, PublicKey, Status};
use terrarium_runner::{
    Result,
    store::{NamedKey, Store},
    verify::{Verification, Verifier},
};

/// The keys of `--key`, or with none, those that the store trusts.
pub(crate) struct Keyring<'a> {
    given: Vec<NamedKey>,
    store: Option<&'a Store>,
    host: &'a Host,
}

impl<'a> Keyring<'a> {
    pub(crate) fn read(paths: &[PathBuf], store: Option<&'a Store>, host: &'a Host) -> Result<Self> {
        let mut given = Vec::new();
        for path in paths {
            given.extend(NamedKey::read_all(path)?);
        }
        Ok(Self { given, store, host })
    }

    pub(crate) fn keys(&self) -> Result<Vec<PublicKey>> {
        match self.store {
            _ if !self.given.is_empty() => Ok(self.given.iter().map(|named| named.key.clone()).collect()),
            Some(store) => store.trusted_keys(self.host),
            None => Ok(Store::key_from_environment(self.host)?.iter().map(|key| key.public()).collect()),
        }
    }

    /// A verifier with these keys. `--key` sets the store's workers aside, as it does all its other keys.
    pub(crate) fn verifier<'s>(&self, store: Option<&'s Store>) -> Result<Verifier<'s>> {
        match store {
            Some(store) if self.given.is_empty() => Verifier::local(store, self.host),
            _ => Ok(Verifier::trusting(self.keys()?, store)),
        }
    }

    /// The files that the keys were read from.
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.given.iter().map(|named| named.file.clone())
    }

    pub(crate) fn name(&self, id: Digest) -> Option<String> {
        let given =
            self.given.iter().filter(|named| named.key.id() == id).find_map(|named| named.name.clone());
        given.or_else(|| self.store?.key_name(id))
    }

    /// The key's name, if it has one, and the beginning of its id.
    pub(crate) fn describe(&self, id: Digest) -> String {
        match self.name(id) {
            Some(name) => format!("{name} (key {})", id.short()),
            None => format!("key {}", id.short()),
        }
    }

    /// The `signer` of a JSON document.
    pub(crate) fn value(&self, id: Digest) -> Value {
        json!({ "keyid": id, "name": self.name(id) })
    }

    /// Adds the signer's name to the `trust` check.
    pub(crate) fn name_the_signer(&self, found: &mut Verification) {
        let Some(name) = found.authentic.as_ref().and_then(|signed| self.name(signed.signer)) else { return };
        for check in &mut found.checks {
            if check.name == "trust" && check.status == Status::Held {
                check.detail += &format!(" ({name})");
            }
        }
    }
}
