//! Lets `wait` wait for the branch that a detached run makes after it has ended.
//!
//! The run's process holds the lock of a file in the run's folder, and writes in it how that went.

use std::{
    fs::File,
    io::{Read, Write},
    path::PathBuf,
};

use terrarium_receipt::RunId;
use terrarium_runner::{Context, Error, Result, store::Store};

const MADE: &str = "made";

pub(super) struct PendingBranch(File);

impl PendingBranch {
    pub(super) fn announce(store: &Store, run: RunId) -> Result<Self> {
        let path = place(store, run);
        let file = File::create(&path).at("make", &path)?;
        file.lock().at("lock", &path)?;
        Ok(Self(file))
    }

    /// Ends the wait, with the error that making the branch gave, if any.
    pub(super) fn settle(&self, error: Option<&Error>) -> Result<()> {
        let outcome = error.map_or(MADE, |error| &error.message);
        (&self.0).write_all(outcome.as_bytes()).and_then(|()| self.0.unlock()).cannot("record the branch")
    }

    /// Whether the branch of `run` has been made, or it is to have none. It is an error if making it failed.
    pub(super) fn is_settled(store: &Store, run: RunId) -> Result<bool> {
        let path = place(store, run);
        if !path.exists() {
            return Ok(true);
        }
        let mut file = File::open(&path).at("open", &path)?;
        if file.try_lock_shared().is_err() {
            return Ok(false);
        }
        let mut outcome = String::new();
        file.read_to_string(&mut outcome).at("read", &path)?;
        let why = match outcome.as_str() {
            MADE => return Ok(true),
            "" => "its process ended first",
            why => why,
        };
        Err(Error::refused(format!("{run} passed, but its branch was not made: {why}"))
            .hint(format!("`terrarium apply {run} --branch NAME` tries again")))
    }
}

fn place(store: &Store, run: RunId) -> PathBuf {
    store.run_folder(run).join("branch")
}
