//! A run that is made on another host, as its coordinator and its worker begin and end it.

use std::{any::Any, fmt::Debug};

use terrarium_receipt::{
    Reason, RunResult, VerifiedReceipt,
    record::{Input, PolicyRecord},
};

use super::{Begun, Finished, Observer, Order, Runner, facts::Facts};
use crate::{Cancel, Error, Result};

/// Hands runs to workers on other hosts.
pub(crate) trait Dispatcher: Any + Debug + Send + Sync {
    /// Has a worker run `order`, whose ticket is stored, and gives its receipt with that receipt's text.
    ///
    /// The receipt agrees with `draft` in all that was settled before the run.
    fn dispatch(
        &self,
        runner: &Runner,
        order: &Order<'_>,
        draft: &RunResult,
        cancel: &Cancel,
        observer: &dyn Observer,
    ) -> Result<(VerifiedReceipt, String), Unanswered>;

    /// Stores the receipts that arrived after their runs had been signed here.
    fn collect_late(&self, runner: &Runner) -> Result<()>;
}

/// Why the coordinator must sign a run itself.
pub(crate) enum Unanswered {
    Cancelled,
    Failed(Reason, Error),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        Self::Failed(Reason::HostFailed, error)
    }
}

impl Runner {
    /// As [`begin`](Self::begin), for a worker, who records the task, the input and the policy in the order's terms.
    pub(crate) fn begin_ordered<'a>(
        &'a self,
        order: Order<'a>,
        input: Input,
        policy: PolicyRecord,
    ) -> Result<Begun<'a>> {
        let mut begun = self.begin(order)?;
        begun.result.task = begun.order.job.record.clone();
        begun.result.input = input;
        begun.result.policy = policy;
        Ok(begun)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(dispatcher) = self.dispatcher.get()
            && let Err(error) = dispatcher.collect_late(self)
        {
            tracing::warn!("late receipts were not collected: {error}");
        }
    }
}

impl Begun<'_> {
    /// A worker's receipt becomes the run's own. With none that holds, the run is signed here.
    pub(super) fn finish_remotely(self, cancel: &Cancel, observer: &dyn Observer) -> Result<Finished> {
        let Self { runner, order, result, cancel_fifo, _alive, .. } = self;
        let cancel = &cancel.or_fifo(cancel_fifo);
        let dispatch = || {
            // The ticket is on the disk before any other host hears of it.
            runner.store.mark_remote(&result.ticket())?;
            let no_server = || Error::host("there is no server to send it to");
            runner.dispatcher.get().ok_or_else(no_server)?.dispatch(runner, &order, &result, cancel, observer)
        };
        match dispatch() {
            Ok((receipt, text)) => {
                let could_not_start = receipt.result().reason == Some(Reason::CouldNotStart);
                let hint = if could_not_start { order.job.advise_on_a_remote_start() } else { None };
                runner.store_signed(receipt.result().clone(), text, hint)
            }
            Err(Unanswered::Cancelled) => runner.seal(result, &Facts::cancelled()),
            Err(Unanswered::Failed(reason, error)) => runner.seal(result, &Facts::error(reason, error)),
        }
    }
}
