//! What one step's sandbox is to hold: its program, variables, grants and mounts.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use terrarium_policies::{Stage, Tools};
use terrarium_receipt::record::{Command, Tier};

use super::{
    Order, Step, editable,
    phase::{Launch, Purpose, REPORTS},
};
use crate::{
    Context, Error, Result,
    host::{
        account,
        workspace::{Beside, Workspace},
    },
    job::Places,
    proof::{
        commands,
        hooks::{self, Canaries, Hooks},
    },
    spec::{shell, task::TestTerms},
};
use terrarium_sandbox::{Access, Grant, Limits, Mount, Plan};

const PROMPT_FILE: &str = "prompt.md";

impl Launch<'_> {
    /// `fresh` is where the step's own folders are made, `tmp` is its TMPDIR on the host, and `gateway` is the proxy's port.
    pub(super) fn plan(
        &self,
        step: Step,
        workspace: &Workspace<'_>,
        fresh: &Path,
        tmp: &Path,
        gateway: Option<u16>,
    ) -> Result<Plan> {
        let Order { job, ticket, .. } = self.order;
        let stage = step.stage();
        let folders = StepFolders::make(fresh, tmp, &job.setting.tools).at("make", fresh)?;
        let (places, mut grants, mut mounts) = self.view(stage, workspace, &folders, fresh)?;
        let places = Places { gateway, ..places };
        let mut env = job.environment(stage, &places);
        editable::relocate(job, &places, &mut env).cannot("install a Python hook")?;
        let warm_up = if let Purpose::WarmUp(words) = self.purpose { Some(words) } else { None };
        if stage == Stage::Proof && job.record.junit.is_empty() && warm_up.is_none() {
            for (seen, path, access) in
                self.install_hooks(workspace, fresh, &mut env).cannot("install the test hooks")?
            {
                grants.push(Grant::new(&seen, access));
                mounts.extend(self.is_mounted().then(|| Mount::bind(path, seen, access)));
            }
        }
        let mut stdin = PathBuf::from("/dev/null");
        let argv = match (stage, &job.child) {
            (Stage::Child, Some(child)) => {
                let prompt = self.order.prompt();
                let prompt_file = places.inbox.join(PROMPT_FILE);
                fs::write(folders.inbox.join(PROMPT_FILE), &prompt).cannot("write the prompt")?;
                env.extend(self.child_variables(&prompt_file));
                let (argv, has_prompt) = child.argv(&prompt, job.record.model.as_deref());
                if child.is_agent && !has_prompt {
                    stdin = prompt_file;
                }
                argv
            }
            (Stage::Setup, _) => job.command(stage).map(shell::argv).unwrap_or_default(),
            _ => match warm_up {
                Some(words) => words.to_vec(),
                None => job.command(stage).map(shell::proof_argv).unwrap_or_default(),
            },
        };
        let Some((program, arguments)) = argv.split_first() else {
            return Err(Error::host(format!("the {} has no program", step.name())));
        };
        let timeout =
            if matches!(stage, Stage::Proof) { job.record.proof_timeout_ms } else { job.record.timeout_ms };
        let limits = job.setting.policy.limits;
        Ok(Plan {
            confinement: self.sandbox.confinement(),
            argv: [job.relocate(program, &places.workspace)]
                .into_iter()
                .chain(arguments.iter().map(Into::into))
                .collect(),
            env: env.into_iter().collect(),
            cwd: places.workspace.into(),
            stdin: stdin.into(),
            on_terminal: false,
            staging: self.runner.store.staging().into(),
            hold: Some(self.runner.store.run_folder(ticket.run_id).into()),
            network: job.network(stage),
            gateway_port: gateway,
            forwarded_ports: job.setting.policy.grants(stage).forward,
            shows_sockets: job.setting.policy.grants(stage).read.iter().any(|path| path.is_dir()),
            traces: self.traces,
            limits: Limits { memory: limits.memory, processes: limits.processes, disk: limits.disk },
            timeout: Duration::from_millis(timeout),
            grants,
            mounts,
        })
    }

    /// Makes the folders of the test runners' hooks and reports. Gives each as [`view`](Self::view) lists them.
    fn install_hooks(
        &self,
        workspace: &Workspace<'_>,
        fresh: &Path,
        env: &mut BTreeMap<OsString, OsString>,
    ) -> io::Result<[(PathBuf, PathBuf, Access); 2]> {
        let job = self.order.job;
        let (folder, reports) = (fresh.join("hooks"), fresh.join(REPORTS));
        fs::create_dir(&folder)?;
        fs::create_dir(&reports)?;
        let seen_folder = self.seen("/run/terrarium/hooks", &folder);
        let seen_reports = self.seen("/run/terrarium/reports", &reports);
        let binary = self.binary().map(|(seen, _)| seen);
        let hooks = Hooks {
            folder: &seen_folder,
            reports: &seen_reports,
            workspace: workspace.path(),
            binary: binary.as_deref(),
            is_thorough: TestTerms::of(&job.record).needs_a_ledger(),
            is_shell: matches!(job.record.proof, Some(Command::Shell(_))),
            wraps_cargo: !self.has_own_cargo_runner(env),
            loads_into_node: !job.record.proof.as_ref().is_some_and(commands::restricts_node),
            canaries: if let Purpose::Trial(_, canaries) = self.purpose {
                canaries
            } else {
                &Canaries::default()
            },
        };
        let users_path = job.host.var("PATH").unwrap_or_default();
        let is_installed =
            |name: &str| std::env::split_paths(users_path).any(|entry| entry.join(name).is_file());
        hooks.install(&folder, env, is_installed)?;
        Ok([(seen_folder, folder, Access::Read), (seen_reports, reports, Access::Write)])
    }

    /// Whether the project, the user or Miri starts cargo's test programs in a way of their own.
    fn has_own_cargo_runner(&self, env: &BTreeMap<OsString, OsString>) -> bool {
        let Order { job, input, .. } = self.order;
        let read = |name: &str| {
            let entry = input.entry(format!(".cargo/{name}").as_bytes());
            let own = entry.and_then(|entry| self.runner.store.objects().read(entry.digest).ok());
            let home = env.get(std::ffi::OsStr::new("CARGO_HOME"));
            own.into_iter().chain(home.and_then(|home| fs::read(Path::new(home).join(name)).ok()))
        };
        let mut configs = ["config.toml", "config"].into_iter().flat_map(read);
        job.record.proof.as_ref().is_some_and(|proof| proof.to_string().contains("miri"))
            || configs.any(|config| hooks::has_own_cargo_runner(&String::from_utf8_lossy(&config)))
    }

    fn is_mounted(&self) -> bool {
        self.sandbox.tier == Tier::Namespaces
    }

    /// With mounts, the program sees a folder at a fixed place. Without, it sees it where it is.
    fn seen(&self, inside: &str, outside: &Path) -> PathBuf {
        if self.is_mounted() { PathBuf::from(inside) } else { outside.to_owned() }
    }

    /// Where the program sees terrarium's own binary, and where that is.
    pub(super) fn binary(&self) -> Option<(PathBuf, PathBuf)> {
        let binary = std::env::current_exe().ok().filter(|binary| binary.exists())?;
        Some((self.seen("/run/terrarium/terrarium", &binary), binary))
    }

    /// The variables that only the child gets: its ticket, its prompt, and what the order adds.
    fn child_variables(&self, prompt_file: &Path) -> Vec<(OsString, OsString)> {
        let Order { job, ticket, env, .. } = self.order;
        let variables: [(&str, Option<OsString>); 6] = [
            ("TERRARIUM_RUN_ID", Some(ticket.run_id.to_string().into())),
            ("TERRARIUM_TASK_FINGERPRINT", Some(ticket.task_fingerprint.to_string().into())),
            ("TERRARIUM_NONCE", Some(ticket.nonce.as_str().into())),
            ("TERRARIUM_PROMPT_FILE", Some(prompt_file.into())),
            ("TERRARIUM_MODEL", job.record.model.clone().map(Into::into)),
            ("TERRARIUM_MAX_TURNS", job.record.max_turns.map(|turns| turns.to_string().into())),
        ];
        let set = variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        set.chain(env.iter().cloned()).collect()
    }

    /// Where the program finds things, what it may touch, and what is mounted to make that so.
    fn view(
        &self,
        stage: Stage,
        workspace: &Workspace<'_>,
        folders: &StepFolders,
        fresh: &Path,
    ) -> Result<(Places, Vec<Grant>, Vec<Mount>)> {
        let fs_access = self.order.job.fs_access(stage);
        let git = if workspace.has_history() { self.order.snapshot.git.as_ref() } else { None };
        let place_of = |beside: Beside| {
            let folder = workspace.beside(beside)?;
            Some((self.seen(&format!("/run/terrarium/{}", beside.name()), &folder), folder))
        };
        let fetched = place_of(Beside::Fetched);
        // A warm-up's setup runs the project's own code, which must not reach a cache that other trees are built with.
        let go_cache = place_of(Beside::GoCache).filter(|_| stage != Stage::Setup);
        let places = Places {
            gateway: None,
            fetched: fetched.as_ref().map(|(seen, _)| seen.clone()),
            go_cache: go_cache.as_ref().map(|(seen, _)| seen.clone()),
            workspace: workspace.path().to_owned(),
            home: self.seen("/run/terrarium/home", &folders.home),
            tmp: self.seen("/tmp", &folders.tmp),
            inbox: self.seen("/run/terrarium/bin", &folders.inbox),
        };
        // With its own binary, a child can run tasks in turn.
        let binary = self.binary();
        if let Some((seen, _)) = &binary {
            symlink(seen, folders.inbox.join("terrarium")).cannot("link terrarium into the sandbox")?;
        }
        // Each entry has where the program sees it, where it is on the host, and the access.
        let mut shared = vec![
            (places.home.clone(), folders.home.clone(), Access::Write),
            (places.tmp.clone(), folders.tmp.clone(), Access::Write),
            (places.inbox.clone(), folders.inbox.clone(), Access::Read),
        ];
        shared
            .extend(fetched.into_iter().chain(go_cache).map(|(seen, folder)| (seen, folder, Access::Write)));
        shared.extend(binary.map(|(seen, binary)| (seen, binary, Access::Read)));
        let borrowed = git.into_iter().flat_map(|git| git.borrowed(workspace.hides()));
        shared.extend(borrowed.map(|(seen, path)| (seen, path, Access::Read)));

        let mut grants: Vec<_> =
            fs_access.grants().chain([Grant::new(&places.workspace, Access::Write)]).collect();
        grants.extend(shared.iter().map(|(seen, _, access)| Grant::new(seen, *access)));
        let mut mounts = Vec::new();
        if self.is_mounted() {
            mounts.extend(shared.iter().map(|(seen, path, access)| Mount::bind(path, seen, *access)));
            mounts.extend(fs_access.mounts(&places.workspace));
            mounts.extend(workspace.mounts(fresh)?);
            // Some programs ask this file for the home folder, and not `HOME`.
            if let Some(text) = account::passwd_with_home(&places.home) {
                let file = fresh.join("passwd");
                fs::write(&file, text).at("write", &file)?;
                mounts.push(Mount::bind(file, account::PASSWD, Access::Read));
            }
        }
        Ok((places, grants, mounts))
    }
}

/// A step's own folders, as the host sees them.
struct StepFolders {
    home: PathBuf,
    tmp: PathBuf,
    /// This holds the prompt and a link to terrarium, and the step may only read it.
    inbox: PathBuf,
}

impl StepFolders {
    fn make(fresh: &Path, tmp: &Path, tools: &Tools) -> io::Result<Self> {
        let [home, inbox] = ["home", "bin"].map(|name| fresh.join(name));
        [fresh, &home, &inbox].into_iter().try_for_each(fs::create_dir)?;
        fs::create_dir_all(tmp)?;
        tools.home_files.iter().try_for_each(|(name, text)| fs::write(home.join(name), text))?;
        for (name, target) in &tools.home_links {
            let link = home.join(name);
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            symlink(target, link)?;
        }
        Ok(Self { home, tmp: tmp.to_owned(), inbox })
    }
}
