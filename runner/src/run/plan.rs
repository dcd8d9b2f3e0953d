//! What one step's sandbox is to hold: its program, variables, grants and mounts.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use terrarium_policies::{Stage, Tools};
use terrarium_receipt::record::Tier;

use super::{Order, Step, phase::Launch};
use crate::{Context, Error, Result, base::files, host::workspace::Workspace, job::Places, spec::shell};
use terrarium_sandbox::{Access, Grant, Limits, Mount, Plan};

const PROMPT_FILE: &str = "prompt.md";

impl Launch<'_> {
    /// `fresh` is where the step's own folders are made, and `gateway` is the proxy's port.
    pub(super) fn plan(
        &self,
        step: Step,
        workspace: &Workspace<'_>,
        fresh: &Path,
        gateway: Option<u16>,
    ) -> Result<Plan> {
        let Order { job, ticket, .. } = self.order;
        let stage = step.stage();
        let folders = StepFolders::make(fresh, &job.setting.tools).at("make", fresh)?;
        let (places, grants, mounts) = self.view(stage, workspace, &folders, fresh)?;
        let places = Places { gateway, ..places };
        let mut env = job.environment(stage, &places);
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
            _ => job.command(stage).map(shell::proof_argv).unwrap_or_default(),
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
            shows_sockets: job.setting.policy.grants(stage).read.iter().any(|path| path.is_dir()),
            limits: Limits { memory: limits.memory, processes: limits.processes, disk: limits.disk },
            timeout: Duration::from_millis(timeout),
            grants,
            mounts,
        })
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
        let git = self.order.snapshot.git.as_ref();
        let mounted = self.sandbox.tier == Tier::Namespaces;
        // With mounts, the program sees a folder at a fixed place. Without, it sees it where it is.
        let seen =
            |inside: &str, outside: &Path| if mounted { PathBuf::from(inside) } else { outside.to_owned() };
        let fetched = self.scratch.join("fetched");
        let places = Places {
            gateway: None,
            fetched: seen("/run/terrarium/fetched", &fetched),
            workspace: workspace.path().to_owned(),
            home: seen("/run/terrarium/home", &folders.home),
            tmp: seen("/tmp", &folders.tmp),
            inbox: seen("/run/terrarium/bin", &folders.inbox),
        };
        // With its own binary, a child can run tasks in turn.
        let binary = std::env::current_exe().ok().filter(|binary| binary.exists());
        let binary = binary.map(|binary| (seen("/run/terrarium/terrarium", &binary), binary));
        if let Some((seen, _)) = &binary {
            symlink(seen, folders.inbox.join("terrarium")).cannot("link terrarium into the sandbox")?;
        }
        // Each entry has where the program sees it, where it is on the host, and the access.
        let mut shared = vec![
            (places.home.clone(), folders.home.clone(), Access::Write),
            (places.tmp.clone(), folders.tmp.clone(), Access::Write),
            (places.inbox.clone(), folders.inbox.clone(), Access::Read),
        ];
        if self.order.job.private_caches().next().is_some() {
            // Each step follows a setup of its own, so the proof gets nothing that the child left here.
            if matches!(stage, Stage::Setup) {
                files::remove(&fetched).and_then(|()| fs::create_dir(&fetched)).at("empty", &fetched)?;
            }
            shared.push((places.fetched.clone(), fetched, Access::Write));
        }
        shared.extend(binary.map(|(seen, binary)| (seen, binary, Access::Read)));
        let borrowed = git.into_iter().flat_map(|git| git.borrowed(workspace.hides()));
        shared.extend(borrowed.map(|(seen, path)| (seen, path, Access::Read)));

        let mut grants: Vec<_> =
            fs_access.grants().chain([Grant::new(&places.workspace, Access::Write)]).collect();
        grants.extend(shared.iter().map(|(seen, _, access)| Grant::new(seen, *access)));
        let mut mounts = Vec::new();
        if mounted {
            mounts.extend(shared.iter().map(|(seen, path, access)| Mount::bind(path, seen, *access)));
            mounts.extend(fs_access.mounts(&places.workspace));
            mounts.extend(workspace.mounts(fresh)?);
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
    fn make(fresh: &Path, tools: &Tools) -> io::Result<Self> {
        let [home, tmp, inbox] = ["home", "tmp", "bin"].map(|name| fresh.join(name));
        [fresh, &home, &tmp, &inbox].into_iter().try_for_each(fs::create_dir)?;
        tools.home_files.iter().try_for_each(|(name, text)| fs::write(home.join(name), text))?;
        for (name, target) in &tools.home_links {
            let link = home.join(name);
            link.parent().map_or(Ok(()), fs::create_dir_all)?;
            symlink(target, link)?;
        }
        Ok(Self { home, tmp, inbox })
    }
}
