//! Finding the files that a command depends on for its meaning, which a child must not change.

use std::path::Path;

use terrarium_policies::Tools;
use terrarium_receipt::{TreePath, record::Command};

use crate::Result;

/// The files that decide what a command does.
#[derive(Debug)]
pub(crate) struct Protected {
    /// The scripts that it runs directly. Nothing frees these.
    pub(crate) always: Vec<TreePath>,
    /// Patterns for the files that steer the tools which it calls. Naming one in `scope` frees it.
    pub(crate) steering: Vec<String>,
}

/// The scripts that `command` runs in `source`, and the files that steer the tools which they call.
///
/// A file that cannot be followed is an input error, because the list would be too short without it.
pub(crate) fn protected_by(command: &Command, source: &Path) -> Result<Protected> {
    let files = Tools::proof_files(command, source)?;
    Ok(Protected { always: files.scripts, steering: files.steering })
}
