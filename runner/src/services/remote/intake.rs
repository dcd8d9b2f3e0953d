//! What a worker's receipt must satisfy, and taking in what it names.

use std::{collections::HashSet, path::PathBuf};

use terrarium_receipt::{Digest, RunId, RunResult, Verdict, VerifiedReceipt, record::Phase};

use super::{
    Remote,
    blobs::{Shelf, Unfetched},
    link::subject,
    wire::Fault,
};
use crate::{
    Cancel, Result,
    base::{progress::Stream, step::Step},
    content::rules::Rules,
    host::launcher::TierChoice,
    run::{Order, Runner, log_path},
    store::Store,
};

/// Room for the line that marks a cut in a log.
const CUT_MARK: u64 = 100;

/// The new content in a run's change set.
pub(super) fn written(result: &RunResult) -> HashSet<Digest> {
    result.changes.iter().filter_map(|change| Some(change.after?.digest)).collect()
}

/// The digest and the place of each of a run's logs that is not empty.
pub(super) fn logs(result: &RunResult, store: &Store) -> Vec<(Digest, PathBuf)> {
    let has_child = result.task.run.is_some() || result.task.agent.is_some();
    let setups = [
        (Step::BaselineSetup, result.task.must_fail_first),
        (Step::Setup, has_child),
        (Step::ProofSetup, true),
    ];
    let setups = setups.into_iter().filter(|step| step.1).map(|step| step.0).zip(&result.setup);
    let steps =
        [(Step::Baseline, &result.baseline), (Step::Child, &result.child), (Step::Proof, &result.proof)];
    let steps = steps.into_iter().filter_map(|(step, phase)| Some((step, phase.as_ref()?))).chain(setups);
    let both = |(step, phase): (Step, &Phase)| {
        let streams = [(Stream::Stdout, &phase.stdout), (Stream::Stderr, &phase.stderr)];
        streams.map(|(stream, log)| {
            (log.bytes > 0).then(|| (log.sha256, log_path(store, result.run_id, step, stream)))
        })
    };
    steps.flat_map(both).flatten().collect()
}

/// Stores the changes and the logs of a receipt that answers the order. If it does not, says why.
pub(super) fn take(
    receipt: &VerifiedReceipt,
    (runner, order, draft): (&Runner, &Order<'_>, &RunResult),
    shelf: &Shelf<'_>,
) -> Result<Option<String>, Unfetched> {
    let (result, objects) = (receipt.result(), runner.store.objects());
    let output = order.input.apply(&result.changes).ok().filter(|tree| tree.digest() == result.output_tree);
    let origin =
        |run: &RunResult| (run.challenge.clone(), run.parent.clone(), run.from, run.closes.is_some());
    let looser = order.job.setting.policy.looser(&result.policy, &result.sandbox, &runner.host);
    let faults = [
        (result.task != draft.task, "it ran another task"),
        (result.input != draft.input, "it ran on another tree"),
        (origin(result) != origin(draft), "it is not the run that was ordered"),
        (
            matches!(order.job.tier, TierChoice::Only(tier) if tier != result.sandbox.tier),
            "it ran in another tier",
        ),
        (output.is_none(), "its changes do not lead from the input to its output"),
    ];
    if let Some(why) =
        faults.iter().find(|fault| fault.0).map(|fault| fault.1.to_owned()).or(looser.into_iter().next())
    {
        return Ok(Some(why));
    }
    shelf.download(written(result), objects)?;
    let succeeded = matches!(result.verdict, Verdict::Passed | Verdict::Unproven);
    if let Some(violation) =
        Rules::new(&draft.task)?.judge(&result.changes, Some(objects))?.filter(|_| succeeded)
    {
        return Ok(Some(format!("it says `{}`, but {}", result.verdict, violation.detail)));
    }
    output.iter().try_for_each(|output| objects.put_tree(output, Some(&order.input)))?;
    let most = draft.policy.limits.output.saturating_add(CUT_MARK);
    logs(result, &runner.store)
        .iter()
        .try_for_each(|(digest, path)| shelf.download_log(*digest, most, path))
        .map(|()| None)
}

impl Remote {
    /// Clears the server of the answers to runs that have ended. One that came too late is kept
    /// beside the run's receipt, with its changes, and counts for nothing.
    pub(super) fn store_late_receipts(&self, runner: &Runner) -> Result<()> {
        let (link, store, go_on) = (&self.link, &runner.store, Cancel::new()?);
        let (all, trusted) = (subject::of_run(self.key, "*", "answer"), store.trusted_keys(&runner.host)?);
        let mut next = 1;
        while link.is_up()
            && let Ok(answer) = link.ask(link.answers.get_first_raw_message_by_subject(&all, next))
        {
            next = answer.sequence + 1;
            let id = answer.subject.rsplit('.').nth(1).and_then(|id| id.parse::<RunId>().ok());
            let Some(run) =
                id.map(|id| store.run(id)).transpose()?.flatten().filter(|run| run.verdict.is_some())
            else {
                continue;
            };
            let (id, shelf) = (run.ticket.run_id, Shelf::of_run(link, run.ticket.run_id, &go_on));
            let bytes = shelf.unpack(&answer.payload).unwrap_or_default();
            let is_late = std::fs::read(store.receipt_path(id)).is_ok_and(|accepted| accepted != bytes);
            if is_late && let Ok(late) = VerifiedReceipt::open_against(&bytes, &trusted, &run.ticket) {
                let _objects = store.hold_objects()?;
                match shelf.download(written(late.result()), store.objects()) {
                    // The answer stays on the server for the next command.
                    Err(Unfetched(fault, _)) if fault == Fault::Other || !link.is_up() => continue,
                    _ => store.record_late(&late, &bytes)?,
                }
            }
            link.ask(link.answers.purge().filter(answer.subject.to_string()).sequence(next))?;
        }
        Ok(())
    }
}
