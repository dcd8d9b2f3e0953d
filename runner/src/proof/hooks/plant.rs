//! Planting the canaries, at the moment when a runner begins.
//!
//! A linter that the proof runs before its tests then sees the files as they were, and a test file that
//! the proof has just generated can be planted in too.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use serde::{Deserialize, Serialize};

use super::{
    ROOT,
    program::{self, Report},
};
use crate::proof::{
    canary::{self, Breaking, Target},
    ledger::Canary,
    report::Event,
};

/// The file among the hooks that lists what to plant.
pub(super) const PLAN: &str = "plan.json";

/// One test beside which to plant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Planting {
    pub(crate) id: String,
    pub(crate) target: Target,
    /// A random word for the names of the new tests.
    pub(crate) token: String,
    pub(crate) breaking: Breaking,
}

pub(super) fn main(own_path: &Path, _: Vec<OsString>) -> io::Result<ExitStatus> {
    if let Some(reports) = program::reports_folder() {
        plant(own_path.parent().unwrap_or(own_path), &reports)?;
    }
    Ok(ExitStatus::default())
}

/// Carries out the plan in `hooks`, unless another runner of this proof has.
pub(super) fn plant(hooks: &Path, reports: &Path) -> io::Result<()> {
    let plantings: Vec<Planting> = serde_json::from_slice(&fs::read(hooks.join(PLAN))?)?;
    if plantings.is_empty() {
        return Ok(());
    }
    let done = File::options().create(true).append(true).open(reports.join("lock"))?;
    done.lock()?;
    if done.metadata()?.len() > 0 {
        return Ok(());
    }
    let root = PathBuf::from(env::var_os(ROOT).unwrap_or_default());
    let mut canaries = Vec::new();
    for Planting { id, target, token, breaking } in plantings {
        let Some(planted) = canary::plant(&root, &target, &token, breaking) else { continue };
        fs::write(root.join(planted.path), planted.text)?;
        canaries.push(Canary { token, broken_test: planted.breaks_target.then_some(id) });
    }
    Report::new(reports, &Event::Planted { canaries })?;
    done.set_len(1)
}
