//! Making a run on this host: an attempt, in a simpler sandbox if the first cannot be built.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::OnceLock,
    time::{Duration, Instant},
};

use terrarium_receipt::{Reason, RunResult, record::Tier};

use super::{
    attempt::Attempt,
    facts::Facts,
    phase::{Launch, Stop},
};
use crate::{
    Context, Error,
    base::{config::Config, files, log::OrLog, plain_path, typed_error::TypedResult},
    host::{
        launcher::{Sandbox, TierChoice},
        snapshot::Snapshot,
        workspace::{Carried, Mounting, Workspace, WorkspaceContext},
    },
};

/// A run that is over sooner cannot have left much in its workspace, and the next run clears that.
const BRIEF: Duration = Duration::from_secs(1);

/// Runs the order, records it in `result`, and gives the facts for the judge.
///
/// An error means that the child's work could not be stored, so that the workspace has the only copy.
pub(super) fn execute(
    launch: Launch<'_>,
    result: &mut RunResult,
    carried: Vec<Carried>,
) -> TypedResult<Facts> {
    let began = Instant::now();
    let Launch { runner, order, sandbox, scratch, cancel, observer, .. } = launch;
    let room = OnceLock::new();
    let context = WorkspaceContext {
        room_for_caches: &|| *room.get_or_init(|| Config::room_for_caches(&order.job.host)),
        snapshot: order.snapshot,
        store: &runner.store,
        preference: order.job.workspace,
        has_setup: order.job.record.setup.is_some(),
        may_leave_the_store: !order.job.reaches(Path::new(plain_path::PARENT)),
        cancel,
        observer,
        scratch,
    };
    let mounting = if sandbox.tier == Tier::Namespaces { Mounting::Overlays } else { Mounting::None };
    let mut attempt = Attempt::new(launch, Workspace::new(context, mounting), result, carried)?;
    // A sweep that began before the ticket was stored would take the new folder for a stray one.
    let make_scratch = |_| fs::DirBuilder::new().mode(0o700).create(scratch).at("make", scratch);
    let outcome = match runner.store.hold_objects().and_then(make_scratch) {
        Ok(()) => run_with_fallbacks(&mut attempt, context),
        Err(error) => Err(Stop::HostFailed(error)),
    };

    let error = match outcome {
        Ok(()) | Err(Stop::Decided) => None,
        Err(Stop::WorkNotSaved(error)) => {
            forget_source_index(&launch);
            return Err(error);
        }
        Err(Stop::NoSandbox(why)) => {
            Some((Reason::CouldNotStart, Error::host(format!("the sandbox could not be built: {why}"))))
        }
        Err(Stop::CouldNotStart(error)) => Some((Reason::CouldNotStart, error)),
        Err(Stop::NoLedger(error)) => Some((Reason::NoLedger, error)),
        Err(Stop::KeyRejected(error)) => Some((Reason::KeyRejected, error)),
        Err(Stop::Unmeasured(error)) => Some((Reason::Unmeasured, error)),
        Err(Stop::SetupFailed(error)) => Some((Reason::SetupFailed, error)),
        Err(Stop::HostFailed(error)) => {
            forget_source_index(&launch);
            Some((Reason::HostFailed, error))
        }
    };
    let error = error.map(|(reason, error)| (reason, moved_project(order.snapshot).unwrap_or(error)));
    let exceeded_a_limit = attempt.facts.within_limits.fault().is_some();
    let needs_room = exceeded_a_limit || runner.store.is_nearly_full();
    if began.elapsed() > BRIEF || needs_room || attempt.workspace.holds_too_much() {
        attempt.workspace.tidy(needs_room);
    }
    note_a_hidden_folder(&attempt);
    attempt.workspace.release();
    Ok(Facts { error, cancelled: cancel.signal().is_some(), ..attempt.facts })
}

/// A sandbox borrows the project's history and its carried folders, so their loss shows as some other error.
fn moved_project(snapshot: &Snapshot) -> Option<Error> {
    let source = &snapshot.source;
    let is_gone = snapshot.is_of_a_folder() && source.try_exists().is_ok_and(|exists| !exists);
    is_gone.then(|| {
        Error::host(format!("the project {} was moved or deleted during the run", source.display())).hint(
            "the work is kept; in the project's new place, run the task with `--from` and this run's id",
        )
    })
}

/// Names a cause that the output of a failed proof would not show.
fn note_a_hidden_folder(attempt: &Attempt<'_>) {
    let has_failed = attempt.result.proof.as_ref().is_some_and(|proof| !proof.succeeded());
    if has_failed && let Some(name) = attempt.workspace.hidden_folder_above() {
        attempt.launch.observer.note(&format!(
            "the portable tier ran this below the hidden folder {}, which some tests cannot bear; \
             if so, set TERRARIUM_HOME to a path with no such folder",
            name.display()
        ));
    }
}

/// Whether mounts work is only known by trying. Until a program has started, a simpler way can be tried:
/// first a workspace without overlays, and then the portable tier.
fn run_with_fallbacks<'a>(attempt: &mut Attempt<'a>, context: WorkspaceContext<'a>) -> Result<(), Stop> {
    loop {
        let why = match attempt.run() {
            Err(Stop::NoSandbox(why)) if !attempt.has_started => why,
            outcome => return outcome,
        };
        tracing::info!("a sandbox could not be built: {why}");
        if attempt.workspace.has_overlays() {
            attempt.workspace = Workspace::new(context, Mounting::Binds);
            continue;
        }
        let Some(portable) = portable_fallback(&attempt.launch) else { return Err(Stop::NoSandbox(why)) };
        context.observer.note(&Sandbox::fallback_note(&why));
        files::remove(&context.store.memo("namespaces")).or_log("forget that namespaces worked");
        attempt.workspace = Workspace::new(context, Mounting::None);
        attempt.launch.sandbox = portable;
        attempt.result.sandbox = attempt.launch.order.job.sandbox_record(portable);
    }
}

/// The portable tier, if it has not been tried, and both the user and the policy allow it.
fn portable_fallback(launch: &Launch<'_>) -> Option<Sandbox> {
    let job = launch.order.job;
    let portable = Sandbox::portable().ok()?;
    let is_allowed = job.tier == TierChoice::Auto && job.check_required(portable).is_ok();
    (is_allowed && portable != launch.sandbox).then_some(portable)
}

/// Makes the next snapshot read the whole source, which stores again any object that was damaged or missing.
fn forget_source_index(launch: &Launch<'_>) {
    // A cancel also ends a step with an error, and says nothing of the store.
    if launch.cancel.signal().is_none() {
        let index = launch.runner.store.cache(&launch.order.job.setting.source).join("index");
        files::remove(&index).or_log("remove the source's index");
    }
}
