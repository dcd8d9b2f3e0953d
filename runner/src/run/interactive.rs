//! What a driving agent has that no other child has: a terminal, and a channel to its controller.

use std::{os::unix::fs::symlink, path::Path};

use terrarium_receipt::record::{TaskRecord, Tier};

use super::{Begun, Runner, phase::Launch};
use crate::{
    Context, Result,
    base::files,
    content::rules::Patterns,
    host::{launcher::Terminal, workspace::Filter},
    job::Job,
    proof::hidden::Hidden,
    run::agent_ipc::{self, AgentListener, TreeExchange},
    spec::agent::Author,
};
use terrarium_sandbox::{Access, Grant, Mount, Plan};

const CONTROLLING_TERMINAL: &str = "/dev/tty";
/// These say what the user's terminal can show.
const PASSED: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

impl Runner {
    /// The task of the agent that drives a gate through this runner. A job that may run that agent's
    /// code must not get its key.
    pub fn driving_agent(&self) -> Option<&TaskRecord> {
        self.driving_agent.get()
    }

    #[deprecated(note = "use `JobBuilder::withholding_keys_of`")]
    pub fn withhold_drivers_key(&self, job: &mut Job) {
        if let Some(agent) = self.driving_agent() {
            job.withhold_keys_of(&Author::Task(Box::new(agent.clone())));
        }
    }
}

impl<'a> Begun<'a> {
    #[deprecated(note = "use `open_agent_channel`")]
    pub fn open_door(&self) -> Result<(AgentListener, TreeExchange<'a>)> {
        self.open_agent_channel()
    }

    /// Makes the channel of an interactive agent. It must be there before the run is finished.
    pub fn open_agent_channel(&self) -> Result<(AgentListener, TreeExchange<'a>)> {
        self.runner.driving_agent.get_or_init(|| self.order.job.record.clone());
        let (order, store, task) = (&self.order, &self.runner.store, &self.result.task);
        let folder = store.run_folder(self.id()).join(agent_ipc::FOLDER);
        let listener = AgentListener::make(folder.clone())?;
        let hidden = Hidden::of(task, &order.input, store.objects())?;
        let filter = Filter {
            input: &hidden.conceal(&order.input),
            rules: Some(&order.snapshot.rules),
            outputs: &Patterns::new(&task.outputs)?,
            excluded: &[&order.snapshot.excluded[..], &self.result.input.carried].concat(),
            most_bytes: self.result.policy.limits.disk,
        };
        let exchange =
            TreeExchange::publish(&folder, &filter, &task.outputs, store.objects(), &order.job.secrets)?;
        Ok((listener, exchange.restoring(hidden, order.input.clone()).of_checkout(&order.snapshot.source)))
    }
}

impl Launch<'_> {
    /// Gives the sandbox of `plan` its terminal, and its end of the channel.
    pub(super) fn make_interactive(&self, plan: &mut Plan, terminal: &Terminal) -> Result<()> {
        let folder = self.runner.store.run_folder(self.order.ticket.run_id).join(agent_ipc::FOLDER);
        let link = folder.join(agent_ipc::WORKSPACE);
        // A sandbox that could not be built is tried again in another way.
        files::remove(&link).at("remove", &link)?;
        symlink(&plan.cwd, &link).at("make", &link)?;
        let (mut channel, mut tty) = (folder.as_path(), terminal.path.as_path());
        if self.sandbox.tier == Tier::Namespaces {
            // The sandbox has a `/dev/pts` of its own.
            channel = Path::new("/run/terrarium/gate");
            tty = Path::new("/dev/console");
            let shown = [
                (folder.as_path(), channel),
                (&terminal.path, tty),
                (CONTROLLING_TERMINAL.as_ref(), CONTROLLING_TERMINAL.as_ref()),
            ];
            plan.mounts.extend(shown.map(|(from, at)| Mount::bind(from, at, Access::Read)));
        }
        plan.grants.extend([
            Grant::new(channel, Access::Read),
            Grant::new(channel.join(agent_ipc::PIPES), Access::Use),
            Grant::new(tty, Access::Write),
            Grant::new(CONTROLLING_TERMINAL, Access::Write),
        ]);
        plan.stdin = tty.into();
        plan.on_terminal = true;
        let passed = PASSED.iter().filter_map(|name| Some((name.into(), self.runner.host.var(name)?.into())));
        // Of two values for a name, the later one counts.
        plan.env.extend(passed.chain([(agent_ipc::VARIABLE.into(), channel.into())]));
        Ok(())
    }
}
