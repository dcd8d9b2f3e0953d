//! The terms of a proof: what is run, and what the work may not touch for its result to count.

use std::{path::Path, time::Duration};

use terrarium_policies::{Tools, add_new, steering_entry};
use terrarium_receipt::{
    ChangeSet, Tree, TreePath,
    record::{Command, Expectation, TaskRecord},
};

use super::hidden::Hidden;
use crate::{
    Error, Result,
    base::files,
    content::{
        objects::Objects,
        rules::{self, Patterns, Rules, Violation},
    },
    spec::{
        shell,
        task::{TestTerms, milliseconds},
    },
};

/// The steering entry for the snapshots of jest and vitest.
const SNAPSHOTS: &str = "**/__snapshots__";
/// How many times the closing proof of a loop with `expect` must pass, unless the contract says.
const CLOSING_REPEATS: u32 = 3;

/// All that a proof is held to.
///
/// A receipt signs the terms as fields of its [`TaskRecord`]. Only this type writes those fields, so
/// its methods are every way in which terms are made stricter or looser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProofTerms {
    proof: Option<Command>,
    setup: Option<Command>,
    timeout_ms: u64,
    /// Whether the proof must fail on the input.
    must_fail_first: bool,
    /// What may change. With `None`, everything may.
    scope: Option<Vec<String>>,
    /// What may not change, by the task's own word.
    protect: Vec<String>,
    /// The task file, its policy files and the proof's scripts, which nothing frees.
    always_protected: Vec<TreePath>,
    /// What steers the proof's test runner. Naming such a file in `scope` frees it.
    steering: Vec<String>,
    tests: TestTerms,
    /// Under `expect`, the known test runners that the proof calls.
    runners: Vec<String>,
    /// Whether what fails on the input may go on failing.
    failures_may_stay: bool,
    /// A loop's backlog, whose edits by the controller are not work.
    backlog: Option<TreePath>,
}

/// The terms that a task's file and flags state, before anything is worked out from them.
#[derive(Clone, Debug, Default)]
pub(crate) struct StatedTerms {
    pub(crate) proof: Option<Command>,
    pub(crate) setup: Option<Command>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) must_fail_first: bool,
    pub(crate) scope: Option<Vec<String>>,
    pub(crate) protect: Vec<String>,
    pub(crate) tests: TestTerms,
}

/// Making terms, and recording them.
impl ProofTerms {
    /// Terms that protect only what is stated. The files that decide the proof are still to be added.
    pub(crate) fn new(stated: StatedTerms) -> Self {
        const DEFAULT_TIMEOUT_MS: u64 = 10 * 60 * 1000;
        let StatedTerms { proof, setup, timeout, must_fail_first, scope, protect, tests } = stated;
        let timeout_ms = timeout.map_or(DEFAULT_TIMEOUT_MS, milliseconds);
        let nothing_else = Self::of(&TaskRecord::default());
        Self { proof, setup, timeout_ms, must_fail_first, scope, protect, tests, ..nothing_else }
    }

    /// The terms that `record` holds.
    pub fn of(record: &TaskRecord) -> Self {
        Self {
            proof: record.proof.clone(),
            setup: record.setup.clone(),
            timeout_ms: record.proof_timeout_ms,
            must_fail_first: record.must_fail_first,
            scope: record.scope.clone(),
            protect: record.protect.clone(),
            always_protected: record.always_protected.clone(),
            steering: record.steering.clone(),
            tests: TestTerms::of(record),
            runners: record.runners.clone(),
            failures_may_stay: record.failures_may_stay,
            backlog: record.backlog.clone(),
        }
    }

    /// `record`, with these terms in place of its own.
    pub fn recorded_in(&self, mut record: TaskRecord) -> TaskRecord {
        let Self {
            proof,
            setup,
            timeout_ms,
            must_fail_first,
            scope,
            protect,
            always_protected,
            steering,
            tests,
            runners,
            failures_may_stay,
            backlog,
        } = self.clone();
        record.proof = proof;
        record.setup = setup;
        record.proof_timeout_ms = timeout_ms;
        record.must_fail_first = must_fail_first;
        record.scope = scope;
        record.protect = protect;
        record.always_protected = always_protected;
        record.steering = steering;
        if tests.expect.is_some() {
            // Snapshots are test data. The originals are run, so a child may add to them.
            record.steering.retain(|entry| entry != SNAPSHOTS);
        }
        tests.write_into(&mut record);
        record.runners = runners;
        record.failures_may_stay = failures_may_stay;
        record.backlog = backlog;
        record
    }

    /// Refuses terms that cannot be met or judged.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.proof.as_ref().is_some_and(shell::is_blank) {
            return Err(Error::input("the proof holds no command, so it would prove nothing"));
        }
        if self.must_fail_first && self.proof.is_none() {
            let error = Error::input("the task sets `must_fail_first`, but has no proof");
            return Err(error.hint("add `proof: COMMAND`"));
        }
        let TestTerms { tests, hidden, junit, .. } = &self.tests;
        for patterns in self.scope.iter().chain(tests).chain([&self.protect, hidden, junit]) {
            Patterns::new(patterns)?;
        }
        self.validate_test_terms()
    }

    /// Refuses a `hidden` path that `tree` does not have. It is a slip, and the file that was meant would be seen.
    pub fn require_hidden_in(&self, tree: &Tree) -> Result<()> {
        for pattern in &self.tests.hidden {
            if Hidden::new(std::slice::from_ref(pattern))?.conceal(tree) == *tree {
                return Err(Error::input(format!(
                    "`hidden` names {pattern}, which matches no file of the project"
                ))
                .hint("correct the path; a file that git ignores is no part of the tree"));
            }
        }
        Ok(())
    }

    fn validate_test_terms(&self) -> Result<()> {
        let TestTerms { expect, exempt, repeat, junit, .. } = &self.tests;
        let keys = [
            ("expect", expect.is_some()),
            ("exempt", !exempt.is_empty()),
            ("repeat", repeat.is_some()),
            ("junit", !junit.is_empty()),
        ];
        match keys.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) if self.proof.is_none() => {
                Err(Error::input(format!("the task sets `{key}`, but has no proof"))
                    .hint("add `proof: COMMAND`"))
            }
            _ => Ok(()),
        }
    }
}

/// Making terms stricter.
impl ProofTerms {
    /// Protects a path of the tree, whatever `scope` says.
    pub fn protect_path(&mut self, path: TreePath) {
        add_new(&mut self.always_protected, [path]);
    }

    /// Protects `file` if it is in `source`, both by the name that it was given and by its real one.
    pub(crate) fn protect_file(&mut self, file: &Path, source: &Path) {
        let real = file.canonicalize().ok().and_then(|real| files::place_in(source, &real));
        add_new(&mut self.always_protected, files::place_in(source, file).into_iter().chain(real));
    }

    /// Protects the scripts that `command` runs in `source`, and the files that steer the tools which
    /// they call. It fails if one of them cannot be read, as what that one runs would go unprotected.
    pub fn protect_command(&mut self, command: &Command, source: &Path) -> Result<()> {
        let mut found = Tools::proof_files(command, source)?;
        if self.proof.as_ref() == Some(command)
            && !self.tests.exempt.is_empty()
            && let Some(later) = &found.after_the_tests
        {
            let cause =
                format!("an exempt test that fails would end the proof, and `{later}` would not be run");
            return Err(Error::input(cause)
                .hint("put the command that runs the tests last, and run them in one command"));
        }
        if self.tests.expect.is_some() {
            // The originals of a test file are run, so a child may add to it.
            for test in &found.named_tests {
                found.scripts.retain(|script| script != test);
                found.steering.retain(|entry| *entry != steering_entry::for_path(test.as_bytes()));
            }
        }
        add_new(&mut self.always_protected, found.scripts);
        add_new(&mut self.steering, found.steering);
        if self.tests.expect.is_some() && self.proof.as_ref() == Some(command) {
            self.runners = found.test_runners;
        }
        Ok(())
    }

    /// Calls [`protect_command`](Self::protect_command) for the proof and for the setup.
    pub(crate) fn protect_own_commands(&mut self, source: &Path) -> Result<()> {
        for command in [self.proof.clone(), self.setup.clone()].iter().flatten() {
            self.protect_command(command, source)?;
        }
        Ok(())
    }

    /// Protects the places in `input` to which protected links lead.
    pub fn protect_through_links(&mut self, input: &Tree, objects: &Objects) -> Result<()> {
        let mut record = self.recorded_in(TaskRecord::default());
        rules::through_links(&mut record, input, objects)?;
        self.always_protected = record.always_protected;
        Ok(())
    }

    /// Protects the files that decide the proof of `other`, but not what its task lists under `protect`.
    pub fn protect_proof_of(&mut self, other: &Self) {
        add_new(&mut self.always_protected, other.always_protected.iter().cloned());
        add_new(&mut self.steering, other.steering.iter().cloned());
    }

    /// Protects all that `other` does.
    pub fn protect_all_of(&mut self, other: &Self) {
        self.protect_proof_of(other);
        add_new(&mut self.protect, other.protect.iter().cloned());
        self.hide_all_of(other);
    }

    /// Hides all that `other` does.
    pub fn hide_all_of(&mut self, other: &Self) {
        add_new(&mut self.tests.hidden, other.tests.hidden.iter().cloned());
    }

    /// Makes these the terms of the proof that closes a loop, which under `expect` is repeated.
    pub fn close_a_loop(&mut self) {
        if self.tests.expect.is_some() {
            self.tests.repeat.get_or_insert(CLOSING_REPEATS);
        }
    }

    /// For a part of a loop whose proof is the gate: holds it to the `contract`'s terms on tests, where it
    /// has none of its own. It must lose no test, but need not be the part that makes progress.
    pub fn inherit_test_terms(&mut self, contract: &Self) {
        let inherited = &contract.tests;
        if self.tests.expect.is_none() && inherited.expect.is_some() {
            self.tests.expect = Some(Expectation::NoRegression);
            self.runners.clone_from(&contract.runners);
        }
        self.tests.tests = self.tests.tests.take().or_else(|| inherited.tests.clone());
        add_new(&mut self.tests.exempt, inherited.exempt.iter().cloned());
        add_new(&mut self.tests.junit, inherited.junit.iter().cloned());
    }

    /// Protects the whole of a file, unless `scope` names it.
    pub(crate) fn protect_as_steering(&mut self, path: &[u8]) {
        add_new(&mut self.steering, [steering_entry::for_path(path)]);
    }

    /// Protects what `patterns` cover, as `protect` does.
    pub(crate) fn protect_patterns(&mut self, patterns: &[String]) {
        add_new(&mut self.protect, patterns.iter().cloned());
    }

    /// Protects every path.
    pub(crate) fn protect_everything(&mut self) {
        add_new(&mut self.protect, ["**".to_owned()]);
    }

    /// Takes the `scope` of `other`, unless these terms have one of their own.
    pub(crate) fn inherit_scope(&mut self, other: &Self) {
        if self.scope.is_none() {
            self.scope.clone_from(&other.scope);
        }
    }
}

/// Making terms looser, for those runs of a loop or a gate that are not its whole task.
impl ProofTerms {
    /// Runs `proof` in place of the task's. The caller has protected what it runs.
    pub fn replace_proof(&mut self, proof: Command) {
        self.proof = Some(proof);
        self.drop_test_terms();
    }

    /// The terms on tests are about one proof's tests, so they go with it. What is hidden stays so.
    fn drop_test_terms(&mut self) {
        self.tests = TestTerms { hidden: std::mem::take(&mut self.tests.hidden), ..TestTerms::default() };
        self.runners.clear();
    }

    /// Under `expect`, asks only that no test is lost, and only once. The loop's gate asks for the rest.
    pub fn expect_no_loss(&mut self) {
        if self.tests.expect.is_some() {
            self.tests.expect = Some(Expectation::NoRegression);
            self.tests.repeat = None;
        }
    }

    /// Lets what fails on the input go on failing.
    pub fn let_failures_stay(&mut self) {
        self.failures_may_stay = true;
    }

    /// Compares no tests with those of the input, for a run that is not meant to change anything.
    pub fn drop_expectation(&mut self) {
        self.tests.expect = None;
        self.runners.clear();
    }

    /// Under `expect`, leaves a loop's backlog out when a run with no child is judged.
    pub fn pass_over_backlog(&mut self, backlog: &TreePath) {
        if self.tests.expect.is_some() {
            self.backlog = Some(backlog.clone());
        }
    }

    /// As [`pass_over_backlog`](Self::pass_over_backlog), for a run that is given all of a loop's changes.
    pub(crate) fn always_pass_over_backlog(&mut self, backlog: &TreePath) {
        self.backlog = Some(backlog.clone());
    }

    /// Also lets change what the `scope` and the `protect` of `other` do.
    pub(crate) fn allow_all_of(&mut self, other: &Self) {
        self.protect.retain(|pattern| other.protect.contains(pattern));
        match (&mut self.scope, &other.scope) {
            (Some(scope), Some(more)) => add_new(scope, more.iter().cloned()),
            _ => self.drop_scope(),
        }
    }

    /// Lets `changes` through, which other runs have judged by their own terms. All else stays protected.
    pub(crate) fn allow(&mut self, changes: &ChangeSet, objects: &Objects) -> Result<()> {
        let is_untouched = |pattern: &String| {
            let pattern = Patterns::new(std::slice::from_ref(pattern));
            pattern.is_ok_and(|pattern| !changes.iter().any(|change| pattern.covers(change.path.as_bytes())))
        };
        self.protect.retain(is_untouched);
        self.tests.hidden.retain(is_untouched);
        self.always_protected.retain(|path| changes.iter().all(|change| change.path != *path));
        self.drop_scope();
        // What is still protected only steers the proof, and naming it frees it.
        let steering = self.rules()?.protected(changes, Some(objects))?;
        let named = steering.iter().map(|change| change.path.to_string());
        self.scope = Some(named.chain(["**".to_owned()]).collect());
        Ok(())
    }

    /// Forgets the `hidden` paths that `tree` does not have, as when they were never committed.
    pub(crate) fn drop_hidden_missing_from(&mut self, tree: &Tree) {
        self.tests.hidden.retain(|pattern| {
            !Hidden::new(std::slice::from_ref(pattern)).is_ok_and(|hidden| hidden.conceal(tree) == *tree)
        });
    }

    /// Runs no proof.
    pub fn drop_proof(&mut self) {
        self.proof = None;
        self.drop_baseline();
        self.drop_test_terms();
    }

    /// Does not run the proof on the input first.
    pub fn drop_baseline(&mut self) {
        self.must_fail_first = false;
    }

    /// Lets everything change that is not protected.
    pub fn drop_scope(&mut self) {
        self.scope = None;
    }

    /// Lets `path` change, although it was given to [`protect_path`](Self::protect_path).
    pub fn free_path(&mut self, path: &TreePath) {
        self.always_protected.retain(|protected| protected != path);
        if let Some(scope) = &mut self.scope {
            scope.push(path.to_string());
        }
    }
}

/// Holding a run to the terms.
impl ProofTerms {
    pub(crate) fn has_proof(&self) -> bool {
        self.proof.is_some()
    }

    pub(crate) fn runs_the_same_as(&self, other: &Self) -> bool {
        self.proof == other.proof && self.setup == other.setup
    }

    /// Whether a proof under these terms and one under `other` would judge the same tree alike.
    pub(crate) fn judges_the_same_as(&self, other: &Self) -> bool {
        let without_repeats = |terms: &Self| TestTerms { repeat: None, ..terms.tests.clone() };
        self.runs_the_same_as(other) && without_repeats(self) == without_repeats(other)
    }

    pub(crate) fn must_fail_first(&self) -> bool {
        self.must_fail_first
    }

    /// The rule that a child's `changes` break, if any.
    ///
    /// Without `objects`, a file of which only one key is protected is not judged.
    pub(crate) fn violation(
        &self,
        changes: &ChangeSet,
        objects: Option<&Objects>,
    ) -> Result<Option<Violation>> {
        self.rules()?.judge(changes, objects)
    }

    pub(crate) fn rules(&self) -> Result<Rules> {
        Rules::new(&self.recorded_in(TaskRecord::default()))
    }
}
