//! Runs on other hosts. Each test has its own `nats-server`, and each worker its own store, home and key.

mod caches;
mod cluster;
mod faults;
mod judging;
mod limits;
mod login;
mod loops;
mod parity;
mod permissions;
mod server;
mod travel;
mod trust;
mod worker_keys;

use std::{fs, ops::Deref, thread};

use serde_json::Value;
use server::Server;

use crate::support::{Background, Fixture, Outcome, Run, text};

/// Shell text that notes a start, and then waits until the test lets its worker go on.
const HELD: &str =
    "echo $TERRARIUM_NONCE >> $DESK/began-$WHO; until [ -e $DESK/go-$WHO ]; do sleep .05; done";
const FIX: &str = "run: echo fixed > state.txt\nproof: grep fixed state.txt";

/// A coordinator and its server. `../desk` is a folder that the test shares with its children.
struct Site {
    fixture: Fixture,
    server: Server,
}

struct Worker {
    fixture: Fixture,
    process: Option<Background>,
}

impl Site {
    #[track_caller]
    fn new() -> Option<Self> {
        Server::start("").map(Self::around)
    }

    fn around(server: Server) -> Self {
        let fixture = Fixture::new();
        fixture.write("../desk/.keep", "");
        Self { server, fixture }
    }

    /// Opens the desk to children, and tells them which worker they are on.
    fn desk_policy(&self) -> String {
        let desk = self.absolute("../desk");
        format!("[files]\nwrite = [{desk:?}]\n[env]\npass = [\"WHO\"]\nset = {{ DESK = {desk:?} }}")
    }

    /// A worker that is not started, and with which no trust is set up.
    fn stranger(&self, name: &str) -> Worker {
        let mut fixture = Fixture::new();
        fixture.set_env("WHO", name);
        fixture.set_env("TMPDIR", fixture.path("../outside"));
        fixture.policy(&self.desk_policy());
        Worker { fixture, process: None }
    }

    /// One with which trust is mutual. It is trusted as a worker alone, under its name.
    fn known(&self, name: &str) -> Worker {
        let worker = self.stranger(name);
        trust(&worker, self, "orders");
        self.write(&format!("../{name}.pub"), &worker.cli("key export").code(0).stdout);
        self.cli(&format!("key trust ../{name}.pub --for worker")).code(0);
        worker
    }

    fn worker(&self, name: &str) -> Worker {
        let mut worker = self.known(name);
        worker.start(&self.server.url(), 1);
        worker
    }

    /// Starts the binary with `--json`, the server, and the desk's policy.
    fn begin(&self, words: &str) -> Background {
        let policy = self.policy(&self.desk_policy());
        self.command(&format!("{words} --json --remote {} {policy}", self.server.url())).background()
    }

    #[track_caller]
    fn remote(&self, words: &str) -> Outcome {
        self.begin(words).finish()
    }

    #[track_caller]
    fn run(&self, front: &str) -> Outcome {
        self.task(front);
        self.remote("run task.md")
    }

    /// Starts a task that is [`HELD`] before it does `rest`, and waits until it is on the worker `name`.
    #[track_caller]
    fn hold(&self, name: &str, rest: &str, flags: &str) -> Background {
        self.task(&format!("run: |\n  echo draft > draft.txt\n  {HELD}\n  {rest}"));
        let before = self.began(name).len();
        let mut run = self.begin(&format!("run task.md {flags}"));
        run.wait_until("the child has begun", || self.began(name).len() > before);
        run
    }

    /// The nonce of each held child that began on this worker.
    fn began(&self, name: &str) -> Vec<String> {
        let lines = fs::read_to_string(self.path(&format!("../desk/began-{name}"))).unwrap_or_default();
        lines.lines().map(str::to_owned).collect()
    }

    fn release(&self, name: &str) {
        self.write(&format!("../desk/go-{name}"), "");
    }
}

impl Worker {
    #[track_caller]
    fn start(&mut self, url: &str, jobs: u8) {
        self.spawn(url, jobs);
        self.wait_for("is ready");
    }

    fn spawn(&mut self, url: &str, jobs: u8) {
        self.write("../log", "");
        let words = format!("exec \"$0\" worker --remote {url} -j {jobs} --policy ../policy.toml 2> ../log");
        self.process = Some(self.program("sh").args(["-c", &words]).arg(self.binary()).background());
    }

    #[track_caller]
    fn wait_for(&mut self, words: &str) {
        let Self { fixture, process } = self;
        process.as_mut().unwrap().wait_until(words, || fixture.read("../log").contains(words));
    }

    fn signal(&mut self, signal: rustix::process::Signal) {
        self.process.as_mut().unwrap().signal(signal);
    }

    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.process.take().unwrap().finish()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("--- a worker\n{}", fs::read_to_string(self.path("../log")).unwrap_or_default());
        }
    }
}

impl Deref for Site {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Deref for Worker {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

fn trust(truster: &Fixture, other: &Fixture, kind: &str) {
    truster.write("../other.pub", &other.cli("key export").code(0).stdout);
    truster.cli(&format!("key trust ../other.pub --for {kind}")).code(0);
}

fn key(of: &Fixture) -> terrarium_receipt::SigningKey {
    terrarium_receipt::SigningKey::from_pem(&of.read("../store/keys/signing.pem")).unwrap()
}

/// The id of the key that signed the receipt at `path`.
fn signer(path: &Value) -> String {
    let receipt: Value = serde_json::from_slice(&fs::read(text(path)).unwrap()).unwrap();
    text(&receipt["signatures"][0]["keyid"]).to_owned()
}

fn key_id(of: &Fixture) -> String {
    key(of).public().id().to_string()
}
