//! Refinement: a read-only child suggests, and terrarium writes down what holds up.
//!
//! `window` says when, `view` what the child sees, `choice` what is kept and `page` how it reads.
//! Those are pure. `scan` drives them, `suggestion_files` writes to the project, and `state` to the store.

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
pub use state::{Last, RefineState, ScanFlags, ScanLease};
use terrarium_receipt::{RunId, Verdict};
use terrarium_runner::Result;
pub use window::Event;

use self::{settings::Settings, suggestion_files::SuggestionFiles};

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
    pub fn of(state: &RefineState) -> Result<Self> {
        // Asked first, so that a scan which has ended is seen with all that it wrote.
        let scanning = state.is_scanning()?;
        let written = SuggestionFiles { project: &state.project, settings: &Settings::read(&state.project)? }
            .survey()?;
        let waiting = written.into_iter().filter(|(_, one)| one.is_waiting);
        Ok(Self {
            project: state.project.to_string_lossy().into_owned(),
            on: state.is_on(),
            scanning,
            waiting: waiting.map(|(path, one)| Waiting { title: one.title, path }).collect(),
            last: state.last(),
        })
    }
}

#[deprecated(note = "renamed to `RefineState`")]
pub type Desk = RefineState;

#[deprecated(note = "renamed to `ScanFlags`")]
pub type Standing = ScanFlags;

#[deprecated(note = "renamed to `ScanLease`")]
pub type Turn = ScanLease;
