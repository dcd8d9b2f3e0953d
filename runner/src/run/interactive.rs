//! What a driving agent has that no other child has: a terminal, and a door to its controller.

use std::{fs, os::unix::fs::symlink, path::Path};

use terrarium_receipt::record::Tier;

use super::{Begun, Runner, phase::Launch};
use crate::{
    Context, Result,
    content::rules::Patterns,
    host::{launcher::Terminal, workspace::Filter},
    job::Job,
    run::agent_ipc::{self, AgentListener, TreeExchange},
};
use terrarium_sandbox::{Access, Grant, Mount, Plan};

const CONTROLLING: &str = "/dev/tty";
/// These say what the user's terminal can show.
const PASSED: [&str; 3] = ["TERM", "COLORTERM", "NO_COLOR"];

impl Runner {
    /// Keeps the driving agent's key from `job`, which may run that agent's code.
    pub fn withhold_drivers_key(&self, job: &mut Job) {
        if let Some(driver) = self.driver.get() {
            job.withhold_key_of(driver);
        }
    }
}

impl<'a> Begun<'a> {
    /// Makes the door of a job that drives, which must be there before the run is finished.
    pub fn open_door(&self) -> Result<(AgentListener, TreeExchange<'a>)> {
        self.runner.driver.get_or_init(|| self.order.job.record.clone());
        let (order, store, task) = (&self.order, &self.runner.store, &self.result.task);
        let folder = store.run_folder(self.id()).join(agent_ipc::FOLDER);
        let door = AgentListener::make(folder.clone())?;
        let filter = Filter {
            input: &order.input,
            rules: Some(&order.snapshot.rules),
            outputs: &Patterns::new(&task.outputs)?,
            excluded: &[&order.snapshot.excluded[..], &self.result.input.carried].concat(),
            most_bytes: self.result.policy.limits.disk,
        };
        let intake =
            TreeExchange::publish(&folder, &filter, &task.outputs, store.objects(), &order.job.secrets)?;
        Ok((door, intake))
    }
}

impl Launch<'_> {
    pub(super) fn seat(&self, plan: &mut Plan, terminal: &Terminal) -> Result<()> {
        let folder = self.runner.store.run_folder(self.order.ticket.run_id).join(agent_ipc::FOLDER);
        let link = folder.join(agent_ipc::WORKSPACE);
        // A sandbox that could not be built is tried again in another way.
        let _ = fs::remove_file(&link);
        symlink(&plan.cwd, &link).at("make", &link)?;
        let (mut door, mut tty) = (folder.as_path(), terminal.path.as_path());
        if self.sandbox.tier == Tier::Namespaces {
            // The sandbox has a `/dev/pts` of its own.
            (door, tty) = (Path::new("/run/terrarium/gate"), Path::new("/dev/console"));
            let shown = [
                (folder.as_path(), door),
                (&terminal.path, tty),
                (CONTROLLING.as_ref(), CONTROLLING.as_ref()),
            ];
            plan.mounts.extend(shown.map(|(from, at)| Mount::bind(from, at, Access::Read)));
        }
        plan.grants.extend([
            Grant::new(door, Access::Read),
            Grant::new(door.join(agent_ipc::PIPES), Access::Use),
            Grant::new(tty, Access::Write),
            Grant::new(CONTROLLING, Access::Write),
        ]);
        (plan.stdin, plan.on_terminal) = (tty.into(), true);
        let passed = PASSED.iter().filter_map(|name| Some((name.into(), self.runner.host.var(name)?.into())));
        // Of two values for a name, the later one counts.
        plan.env.extend(passed.chain([(agent_ipc::VARIABLE.into(), door.into())]));
        Ok(())
    }
}
