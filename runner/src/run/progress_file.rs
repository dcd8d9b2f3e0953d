//! How far a run has come, noted on disk in case its runner dies.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, RunId, RunResult, Tree, TreePath};

use crate::{
    Error,
    base::{
        files,
        log::OrLog,
        typed_error::{TypedContext, TypedResult},
    },
    content::rules::Patterns,
    host::{
        git::undo_conversions,
        snapshot::OuterRules,
        workspace::{self, Filter, Found, Scanned, Workspace},
    },
    proof::hidden::Hidden,
    spec::agent::Secrets,
    store::Store,
};

/// How to read the change set out of a workspace in which the child was running.
#[derive(Serialize, Deserialize)]
pub(super) struct Salvage {
    folder: OsString,
    /// The tree below it, if it is the upper folder of an overlay.
    #[serde(default)]
    lower: Option<Digest>,
    rules: Vec<u8>,
    excluded: Vec<TreePath>,
}

impl Salvage {
    pub(super) fn of(workspace: &Workspace<'_>, rules: &OuterRules, excluded: Vec<TreePath>) -> Self {
        Self {
            folder: workspace.folder().into(),
            lower: workspace.found().lower.map(Tree::digest),
            rules: postcard::to_stdvec(rules).unwrap_or_default(),
            excluded,
        }
    }

    /// The run's own folder, which this process would take to be `usual`. The runner's `TMPDIR` may have been another.
    pub(super) fn scratch(&self, usual: PathBuf) -> PathBuf {
        let own = Path::new(&self.folder).ancestors().find(|above| above.file_name() == usual.file_name());
        own.map_or(usual, Path::to_owned)
    }

    /// Where the child's files are.
    pub(super) fn folder(&self) -> &Path {
        self.folder.as_ref()
    }

    /// Whether the workspace has been deleted. Once the run's own folder is gone, another run may have had its kept copy.
    pub(super) fn is_gone(&self, scratch: &Path) -> TypedResult<bool> {
        let exists = |folder: &Path| folder.try_exists().at("find", folder);
        Ok(!exists(scratch)? || !exists(self.folder.as_ref())?)
    }

    /// Stores the child's changes, and puts them in `result`. If only a part is kept, it says why.
    pub(super) fn recover(
        &self,
        result: &mut RunResult,
        store: &Store,
        host: &Host,
    ) -> TypedResult<Option<String>> {
        let objects = store.objects();
        let input = objects.tree(result.input.tree)?;
        let filter = Filter {
            input: &input,
            rules: Some(&postcard::from_bytes(&self.rules).map_err(Error::host)?),
            outputs: &Patterns::new(&result.task.outputs)?,
            excluded: &self.excluded,
            most_bytes: result.policy.limits.disk,
        };
        let lower = self.lower.map(|lower| objects.tree(lower)).transpose()?;
        let found = Found { root: Path::new(&self.folder), known: None, lower: lower.as_ref() };
        let Scanned { tree: mut output, cut: mut why_cut, .. } =
            workspace::scan_what_fits(found, &filter, objects)?;
        Hidden::of(&result.task, &input, objects)?.restore(&mut output, &input);
        // The project may be gone by now, and the work is saved all the same.
        if let Some(run) = store.run(result.run_id)? {
            undo_conversions(&run.source, [&input; 2], &mut output, objects)
                .or_log("look for git's own rewrites");
        }
        if let Some(leak) = Secrets::named(&result.secrets, host).take_out(&input, &mut output, objects)? {
            why_cut = Some(leak.detail);
        }
        if let Some((part, why)) = workspace::cut_to_fit(&input, &output)? {
            output = part;
            why_cut.get_or_insert(why);
        }
        objects.put_manifests(&output, Some(&input))?;
        result.set_changes(input.diff(&output), output.digest());
        Ok(why_cut)
    }
}

/// Adds a line with the result so far, and with how to recover the work if a child is about to run.
///
/// The file is appended to, because replacing it would make ext4 write it out.
pub(super) fn save(store: &Store, result: &RunResult, salvage: Option<Salvage>) -> TypedResult<()> {
    let lower =
        salvage.as_ref().and_then(|salvage| salvage.lower).filter(|lower| *lower != result.input.tree);
    if !result.changes.is_empty() || lower.is_some() {
        store.keep_work(result, lower)?;
    }
    let json = serde_json::to_vec(&(result, salvage)).cannot("encode the run")?;
    let path = store.progress_path(result.run_id);
    let mut file = File::options().create(true).append(true).mode(0o600).open(&path).at("write", &path)?;
    file.write_all(&[b"\n", &json[..]].concat()).at("write", &path)
}

/// The last line that was written whole.
pub(super) fn load(store: &Store, id: RunId) -> TypedResult<Option<(RunResult, Option<Salvage>)>> {
    let path = store.progress_path(id);
    let lines = files::if_there(fs::read(&path)).at("read", &path)?.unwrap_or_default();
    Ok(lines.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok()))
}

pub(super) fn remove(store: &Store, id: RunId) {
    files::remove(&store.progress_path(id)).or_log("remove a run's progress file");
    super::usage_file::remove(store, id);
}
