//! The tests to which a short canary is narrowed. A runner that cannot narrow runs them all.

use std::{collections::BTreeSet, fs, path::Path};

use serde::{Deserialize, Serialize};

/// The file among the hooks that holds it, or `null`. The scripts in `runner/hooks` read it too.
pub(super) const FILE: &str = "selection.json";

/// A test is selected if it is in one of the files, and has one of the names or holds one of the tokens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// These are as a ledger has them.
    pub(crate) files: BTreeSet<String>,
    pub(crate) names: BTreeSet<String>,
    pub(crate) tokens: Vec<String>,
}

impl Selection {
    /// The one that lies beside the hook which was started as `own_path`.
    pub(super) fn beside(own_path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(own_path.with_file_name(FILE)).ok()?).ok()?
    }

    pub(super) fn has(&self, file: &str, name: &str) -> bool {
        self.files.contains(file)
            && (self.names.contains(name) || self.tokens.iter().any(|token| name.contains(token)))
    }

    /// What `-test.run` is to be given in a Go package. A subtest is run with the whole of its test.
    pub(super) fn go_pattern(&self, package: &str) -> String {
        if !self.files.contains(package) {
            return "^$".to_owned();
        }
        let tests = self
            .names
            .iter()
            .map(|name| format!("^{}$", regex::escape(name.split('/').next().unwrap_or(name))));
        tests.chain(self.tokens.iter().cloned()).collect::<Vec<_>>().join("|")
    }
}
