//! The key that signs.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use terrarium_policies::Host;
use terrarium_receipt::{Digest, KeyError, PublicKey, SigningKey, text};

use super::{SIGNING_KEY, Store, Trust, key_files};
use crate::{
    Context, Error, Result,
    base::files::{self, Durability},
};

const VARIABLE: &str = "TERRARIUM_SIGNING_KEY";
const LARGEST_KEY_FILE: u64 = 64 << 10;

/// What [`Store::rotate_key`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rotation {
    pub current: PublicKey,
    pub retired: Option<PublicKey>,
}

impl Store {
    pub fn key_path(&self) -> PathBuf {
        self.root.join(SIGNING_KEY)
    }

    /// The key in `TERRARIUM_SIGNING_KEY`, or else the store's, which is made on first use.
    pub fn signing_key(&self, host: &Host) -> Result<SigningKey> {
        if let Some(key) =
            Self::key_from_environment(host)?.map_or_else(|| self.own_key(), |key| Ok(Some(key)))?
        {
            return Ok(key);
        }
        let _lock = Self::lock(&self.root)?;
        if let Some(key) = self.own_key()? {
            return Ok(key);
        }
        self.make_key()
    }

    /// Gives the store a new key. The public half of the old one, if there was one, stays trusted.
    pub fn rotate_key(&self, host: &Host) -> Result<Rotation> {
        if Self::key_from_environment(host)?.is_some() {
            return Err(Error::input(format!("{VARIABLE} is set, and would go on signing")).hint(
                "`key trust` its public key and then replace it, or unset it to rotate the store's key",
            ));
        }
        let _lock = Self::lock(&self.root)?;
        let retired = self.own_key()?.map(|key| key.public());
        // In this order, neither a crash nor another process finds the old key missing.
        if let Some(old) = &retired {
            self.enlist(old, Trust::Retired)?;
        }
        Ok(Rotation { current: self.make_key()?.public(), retired })
    }

    /// The caller holds the lock.
    fn make_key(&self) -> Result<SigningKey> {
        let key = SigningKey::generate().cannot("make a key")?;
        self.write_key(&self.key_path(), &key.to_pem().map_err(Error::host)?)?;
        Ok(key)
    }

    pub(super) fn write_key(&self, path: &Path, pem: &str) -> Result<()> {
        // The store may be inside a repository, where `git add -A` would commit the key.
        let ignore = self.key_path().with_file_name(".gitignore");
        files::replace(&ignore, b"*\n", 0o600, Durability::Power).at("write", &ignore)?;
        files::replace(path, pem.as_bytes(), 0o600, Durability::Power).at("write", path)
    }

    pub fn key_from_environment(host: &Host) -> Result<Option<SigningKey>> {
        let parse = |pem: &std::ffi::OsStr| {
            key_files::signing_key(&pem.to_string_lossy()).map_err(|error| {
                Error::input(format!("{VARIABLE}: {error}")).hint(
                    "it holds the key's text, not a path; make one with `openssl genpkey -algorithm ed25519`",
                )
            })
        };
        host.var(VARIABLE).filter(|pem| !pem.is_empty()).map(parse).transpose()
    }

    fn own_key(&self) -> Result<Option<SigningKey>> {
        let path = self.key_path();
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            metadata => metadata.at("read", &path)?,
        };
        if metadata.mode() & 0o077 != 0 {
            return Err(Error::input(format!("others can read the signing key {}", path.display()))
                .hint(format!("chmod 600 {}", path.display())));
        }
        read_key(&path, SigningKey::from_pem).map(Some)
    }

    /// The public halves of the keys that sign here. None is made.
    pub(super) fn local_keys(&self, host: &Host) -> Result<Vec<PublicKey>> {
        let keys = Self::key_from_environment(host)?.into_iter().chain(self.own_key()?);
        Ok(keys.map(|key| key.public()).collect())
    }

    /// Whether `id` is that of a key that signs here.
    pub fn signs_with(&self, id: Digest, host: &Host) -> bool {
        self.local_keys(host).is_ok_and(|keys| keys.iter().any(|key| key.id() == id))
    }

    /// Reads a public key that the user has named.
    pub fn read_public_key(path: &Path) -> Result<PublicKey> {
        read_key(path, PublicKey::from_pem).map_err(|error| {
            error.hint("`terrarium key export` prints a public key, as does `openssl pkey -pubout -in KEY`")
        })
    }
}

pub(super) fn read_key<K>(path: &Path, parse: fn(&str) -> Result<K, KeyError>) -> Result<K> {
    let bad = |cause: &dyn std::fmt::Display| Error::input(format!("{}: {cause}", path.display()));
    let bytes = files::read_bounded(path, LARGEST_KEY_FILE).map_err(|error| bad(&error))?;
    parse(&text::decode(&bytes).map_err(|error| bad(&error))?).map_err(|error| bad(&error))
}
