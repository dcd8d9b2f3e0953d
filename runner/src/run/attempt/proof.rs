//! Running the proof on each tree that the [comparison](crate::proof::comparison) asks for.

use std::collections::BTreeSet;

use terrarium_receipt::{
    Tree,
    record::{Phase, Trial, TrialRecord},
};

use super::{Attempt, damaged_workspace};
use crate::{
    Error, Result,
    base::step::Step,
    proof::{
        commands,
        comparison::{Comparison, Fault, Obstacle},
        definitions::Definitions,
        exempt::Exempt,
        hooks::Canaries,
        ledger::Outcome,
        mixed_trees,
        test_edits::TestEdits,
        test_files::TestFiles,
    },
    run::{
        baselines::{Baseline, Baselines},
        facts::Check,
        judge,
        phase::{Launch, Purpose, Stop},
    },
};

/// The exit statuses of a shell that cannot start a program.
const CANNOT_START: [i32; 2] = [126, 127];

impl<'a> Attempt<'a> {
    /// Finds out how the proof ends on the input, if the terms call for that.
    pub(super) fn find_baseline(&mut self) -> Result<(), Stop> {
        let input = &self.launch.order.input;
        let must_fail_first = self.terms.must_fail_first();
        // A run that changes nothing is its own baseline.
        let is_own_baseline = self.launch.order.job.child.is_none() && self.work()?.is_empty();
        if !must_fail_first && (self.result.task.expect.is_none() || is_own_baseline) {
            return Ok(());
        }
        // A receipt shows `must_fail_first` by a run of its own.
        let stored = if must_fail_first { None } else { self.baselines().load(input) };
        let baseline = match stored {
            Some(stored) => stored,
            None => {
                let (phase, baseline) = self.run_proof_step(Purpose::Own, Step::Baseline, input)?;
                self.result.baseline = Some(phase.clone());
                self.stop_if_decided()?;
                if phase.timed_out {
                    return Err(Stop::Decided);
                }
                self.adopt_as_baseline(&phase, &baseline)?;
                baseline
            }
        };
        self.baseline = Some(baseline.clone());
        let comparison = self.comparison(Outcome::default())?;
        self.record_tests(&comparison, None, Vec::new());
        if must_fail_first
            && (baseline.outcome.succeeded || comparison.check_outcome(&baseline.outcome).is_ok())
        {
            self.facts.only_exempt_failed_first = !baseline.outcome.succeeded;
            return Err(Stop::Decided);
        }
        Ok(())
    }

    /// Under `expect`, stores a run of the proof on the input, or stops if it shows that no ledger can be had.
    fn adopt_as_baseline(&self, phase: &Phase, baseline: &Baseline) -> Result<(), Stop> {
        let task = &self.result.task;
        if task.expect.is_none() {
            return Ok(());
        }
        if !baseline.outcome.ledger.runners.is_empty() {
            self.baselines().save(&self.launch.order.input, baseline);
            return Ok(());
        }
        // A build that comes before the tests may have failed, which the work could mend.
        let has_a_build_first =
            !task.proof.as_ref().is_some_and(commands::is_only_a_runner) && !task.runners.is_empty();
        let could_start = !phase.exit_code.is_some_and(|code| CANNOT_START.contains(&code));
        if !phase.succeeded() && could_start && (has_a_build_first || !task.junit.is_empty()) {
            return Ok(());
        }
        let (what, fix) = match (&task.junit[..], &task.runners[..]) {
            ([path, ..], _) => {
                (format!("wrote no JUnit XML at {path}"), "have it write that file, or correct `junit`")
            }
            (_, [runner, ..]) => (
                format!("got no report from {runner}"),
                "see that the runner is installed, and that the proof keeps its environment; or have it write \
                 JUnit XML and name that in `junit`",
            ),
            _ => (
                "ran no test runner that terrarium knows".to_owned(),
                "have it write JUnit XML and name that in `junit`, or drop `expect` to judge the exit status alone",
            ),
        };
        let cause = format!(
            "`expect` needs the result of each test, but the proof {what} and {}",
            judge::ending(phase)
        );
        Err(Stop::NoLedger(Error::input(cause).hint(fix)))
    }

    /// Runs the proof and its trials on `output`, and all again for as long as a carried path changes under them.
    pub(super) fn prove(&mut self, output: &Tree) -> Result<(), Stop> {
        while !self.facts.carried_unchanged.held() {
            self.facts.tests_hold = Check::NotMade;
            self.result.evidence = None;
            self.prove_once(output)?;
            self.stop_if_decided()?;
            self.check_carried_paths()?;
        }
        Ok(())
    }

    fn prove_once(&mut self, output: &Tree) -> Result<(), Stop> {
        let (phase, proof) = self.run_proof_step(Purpose::Own, Step::Proof, output)?;
        self.result.proof = Some(phase.clone());
        self.stop_if_decided()?;
        if self.facts.something_changed.fault().is_some() {
            return self.judge_as_own_baseline(&phase, proof);
        }
        let mut comparison = self.comparison(proof.outcome.clone())?;
        if comparison.expect.is_some()
            && let Some(earlier) = self.baselines().load(output)
        {
            comparison.is_a_retry = earlier.parent.is_some() && earlier.parent == self.result.parent;
            comparison.earlier = Some(earlier.outcome);
        }
        let mut test_files = self.test_files(&proof.outcome)?;
        if comparison.expect.is_some() {
            let before =
                comparison.baseline.iter().flat_map(|run| run.ledger.files_with_doctests()).collect();
            let after = comparison.proof.ledger.files_with_doctests();
            let input = &self.launch.order.input;
            test_files = test_files.with_doctests_in(&before, &after, input, output, self.objects())?;
        }
        let mut trials = Vec::new();
        let fault = loop {
            match comparison.next() {
                Ok(()) => break None,
                Err(Obstacle::Fault(fault)) => break Some(fault),
                Err(Obstacle::Needs(trial)) => {
                    self.make_trial(trial, output, &test_files, &mut comparison, &mut trials)?;
                    self.stop_if_decided()?;
                }
            }
        };
        self.record_tests(&comparison, fault.as_ref(), trials);
        self.facts.rests_on_tests = fault.is_none() && comparison.rests_on_tests();
        if fault.is_none() {
            self.result.evidence = self.evidence(output, &test_files, &comparison)?;
        }
        match fault {
            _ if comparison.expect.is_none() || phase.timed_out => {}
            None | Some(Fault::ProofFailed { .. }) => self.baselines().save(output, &proof),
            Some(Fault::Flaky(_)) => self.baselines().forget(output),
            Some(_) => {}
        }
        self.facts.tests_hold = Check::made(fault);
        Ok(())
    }

    /// Under `expect`, a run that changed nothing cannot pass. It still says whether the proof fails.
    fn judge_as_own_baseline(&mut self, phase: &Phase, proof: Baseline) -> Result<(), Stop> {
        if !phase.timed_out {
            self.adopt_as_baseline(phase, &proof)?;
        }
        self.baseline = Some(proof.clone());
        let comparison = self.comparison(proof.outcome)?;
        self.record_tests(&comparison, None, Vec::new());
        if let Err(fault) = comparison.check_outcome(&comparison.proof) {
            self.facts.tests_hold = Check::Failed(fault);
        }
        Ok(())
    }

    /// Makes one trial, and gives its outcome to `comparison`. A tree that has been run is not run again.
    fn make_trial(
        &mut self,
        trial: Trial,
        output: &Tree,
        test_files: &TestFiles,
        comparison: &mut Comparison,
        trials: &mut Vec<TrialRecord>,
    ) -> Result<(), Stop> {
        let (input, objects) = (&self.launch.order.input, self.objects());
        let tree = match trial {
            Trial::Originals => {
                comparison.note_definitions(&Definitions::of(input, output, test_files, objects)?);
                mixed_trees::originals(input, output, test_files, &comparison.moved_tests, objects)?
            }
            Trial::Regression => mixed_trees::regression(input, output, test_files, objects)?,
            _ => output.clone(),
        };
        let is_a_mix = matches!(trial, Trial::Originals | Trial::Regression);
        let outcome = match &comparison.baseline {
            _ if is_a_mix && tree == *output => comparison.proof.clone(),
            Some(baseline) if is_a_mix && tree == *input => baseline.clone(),
            _ if trial == Trial::Canary => self.run_canary(output, test_files, comparison, trials)?,
            _ => match self.run_trial(trial, &Canaries::default(), &tree, trials) {
                Ok(outcome) => outcome,
                // The setup may build the tests, and the new ones need not fit the old code.
                Err(Stop::SetupFailed(_)) if trial == Trial::Regression => Outcome::default(),
                Err(stop) => return Err(stop),
            },
        };
        match trial {
            Trial::Originals => {
                comparison.edits = TestEdits::of(&tree.diff(output), objects)?;
                comparison.originals_are_partial =
                    !mixed_trees::unreadable_tests(input, output, test_files, objects)?.is_empty();
                comparison.originals = Some(outcome);
            }
            Trial::Regression => comparison.regression = Some(outcome),
            Trial::Canary => comparison.canary = Some(outcome),
            _ => comparison.repeats.push(outcome),
        }
        Ok(())
    }

    /// Runs the proof on `tree` for a trial, and adds that to `trials`.
    pub(super) fn run_trial(
        &mut self,
        trial: Trial,
        canaries: &Canaries,
        tree: &Tree,
        trials: &mut Vec<TrialRecord>,
    ) -> Result<Outcome, Stop> {
        let (phase, ran) = self.run_proof_step(Purpose::Trial(trial, canaries), Step::Proof, tree)?;
        let mut record = TrialRecord::new(trial, tree.digest(), phase);
        record.narrowed = canaries.selection.is_some();
        trials.push(record);
        Ok(ran.outcome)
    }

    /// Runs the proof on `tree`. If its workspace turns out to be damaged, it is run once more.
    fn run_proof_step(
        &mut self,
        purpose: Purpose<'_>,
        step: Step,
        tree: &Tree,
    ) -> Result<(Phase, Baseline), Stop> {
        const TRIES: usize = 2;
        let launch = Launch { purpose, ..self.launch };
        let tree = &if self.result.task.hidden_from_proof { self.hidden.conceal(tree) } else { tree.clone() };
        // What the old code does to the new tests decides nothing, and the canary is itself a write to a test.
        let is_watched = !matches!(purpose, Purpose::Trial(Trial::Regression | Trial::Canary, _));
        for _ in 0..TRIES {
            let watched = if is_watched { Some(self.watched(tree)?) } else { None };
            let (ran, writes) = self.run_step(launch, step, tree, None, watched)?;
            if !self.is_decided() && !self.check_workspace() {
                launch
                    .observer
                    .note(&format!("another program changed the files that the {} ran on", step.name()));
                self.workspace.discard_layer();
                continue;
            }
            if is_watched && step == Step::Proof && !self.is_decided() {
                self.check_tampering(tree, &writes)?;
            }
            let outcome = Outcome { succeeded: ran.phase.succeeded(), ledger: ran.ledger };
            let rewritten = writes.written.into_iter().chain(writes.restamped).collect();
            return Ok((
                ran.phase,
                Baseline {
                    run_id: self.result.run_id,
                    parent: self.result.parent.clone(),
                    outcome,
                    rewritten,
                },
            ));
        }
        Err(damaged_workspace())
    }

    fn comparison(&self, proof: Outcome) -> Result<Comparison> {
        let task = &self.result.task;
        Ok(Comparison {
            expect: task.expect,
            exempt: Exempt::new(&task.exempt)?,
            failures_may_stay: task.failures_may_stay,
            repeats_due: task.repeat.unwrap_or(1).saturating_sub(1) as usize,
            deciding_runners: task.proof.as_ref().map(commands::deciding_runners).unwrap_or_default(),
            baseline: self.baseline.as_ref().map(|baseline| baseline.outcome.clone()),
            proof,
            ..Comparison::default()
        })
    }

    /// The files that hold tests: by their names, by the baseline's reports, and the new ones by those of `proof`.
    pub(super) fn test_files(&self, proof: &Outcome) -> Result<TestFiles> {
        let input = &self.launch.order.input;
        let mut reported: BTreeSet<String> = proof.ledger.test_files();
        match &self.baseline {
            Some(baseline) if !baseline.outcome.did_not_compile() => {
                let is_new_or_was_unloaded =
                    |file: &String| input.node(file.as_bytes()).is_none() || !baseline.outcome.succeeded;
                reported.retain(is_new_or_was_unloaded);
                reported.extend(baseline.outcome.ledger.test_files());
            }
            _ => {}
        }
        TestFiles::new(self.result.task.tests.as_deref(), &reported)
    }

    fn record_tests(&mut self, comparison: &Comparison, fault: Option<&Fault>, trials: Vec<TrialRecord>) {
        let secrets = &self.launch.order.job.secrets;
        let mut record = comparison.record(fault, trials, &|text| secrets.clean(text));
        record.baseline_from =
            self.baseline.as_ref().map(|baseline| baseline.run_id).filter(|run| *run != self.result.run_id);
        let says_something =
            !record.runner.is_empty() || !record.trials.is_empty() || comparison.expect.is_some();
        self.result.tests = says_something.then_some(record);
    }

    fn baselines(&self) -> Baselines<'_> {
        Baselines { launch: self.launch, result: self.result, carried: &self.carried }
    }
}
