//! Building the user's own tree once, so that no step has to compile what it has not changed.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use terrarium_policies::{Stage, Tools, test_runner};
use terrarium_receipt::{
    Digest, TreePath,
    record::{CacheKind, CacheRecord},
};

use super::{
    Attempt, go_includes,
    setup::Filling,
    setup_cache::{BESIDE, INSIDE},
};
use crate::{
    Result,
    base::{files, step::Step},
    content::{index::Fence, rules::Patterns},
    host::{
        cache::{self, Cache, Caches},
        workspace::{Beside, Carried},
    },
    run::phase::{Launch, Purpose, Stop},
};

const TARGET: &str = "target";

/// A toolchain whose tests can be built without being run.
struct Builder {
    kind: CacheKind,
    /// The file at the top of a project of its.
    manifest: &'static str,
    runners: &'static [&'static str],
    /// What is run where the proof's own call cannot be told.
    usual_call: &'static [&'static str],
    /// The argument that keeps the tests from running.
    only_build: &'static str,
}

const GO: Builder = Builder {
    kind: CacheKind::Go,
    manifest: "go.mod",
    runners: &["go"],
    usual_call: &["go", "test", "./..."],
    only_build: "-exec=true",
};

const CARGO: Builder = Builder {
    kind: CacheKind::Cargo,
    manifest: "Cargo.toml",
    runners: &["cargo", "nextest"],
    usual_call: &["cargo", "test"],
    only_build: "--no-run",
};

impl Builder {
    /// The command that builds what the first of the proof's `calls` of this toolchain does.
    fn command(&self, calls: &[Vec<String>]) -> Option<Vec<String>> {
        let is_own =
            |words: &[String]| test_runner::called_by(words).is_some_and(|it| self.runners.contains(&it));
        let parts =
            calls.iter().map(|call| call.split_at(call.iter().take_while(|word| word.contains('=')).count()));
        let (assignments, call) = parts.into_iter().find(|(_, call)| is_own(call))?;
        let is_plain = |word: &String| !word.contains(['$', '`', '*', '{']);
        let mut call: Vec<_> =
            call.iter().take_while(|word| *word != "--" && *word != "-args").cloned().collect();
        if call.first().is_none_or(|program| program != self.usual_call[0]) || !call.iter().all(is_plain) {
            call = self.usual_call.iter().map(|word| (*word).to_owned()).collect();
        }
        // cargo cannot build doctests without running them.
        call.retain(|word| word != "--doc");
        let assignments = assignments.iter().filter(|word| is_plain(word)).cloned();
        Some(
            ["env".to_owned()]
                .into_iter()
                .chain(assignments)
                .chain(call)
                .chain([self.only_build.to_owned()])
                .collect(),
        )
    }
}

#[derive(Serialize, Deserialize)]
struct Build {
    /// A build that came to nothing, or is too large, has none. It is not tried again on the same tree.
    has_files: bool,
    /// The mtime that every source had, if it began from the user's own, which was made at another path.
    source_date: Option<i128>,
    began: Fence,
}

/// The caches that every step of a run gets.
#[derive(Default)]
pub(super) struct BuildCaches {
    go: Option<Cache<Build>>,
    cargo: Option<Cache<Build>>,
    /// Where cargo builds, if a cache may be put there.
    target: Option<TreePath>,
}

impl BuildCaches {
    pub(super) fn path(&self) -> Option<&TreePath> {
        self.target.as_ref()
    }
}

fn usable(cache: Option<&Cache<Build>>) -> Option<&Cache<Build>> {
    cache.filter(|cache| cache.details.has_files && !cache.is_withdrawn())
}

impl Attempt<'_> {
    /// Finds the cache of each toolchain that the proof calls, and fills those that are not of the user's present tree.
    pub(super) fn find_build_caches(&mut self) -> Result<(), Stop> {
        self.builds = BuildCaches::default();
        let (job, snapshot) = (self.launch.order.job, self.launch.order.snapshot);
        let has_manifest = |builder: &Builder| snapshot.tree.entry(builder.manifest.as_bytes()).is_some();
        let is_wanted = (has_manifest(&GO) || has_manifest(&CARGO)) && !job.record.hidden_from_proof;
        let Some(proof) = job.command(Stage::Proof).filter(|_| is_wanted) else { return Ok(()) };
        let Some(caches) = self.workspace.caches() else { return Ok(()) };
        let calls =
            Tools::proof_files(proof, &snapshot.source).map(|found| found.test_calls).unwrap_or_default();

        let cargo = CARGO.command(&calls).filter(|_| has_manifest(&CARGO));
        if cargo.is_some() && self.wants_a_cached_target()? {
            self.builds.target = Some(TreePath::new(TARGET).map_err(crate::Error::from)?);
        }
        if let Some(command) = GO.command(&calls).filter(|_| has_manifest(&GO) && !self.has_own_go_cache()) {
            // Go names each result by all the Go that went into it, so the cache of any earlier tree is sound.
            let key = self.key_of_a_build(&command, None);
            self.builds.go = caches.find(key);
            if !self.is_of_the_snapshot(self.builds.go.as_ref()) && self.may_fill_a_cache() {
                self.builds.go = if self.has_go_that_includes_files()? {
                    self.go_without_a_cache(&caches, key)
                } else {
                    self.warm_up(&GO, &command, &caches, key)?
                };
            }
        }
        if let Some(command) = cargo.filter(|_| self.builds.target.is_some()) {
            // cargo goes by mtimes and runs build scripts, so its cache is of one tree at one path.
            let place = self.workspace.lasting_path().map(Path::to_owned);
            let key = self.key_of_a_build(&command, place.as_deref());
            self.builds.cargo = caches
                .find(key)
                .filter(|cache| self.is_of_the_snapshot(Some(cache)) && self.has_seen_what_is_carried(cache));
            if self.builds.cargo.is_none() && self.may_fill_a_cache() {
                self.builds.cargo = self.warm_up(&CARGO, &command, &caches, key)?;
            }
            if usable(self.builds.cargo.as_ref()).is_some() {
                self.carried.retain(|carried| carried.path.as_bytes() != TARGET.as_bytes());
            }
        }
        Ok(())
    }

    fn is_of_the_snapshot(&self, cache: Option<&Cache<Build>>) -> bool {
        cache.is_some_and(|cache| cache.record.tree == self.launch.order.snapshot.tree.digest())
    }

    /// A build script may have read any carried file.
    fn has_seen_what_is_carried(&self, cache: &Cache<Build>) -> bool {
        let source = &self.launch.order.snapshot.source;
        !self.carried_sources().any(|carried| carried.changed_since(source, cache.details.began))
    }

    /// The carried paths that are no builds.
    fn carried_sources(&self) -> impl Iterator<Item = &Carried> {
        self.carried.iter().filter(|carried| !carried.is_a_build())
    }

    fn has_go_that_includes_files(&self) -> Result<bool> {
        let snapshot = self.launch.order.snapshot;
        let carried = self.carried_sources().map(|carried| &carried.path);
        Ok(go_includes::are_in(&snapshot.tree, self.objects())?
            || go_includes::are_below(&snapshot.source, carried))
    }

    fn has_installed_go_that_includes_files(&self) -> Result<bool> {
        if self.launch.order.job.command(Stage::Setup).is_none() {
            return Ok(false);
        }
        let installed = self.workspace.paths_outside(&self.launch.order.snapshot.tree)?;
        Ok(go_includes::are_below(self.workspace.folder(), &installed))
    }

    /// Notes that this tree gets no Go cache, so that its files are not read again.
    fn go_without_a_cache(&self, caches: &Caches, key: Digest) -> Option<Cache<Build>> {
        let record =
            CacheRecord::new(CacheKind::Go, self.launch.order.snapshot.tree.digest(), self.result.run_id);
        let added = caches.add(
            (key, record),
            &Build { has_files: false, source_date: None, began: Fence::now() },
            0,
            |_| Ok(()),
        );
        added.ok().flatten()
    }

    fn has_own_go_cache(&self) -> bool {
        let policy = &self.launch.order.job.setting.policy;
        let mut stages = [Stage::Child, Stage::Proof].into_iter().map(|stage| policy.grants(stage));
        stages.any(|grants| {
            grants.set.contains_key("GOCACHE") || grants.pass.iter().any(|name| name == "GOCACHE")
        })
    }

    /// At the project's own path, the user's `target` serves as it is. One that is part of the work is left alone.
    fn wants_a_cached_target(&mut self) -> Result<bool> {
        let order = self.launch.order;
        let is_at_home = self.workspace.hides().is_some() && self.carried_target().is_some();
        let outputs = Patterns::new(&self.result.task.outputs)?;
        let probe = TreePath::new(format!("{TARGET}/debug"))?;
        let excluded = self.excluded();
        let is_work = order.snapshot.tree.node(TARGET.as_bytes()).is_some()
            || (!self.result.task.outputs.is_empty() && outputs.may_cover_below(TARGET.as_bytes()))
            || self.filter(&order.input, &outputs, &excluded).admits(&probe, &order.input, self.objects())?;
        Ok(!is_at_home && !is_work && self.workspace.lasting_path().is_some())
    }

    fn carried_target(&self) -> Option<&Carried> {
        self.carried.iter().find(|carried| carried.path.as_bytes() == TARGET.as_bytes())
    }

    fn key_of_a_build(&self, command: &[String], place: Option<&Path>) -> Digest {
        let (result, job) = (&*self.result, self.launch.order.job);
        let terms = json!([
            env!("CARGO_PKG_VERSION"),
            [command, format!("{place:?}"), result.task.setup, place.and(self.carried_target()).is_some()],
            [result.policy, result.sandbox, job.proof_variables()],
            self.carried_sources().map(|carried| &carried.path).collect::<Vec<_>>(),
        ]);
        Digest::of(terms.to_string())
    }

    /// Runs `command` on the user's own tree, and keeps what it has built, also if it fails half way.
    fn warm_up(
        &mut self,
        builder: &Builder,
        command: &[String],
        caches: &Caches,
        key: Digest,
    ) -> Result<Option<Cache<Build>>, Stop> {
        let launch = Launch { purpose: Purpose::WarmUp(command), ..self.launch };
        let snapshot = launch.order.snapshot;
        let shown = command[1..].join(" ");
        launch.observer.note(&format!("building your own tree once, for the steps to start from: {shown}"));
        files::let_the_clock_tick();
        let began = Fence::now();
        let source_date = self.carried_target().map(|_| began.0);
        let can_be_kept = match self.build(launch, builder, source_date) {
            Err(Stop::SetupFailed(_) | Stop::CouldNotStart(_)) => return Ok(None),
            built => built?,
        };
        self.stop_if_decided()?;

        let workspace = &self.workspace;
        let is_go = builder.kind == CacheKind::Go;
        // A build that the user began meanwhile may be of other sources.
        let is_mixed = self.carried_target().is_some_and(|it| it.changed_since(&snapshot.source, began));
        if !is_go && is_mixed {
            return Ok(None);
        }
        let is_a_folder = |path: &&TreePath| {
            workspace
                .folder()
                .join(files::path(path.as_bytes()))
                .symlink_metadata()
                .is_ok_and(|it| it.is_dir())
        };
        let paths = Vec::from_iter(self.builds.path().filter(|_| !is_go).filter(is_a_folder).cloned());
        let bytes = workspace.size_of(&paths, is_go.then_some(Beside::GoCache));
        let has_files = can_be_kept && (1..=caches.room).contains(&bytes);
        let save = |folder: &Path| match &paths[..] {
            _ if !has_files => Ok(()),
            [target] => workspace.save(target, &folder.join(INSIDE)),
            // Go renews the mtime of each old file that it reads, which would then have to be copied again.
            _ => workspace.save_beside(
                Beside::GoCache,
                &folder.join(BESIDE),
                Some(files::now() + 2 * cache::LIFETIME),
            ),
        };
        let bytes = if has_files { bytes } else { 0 };
        self.objects().count_added(bytes);
        let record = CacheRecord::new(builder.kind, snapshot.tree.digest(), self.result.run_id);
        let added = caches.add((key, record), &Build { has_files, source_date, began }, bytes, save);
        Ok(added.inspect_err(|error| tracing::warn!("a build could not be kept: {error}")).ok().flatten())
    }

    /// Says whether the build ended by itself, and whether what is kept of it can be relied on.
    fn build(
        &mut self,
        launch: Launch<'_>,
        builder: &Builder,
        source_date: Option<i128>,
    ) -> Result<bool, Stop> {
        let tree = &launch.order.snapshot.tree;
        let launcher = launch.start(Step::Proof)?;
        self.workspace.show_history(true);
        self.workspace.take_away_folders();
        let mut carried = self.carried.clone();
        if builder.kind == CacheKind::Go {
            carried.retain(|carried| !carried.is_a_build());
            let earlier = usable(self.builds.go.as_ref()).map(|cache| cache.original(BESIDE));
            if !self.workspace.provide(Beside::GoCache, earlier.as_ref())? {
                self.workspace.provide(Beside::GoCache, None)?;
            }
            self.builds.go = None;
        }
        for target in carried.iter_mut().filter(|carried| Some(&carried.path) == self.builds.path()) {
            *target = target.clone().with_source_date(source_date);
        }
        let filling = Filling { launch, step: Step::Proof, tree, carried: &carried, is_the_users_tree: true };
        while self.fill_and_set_up(&filling)?.is_none() {}
        files::let_the_clock_tick();
        let filled = Fence::now();
        let ran = launch.run(launcher, Step::Proof, (&self.workspace, tree), None, || Ok(()))?;
        self.has_started = true;
        let has_ended = ran.exceeded.is_none() && ran.phase.exit_code.is_some() && !ran.phase.timed_out;
        let is_unsound = if builder.kind == CacheKind::Go {
            self.has_installed_go_that_includes_files()?
        } else {
            // A build script that has written beside the sources would not be run again.
            self.workspace.has_written_outside(&[TARGET, "Cargo.lock", ".git"], filled)
        };
        Ok(has_ended && !is_unsound)
    }

    /// Gives the next step its copy of each cache beside the workspace. Gives what it carries, and the caches that it will see.
    ///
    /// A step that `conceals` the hidden files gets no build, which could hold their text.
    pub(super) fn provide_builds(
        &mut self,
        launch: Launch<'_>,
        conceals: bool,
    ) -> Result<(Vec<Carried>, Vec<CacheRecord>)> {
        let mut carried = self.carried.clone();
        carried.retain(|carried| !(conceals && carried.is_a_build()));
        let mut records = Vec::new();
        self.workspace.take_away_folders();
        if conceals || matches!(launch.purpose, Purpose::Screen) {
            return Ok((carried, records));
        }
        if let Some(cache) = usable(self.builds.go.as_ref()) {
            if self.workspace.provide(Beside::GoCache, Some(&cache.original(BESIDE)))? {
                records.push(cache.record.clone());
            } else {
                self.workspace.take_away_folders();
            }
        }
        if let Some((cache, path)) = usable(self.builds.cargo.as_ref()).zip(self.builds.path()) {
            let built = Carried::built(path.clone(), cache.original(INSIDE));
            carried.push(built.with_source_date(cache.details.source_date));
            records.push(cache.record.clone());
        }
        Ok((carried, records))
    }

    /// The paths that hold a build of the project, in any step.
    pub(super) fn build_paths(&self) -> Vec<&TreePath> {
        let mut paths: Vec<_> = self.carried.iter().filter(|it| it.is_a_build()).map(|it| &it.path).collect();
        terrarium_policies::add_new(&mut paths, self.builds.path());
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warm_up_builds_what_the_proof_tests_and_runs_no_test() {
        let cases = [
            (
                &GO,
                "CGO_ENABLED=0 go test -race ./pkg -args -x",
                Some("CGO_ENABLED=0 go test -race ./pkg -exec=true"),
            ),
            (&GO, "go test -exec=./mine $PACKAGES", Some("go test ./... -exec=true")),
            (&GO, "gotestsum --junitfile out.xml", Some("go test ./... -exec=true")),
            (&GO, "cargo test", None),
            (&CARGO, "A=$B cargo test --workspace -- --nocapture", Some("cargo test --workspace --no-run")),
            (&CARGO, "cargo test --doc", Some("cargo test --no-run")),
            (&CARGO, "cargo nextest run", Some("cargo nextest run --no-run")),
        ];
        for (builder, call, expected) in cases {
            let command = builder.command(&[call.split(' ').map(str::to_owned).collect()]);
            assert_eq!(command.map(|words| words[1..].join(" ")).as_deref(), expected, "{call}");
        }
    }
}
