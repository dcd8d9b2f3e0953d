//! What a run found out, besides what its result records.
//!
//! Every check begins as not made, and the judge gives no pass until each that applies has held. So a
//! check that is skipped by mistake ends the run as an error.

use terrarium_receipt::{
    Reason, TreePath,
    record::{ApiFault, Limit},
};

use crate::{Error, base::budget::Caps, content::rules::Violation, proof::comparison::Fault};

/// The outcome of one check. `T` says what was wrong.
#[derive(Clone, Debug)]
pub(super) enum Check<T> {
    NotMade,
    Held,
    Failed(T),
}

impl<T> Check<T> {
    /// A check that was made, and that found `fault` if there was one.
    pub(super) fn made(fault: Option<T>) -> Self {
        fault.map_or(Self::Held, Self::Failed)
    }

    pub(super) fn held(&self) -> bool {
        matches!(self, Self::Held)
    }

    pub(super) fn fault(&self) -> Option<&T> {
        match self {
            Self::Failed(fault) => Some(fault),
            Self::NotMade | Self::Held => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Facts {
    pub(super) cancelled: bool,
    /// What kept the run from going on, through no fault of the work.
    pub(super) error: Option<(Reason, Error)>,
    /// No program went past a limit, and the change set is not too large.
    pub(super) within_limits: Check<Limit>,
    /// The caps of which one stopped the agent. They may be those of its batch or its loop.
    pub(super) caps_reached: Option<Caps>,
    /// The trouble that the API was in when the child failed, even if the child had made its claim.
    pub(super) api_trouble: Option<ApiFault>,
    /// Why only a part of the change set is kept, if that is so.
    pub(super) too_large: Option<String>,
    /// Whether a step made folders too deep for the disk limit to be measured.
    pub(super) is_too_deep: bool,
    /// The child's changes hold no secret.
    pub(super) no_secret_leaked: Check<Violation>,
    /// The changes keep to `scope`, and touch no protected path.
    pub(super) changes_allowed: Check<Violation>,
    /// The agent reported no error of its own, whatever its exit status.
    pub(super) no_agent_error: Check<String>,
    /// The agent ended with a claim that answers this run's ticket.
    pub(super) claim_valid: Check<(Reason, String)>,
    /// The summary in a valid claim.
    pub(super) summary: Option<String>,
    /// The carried paths that the deciding program saw did not change during the run. One that did is
    /// withheld and the program is run again, so this check has no failure.
    pub(super) carried_unchanged: Check<()>,
    /// No other program changed the stored files that the last step ran on.
    pub(super) workspace_intact: Check<()>,
    /// No proof wrote to a protected file or, under `expect`, to a test, and no steering file appeared.
    pub(super) protected_unchanged: Check<Vec<TreePath>>,
    /// Whether all that failed on the input was exempt, where the proof had to fail there.
    pub(super) only_exempt_failed_first: bool,
    /// The change set is not empty.
    pub(super) something_changed: Check<()>,
    /// The proof's outcome and all its trials bear out a pass.
    pub(super) tests_hold: Check<Fault>,
    /// Whether they do so although the proof, or a test that may, has failed.
    pub(super) rests_on_tests: bool,
}

impl Facts {
    pub(super) fn nothing_checked() -> Self {
        Self {
            cancelled: false,
            error: None,
            within_limits: Check::NotMade,
            caps_reached: None,
            api_trouble: None,
            too_large: None,
            is_too_deep: false,
            no_secret_leaked: Check::NotMade,
            changes_allowed: Check::NotMade,
            no_agent_error: Check::NotMade,
            claim_valid: Check::NotMade,
            summary: None,
            carried_unchanged: Check::NotMade,
            workspace_intact: Check::NotMade,
            protected_unchanged: Check::NotMade,
            only_exempt_failed_first: false,
            something_changed: Check::NotMade,
            tests_hold: Check::NotMade,
            rests_on_tests: false,
        }
    }

    /// The facts of a run that was cancelled before anything was checked here.
    pub(super) fn cancelled() -> Self {
        Self { cancelled: true, ..Self::nothing_checked() }
    }

    /// The facts of a run that failed before anything was checked here.
    pub(super) fn error(reason: Reason, error: Error) -> Self {
        Self { error: Some((reason, error)), ..Self::nothing_checked() }
    }

    /// Notes the limit that a program went past, or that it went past none. The first failure stays.
    pub(super) fn note_limit(&mut self, exceeded: Option<Limit>) {
        if self.within_limits.fault().is_none() {
            self.within_limits = Check::made(exceeded);
        }
    }

    /// The rule that the change set breaks. A leaked secret comes before any other.
    pub(super) fn violation(&self) -> Option<&Violation> {
        self.no_secret_leaked.fault().or(self.changes_allowed.fault())
    }
}
