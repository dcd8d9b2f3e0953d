//! Keeping the machine from idling to sleep while a loop works.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use terrarium_controller::driver::Loop;
use terrarium_policies::Host;

/// A lock of `systemd-inhibit`. Its `cat` reads a pipe from this process, so the lock goes however that ends.
pub(super) struct StayAwake(Child);

impl StayAwake {
    /// There is no lock for a watch, which may last for days, or on a host without systemd.
    pub(super) fn during(this: &Loop<'_>, host: &Host) -> Option<Self> {
        let plan = this.machine().plan();
        let program = host.which("systemd-inhibit").filter(|_| plan.has_worker || !plan.steps.is_empty())?;
        let why = format!("--why={} is working", this.stored().id);
        let mut command = Command::new(program);
        command.args(["--what=idle", "--mode=block", "--who=terrarium", &why]).arg(host.which("cat")?);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        command
            .spawn()
            .inspect_err(|error| tracing::warn!(%error, "systemd-inhibit did not start"))
            .ok()
            .map(Self)
    }
}

impl Drop for StayAwake {
    fn drop(&mut self) {
        // It may still be waiting for a bus that does not answer.
        drop(self.0.stdin.take());
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            tracing::warn!(%error, "systemd-inhibit could not be ended");
        }
    }
}
