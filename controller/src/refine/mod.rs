//! Refinement: a read-only child suggests, and terrarium writes down what holds up.
//!
//! `window` says when, `view` what the child sees, `choice` what is kept and `page` how it reads.
//! Those are pure. `scan` drives them, `shelf` writes to the project, and `desk` to the store.

mod choice;
mod page;
mod scan;
mod settings;
mod state;
mod suggestion_files;
mod view;
mod window;

pub use choice::Dropped;
pub(crate) use choice::Kind;
pub use scan::Scan;
use serde::{Deserialize, Serialize};
pub use state::{Desk, Last, Standing, Turn};
use terrarium_receipt::{RunId, Verdict};
use terrarium_runner::Result;
pub use window::Event;

use self::{settings::Settings, suggestion_files::Shelf};

/// While more suggestions than this are waiting, no scan runs.
pub const MOST_WAITING: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Scanned,
    /// Too many suggestions are waiting.
    Skipped,
    /// The child's report cannot be used, so nothing was written.
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub outcome: Outcome,
    /// Why it was skipped, or failed.
    pub detail: Option<String>,
    /// The child's run, as is the verdict.
    pub run_id: Option<RunId>,
    pub verdict: Option<Verdict>,
    pub validators: Vec<Validation>,
    pub written: Vec<Written>,
    pub dropped: Vec<Dropped>,
    /// With those that were just written.
    pub waiting: usize,
}

impl Report {
    fn ended(self, outcome: Outcome, why: &str) -> Self {
        Self { outcome, detail: Some(why.to_owned()), ..self }
    }

    fn full(self) -> Self {
        let why = format!("more than {MOST_WAITING} suggestions are waiting");
        self.ended(Outcome::Skipped, &why)
    }
}

/// A validator that terrarium has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Validation {
    pub command: String,
    pub(crate) run_id: RunId,
    pub(crate) passed: bool,
    pub detail: String,
    /// The last lines of a failure.
    #[serde(skip)]
    output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Written {
    pub(crate) kind: Kind,
    pub title: String,
    pub path: String,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    pub title: String,
    pub path: String,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    #[serde(rename = "source")]
    pub project: String,
    pub on: bool,
    pub scanning: bool,
    pub waiting: Vec<Waiting>,
    pub last: Option<Last>,
}

impl Status {
    /// Bad settings, and places that cannot be written, are errors.
    pub fn of(desk: &Desk) -> Result<Self> {
        // Asked first, so that a scan which has ended is seen with all that it wrote.
        let scanning = desk.is_scanning()?;
        let shelved = Shelf { project: &desk.project, settings: &Settings::read(&desk.project)? }.survey()?;
        let waiting = shelved.into_iter().filter(|(_, one)| one.is_waiting);
        Ok(Self {
            project: desk.project.to_string_lossy().into_owned(),
            on: desk.is_on(),
            scanning,
            waiting: waiting.map(|(path, one)| Waiting { title: one.title, path }).collect(),
            last: desk.last(),
        })
    }
}
