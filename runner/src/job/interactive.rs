//! The job of an interactive agent that drives a gate.

use std::time::Duration;

use terrarium_policies::Stage;
use terrarium_receipt::record::Command;

use super::{Child, FsAccess, Job, child::files_among};
use crate::{
    Error, Result,
    spec::{
        agent::{Agent, Secrets},
        task::milliseconds,
    },
    store::Store,
};

impl Job {
    /// This job with the user's own `argv` as its child, on a terminal and with a channel to its controller.
    ///
    /// It has no proof, so its receipt keeps the work and can never say `passed`. That is for the gate.
    pub fn driven_by(mut self, argv: &[String], time: Duration, store: &Store) -> Result<Self> {
        let (program, arguments) = argv.split_first().ok_or_else(|| Error::input("no agent was named"))?;
        let preset = Agent::find(program, None, None, &self.host)?.map(|agent| agent.interactive(arguments));
        let child = Child {
            command: Command::Argv(preset.as_ref().map_or(argv, |preset| &preset.argv).to_vec()),
            is_agent: true,
            named_by_user: true,
            programs: preset.as_ref().map_or_else(|| files_among(argv), |preset| preset.installed.clone()),
            preset,
        };
        let mut terms = self.terms();
        terms.drop_proof();
        self.record = terms.recorded_in(self.record);
        self.record.run = None;
        self.record.agent = Some(child.recorded());
        self.record.model = None;
        self.record.max_turns = None;
        self.record.timeout_ms = milliseconds(time);
        let passed = [Stage::Setup, Stage::Child].map(|stage| self.setting.policy.grants(stage).pass);
        self.secrets = Secrets::of(child.preset.as_ref(), passed.concat(), &self.host);
        self.fs_access =
            FsAccess::of_stages(&self.setting, &self.record, Some(&child), store.root(), &self.host)?;
        self.child = Some(child);
        self.is_interactive = true;
        self.check_required(self.sandbox)?;
        Ok(self)
    }
}
