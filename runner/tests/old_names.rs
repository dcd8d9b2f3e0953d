//! The names that version 0.1.0 released still mean what they did.

#![allow(deprecated)]

use std::{fs, sync::mpsc};

use terrarium_policies::Host;
use terrarium_receipt::record::{Command, TaskRecord};
use terrarium_runner::{Doorbell, door, job, run::agent_ipc, task::Task};

#[test]
fn the_old_types_are_the_new_ones() {
    fn same<Old: 'static, New: 'static>() -> bool {
        std::any::TypeId::of::<Old>() == std::any::TypeId::of::<New>()
    }
    assert!(same::<Doorbell, terrarium_runner::CancelFifo>());
    assert!(same::<job::Given, job::TaskSource>());
    assert!(same::<job::Reach, job::FsAccess>());
    assert!(same::<door::Door, agent_ipc::AgentListener>());
    assert!(same::<door::Inside, agent_ipc::AgentClient>());
    assert!(same::<door::Intake<'static>, agent_ipc::TreeExchange<'static>>());
    assert!(same::<door::Line, agent_ipc::Connection>());
}

#[test]
fn a_doorbell_is_still_hung_and_rung() {
    let folder = tempfile::tempdir().unwrap();
    assert!(!Doorbell::is_answered(folder.path()));
    let (answer, answered) = mpsc::channel();
    let _bell = Doorbell::hang(folder.path(), move || answer.send(()).unwrap()).unwrap();
    assert!(Doorbell::is_answered(folder.path()) && Doorbell::ring(folder.path()));
    answered.recv().unwrap();
}

#[test]
fn a_setting_still_protects_the_script_of_a_command() {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("check.sh"), "true\n").unwrap();
    let given = job::Given { task: Task::blank(), path: None };
    let options = job::Options { cwd: project.path().into(), source: Some(".".into()), ..Default::default() };
    let setting = job::Setting::resolve(Some(&given), &options, &Host::current()).unwrap();
    let mut record = TaskRecord::default();
    setting.protect_command(&mut record, &Command::Shell("sh check.sh".to_owned()));
    assert_eq!(record.always_protected.iter().map(ToString::to_string).collect::<Vec<_>>(), ["check.sh"]);
}
