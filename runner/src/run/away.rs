//! A run that is made on another host, as its coordinator and its worker begin and end it.

use std::time::Duration;

use terrarium_receipt::record::{Input, PolicyRecord};

use super::{Begun, Finished, Observer, Order, Runner, judge::Facts};
use crate::{
    Cancel, Error, Result,
    remote::{Address, Remote, Unanswered},
};

impl Runner {
    /// From here on, remote jobs go to the workers at `address`. A runner connects once.
    pub fn connect(&self, address: &Address, deadline: Option<Duration>) -> Result<&Remote> {
        if let Some(remote) = self.remote.get() {
            return Ok(remote);
        }
        Remote::connect(address, deadline, self).map(|remote| self.remote.get_or_init(|| remote))
    }

    /// As [`begin`](Self::begin), for a worker, who records the task, the input and the policy in the order's terms.
    pub(crate) fn begin_ordered<'a>(
        &'a self,
        order: Order<'a>,
        input: Input,
        policy: PolicyRecord,
    ) -> Result<Begun<'a>> {
        let mut begun = self.begin(order)?;
        (begun.result.task, begun.result.input) = (begun.order.job.record.clone(), input);
        begun.result.policy = policy;
        Ok(begun)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.remote.get().inspect(|remote| drop(remote.collect_late(self)));
    }
}

impl Begun<'_> {
    /// A worker's receipt becomes the run's own. With none that holds, the run is signed here.
    pub(super) fn finish_away(self, cancel: &Cancel, observer: &dyn Observer) -> Result<Finished> {
        let Self { runner, order, result, bell, _alive, .. } = self;
        let cancel = &cancel.or_bell(bell);
        // The ticket is on the disk before any other host hears of it.
        let outcome = runner.store.mark_remote(result.run_id).map_err(Unanswered::from).and_then(|()| {
            let remote =
                runner.remote.get().ok_or_else(|| Error::host("there is no server to send it to"))?;
            remote.dispatch((runner, &order, &result), cancel, observer)
        });
        match outcome {
            Ok((receipt, text)) => runner.keep_signed(receipt.result().clone(), text, None),
            Err(Unanswered::Cancelled) => runner.seal(result, Facts { cancelled: true, ..Facts::default() }),
            Err(Unanswered::Failed(reason, error)) => {
                runner.seal(result, Facts { error: Some((reason, error)), ..Facts::default() })
            }
        }
    }
}
