//! A network namespace with nothing in it but loopback and the servers that a test starts.

use std::{path::Path, process::Command};

use crate::support::{Background, Fixture, Outcome, Run, cannot_run};

/// An address of the island's loopback that the runner takes for another machine's.
pub(crate) const FAR: &str = "192.0.2.1";

pub(crate) struct Island {
    servers: Vec<Background>,
    keeper: Background,
    pub(crate) f: Fixture,
}

impl Island {
    /// If this machine allows none, it says that the test [`cannot_run`].
    #[track_caller]
    pub(crate) fn new(f: Fixture) -> Option<Self> {
        let unshare = |script: &str| {
            let mut command = f.program("unshare");
            command.args(["-rn", "sh", "-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]);
            command
        };
        let tried = unshare("ip link set lo up").finish();
        if !tried.status.success() {
            cannot_run(&format!("no network namespace can be made: {}", tried.stderr));
            return None;
        }
        let script =
            format!("ip link set lo up; ip address add {FAR} dev lo; echo ready >&2; exec sleep 900");
        let mut keeper = unshare(&script).background();
        keeper.wait_for_line("ready");
        Some(Self { servers: Vec::new(), keeper, f })
    }

    /// Like [`Fixture::program`], on the island.
    pub(crate) fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.f.program("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target"]);
        command.arg(self.keeper.pid().to_string()).arg(program.as_ref());
        command
    }

    /// Like [`Fixture::cli`], on the island.
    #[track_caller]
    pub(crate) fn cli(&self, words: &str) -> Outcome {
        self.program(self.f.binary()).args(words.split_whitespace()).finish()
    }

    /// Starts a Python program of this folder, and gives the port that it prints.
    pub(crate) fn serve(&mut self, file: &str, arguments: &str) -> u16 {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/agents").join(file);
        let mut server = self.program("python3").arg(file).args(arguments.split_whitespace()).background();
        server.wait_for_line("listening");
        let port = server.stdout().trim().parse().unwrap();
        self.servers.push(server);
        port
    }
}
