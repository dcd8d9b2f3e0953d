//! What the user has let a project's own files ask for.

use std::path::Path;

use super::Store;
use crate::{
    Result,
    base::files::{self, Durability},
};

impl Store {
    /// Whether `subject`, a policy file or a project, may ask for what `line` says.
    pub(crate) fn is_approved(&self, subject: &Path, line: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM approvals WHERE subject = ? AND line = ?";
        self.read(|db| db.prepare(sql)?.exists((files::bytes(subject), line)))
    }

    pub(crate) fn approve(&self, subject: &Path, line: &str) -> Result<()> {
        let sql = "INSERT INTO approvals (subject, line) VALUES (?, ?) ON CONFLICT DO NOTHING";
        self.write(Durability::Power, |db| db.execute(sql, (files::bytes(subject), line))).map(drop)
    }
}
