//! Deciding whether a worker's receipt is accepted, and storing the changes and logs that it names.
//!
//! The signature and the ticket have been checked by then. This file checks that the run was the one
//! that was ordered, and that a success kept to the task's rules. That the proof passed is taken on the
//! word of the worker's key.

use std::{collections::HashSet, fs};

use terrarium_receipt::{Digest, RunId, RunResult, Tree, Verdict, VerifiedReceipt};

use super::{
    Remote,
    blobs::{BlobBucket, FetchError},
    link::subject,
    wire::Fault,
};
use crate::{
    Cancel, Result,
    content::rules::Rules,
    host::launcher::TierChoice,
    run::{Order, Runner, signed_logs},
};

/// How many bytes a log may have beyond the output limit, for the line that marks where it was cut.
const CUT_MARK_BYTES: u64 = 100;

/// What the coordinator decided about a worker's receipt.
pub(super) enum Decision {
    /// The receipt is the run's. Its changes and logs are in the store.
    Accepted,
    /// The receipt does not answer the order, for this reason.
    Refused(String),
}

/// Checks a receipt against the order, and stores its changes and logs if it is accepted.
///
/// `draft` is the coordinator's own record of everything that was settled before the run.
pub(super) fn check_and_store(
    receipt: &VerifiedReceipt,
    runner: &Runner,
    order: &Order<'_>,
    draft: &RunResult,
    bucket: &BlobBucket<'_>,
) -> Result<Decision, FetchError> {
    let result = receipt.result();
    let output = match check_against_order(result, runner, order, draft) {
        Ok(output) => output,
        Err(why) => return Ok(Decision::Refused(why)),
    };

    // The changes are judged again here, with their content, by the coordinator's copy of the rules.
    // A run that did not succeed may have broken them, and its receipt is still a true record.
    let objects = runner.store.objects();
    bucket.download(new_content(result), objects)?;
    let violation = Rules::new(&draft.task)?.judge(&result.changes, Some(objects))?;
    let claims_success = matches!(result.verdict, Verdict::Passed | Verdict::Unproven);
    if claims_success && let Some(violation) = violation {
        return Ok(Decision::Refused(format!("it says `{}`, but {}", result.verdict, violation.detail)));
    }

    objects.put_tree(&output, Some(&order.input))?;
    let largest_log = draft.policy.limits.output.saturating_add(CUT_MARK_BYTES);
    for (digest, path) in signed_logs(result, &runner.store) {
        bucket.download_log(digest, largest_log, &path)?;
    }
    Ok(Decision::Accepted)
}

/// Returns the tree that the run left, or the first way in which the run is not the one that was ordered.
fn check_against_order(
    result: &RunResult,
    runner: &Runner,
    order: &Order<'_>,
    draft: &RunResult,
) -> Result<Tree, String> {
    if result.task != draft.task {
        return Err("it ran another task".to_owned());
    }
    if result.input != draft.input {
        return Err("it ran on another tree".to_owned());
    }
    let has_the_same_origin = result.challenge == draft.challenge
        && result.parent == draft.parent
        && result.from == draft.from
        && result.closes.is_some() == draft.closes.is_some();
    if !has_the_same_origin {
        return Err("it is not the run that was ordered".to_owned());
    }
    if let TierChoice::Only(tier) = order.job.tier
        && tier != result.sandbox.tier
    {
        return Err("it ran in another tier".to_owned());
    }
    let output = match order.input.apply(&result.changes) {
        Ok(output) if output.digest() == result.output_tree => output,
        _ => return Err("its changes do not lead from the input to its output".to_owned()),
    };
    let looser = order.job.setting.policy.looser(&result.policy, &result.sandbox, &runner.host);
    match looser.into_iter().next() {
        Some(finding) => Err(finding),
        None => Ok(output),
    }
}

/// The digests of the content that a run added or changed.
pub(super) fn new_content(result: &RunResult) -> HashSet<Digest> {
    result.changes.iter().filter_map(|change| change.after).map(|entry| entry.digest).collect()
}

impl Remote {
    /// Removes from the server the answers to runs that have ended.
    ///
    /// A receipt that came too late is first stored beside the run's own, with its changes, so that the
    /// work is not lost. It does not change the run's verdict.
    pub(super) fn store_late_receipts(&self, runner: &Runner) -> Result<()> {
        let link = &self.link;
        let store = &runner.store;
        let trusted = store.answering_keys(&runner.host)?;
        let never_cancelled = Cancel::new()?;
        let all_answers = subject::of_run(self.key, "*", "answer");
        let mut next = 1;
        while link.is_up() {
            let request = link.answers.get_first_raw_message_by_subject(&all_answers, next);
            let Ok(answer) = link.request(request) else { break };
            next = answer.sequence + 1;
            let Some(id) = run_of_answer(&answer.subject) else { continue };
            let Some(run) = store.run(id)? else { continue };
            let is_still_running = run.verdict.is_none();
            if is_still_running {
                continue;
            }

            let bucket = BlobBucket::of_run(link, id, &never_cancelled);
            let bytes = bucket.unpack(&answer.payload).unwrap_or_else(|FetchError(_, error)| {
                tracing::warn!("an answer to {id} could not be fetched: {error}");
                Vec::new()
            });
            let is_late = fs::read(store.receipt_path(id)).is_ok_and(|accepted| accepted != bytes);
            if is_late && let Ok(late) = VerifiedReceipt::open_against(&bytes, &trusted, &run.ticket) {
                let _hold = store.hold_objects()?;
                if let Err(FetchError(fault, error)) =
                    bucket.download(new_content(late.result()), store.objects())
                {
                    tracing::warn!("the changes of a late receipt of {id} could not be fetched: {error}");
                    let may_work_later = fault == Fault::Other || !link.is_up();
                    if may_work_later {
                        // The answer stays on the server, and the next command tries again.
                        continue;
                    }
                }
                store.record_late(&late, &bytes)?;
            }
            link.request(link.answers.purge().filter(answer.subject.to_string()).sequence(next))?;
        }
        Ok(())
    }
}

/// The run in an answer's subject, which ends in `.RUN.answer`.
fn run_of_answer(subject: &str) -> Option<RunId> {
    subject.rsplit('.').nth(1)?.parse().ok()
}
