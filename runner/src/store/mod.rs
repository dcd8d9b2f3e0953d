//! The store: runs in SQLite, files by their digest, and the signing key.
//!
//! ```text
//! store.db     tickets, verdicts, events, approvals, and what has been consumed
//! keys/        the signing key, and the public keys that are trusted
//! objects/     the content of files and trees, by SHA-256
//! packs/       the same, for the many small files of a large snapshot
//! runs/ID/     a run's receipt and logs
//! reports/     the signed reports of investigations
//! loops/ID/    a loop's locked policies, and the output of one that was detached
//! gates/ID/    a gate's scratch folder, and a proposal that was locked
//! batches/ID/  a batch's lock, and the output of one that was detached
//! heartbeats/  for each `loops.yaml` and entry, its lock and its logs
//! refine/ID/   whether a project's `refine` is on, its idle window, and what it has suggested
//! pins/        what each live process needs `gc` to keep
//! applies/     the journal of an `apply` that is under way
//! cache/       what can be worked out again
//! work/        the workspaces of runs that are under way
//! ```
//!
//! Any number of processes may use it at once. No lock outlives the process that holds it.

mod approvals;
mod batches;
mod database;
mod events;
mod gates;
mod gc;
mod health;
mod key_files;
mod keys;
mod loops;
mod one_host;
mod repair;
mod runs;
mod trust;

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

pub use batches::StoredBatch;
pub use events::Event;
pub use gates::StoredGate;
pub use gc::Collected;
pub use health::Health;
pub use key_files::NamedKey;
pub use keys::Rotation;
pub use loops::StoredLoop;
pub use repair::Repaired;
pub use runs::StoredRun;
pub(crate) use runs::{KeyDigests, NewRun};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, RunId};
pub use trust::{Trust, Untrusted};

pub use crate::content::{objects::Objects, pins::Pin};
use crate::{
    Context, Error, Result,
    base::{config, files, log::OrLog, waiting},
};

const DATABASE: &str = "store.db";
const IGNORE_FILE: &str = ".gitignore";
const CACHE: &str = "cache";
const OBJECTS: &str = "objects";
const PACKS: &str = "packs";
const POLICY: &str = "policy.toml";
const PINS: &str = "pins";
const RECEIPT: &str = "receipt.json";
const RUNS: &str = "runs";
/// The file in a run's folder that names its project, for when the database is lost.
const SOURCE: &str = "source";
const STAGING: &str = "staging";
const WORK: &str = "work";
const SIGNING_KEY: &str = "keys/signing.pem";
const FOLDERS: [&str; 7] = ["keys", OBJECTS, RUNS, CACHE, WORK, STAGING, PINS];

#[derive(Debug)]
pub struct Store {
    root: PathBuf,
    objects: Objects,
    database: Mutex<rusqlite::Connection>,
}

impl Store {
    /// Where the store is, or will be.
    pub fn locate(host: &Host) -> Result<PathBuf> {
        match host.var("TERRARIUM_HOME").filter(|path| !path.is_empty()) {
            Some(path) => std::path::absolute(path).at("find", path.as_ref()),
            None => config::xdg(host, "XDG_STATE_HOME", ".local/state").ok_or_else(|| {
                Error::input("there is no home folder to keep the store in")
                    .hint("set TERRARIUM_HOME to a folder")
            }),
        }
    }

    /// Opens the store, and makes it first if there is none.
    pub fn open(host: &Host) -> Result<Self> {
        let root = Self::locate(host)?;
        if has_a_database(&root)? {
            return Self::at(&root);
        }
        if !repair::has_been_used(&root) {
            create(&root)?;
        } else if let repaired @ Repaired { was_needed: true, .. } = Self::repair(host)? {
            waiting::notice(&repaired.to_string());
        }
        Self::at(&root)
    }

    /// Opens the store if there is one.
    pub fn existing(host: &Host) -> Result<Option<Self>> {
        let Ok(root) = Self::locate(host) else { return Ok(None) };
        let exists = root.join(DATABASE).exists() || repair::has_been_used(&root);
        exists.then(|| Self::open(host)).transpose()
    }

    fn at(root: &Path) -> Result<Self> {
        Self::with_database(root, DATABASE)
    }

    fn with_database(root: &Path, name: &str) -> Result<Self> {
        let root = root.canonicalize().at("open the store at", root)?;
        keep_private(&root)?;
        one_host::require(&root)?;
        let database = Mutex::new(database::open(&root.join(name))?);
        // An archive or a copy of a store may lack its empty folders.
        for folder in FOLDERS.map(|name| root.join(name)).iter().filter(|folder| !folder.exists()) {
            // On a full disk, a store that an older release made must open all the same.
            files::make_private(folder).or_log("make a folder of the store");
        }
        // The store may be inside a repository. On a full disk it must open all the same.
        if !root.join(IGNORE_FILE).exists() {
            files::replace(&root.join(IGNORE_FILE), b"*\n", 0o600, files::Durability::Process)
                .or_log("write the store's .gitignore");
        }
        Ok(Self { objects: Objects::new(root.join(OBJECTS)).with_packs(root.join(PACKS)), database, root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// The folder of a run's receipt and logs.
    pub fn run_folder(&self, id: RunId) -> PathBuf {
        self.root.join(format!("runs/{id}"))
    }

    /// Notes in a run's folder which project it is of.
    pub(crate) fn note_source(&self, id: RunId, source: &Path) {
        fs::write(self.run_folder(id).join(SOURCE), files::bytes(source)).or_log("note a run's project");
    }

    pub fn receipt_path(&self, id: RunId) -> PathBuf {
        self.run_folder(id).join(RECEIPT)
    }

    /// The copy of a run's policy, which it has unless that was a built-in.
    pub(crate) fn policy_path(&self, id: RunId) -> PathBuf {
        self.run_folder(id).join(POLICY)
    }

    pub fn investigation_path(&self, id: &str) -> PathBuf {
        self.root.join(format!("reports/{id}.json"))
    }

    /// Where `apply` keeps its journals.
    pub fn applies(&self) -> PathBuf {
        self.root.join("applies")
    }

    /// Where the entries of each `loops.yaml` keep their locks and logs.
    pub fn heartbeats(&self) -> PathBuf {
        self.root.join("heartbeats")
    }

    /// An empty folder for a sandbox to mount on, in its own namespace.
    pub(crate) fn staging(&self) -> PathBuf {
        self.root.join(STAGING)
    }

    /// What [`staging`](Self::staging) will be once the store is open.
    pub(crate) fn expected_staging(host: &Host) -> Option<PathBuf> {
        Some(Self::locate(host).ok()?.canonicalize().ok()?.join(STAGING))
    }

    /// The folder of the caches for one source.
    pub(crate) fn cache(&self, source: &Path) -> PathBuf {
        self.root.join(CACHE).join(Digest::of(files::bytes(source)).short())
    }

    /// A file in which to remember something about this host.
    pub(crate) fn memo(&self, name: &str) -> PathBuf {
        self.root.join(CACHE).join(name)
    }

    /// Where a run on `source` works. It is never inside the source, because tools look upward.
    pub(crate) fn scratch(&self, id: RunId, source: &Path) -> PathBuf {
        // A short name, as the path of a Unix socket in TMPDIR may have only 107 bytes.
        let name = Digest::of(id.to_string()).short();
        if !self.root.starts_with(source) {
            return self.root.join(WORK).join(name);
        }
        let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
        let outside =
            places.iter().filter_map(|place| place.canonicalize().ok()).find(|p| !p.starts_with(source));
        outside.unwrap_or_else(|| "/tmp".into()).join(format!("terrarium-{name}"))
    }

    /// A folder on the store's own disk that is removed when it is dropped.
    pub(crate) fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        let folder = self.root.join(WORK);
        tempfile::tempdir_in(&folder).at("write in", &folder)
    }

    /// Whether there may be no room for a receipt until a workspace has been removed.
    pub(crate) fn is_nearly_full(&self) -> bool {
        const ROOM: u64 = 4 * terrarium_receipt::MAX_RECEIPT_BYTES;
        !rustix::fs::statvfs(&self.root).is_ok_and(|fs| fs.f_bavail.saturating_mul(fs.f_frsize) > ROOM)
    }

    /// While the file is open, no object is swept. What lasts for long takes a [`pin`](Self::pin) instead.
    pub fn hold_objects(&self) -> Result<File> {
        Ok(self.objects.hold()?)
    }

    /// Keeps what this process stores from now on, and lets `gc` sweep what nobody needs.
    pub fn pin(&self) -> Result<Pin> {
        Ok(self.objects.pin(&self.root.join(PINS))?)
    }

    /// Keeps out every other process that sets the store up or changes its keys.
    fn lock(root: &Path) -> Result<File> {
        files::lock(root, "another process that is setting up the store or its keys").at("lock", root)
    }
}

fn has_a_database(root: &Path) -> Result<bool> {
    match root.join(DATABASE).try_exists() {
        // Making the store then says what is wrong with its place.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotADirectory) => {
            Ok(false)
        }
        found => found.at("open the store at", root),
    }
}

fn create(root: &Path) -> Result<()> {
    files::make_private(root).at("make the store at", root).map_err(|error| {
        let hint =
            error.hint.clone().unwrap_or_else(|| "set TERRARIUM_HOME to a folder that you can write".into());
        error.hint(hint)
    })?;
    let _lock = Store::lock(root)?;
    if has_a_database(root)? {
        return Ok(());
    }
    refuse_other_files(root)?;
    keep_private(root)?;
    one_host::require(root)?;
    database::create(&root.join(DATABASE))
}

/// terrarium deletes things in its store, so it must not take over a folder of the user's.
fn refuse_other_files(root: &Path) -> Result<()> {
    let ours = |name: &str| {
        FOLDERS.contains(&name)
            || name.starts_with(DATABASE)
            || [IGNORE_FILE, one_host::FILE, "lost+found"].contains(&name)
    };
    let mut names = fs::read_dir(root).at("read", root)?.flatten().map(|entry| entry.file_name());
    if let Some(name) = names.find(|name| !name.to_str().is_some_and(ours)) {
        return Err(Error::input(format!("{} holds {}, and is not a store", root.display(), name.display()))
            .hint("set TERRARIUM_HOME to a new or empty folder"));
    }
    Ok(())
}

fn refuse_other_owner(root: &Path, metadata: &fs::Metadata) -> Result<()> {
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::host(format!("the store at {} belongs to another user", root.display()))
            .hint("set TERRARIUM_HOME to a folder of your own"));
    }
    Ok(())
}

fn keep_private(root: &Path) -> Result<()> {
    let metadata = fs::metadata(root).at("open the store at", root)?;
    refuse_other_owner(root, &metadata)?;
    if metadata.mode() & 0o077 != 0 {
        fs::set_permissions(root, fs::Permissions::from_mode(0o700)).at("close others out of", root)?;
    }
    Ok(())
}
