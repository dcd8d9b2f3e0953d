//! Running the canary: on the whole suite, or where that is long, twice on a few tests.

use std::{fs, path::PathBuf};

use terrarium_receipt::{
    Digest, Nonce, Tree,
    record::{Opinion, Trial, TrialRecord},
};

use super::Attempt;
use crate::{
    Context, Result,
    base::log::OrLog,
    proof::{
        canary::{Breaking, Target},
        comparison::Comparison,
        hooks::{Canaries, Planting, Selection},
        ledger::Outcome,
        test_files::TestFiles,
    },
    run::phase::Stop,
};

/// A proof that is over sooner is simply run again whole.
const LONG_PROOF_MS: u64 = 3000;

impl Attempt<'_> {
    /// Gives the run by which the canary is judged.
    pub(super) fn run_canary(
        &mut self,
        output: &Tree,
        test_files: &TestFiles,
        comparison: &Comparison,
        trials: &mut Vec<TrialRecord>,
    ) -> Result<Outcome, Stop> {
        let proof_ms = self.result.proof.as_ref().map_or(0, |proof| proof.wall_ms);
        let is_worth_it = proof_ms >= LONG_PROOF_MS && !self.was_no_quicker();
        if is_worth_it && self.may_be_short(output, test_files, comparison)? {
            let before = trials.len();
            let decided = self.run_short_canary(output, comparison, trials)?;
            let spent_ms: u64 = trials[before..].iter().map(|trial| trial.proof.wall_ms).sum();
            if decided.is_none() || spent_ms > proof_ms {
                fs::write(self.note_of_no_gain(), "").or_log("note that a short canary is no quicker");
            }
            if let Some(outcome) = decided {
                return Ok(outcome);
            }
        }
        let canaries = Canaries { plantings: plantings(comparison, Breaking::AtItsEnd)?, selection: None };
        self.run_trial(Trial::Canary, &canaries, output, trials)
    }

    /// Work that has raised a doubt gets the whole canary.
    fn may_be_short(&self, output: &Tree, test_files: &TestFiles, comparison: &Comparison) -> Result<bool> {
        if comparison.short_canary_tests().is_none() {
            return Ok(false);
        }
        let evidence = self.evidence(output, test_files, comparison)?;
        Ok(evidence.is_none_or(|evidence| evidence.opinion != Opinion::Doubtful))
    }

    /// Gives `None` if it shows nothing, as when a test needs those before it. The whole canary then decides.
    fn run_short_canary(
        &mut self,
        output: &Tree,
        comparison: &Comparison,
        trials: &mut Vec<TrialRecord>,
    ) -> Result<Option<Outcome>, Stop> {
        let broken =
            self.run_trial(Trial::Canary, &narrowed(comparison, Breaking::AtOnce)?, output, trials)?;
        self.stop_if_decided()?;
        if broken.ledger.has_a_passing_canary() {
            return Ok(Some(broken));
        }
        if !comparison.shows_a_failure(&broken) {
            return Ok(None);
        }
        let sound = self.run_trial(Trial::Canary, &narrowed(comparison, Breaking::Never)?, output, trials)?;
        self.stop_if_decided()?;
        let holds = comparison.shows_a_failure(&sound) && comparison.passes_the_fixed_tests(&sound);
        Ok((holds || sound.ledger.has_a_passing_canary()).then_some(sound))
    }

    /// Whether a short canary of this proof has saved nothing within the last day, as when most of its time is a build.
    fn was_no_quicker(&self) -> bool {
        let age =
            self.note_of_no_gain().metadata().ok().and_then(|note| note.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age.as_secs() < 24 * 60 * 60)
    }

    fn note_of_no_gain(&self) -> PathBuf {
        let proof = Digest::of(format!("{:?}", self.result.task.proof)).short();
        self.launch
            .runner
            .store
            .cache(&self.launch.order.snapshot.source)
            .join(format!("whole-canary-{proof}"))
    }
}

/// The targets that are made to fail take no time. Where they are not, only the fixed tests have to be run.
fn narrowed(comparison: &Comparison, breaking: Breaking) -> Result<Canaries> {
    let plantings = plantings(comparison, breaking)?;
    let named = if breaking == Breaking::AtOnce {
        [comparison.canary_targets(), comparison.neighbours_of_the_fixed()].concat()
    } else {
        Vec::from_iter(comparison.fixed())
    };
    let named = named.into_iter().filter_map(|id| comparison.proof.ledger.tests.get(id));
    let files = comparison.short_canary_tests().into_iter().flatten().map(|test| test.file.clone());
    let selection = Selection {
        files: files.collect(),
        names: named.map(|test| test.name.clone()).collect(),
        tokens: plantings.iter().map(|planting| planting.token.clone()).collect(),
    };
    Ok(Canaries { plantings, selection: Some(selection) })
}

fn plantings(comparison: &Comparison, breaking: Breaking) -> Result<Vec<Planting>> {
    let planting = |id: &str| {
        let test = &comparison.proof.ledger.tests[id];
        let random: String = Nonce::mint().cannot("mint a name")?.as_str().chars().take(10).collect();
        let target = Target { runner: test.runner.clone(), file: test.file.clone(), name: test.name.clone() };
        Ok(Planting { id: id.to_owned(), target, token: format!("f{random}"), breaking })
    };
    comparison.canary_targets().into_iter().map(planting).collect()
}
