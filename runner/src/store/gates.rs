//! Gates: one row and one folder for each project whose gate is on.
//!
//! The row is written first and deleted last, so a folder with no row shows that the row was lost.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use rusqlite::Row;
use terrarium_policies::Host;
use terrarium_receipt::{Digest, RunId};

use super::Store;
use crate::{
    Context, Result,
    base::files::{self, Durability},
    base::waiting,
};

/// What the database holds of a gate. Only what its loop's lock signs can be believed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredGate {
    pub project: PathBuf,
    /// `None` if the row is lost or cannot be read.
    pub state: Option<String>,
    pub loop_id: Option<String>,
    pub proposal: Option<String>,
}

impl StoredGate {
    pub const ARMED: &str = "armed";
    pub const LOCKED: &str = "locked";
}

fn folder(root: &Path, project: &Path) -> PathBuf {
    root.join("gates").join(Digest::of(files::bytes(project)).short())
}

/// Whether something is at `path`, or may be.
fn is_there(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn projects<'a>(paths: &[&'a Path]) -> impl Iterator<Item = &'a Path> {
    paths.iter().flat_map(|path| path.ancestors())
}

impl Store {
    pub fn gate_folder(&self, project: &Path) -> PathBuf {
        folder(&self.root, project)
    }

    pub fn gate_scratch(&self, project: &Path) -> PathBuf {
        self.gate_folder(project).join("scratch")
    }

    /// For a store with no database: whether a gate was on around one of these paths.
    pub fn had_gate(host: &Host, paths: &[&Path]) -> bool {
        Self::locate(host).is_ok_and(|root| projects(paths).any(|project| is_there(&folder(&root, project))))
    }

    /// The nearest gate around the first of these canonical paths that has one.
    pub fn gate_around(&self, paths: &[&Path]) -> Result<Option<StoredGate>> {
        let has_folders = is_there(&self.root.join("gates"));
        let read = |row: &Row<'_>| {
            let columns: Result<(String, Option<String>, Option<String>), _> = row.try_into();
            Ok(columns.map(|(state, id, proposal)| (Some(state), id, proposal)).unwrap_or_default())
        };
        self.read(|db| {
            if !has_folders && !db.prepare("SELECT 1 FROM gates")?.exists([])? {
                return Ok(None);
            }
            let mut find = db.prepare("SELECT state, loop, proposal FROM gates WHERE project = ?")?;
            for project in projects(paths) {
                let row = find.query_map([files::bytes(project)], read)?.next().transpose()?;
                let lost = || (has_folders && is_there(&self.gate_folder(project))).then(Default::default);
                if let Some((state, loop_id, proposal)) = row.or_else(lost) {
                    return Ok(Some(StoredGate { project: project.to_owned(), state, loop_id, proposal }));
                }
            }
            Ok(None)
        })
    }

    /// While the file is open, no other process or thread changes this project's gate.
    pub fn lock_gate(&self, project: &Path) -> Result<File> {
        let (gates, path) = (self.root.join("gates"), self.gate_folder(project).with_extension("lock"));
        let file = files::make_private(&gates).and_then(|()| File::create(&path));
        file.and_then(|file| waiting::lock(&file, "another command on this project's gate").map(|()| file))
            .at("lock", &path)
    }

    /// Arms a gate or, with a loop, locks it. That uses up its proposal.
    pub fn set_gate(&self, project: &Path, loop_id: Option<&str>) -> Result<()> {
        let sql = "INSERT INTO gates (project, state, loop) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE
                   SET state = ?2, loop = ?3, proposal = iif(?3 IS NULL, proposal, NULL)";
        let state = loop_id.map_or(StoredGate::ARMED, |_| StoredGate::LOCKED);
        self.write(Durability::Power, |db| db.execute(sql, (files::bytes(project), state, loop_id)))?;
        let scratch = self.gate_scratch(project);
        files::make_private(&scratch).at("make", &scratch)
    }

    pub fn set_proposal(&self, project: &Path, text: &str) -> Result<()> {
        let sql = "UPDATE gates SET proposal = ? WHERE project = ?";
        self.write(Durability::Power, |db| db.execute(sql, (text, files::bytes(project)))).map(drop)
    }

    pub fn remove_gate(&self, project: &Path) -> Result<()> {
        let folder = self.gate_folder(project);
        files::remove(&folder).at("remove", &folder)?;
        let sql = "DELETE FROM gates WHERE project = ?";
        self.write(Durability::Power, |db| db.execute(sql, [files::bytes(project)])).map(drop)
    }

    pub fn is_consumed(&self, id: RunId) -> Result<bool> {
        self.read(|db| db.prepare("SELECT 1 FROM consumed WHERE id = ?")?.exists([id.to_string()]))
    }
}
