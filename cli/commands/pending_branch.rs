//! Lets `wait` and `loop status` learn of the branch that a detached run, or a loop, makes after it has ended.
//!
//! The process that makes it holds the lock of a file in the run's folder, and writes in it how that went.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
};

use terrarium_receipt::{RunId, RunResult};
use terrarium_runner::{Context, Error, Result, store::Store};

/// What the file begins with if there was no error. The branch's name follows, unless there was nothing to commit.
const MADE: &str = "made:";

/// How far the branch of a run has come.
pub(super) enum BranchState {
    BeingMade,
    Made(String),
    /// None was asked for, or there was nothing to commit.
    NotNeeded,
    Failed(String),
}

pub(super) struct PendingBranch(File);

impl PendingBranch {
    pub(super) fn announce(store: &Store, run: RunId) -> Result<Self> {
        Self::at(&place(store, run))
    }

    /// There is none if `result` closes no loop, or if that loop has a branch already.
    pub(super) fn of_a_loop(store: &Store, result: &RunResult) -> Result<Option<Self>> {
        if result.closes.is_none()
            || matches!(Self::state_of_a_loop(store, result.run_id)?, BranchState::Made(_))
        {
            return Ok(None);
        }
        // A receipt that was given as a file has no folder in this store.
        let path = place_of_a_loop(store, result.run_id);
        store.run_folder(result.run_id).is_dir().then(|| Self::at(&path)).transpose()
    }

    fn at(path: &Path) -> Result<Self> {
        let file = File::create(path).at("make", path)?;
        file.lock().at("lock", path)?;
        Ok(Self(file))
    }

    /// Ends the wait, with the name of the branch that was made, if any.
    pub(super) fn settle(&self, made: Result<Option<&str>, &Error>) -> Result<()> {
        let outcome = match made {
            Ok(name) => format!("{MADE}{}", name.unwrap_or_default()),
            Err(error) => error.message.clone(),
        };
        (&self.0).write_all(outcome.as_bytes()).and_then(|()| self.0.unlock()).cannot("record the branch")
    }

    pub(super) fn state_of_a_loop(store: &Store, closing: RunId) -> Result<BranchState> {
        Self::state(place_of_a_loop(store, closing))
    }

    fn state(path: PathBuf) -> Result<BranchState> {
        if !path.exists() {
            return Ok(BranchState::NotNeeded);
        }
        let mut file = File::open(&path).at("open", &path)?;
        if file.try_lock_shared().is_err() {
            return Ok(BranchState::BeingMade);
        }
        let mut outcome = String::new();
        file.read_to_string(&mut outcome).at("read", &path)?;
        Ok(match outcome.strip_prefix(MADE) {
            Some("") => BranchState::NotNeeded,
            Some(name) => BranchState::Made(name.to_owned()),
            None if outcome.is_empty() => BranchState::Failed("its process ended first".to_owned()),
            None => BranchState::Failed(outcome),
        })
    }

    /// Whether the branch of `run` has been made, or it is to have none. It is an error if making it failed.
    pub(super) fn is_settled(store: &Store, run: RunId) -> Result<bool> {
        match Self::state(place(store, run))? {
            BranchState::BeingMade => Ok(false),
            BranchState::Made(_) | BranchState::NotNeeded => Ok(true),
            BranchState::Failed(why) => {
                Err(Error::refused(format!("{run} passed, but its branch was not made: {why}"))
                    .hint(format!("`terrarium apply {run} --branch NAME` tries again")))
            }
        }
    }
}

fn place(store: &Store, run: RunId) -> PathBuf {
    store.run_folder(run).join("branch")
}

/// `wait` does not look here: its exit code for a closing receipt is that of the verdict.
fn place_of_a_loop(store: &Store, closing: RunId) -> PathBuf {
    store.run_folder(closing).join("loop-branch")
}
