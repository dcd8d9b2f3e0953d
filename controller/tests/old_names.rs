//! A program that was written against the names of version 0.1.0 still compiles, and means the same.

#![allow(deprecated)]

use std::{
    any::TypeId,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use jiff::Timestamp;
use terrarium_controller::{batch, driver, gate, heartbeat, join, machine, refine};
use terrarium_receipt::{
    Authentic, Digest, Expect, RunResult, SigningKey, Ticket, Tree, VerifiedReceipt, record::Input, sign,
};
use terrarium_runner::run::{Observer, Unobserved};

#[track_caller]
fn same<Old: ?Sized + 'static, New: ?Sized + 'static>() {
    assert_eq!(TypeId::of::<Old>(), TypeId::of::<New>());
}

#[test]
fn each_old_type_is_the_new_one() {
    same::<batch::Standing, batch::BatchStatus>();
    same::<dyn batch::Audience, dyn batch::BatchObserver>();
    same::<dyn driver::Audience, dyn driver::LoopObserver>();
    same::<driver::Reins, driver::LoopLease>();
    same::<driver::Turn, driver::HistoryEntry>();
    same::<gate::Seat<'_>, gate::InteractiveSession<'_>>();
    same::<heartbeat::Beat, heartbeat::Execution>();
    same::<heartbeat::News<'_>, heartbeat::EntryEvent<'_>>();
    same::<heartbeat::Trail, heartbeat::EntryLog>();
    same::<machine::Heard, machine::ReceiptOutcome>();
    same::<machine::News, machine::Effects>();
    same::<refine::Desk, refine::RefineState>();
    same::<refine::Standing, refine::ScanFlags>();
    same::<refine::Turn, refine::ScanLease>();
}

#[test]
fn each_old_function_has_the_new_ones_signature() {
    // The items of an array must all have one type.
    let _ = [heartbeat::beat, heartbeat::execute];
    let _ = [refine::Desk::hear, refine::RefineState::on_event];
    let _ = [gate::Gate::seat, gate::Gate::interactive_session];
    let _ = [driver::Loop::standing, driver::Loop::current_report];
    let _ = [machine::Machine::news, machine::Machine::last_effects];

    let receipt = orphaned_run();
    let mut machine = new_machine();
    machine.launched(machine::Purpose::Gate, receipt.result().ticket());
    assert_eq!(machine.out().count(), 1);
    let mut join = join::Join::new(join::Rule::All, &[receipt.result().ticket()]);
    join.hear(&receipt);
    assert_eq!(join.outcome(), Some(false));
}

#[test]
fn an_observer_that_implements_only_heard_is_still_told() {
    struct Old(AtomicBool);

    impl driver::Audience for Old {
        fn launching(&self, _: &machine::Machine, _: machine::Purpose) -> Box<dyn Observer + Send + '_> {
            Box::new(Unobserved)
        }

        fn heard(&self, _: &machine::Machine, _: machine::Purpose, _: &VerifiedReceipt) {
            self.0.store(true, Ordering::Relaxed);
        }

        fn waiting(&self, _: Duration) {}
    }

    let old = Old(AtomicBool::new(false));
    driver::LoopObserver::on_receipt(&old, &new_machine(), machine::Purpose::Gate, &orphaned_run());
    assert!(old.0.into_inner());
}

fn new_machine() -> machine::Machine {
    machine::Machine::new(machine::Plan::default(), Tree::default(), None, Timestamp::UNIX_EPOCH)
}

fn orphaned_run() -> VerifiedReceipt {
    let ticket = Ticket::mint(Digest::of("task")).unwrap();
    let input = Input::new(Tree::default().digest(), 0);
    let (task, policy, sandbox) = Default::default();
    let result = RunResult::begin(ticket, Timestamp::UNIX_EPOCH, task, policy, sandbox, input);
    let key = SigningKey::generate().unwrap();
    let receipt = Authentic::open(sign(&result, &key).unwrap().as_bytes(), &[key.public()]).unwrap();
    receipt.correlate(&Expect::default()).verified().unwrap()
}
