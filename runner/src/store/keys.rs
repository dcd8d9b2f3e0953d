//! The key that signs, and the keys that are trusted.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use terrarium_policies::Host;
use terrarium_receipt::{KeyError, PublicKey, SigningKey, text};

use super::Store;
use crate::{
    Context, Error, Result,
    files::{self, Durability},
};

const VARIABLE: &str = "TERRARIUM_SIGNING_KEY";
const LARGEST_KEY_FILE: u64 = 64 << 10;

impl Store {
    pub fn key_path(&self) -> PathBuf {
        self.root.join("keys/signing.pem")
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
        let (key, path) = (SigningKey::generate().cannot("make a key")?, self.key_path());
        let pem = key.to_pem().map_err(Error::host)?;
        // The store may be inside a repository, where `git add -A` would commit the key.
        let ignore = path.with_file_name(".gitignore");
        fs::write(&ignore, "*\n").at("write", &ignore)?;
        files::replace(&path, pem.as_bytes(), 0o600, Durability::Power).at("write", &path)?;
        Ok(key)
    }

    pub fn key_from_environment(host: &Host) -> Result<Option<SigningKey>> {
        let parse = |pem: &std::ffi::OsStr| {
            SigningKey::from_pem(&pem.to_string_lossy()).map_err(|error| {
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

    /// The keys whose receipts are believed when the user names none.
    pub fn trusted_keys(&self, host: &Host) -> Result<Vec<PublicKey>> {
        Ok(Self::key_from_environment(host)?
            .into_iter()
            .chain(self.own_key()?)
            .map(|key| key.public())
            .collect())
    }

    /// Reads a public key that the user has named.
    pub fn read_public_key(path: &Path) -> Result<PublicKey> {
        read_key(path, PublicKey::from_pem)
            .map_err(|error| error.hint("`terrarium key export` prints a public key"))
    }
}

fn read_key<K>(path: &Path, parse: fn(&str) -> Result<K, KeyError>) -> Result<K> {
    let bad = |cause: &dyn std::fmt::Display| Error::input(format!("{}: {cause}", path.display()));
    let bytes = files::read_bounded(path, LARGEST_KEY_FILE).map_err(|error| bad(&error))?;
    parse(&text::decode(&bytes).map_err(|error| bad(&error))?).map_err(|error| bad(&error))
}
