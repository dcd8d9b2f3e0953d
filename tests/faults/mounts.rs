//! A user and mount namespace of one test's own.

use crate::support::{Background, Fixture, Outcome, Run, cannot_run};

pub(super) struct Mounts<'a> {
    fixture: &'a Fixture,
    holder: Background,
}

impl<'a> Mounts<'a> {
    /// Runs `mount` with these arguments in a new namespace, or says that the test cannot run.
    pub(super) fn new(fixture: &'a Fixture, arguments: &str) -> Option<Self> {
        let unshare = |then: &str| {
            let script = format!("exec unshare -Urm bash -ec 'mount {arguments}; {then}'");
            fixture.program("bash").args(["-c", &script]).background()
        };
        if !unshare("nsenter --version").finish().status.success() {
            cannot_run("it needs util-linux, and the right to mount in a user namespace");
            return None;
        }
        let mut holder = unshare("echo mounted >&2; exec sleep 600");
        holder.wait_for_line("mounted");
        Some(Self { fixture, holder })
    }

    /// Runs shell text there. It starts in the project, if that can still be seen.
    #[track_caller]
    pub(super) fn sh(&self, script: &str) -> Outcome {
        let prelude = r#"terrarium() { "$0" "$@"; }; if [ -d "$1" ]; then cd "$1"; fi"#;
        let mut command = self.fixture.program("nsenter");
        command.args(["--preserve-credentials", "-U", "-m", "-t", &self.holder.pid().to_string()]);
        command.args(["bash", "-ec", &format!("{prelude}\n{script}")]);
        command.arg(self.fixture.binary()).arg(self.fixture.path("")).finish()
    }
}
