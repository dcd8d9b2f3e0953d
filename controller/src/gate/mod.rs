//! Gate mode: a loop whose worker is the user's own agent.
//!
//! A project's gate goes from `off` to `armed`, `driving` and `gated`. Its lock and its checks are
//! those of an ordinary [`Loop`] that nothing drives. Every method reads the state afresh, so one
//! [`Gate`] may be kept for long, and shared between threads.

mod children;
mod guard;
mod interactive;
mod lock;
mod narrowing;
mod status;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

pub(crate) use children::prepare_without_keys_of;
pub use children::{prepare, prepare_with};
pub use guard::Guard;
pub use interactive::InteractiveSession;
pub use status::{Checked, Offer, Status, Stop};
use terrarium_policies::Policy;
use terrarium_receipt::{MAX_RECEIPT_BYTES, Tree, is_receipt};
use terrarium_runner::{
    Cancel, Context, Error, ErrorKind, Result, files,
    job::{Job, JobBuilder, MoreOptions, Options, TaskSource, resolve_source},
    run::{Observer, Runner},
    task::Contract,
};

pub use crate::gate_state::State;
use crate::{
    driver::{Loop, damaged},
    gate_state::Operation,
};

/// Where `run` and `gate check` leave a receipt in the project. It is no part of the tree.
pub const RECEIPT: &str = "receipt.json";

/// The gate of one project.
pub struct Gate<'a> {
    runner: &'a Runner,
    project: PathBuf,
    /// The flags for the tasks and the contracts that are given to this gate.
    more: MoreOptions,
}

impl<'a> Gate<'a> {
    /// The gate of `project`, or of a folder above it whose gate is on.
    pub fn open(runner: &'a Runner, project: &Path) -> Result<Self> {
        let project = project.canonicalize().at("open", project)?;
        let found = Guard::around(&runner.store, &runner.host, &[&project])?;
        Ok(Self {
            runner,
            project: found.map_or(project, |guard| guard.project),
            more: MoreOptions::default(),
        })
    }

    /// Gives what is locked or started through this gate the flags that `Options` has no field for.
    #[must_use]
    pub fn with(self, more: MoreOptions) -> Self {
        Self { more, ..self }
    }

    /// A canonical path.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// From now on no child starts, and the hook lets nothing be written.
    pub fn arm(&self) -> Result<()> {
        let (_gate_lock, _) = self.begin(Operation::Arm)?;
        self.runner.store.set_gate(&self.project, None)
    }

    /// Checks a contract, and keeps it for the user to lock. Its paths begin from the project.
    pub fn propose(&self, text: &[u8]) -> Result<Offer> {
        let (_gate_lock, old) = self.begin(Operation::Propose)?;
        let (path, contract) = self.proposed(text)?;
        let tier = old.as_ref().map(|old| old.terms.tier).unwrap_or_default();
        let job = self.terms_of(&path, &contract, &Options { tier, ..Options::default() }, old.as_ref())?;
        self.runner.store.set_proposal(&self.project, &contract.task.text)?;
        Ok(Offer::of(&job))
    }

    /// Runs the proof on `tree`, or else on the checkout. The content of `tree` must be in the store.
    /// A check that fails is no error. It is made whatever the budget says.
    pub fn check(&self, tree: Option<Tree>, cancel: &Cancel, observer: &dyn Observer) -> Result<Checked> {
        let (_gate_lock, mut this) = self.begin_locked(Operation::Check)?;
        let run = this.check_gate(tree, cancel, observer)?;
        Checked::of(self.runner, &this, run)
    }

    /// The agent wants to stop. Unless this very tree has passed or the budget is spent, this checks
    /// as [`check`](Self::check) does, and says whether to send the agent back to work.
    pub fn stop(&self, tree: Option<Tree>, cancel: &Cancel, observer: &dyn Observer) -> Result<Stop> {
        let (_gate_lock, this) = self.begin(Operation::Stop)?;
        let Some(mut this) = this else { return Ok(Stop::Free) };
        let has_passed = this.stored().ended.is_some() && this.machine().is_met();
        if has_passed && !this.has_changed(tree.as_ref())? {
            return Ok(Stop::Free);
        }
        if let Some(halt) = this.machine().spent(jiff::Timestamp::now()) {
            return Ok(Stop::GivenUp(halt));
        }
        let run = this.check_gate(tree, cancel, observer)?;
        if cancel.signal().is_some() {
            return Err(Error::host("the check was cancelled"));
        }
        let checked = Checked::of(self.runner, &this, run)?;
        match checked.given_up.clone() {
            _ if checked.passed => Ok(Stop::Free),
            Some(halt) => Ok(Stop::GivenUp(halt)),
            None => this.send_back().map(|()| Stop::SentBack(checked.reason())),
        }
    }

    /// Leaves gate mode from any state, and deletes the scratch folder. Only the user may ask for this.
    pub fn off(&self) -> Result<()> {
        let _gate_lock = self.runner.store.lock_gate(&self.project)?;
        // Damage must not keep the user from leaving.
        let closed = self.read().and_then(|(_, this)| match this {
            Some(mut this) => this.abandon("the user turned the gate off"),
            None => Ok(()),
        });
        if let Err(error) = closed {
            tracing::warn!(%error, "the gate's loop was left without a closing receipt");
        }
        self.runner.store.remove_gate(&self.project)
    }

    fn guard(&self) -> Result<Option<Guard>> {
        Guard::around(&self.runner.store, &self.runner.host, &[&self.project])
    }

    /// The state and its loop, with every receipt verified. Damage is an `Untrusted` error.
    fn read(&self) -> Result<(State, Option<Loop<'a>>)> {
        let Some(guard) = self.guard()? else { return Ok((State::Off, None)) };
        let Some(locked) = guard.verified_lock()? else { return Ok((State::Armed, None)) };
        let this =
            Loop::open(self.runner, &locked.lock.loop_id).and_then(|this| this.verify_state().map(|()| this));
        let this = this.map_err(|error| damaged(&error.message))?;
        // A pass by version 0.1.0 that lacks its baseline has to be checked again.
        let is_gated = guard.state == State::Gated && this.machine().is_met();
        Ok((if is_gated { State::Gated } else { State::Driving }, Some(this)))
    }

    /// Waits for other changes of this gate to end, and refuses an operation that its state does not allow.
    fn begin(&self, operation: Operation) -> Result<(File, Option<Loop<'a>>)> {
        let gate_lock = self.runner.store.lock_gate(&self.project)?;
        let (state, this) = self.read()?;
        state.allows(operation).map(|()| (gate_lock, this))
    }

    fn begin_locked(&self, operation: Operation) -> Result<(File, Loop<'a>)> {
        let (gate_lock, this) = self.begin(operation)?;
        Ok((gate_lock, this.ok_or_else(|| damaged("it has no lock"))?))
    }

    /// A proposal, and the path in the store that it has once it is locked.
    fn proposed(&self, text: &[u8]) -> Result<(PathBuf, Contract)> {
        let mut contract = Contract::parse("the proposal", text)?;
        let task = &mut contract.task;
        if task.source.take().is_some_and(|source| self.project.join(source) != self.project) {
            return Err(Error::input("a proposal cannot name another `source`").hint("leave that key out"));
        }
        let is_file = |name: &str| !Policy::BUILT_IN.contains(&name) && self.project.join(name).is_file();
        if let Some(file) = task.policy.as_mut().filter(|name| is_file(name)) {
            *file = self.project.join(&*file).to_string_lossy().into_owned();
        }
        let name = format!("contract-{}.md", task.fingerprint.short());
        Ok((self.runner.store.gate_folder(&self.project).join(name), contract))
    }

    /// What `contract` would hold the work to. After an `old` lock, that may only be narrower.
    fn terms_of(
        &self,
        path: &Path,
        contract: &Contract,
        options: &Options,
        old: Option<&Loop<'_>>,
    ) -> Result<Job> {
        let Contract { task, check, steps, backlog, screen, .. } = contract;
        if check.is_some() || !steps.is_empty() || backlog.is_some() || screen.is_some() {
            return Err(Error::input(
                "gate mode starts no child of its own, so it has no `steps`, `backlog`, `check` or `screen`",
            )
            .hint("take them out, or run the contract with `terrarium loop run`"));
        }
        if task.proof.is_none() && options.proof.is_none() {
            return Err(Error::input("the contract has no proof that can be run")
                .hint("add `proof: COMMAND` to its front matter, or a fenced block under `## Stop gate`"));
        }
        let given = TaskSource { task: task.clone(), path: Some(path.to_owned()) };
        let out = self.receipt_place(old);
        let options = Options { out, without_child: true, ..self.at_home(&given, options)? };
        let job = JobBuilder::of_task(given, &options)
            .with(self.more)
            .prepare(&self.runner.store, &self.runner.host)?;
        old.map_or(Ok(()), |old| narrowing::relock(self.runner, old, &job, options.tier)).map(|()| job)
    }

    /// `options` with the project as the source. Another that they or the task name is refused.
    fn at_home(&self, given: &TaskSource, options: &Options) -> Result<Options> {
        if given.task.source.is_some() || options.source.is_some() {
            let source = resolve_source(Some(given), options, &self.runner.host)?;
            if source != self.project {
                let (source, project) = (source.display(), self.project.display());
                return Err(Error::input(format!(
                    "the source {source} is not the gate's project, {project}"
                ))
                .hint("leave `source` out, or give that folder to `terrarium gate` with --source"));
            }
        }
        Ok(Options { source: Some(self.project.clone()), ..options.clone() })
    }

    /// The usual place of a receipt, unless the project has a file of its own there.
    fn receipt_place(&self, old: Option<&Loop<'_>>) -> Option<PathBuf> {
        if let Some(old) = old {
            return old.terms.out.clone().map(Into::into);
        }
        let path = self.project.join(RECEIPT);
        let is_free = path.symlink_metadata().is_err()
            || files::read_bounded(&path, MAX_RECEIPT_BYTES).is_ok_and(|bytes| is_receipt(&bytes));
        is_free.then_some(path)
    }
}

fn is_damage(error: &Error) -> bool {
    error.kind == ErrorKind::Untrusted
}

#[deprecated(note = "renamed to `InteractiveSession`")]
pub type Seat<'a> = InteractiveSession<'a>;
