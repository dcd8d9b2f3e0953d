//! The state of the store, found without making or repairing anything.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use serde::Serialize;
use terrarium_policies::Host;
use terrarium_receipt::{Digest, SigningKey, text};

use super::{DATABASE, SIGNING_KEY, Store, Trust, database, refuse_other_files, refuse_other_owner};
use crate::{Context, Error, Result, base::files};

/// What could not be read is `None`, and `problems` says why.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    pub path: Option<String>,
    pub exists: bool,
    /// In octal.
    pub mode: Option<String>,
    pub bytes: Option<u64>,
    pub format: Option<u32>,
    /// The first line of SQLite's `quick_check`, which is `ok` for a sound database.
    pub quick_check: Option<String>,
    pub runs: Option<u32>,
    /// Runs that are under way, or whose runner died.
    pub unfinished_runs: Option<u32>,
    /// The key that would sign.
    pub keyid: Option<Digest>,
    pub key_from_environment: bool,
    /// The mode of the store's own key, if it has one.
    pub key_mode: Option<String>,
    /// What would stop a run, each with its fix.
    pub problems: Vec<String>,
}

impl Health {
    pub(crate) fn of(host: &Host) -> Self {
        let mut health = Self::default();
        let examined = Store::locate(host).and_then(|root| health.examine(root));
        health.note(examined);
        if let Some(key) = health.note(Store::key_from_environment(host)).flatten() {
            health.keyid = Some(key.public().id());
            health.key_from_environment = true;
        }
        health
    }

    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error.with_hint())).ok()
    }

    fn examine(&mut self, root: PathBuf) -> Result<()> {
        self.path = Some(root.to_string_lossy().into_owned());
        self.exists = root.join(DATABASE).exists();
        if !self.exists && super::repair::has_been_used(&root) {
            return Err(
                Error::host("store.db is missing").hint("`terrarium doctor --repair` builds it again")
            );
        }
        if !self.exists {
            return could_be_made(&root);
        }
        let root = root.canonicalize().at("open the store at", &root)?;
        let metadata = fs::metadata(&root).at("open the store at", &root)?;
        self.mode = Some(octal(&metadata));
        refuse_other_owner(&root, &metadata)?;
        super::one_host::require(&root)?;
        self.note(is_writable(&root));
        let mut bytes = 0_u64;
        files::visit(&root, &mut |stat| bytes = bytes.saturating_add(files::disk_use(stat)));
        self.bytes = Some(bytes);
        let database = self.examine_database(&root.join(DATABASE));
        self.note(database);
        for trust in Trust::ALL {
            self.note(trust.keys(&root));
        }
        self.note(super::trust::KeyList::WORKERS.keys(&root));
        self.examine_key(&root.join(SIGNING_KEY))
    }

    fn examine_database(&mut self, path: &Path) -> Result<()> {
        let db = database::open(path)?;
        self.format = Some(db.pragma_query_value(None, "user_version", |row| row.get(0))?);
        let check: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if self.quick_check.insert(check.replace('\n', " ")) != "ok" {
            let corrupt = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
            return Err(rusqlite::Error::SqliteFailure(corrupt, self.quick_check.clone()).into());
        }
        let count = "SELECT count(*), count(*) - count(verdict) FROM runs";
        (self.runs, self.unfinished_runs) = db.query_row(count, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(())
    }

    fn examine_key(&mut self, path: &Path) -> Result<()> {
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found.at("read", path)?,
        };
        self.key_mode = Some(octal(&metadata));
        let shown = path.display();
        if metadata.mode() & 0o077 != 0 {
            self.problems.push(format!("the signing key is open to others; chmod 600 {shown}"));
        }
        let bytes = files::read_bounded(path, 64 << 10).at("read", path)?;
        let key = text::decode(&bytes).ok().and_then(|pem| SigningKey::from_pem(&pem).ok());
        let key = key.ok_or_else(|| {
            Error::host(format!("{shown} is not a signing key"))
                .hint("restore it, or move it away to get a new key, which will not verify older receipts")
        })?;
        self.keyid = Some(key.public().id());
        Ok(())
    }
}

fn octal(metadata: &fs::Metadata) -> String {
    format!("{:03o}", metadata.mode() & 0o777)
}

fn could_be_made(root: &Path) -> Result<()> {
    if let Ok(metadata) = fs::metadata(root) {
        refuse_other_files(root)?;
        refuse_other_owner(root, &metadata)?;
    }
    root.ancestors().find(|folder| folder.exists()).map_or(Ok(()), is_writable)
}

fn is_writable(folder: &Path) -> Result<()> {
    rustix::fs::access(folder.join("."), Access::WRITE_OK)
        .at("keep a store in", folder)
        .map_err(|error| error.hint("set TERRARIUM_HOME to a folder that you can write"))
}
