//! What the store keeps of one project's refinement. It is plain files, so a hook opens no database.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use terrarium_policies::Host;
use terrarium_receipt::Digest;
use terrarium_runner::{
    Context, Error, Result,
    files::{self, Durability},
    run::reap_orphans,
    store::Store,
    waiting,
};

use super::{Event, Report, window::Window};
use crate::gate::Guard;

const ON: &str = "on.json";
const WINDOW: &str = "window.json";
const SUGGESTED: &str = "suggested.json";
const LAST: &str = "last.json";

/// What the user gave `refine on`, for the scans that a hook starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScanFlags {
    pub flags: Vec<String>,
}

/// How the last scan ended: its report, or why there is none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Last {
    pub at: jiff::Timestamp,
    pub report: Option<Report>,
    pub error: Option<String>,
}

pub struct RefineState {
    /// A canonical path.
    pub project: PathBuf,
    folder: PathBuf,
}

/// While it is held, no other scan of the project starts.
pub struct ScanLease(#[allow(dead_code, reason = "it holds the lock")] File);

/// The store is closed to a sandbox, but a child could name one of its own.
fn is_sandboxed(host: &Host) -> bool {
    host.var("TERRARIUM_DEPTH").is_some_and(|depth| depth != "0")
}

impl RefineState {
    /// It makes no store, but whatever writes needs one.
    pub fn of(host: &Host, project: &Path) -> Result<Self> {
        if is_sandboxed(host) {
            return Err(Error::input("this is inside a run, where no scan starts")
                .hint("run `terrarium refine` outside the sandbox"));
        }
        let folder = Store::locate(host)?.join("refine").join(Digest::of(files::bytes(project)).short());
        Ok(Self { project: project.to_owned(), folder })
    }

    /// The nearest project that has refine on, around the first of these canonical paths that has one.
    pub fn around(host: &Host, paths: &[&Path]) -> Option<Self> {
        let projects = paths.iter().flat_map(|path| path.ancestors());
        projects.filter_map(|project| Self::of(host, project).ok()).find(Self::is_on)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.folder.join(ON).exists()
    }

    pub fn turn_on(&self, flags: &ScanFlags) -> Result<()> {
        let _lock = self.lock()?;
        if !self.is_on() {
            self.save(WINDOW, &Window::default(), Durability::Process)?;
        }
        self.save(ON, flags, Durability::Power)
    }

    /// What has been suggested is still remembered.
    pub fn turn_off(&self) -> Result<()> {
        let path = self.folder.join(ON);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.at("remove", &path),
        }
    }

    /// Where a scan in the background writes its output.
    pub fn log(&self) -> PathBuf {
        self.folder.join("scan.log")
    }

    /// Notes a hook's event. If it gives something, the caller is to start a scan with that.
    pub fn on_event(&self, host: &Host, session: &str, event: Event) -> Result<Option<ScanFlags>> {
        let is_stop = matches!(event, Event::Stop { .. });
        let busy = is_stop
            && self
                .is_busy(host)
                .inspect_err(|error| tracing::warn!(%error, "no scan starts"))
                .unwrap_or(true);
        let _lock = self.lock()?;
        let busy = busy || (is_stop && self.try_lease()?.is_none());
        let mut window = self.window();
        let starts = window.on_event(&Digest::of(session).short(), event, busy);
        self.save(WINDOW, &window, Durability::Process)?;
        if starts { self.load(ON) } else { Ok(None) }
    }

    #[deprecated(note = "renamed to `on_event`")]
    pub fn hear(&self, host: &Host, session: &str, event: Event) -> Result<Option<ScanFlags>> {
        self.on_event(host, session, event)
    }

    fn is_busy(&self, host: &Host) -> Result<bool> {
        let Some(store) = Store::existing(host)? else { return Ok(true) };
        reap_orphans(&store, host);
        Ok(store.has_unfinished_runs()? || Guard::let_write(Some(&store), host, &self.project).is_err())
    }

    /// Begins a scan, which is this idle window's one.
    pub fn begin(&self) -> Result<ScanLease> {
        let _lock = self.lock()?;
        let lease = self.try_lease()?.ok_or_else(|| {
            Error::refused("a scan of this project is under way")
                .hint("`terrarium refine status` says when it has ended")
        })?;
        let mut window = self.window();
        window.has_had_scan = true;
        self.save(WINDOW, &window, Durability::Process).map(|()| lease)
    }

    pub(super) fn is_scanning(&self) -> Result<bool> {
        if !self.folder.exists() {
            return Ok(false);
        }
        let _lock = self.lock()?;
        Ok(self.try_lease()?.is_none())
    }

    /// Every title that was ever written, oldest first.
    pub(super) fn suggested(&self) -> Result<Vec<String>> {
        self.load(SUGGESTED).map(Option::unwrap_or_default)
    }

    pub(super) fn remember(&self, _lease: &ScanLease, title: &str) -> Result<()> {
        let mut titles = self.suggested()?;
        titles.push(title.to_owned());
        self.save(SUGGESTED, &titles, Durability::Power)
    }

    pub(super) fn last(&self) -> Option<Last> {
        self.load(LAST).inspect_err(|error| tracing::warn!(%error, "the last scan is not known")).ok()?
    }

    pub(super) fn set_last(&self, last: &Last) -> Result<()> {
        self.save(LAST, last, Durability::Process)
    }

    /// One that is damaged counts as used, until the next prompt.
    fn window(&self) -> Window {
        self.load(WINDOW).map(Option::unwrap_or_default).unwrap_or_else(|_| {
            let mut used = Window::default();
            used.has_had_scan = true;
            used
        })
    }

    /// It is only ever held for a moment, as a prompt waits for it.
    fn lock(&self) -> Result<File> {
        let folder = files::make_private(&self.folder).and_then(|()| File::open(&self.folder));
        folder
            .and_then(|folder| waiting::lock(&folder, "another `refine` command").map(|()| folder))
            .at("lock", &self.folder)
    }

    /// The caller has the [`lock`](Self::lock), so that one who only asks turns no scan away.
    fn try_lease(&self) -> Result<Option<ScanLease>> {
        let path = self.folder.join("scan.lock");
        let file = File::create(&path).at("lock", &path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.at("lock", &path).map(|()| Some(ScanLease(file))),
        }
    }

    fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes.at("read", &path)?)
                .at("read", &path)
                .map_err(|error| error.hint("it is damaged; delete it, and refine forgets what it held")),
        }
    }

    fn save(&self, name: &str, value: &impl Serialize, durability: Durability) -> Result<()> {
        let (path, text) = (self.folder.join(name), serde_json::to_vec(value).cannot("encode JSON")?);
        files::replace(&path, &text, 0o600, durability).at("write", &path)
    }
}
