//! A panic in a run's thread ends the loop or the batch that the run belongs to.
//!
//! A sandbox's supervisor is a second copy of the running program, so this test has a `main` of its own.

use std::{fs, sync::mpsc, thread, time::Duration};

use terrarium_controller::{
    batch::{self, Batch, BatchStatus},
    driver::{self, Locking, Loop, LoopLease, Pace},
    join::Rule,
    machine::{Machine, Purpose},
};
use terrarium_policies::Host;
use terrarium_receipt::{Ending, RunId, RunResult, VerifiedReceipt};
use terrarium_runner::{
    Cancel, Result,
    job::{Job, Options, TaskSource},
    run::{Observer, Order, Runner, Step, Unobserved},
    sandbox,
};

/// Only a hang reaches this, however loaded the machine is.
const DEADLINE: Duration = Duration::from_secs(60);
const TASK: &str = "---\nrun: touch made\nproof: test -e made\n---\n# Make a file\n";

fn main() {
    sandbox::supervise_if_asked();
    in_a_project("a loop ends as an error, and can be resumed", a_loop_ends_as_an_error_and_can_be_resumed);
    in_a_project("a batch counts the run as lost", a_batch_counts_the_run_as_lost);
}

/// Runs `test` with a store, a home folder and a project of its own.
fn in_a_project(name: &str, test: fn(&Runner, &Options)) {
    let root = tempfile::tempdir().unwrap();
    let home = root.path().canonicalize().unwrap();
    let project = home.join("project");
    fs::create_dir(&project).unwrap();
    fs::write(project.join("task.md"), TASK).unwrap();
    let vars =
        [("PATH".into(), "/usr/bin:/bin".into()), ("TERRARIUM_HOME".into(), home.join("store").into())];
    let runner = Runner::open(Host { home: Some(home), vars: vars.into() }).unwrap();
    let options = Options { source: Some(project.clone()), cwd: project, ..Options::default() };

    let (sender, finished) = mpsc::channel();
    thread::spawn(move || {
        test(&runner, &options);
        sender.send(()).unwrap();
    });
    finished.recv_timeout(DEADLINE).unwrap_or_else(|why| panic!("{name}: {why}"));
    println!("test {name} ... ok");
}

/// Panics when a run starts.
struct Panicking;

impl Observer for Panicking {
    fn step(&self, _: Step) {
        panic!("this panic is part of the test");
    }
}

impl batch::BatchObserver for Panicking {
    fn started(&self, _: &RunResult) {
        panic!("this panic is part of the test");
    }

    fn ended(&self, _: RunId, receipt: &Result<VerifiedReceipt>) {
        assert!(receipt.is_err());
    }
}

struct Watcher {
    panics_in_workers: bool,
}

impl driver::LoopObserver for Watcher {
    fn launching(&self, _: &Machine, purpose: Purpose) -> Box<dyn Observer + Send + '_> {
        if self.panics_in_workers && matches!(purpose, Purpose::Work(_)) {
            Box::new(Panicking)
        } else {
            Box::new(Unobserved)
        }
    }

    fn on_receipt(&self, _: &Machine, _: Purpose, _: &VerifiedReceipt) {}

    fn waiting(&self, _: Duration) {}
}

fn a_loop_ends_as_an_error_and_can_be_resumed(runner: &Runner, options: &Options) {
    let cancel = Cancel::new().unwrap();
    let path = options.cwd.join("task.md");
    let locking = Locking { runner, path: &path, options, max_ticks: None, previous: None };
    let id = locking.lock(&cancel, &Unobserved).unwrap().id;
    let lease = LoopLease::take(runner, &id, false).unwrap().unwrap();
    let drive = |this: &mut Loop<'_>, panics_in_workers| {
        this.drive(&lease, Pace::ToTheEnd { countdown: 0 }, &cancel, &Watcher { panics_in_workers }).unwrap()
    };

    let report = drive(&mut Loop::open(runner, &id).unwrap(), true);
    assert_eq!(report.reason, Some(Ending::Error));
    assert!(report.detail.unwrap().contains("this panic is part of the test"));
    assert!(!runner.store.has_unfinished_runs().unwrap());

    let mut reopened = Loop::open(runner, &id).unwrap();
    reopened.resume(&lease, None, None).unwrap();
    assert_eq!(drive(&mut reopened, false).reason, Some(Ending::GateMet));
}

fn a_batch_counts_the_run_as_lost(runner: &Runner, options: &Options) {
    let cancel = Cancel::new().unwrap();
    let given = TaskSource::read(&options.cwd.join("task.md")).unwrap();
    let job = Job::prepare(given, options, &runner.store, &runner.host).unwrap();
    let snapshot = runner.snapshot(&job, &cancel, &Unobserved).unwrap();
    let orders = (0..3).map(|_| Order::new(&job, &snapshot).unwrap()).collect();
    let batch = Batch::begin(runner, Rule::Settled, orders, &cancel).unwrap();
    let stored = batch.stored().clone();

    batch.drive(2, &Panicking);
    assert_eq!(BatchStatus::of(&stored, &runner.store, &runner.host).unwrap().ok, Some(false));
}
