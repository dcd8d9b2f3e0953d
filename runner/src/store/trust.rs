//! Public keys that are trusted. Each is one file in a folder of `keys/`, so a change is one step.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use terrarium_policies::Host;
use terrarium_receipt::{Digest, PublicKey, Ticket, VerifiedReceipt};

use super::{Store, key_files::clean_name, keys::read_key};
use crate::{Context, Error, Result, base::files};

/// The fewest digits of a key id that may stand for it.
const SHORTEST_PREFIX: usize = 8;

/// Why a key is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The user believes its receipts.
    Receipts,
    /// It once signed for this store, so its receipts are believed.
    Retired,
    /// The user lets it give this machine work.
    Orders,
}

impl Trust {
    pub const ALL: [Self; 3] = [Self::Receipts, Self::Retired, Self::Orders];

    pub fn name(self) -> &'static str {
        match self {
            Self::Receipts => "receipts",
            Self::Retired => "retired",
            Self::Orders => "orders",
        }
    }

    fn list(self) -> KeyList {
        KeyList { folder: self.name(), ending: ".pem" }
    }

    pub(super) fn keys(self, root: &Path) -> Result<Vec<PublicKey>> {
        self.list().keys(root)
    }
}

/// Where the keys with one kind of trust are kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct KeyList {
    folder: &'static str,
    ending: &'static str,
}

impl KeyList {
    /// The keys that are trusted as workers alone. Version 0.1.0 does not read this folder, and so does not trust
    /// them at all. `--key` and `key trust` pass over this ending when they are given a folder.
    pub(super) const WORKERS: Self = Self { folder: "workers", ending: ".worker" };

    fn folder(self, root: &Path) -> PathBuf {
        root.join("keys").join(self.folder)
    }

    fn file(self, root: &Path, id: Digest) -> PathBuf {
        self.folder(root).join(format!("{id}{}", self.ending))
    }

    /// Reads only the names, so that a damaged key can still be removed.
    fn ids(self, root: &Path) -> Result<Vec<Digest>> {
        let folder = self.folder(root);
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>).at("read", &folder)?,
        };
        let id = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_suffix(self.ending)?.parse().ok();
        let mut ids: Vec<Digest> = entries.iter().filter_map(id).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub(super) fn keys(self, root: &Path) -> Result<Vec<PublicKey>> {
        let mut keys = Vec::new();
        for id in self.ids(root)? {
            let path = self.file(root, id);
            let error = match read_key(&path, PublicKey::from_pem) {
                Ok(key) if key.id() == id => {
                    keys.push(key);
                    continue;
                }
                Ok(_) => Error::input(format!("{} holds another key than its name says", path.display())),
                // Another process has just removed it.
                Err(_) if !path.exists() => continue,
                Err(error) => error,
            };
            return Err(error.hint(format!("`key trust` the key again, or `terrarium key untrust {id}`")));
        }
        Ok(keys)
    }
}

impl Store {
    /// The keys whose receipts are believed when the user names none.
    pub fn trusted_keys(&self, host: &Host) -> Result<Vec<PublicKey>> {
        // The signing key is read first: if a rotation has replaced it, the old one is retired by now.
        let mut keys = self.local_keys(host)?;
        keys.extend(self.keys_with(Trust::Retired)?);
        keys.extend(self.keys_with(Trust::Receipts)?);
        Ok(keys)
    }

    /// The keys that are believed only for answers to this store's orders. None of them is trusted in full.
    pub fn worker_keys(&self, host: &Host) -> Result<Vec<PublicKey>> {
        let mut workers = self.listed_workers()?;
        if !workers.is_empty() {
            let trusted = self.trusted_keys(host)?;
            workers.retain(|worker| !trusted.contains(worker));
        }
        Ok(workers)
    }

    /// The keys that were trusted as workers, whatever other trust they have.
    pub fn listed_workers(&self) -> Result<Vec<PublicKey>> {
        KeyList::WORKERS.keys(&self.root)
    }

    /// The keys that may answer an order. What they sign counts only together with that order's ticket.
    pub(crate) fn answering_keys(&self, host: &Host) -> Result<Vec<PublicKey>> {
        Ok([self.trusted_keys(host)?, self.listed_workers()?].concat())
    }

    /// Whether this store offered the run with exactly this ticket to its workers.
    pub(crate) fn has_ordered(&self, ticket: &Ticket) -> Result<bool> {
        let stored = self.tickets([ticket.run_id].into_iter())?.pop().flatten();
        Ok(stored.is_some_and(|(stored, is_remote)| is_remote && stored == *ticket))
    }

    /// The key of the remote worker that made this run for this store, if one did.
    pub fn worker_of(&self, receipt: &VerifiedReceipt, host: &Host) -> Result<Option<Digest>> {
        let signer = receipt.signer();
        if !self.has_ordered(&receipt.result().ticket())? {
            return Ok(None);
        }
        // The coordinator itself signs a run that no worker answered.
        let is_own = self.signs_with(signer, host) || Trust::Retired.list().file(&self.root, signer).exists();
        Ok(if is_own { None } else { Some(signer) })
    }

    /// The keys that may give this machine work. Its own key is not one unless it was trusted so.
    pub fn order_keys(&self) -> Result<Vec<PublicKey>> {
        self.keys_with(Trust::Orders)
    }

    pub fn keys_with(&self, trust: Trust) -> Result<Vec<PublicKey>> {
        trust.keys(&self.root)
    }

    /// Trusts `key`, and tells whether that is new.
    pub fn trust(&self, key: &PublicKey, trust: Trust) -> Result<bool> {
        self.add_to(trust.list(), key)
    }

    /// Trusts `key` as a worker, and tells whether that is new.
    pub fn trust_worker(&self, key: &PublicKey) -> Result<bool> {
        self.add_to(KeyList::WORKERS, key)
    }

    fn add_to(&self, list: KeyList, key: &PublicKey) -> Result<bool> {
        let _lock = Self::lock(&self.root)?;
        let is_new = !list.file(&self.root, key.id()).exists();
        self.write_to(list, key).map(|()| is_new)
    }

    /// Notes whose key this is. The name is only for people to read.
    pub fn name_key(&self, id: Digest, name: &str) -> Result<()> {
        let (path, Some(name)) = (self.name_path(id), clean_name(name)) else { return Ok(()) };
        path.parent().map_or(Ok(()), files::make_private).at("make the folder of", &path)?;
        self.write_key(&path, &format!("{name}\n"))
    }

    /// The name that a key was given.
    pub fn key_name(&self, id: Digest) -> Option<String> {
        clean_name(&fs::read_to_string(self.name_path(id)).ok()?)
    }

    /// The key's name, if it has one, and the beginning of its id.
    pub(crate) fn describe_key(&self, id: Digest) -> String {
        match self.key_name(id) {
            Some(name) => format!("{name} (key {})", id.short()),
            None => id.short(),
        }
    }

    fn name_path(&self, id: Digest) -> PathBuf {
        self.root.join("keys/names").join(id.to_string())
    }

    /// The caller holds the lock.
    pub(super) fn enlist(&self, key: &PublicKey, trust: Trust) -> Result<()> {
        self.write_to(trust.list(), key)
    }

    fn write_to(&self, list: KeyList, key: &PublicKey) -> Result<()> {
        let folder = list.folder(&self.root);
        files::make_private(&folder).at("make", &folder)?;
        self.write_key(&list.file(&self.root, key.id()), &key.to_pem().map_err(Error::host)?)
    }

    /// Takes these kinds of trust from the key whose id begins with `prefix`, and gives those it had.
    pub fn untrust(&self, host: &Host, prefix: &str, kinds: &[Trust]) -> Result<(Digest, Vec<Trust>)> {
        let Untrusted { id, had, .. } = self.take_trust(host, prefix, kinds, &[])?;
        Ok((id, had))
    }

    /// As [`untrust`](Self::untrust), and ends the key's trust as a worker too.
    pub fn untrust_worker(&self, host: &Host, prefix: &str, kinds: &[Trust]) -> Result<Untrusted> {
        self.take_trust(host, prefix, kinds, &[KeyList::WORKERS])
    }

    fn take_trust(&self, host: &Host, prefix: &str, kinds: &[Trust], more: &[KeyList]) -> Result<Untrusted> {
        let _lock = Self::lock(&self.root)?;
        let for_receipts = kinds.iter().any(|trust| *trust != Trust::Orders);
        let local = if for_receipts { self.local_keys(host)? } else { Vec::new() };
        let mut lists: Vec<_> = kinds.iter().map(|trust| trust.list()).chain(more.iter().copied()).collect();
        let mut known: Vec<_> = local.iter().map(PublicKey::id).collect();
        for list in &lists {
            known.extend(list.ids(&self.root)?);
        }
        let id = named(known, prefix)?;
        if local.iter().any(|key| key.id() == id) {
            return Err(Error::input(format!("key {} signs here, so its receipts are trusted", id.short()))
                .hint("replace it first with `terrarium key rotate`, or give `--for orders`"));
        }
        lists.retain(|list| list.file(&self.root, id).exists());
        for list in &lists {
            let path = list.file(&self.root, id);
            let removed =
                fs::remove_file(&path).and_then(|()| File::open(list.folder(&self.root))?.sync_all());
            removed.at("remove", &path)?;
        }
        let had = kinds.iter().copied().filter(|trust| lists.contains(&trust.list())).collect();
        Ok(Untrusted { id, had, was_a_worker: lists.contains(&KeyList::WORKERS) })
    }
}

/// What [`Store::untrust_worker`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Untrusted {
    pub id: Digest,
    pub had: Vec<Trust>,
    pub was_a_worker: bool,
}

fn named(mut ids: Vec<Digest>, prefix: &str) -> Result<Digest> {
    let digits = prefix.to_ascii_lowercase();
    ids.retain(|id| id.to_string().starts_with(&digits));
    let cause = match ids.split_first() {
        _ if prefix.len() < SHORTEST_PREFIX => format!("a key id needs at least {SHORTEST_PREFIX} digits"),
        Some((id, others)) if others.iter().all(|other| other == id) => return Ok(*id),
        Some(_) => format!("several key ids begin with {prefix}"),
        None => format!("no key with the id {prefix} has that trust"),
    };
    Err(Error::input(cause).hint("`terrarium key show` lists the trusted keys"))
}
