//! Keeping what `setup` installed on the user's own tree, for every later step on which it would do the same.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use terrarium_policies::Stage;
use terrarium_receipt::{
    Digest, TreePath,
    record::{CacheKind, CacheRecord},
};
use terrarium_sandbox::{Brokering, Trace, Use};

use super::{Attempt, setup::Filling};
use crate::{
    Result,
    base::{files, log::OrLog},
    content::index::Fence,
    host::{
        cache::{Cache, Caches},
        workspace::{Beside, Carried, ROOM_FOR_DATES, Workspace},
    },
    run::{
        phase::{Purpose, Stop},
        setup_inputs::{Beginning, SetupInputs},
    },
};

/// The folders of a cache: what lies in the workspace, and what lies beside it.
pub(super) const INSIDE: &str = "inside";
pub(super) const BESIDE: &str = "beside";
/// cargo writes these in `target` whatever it is asked to do, and they hold nothing of a build.
const NO_BUILD: [&str; 2] = [".rustc_info.json", "CACHEDIR.TAG"];

#[derive(Serialize, Deserialize)]
pub(super) struct SetupResult {
    inputs: SetupInputs,
    /// When the setup began. The result holds only while no carried path, other than a build, has changed since.
    began: Fence,
    /// There are none if its result cannot be kept. It is then not traced again while its inputs are the same.
    outputs: Option<Outputs>,
}

#[derive(Serialize, Deserialize)]
struct Outputs {
    /// The ignored paths that the cache holds.
    paths: Vec<TreePath>,
    /// The carried paths that the setup changed or removed.
    replaced: Vec<TreePath>,
}

/// What the cache has to say about one step's setup.
pub(super) enum Lookup {
    Hit(Cache<SetupResult>),
    /// It has to be run, and its result can be kept under this key.
    Record(Caches, Digest),
    /// It has to be run.
    Run,
}

/// A run of the setup whose result is to be kept.
pub(super) struct Recording {
    caches: Caches,
    key: Digest,
    /// The times before and after the workspace was filled.
    began: Fence,
    filled: Fence,
    git: BTreeMap<PathBuf, Vec<u8>>,
}

impl Lookup {
    pub(super) fn hit(&self) -> Option<&Cache<SetupResult>> {
        if let Self::Hit(cache) = self { Some(cache) } else { None }
    }

    /// This is called before the workspace is filled.
    pub(super) fn begin_recording(self) -> Option<Recording> {
        let Self::Record(caches, key) = self else { return None };
        let began = Fence(jiff::Timestamp::now().as_nanosecond());
        Some(Recording { caches, key, began, filled: began, git: BTreeMap::new() })
    }
}

impl Recording {
    /// This is called once the `workspace` has been filled.
    pub(super) fn of(self, workspace: &Workspace<'_>) -> Self {
        files::wait_until(self.began.0 + ROOM_FOR_DATES);
        files::let_the_clock_tick();
        Self { filled: Fence::now(), git: git_files(workspace), ..self }
    }
}

impl Attempt<'_> {
    pub(super) fn look_up_the_setup(&mut self, filling: &Filling<'_>) -> Lookup {
        let Some((caches, key)) = self.key_of_the_setup(filling) else { return Lookup::Run };
        let source = &self.launch.order.snapshot.source;
        let still_holds = |cache: &Cache<SetupResult>| {
            let SetupResult { inputs, began, .. } = &cache.details;
            let mut carried = filling.carried.iter().filter(|carried| !carried.is_a_build());
            inputs.are_the_same_in(self.beginning(filling))
                && !carried.any(|it| it.changed_since(source, *began))
        };
        match caches.find(key).filter(still_holds) {
            Some(cache) if cache.details.outputs.is_some() => Lookup::Hit(cache),
            None if filling.is_the_users_tree && self.may_fill_a_cache() && can_trace() => {
                Lookup::Record(caches, key)
            }
            _ => Lookup::Run,
        }
    }

    /// The digest of all that the setup depends on, besides the files that it uses. There is none if it must always be run.
    fn key_of_the_setup(&mut self, filling: &Filling<'_>) -> Option<(Caches, Digest)> {
        let (job, snapshot) = (filling.launch.order.job, filling.launch.order.snapshot);
        let setup = job.command(Stage::Setup)?;
        let grants = job.setting.policy.grants(Stage::Setup);
        // With one of these, its purpose may be to prepare something outside, such as a database.
        if !grants.write.is_empty() || !grants.forward.is_empty() || grants.host_network {
            return None;
        }
        let caches = self.workspace.caches()?;
        let place = format!("{:?}", self.workspace.lasting_path()?);
        let carried = filling.carried.iter().filter(|it| !it.is_a_build()).map(|it| &it.path);
        let terms = json!([
            env!("CARGO_PKG_VERSION"),
            setup,
            [place, format!("{:?}", snapshot.excluded)],
            [self.result.policy, self.result.sandbox, job.proof_variables()],
            [carried.collect::<Vec<_>>(), self.build_paths()],
            [snapshot.git.is_some(), self.workspace.has_history()],
            job.record.outputs,
            Digest::of(postcard::to_stdvec(&snapshot.rules).ok()?),
        ]);
        Some((caches, Digest::of(terms.to_string())))
    }

    fn beginning<'f>(&self, filling: &Filling<'f>) -> Beginning<'f> {
        let history = filling.launch.order.snapshot.git.as_ref().filter(|_| self.workspace.has_history());
        Beginning { tree: filling.tree, history }
    }

    pub(super) fn may_fill_a_cache(&self) -> bool {
        self.launch.order.snapshot.may_fill_a_cache(&self.launch.runner.store)
    }

    /// Fills the workspace as the setup would have left it. Gives `None` if a cache was damaged, and has been withdrawn.
    pub(super) fn fill_from_the_cache(
        &mut self,
        filling: &Filling<'_>,
        cache: &Cache<SetupResult>,
    ) -> Result<Option<CacheRecord>, Stop> {
        let mut carried = filling.carried.to_vec();
        if let Some(Outputs { paths, replaced }) = &cache.details.outputs {
            carried.retain(|carried| !replaced.contains(&carried.path));
            carried.extend(paths.iter().map(|path| Carried::installed(path.clone(), cache.original(INSIDE))));
        }
        let mut is_intact = self.fill(filling.tree, &carried, cache.details.began)?.is_some();
        if filling.launch.order.job.private_caches().next().is_some() {
            is_intact &= self.workspace.provide(Beside::Fetched, Some(&cache.original(BESIDE)))?;
        }
        if !is_intact {
            return Ok(None);
        }
        if let Some(outputs) = cache.details.outputs.as_ref().filter(|outputs| !outputs.paths.is_empty()) {
            // A build goes by the true dates.
            let has_a_build = carried.iter().any(Carried::is_a_build)
                || matches!(filling.launch.purpose, Purpose::WarmUp(_));
            self.workspace.date_as_after_a_setup(
                filling.tree,
                (&outputs.paths, cache.details.began),
                has_a_build,
            )?;
        }
        let filled_by = cache.record.filled_by;
        let is_news = filled_by != self.result.run_id && !self.has_started;
        if is_news && matches!(filling.launch.purpose, Purpose::Own) {
            let note =
                format!("nothing that the setup reads has changed, so its result is taken from {filled_by}");
            filling.launch.observer.note(&note);
        }
        Ok(Some(cache.record.clone()))
    }

    /// A result that cannot be kept only costs the next step some time.
    pub(super) fn keep_the_setup(&self, filling: &Filling<'_>, recording: Recording, trace: &Trace) {
        self.try_to_keep(filling, &recording, trace).or_log("keep the result of the setup");
    }

    fn try_to_keep(&self, filling: &Filling<'_>, recording: &Recording, trace: &Trace) -> Result<()> {
        let (order, workspace) = (filling.launch.order, &self.workspace);
        let granted = order.job.fs_access(Stage::Setup);
        let inputs = SetupInputs::of(trace, workspace.path(), self.beginning(filling), granted);
        let was_read =
            |it: &&Carried| !it.is_a_build() && uses(trace, workspace.path(), &it.path).next().is_some();
        let read: Vec<_> = filling.carried.iter().filter(was_read).map(|it| it.path.clone()).collect();

        let mut outputs = None;
        if self.depends_only_on(&inputs, recording, trace) {
            let is_changed = |path: &&TreePath| workspace.has_written_to(path, recording.filled);
            let replaced: Vec<_> = read.iter().filter(is_changed).cloned().collect();
            let paths = self.left_by_the_setup(filling, &replaced)?;
            outputs =
                paths.filter(|paths| !workspace.holds_a_pipe(paths)).map(|paths| Outputs { paths, replaced });
        }
        let fetched = workspace.beside(Beside::Fetched).map(|_| Beside::Fetched);
        let size = |outputs: &Outputs| workspace.size_of(&outputs.paths, fetched);
        let bytes = outputs.as_ref().map(size).filter(|bytes| *bytes <= recording.caches.room);
        let result = SetupResult { inputs, began: recording.began, outputs: bytes.and(outputs) };

        let record = CacheRecord::new(CacheKind::Setup, order.snapshot.tree.digest(), self.result.run_id);
        let save = |folder: &Path| {
            let Some(outputs) = &result.outputs else { return Ok(()) };
            outputs.paths.iter().try_for_each(|path| workspace.save(path, &folder.join(INSIDE)))?;
            fetched.map_or(Ok(()), |fetched| workspace.save_beside(fetched, &folder.join(BESIDE), None))
        };
        self.objects().count_added(bytes.unwrap_or(0));
        recording.caches.add((recording.key, record), &result, bytes.unwrap_or(0), save).map(drop)
    }

    /// Whether the setup has read no build and no nested repository, and has left `.git` as it was.
    fn depends_only_on(&self, inputs: &SetupInputs, recording: &Recording, trace: &Trace) -> bool {
        let workspace = &self.workspace;
        let reads_the_build = |path: &TreePath| {
            let is_harmless = |(below, how): (&Path, Use)| {
                (below == Path::new("") && how == Use::Looked) || NO_BUILD.map(Path::new).contains(&below)
            };
            !uses(trace, workspace.path(), path).all(is_harmless)
        };
        !self.build_paths().into_iter().any(reads_the_build)
            && !inputs.nested_repositories().any(|path| workspace.folder().join(path).exists())
            && git_files(workspace) == recording.git
    }

    /// The ignored paths that are the setup's doing. There are none if it wrote beside a carried path, in a folder of neither.
    fn left_by_the_setup(
        &self,
        filling: &Filling<'_>,
        replaced: &[TreePath],
    ) -> Result<Option<Vec<TreePath>>> {
        let mut staying: Vec<_> =
            filling.carried.iter().map(|it| &it.path).chain(self.build_paths()).collect();
        staying.retain(|path| !replaced.contains(path));
        let mut paths = self.workspace.paths_outside(filling.tree)?;
        paths.retain(|path| !staying.contains(&path));
        let holds_a_carried_path =
            |path: &TreePath| filling.carried.iter().any(|it| it.path != *path && it.lies_in(path));
        Ok((!paths.iter().any(holds_a_carried_path)).then_some(paths))
    }
}

fn can_trace() -> bool {
    terrarium_sandbox::brokering() == Brokering::On
}

/// Each use at or below `path` in the workspace at `root`, with the rest of the way to it.
fn uses<'t>(trace: &'t Trace, root: &Path, path: &TreePath) -> impl Iterator<Item = (&'t Path, Use)> {
    let top = root.join(files::path(path.as_bytes()));
    trace.iter().filter_map(move |(used, how)| Some((Path::new(used).strip_prefix(&top).ok()?, *how)))
}

/// What the workspace's `.git` holds, as far as a later step could tell. git's hooks are for commits, and are left out.
fn git_files(workspace: &Workspace<'_>) -> BTreeMap<PathBuf, Vec<u8>> {
    const LARGEST: u64 = 64 << 20;
    let top = workspace.folder().join(".git");
    let mut found = BTreeMap::new();
    let mut pending = vec![top.clone()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if ["objects", "hooks"].iter().any(|name| path == top.join(name)) {
            continue;
        }
        if metadata.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        } else {
            let text = if metadata.is_file() {
                files::read_bounded(&path, LARGEST).unwrap_or_default()
            } else {
                Vec::new()
            };
            let lines = text.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"\thooksPath"));
            found.insert(path, lines.collect::<Vec<_>>().join(&b'\n'));
        }
    }
    found
}
