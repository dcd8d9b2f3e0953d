//! `doctor` and the confinement cases on Debian 12's own kernel, under qemu with no network.
//!
//! Capping the Landlock ABI of a new kernel does not show what else an old one lacks. The guest runs
//! a copy of this very test program, which has the cases of `tests/confinement` for that purpose.

mod guest;

use std::{env, process::Command};

use serde_json::Value;

use crate::support::{Run, text};
use guest::Guest;

const TIERS: [&str; 2] = ["portable", "namespaces"];

#[test]
fn the_sandbox_holds_on_linux_6_1() {
    let Some(guest) = Guest::run() else { return };
    let release = guest.result("release");
    assert!(release.starts_with("6.1."), "the guest runs {release}");
    assert_eq!(guest.result("interfaces"), "lo\n", "the guest has a network");
    check_doctor(&guest.result("doctor.json"));
    check_cases(&guest.result("cases.log"));
}

fn check_doctor(document: &str) {
    let report: Value = serde_json::from_str(document).expect("doctor prints a JSON document");
    assert_eq!(report["ok"], true, "{report:#}");
    assert_eq!(report["kernel"]["landlockAbi"], 2, "{report:#}");
    assert_eq!(report["kernel"]["abiInUse"], 2, "{report:#}");

    for name in TIERS {
        let tier = report["tiers"].as_array().unwrap().iter().find(|tier| tier["tier"] == name).unwrap();
        assert_eq!(tier["works"], true, "{tier:#}");
        let findings = tier["protections"].as_array().unwrap();
        assert_eq!(findings.len(), 8, "{tier:#}");
        for finding in findings {
            // Landlock guards signals from ABI 6 on.
            let is_open = name == "portable" && text(&finding["protection"]) == "signals";
            let expected = if is_open { "open" } else { "enforced" };
            assert_eq!(finding["seen"], expected, "in the {name} tier: {finding:#}");
            assert_eq!(finding["disagrees"], false, "in the {name} tier: {finding:#}");
        }
    }
}

/// Every case that this program has must have passed in the guest.
fn check_cases(log: &str) {
    let listing = Command::new(env::current_exe().unwrap()).args(["confinement::", "--list"]).finish();
    let cases = listing.code(0).stdout.lines().filter(|line| line.ends_with(": test")).count();
    let summary = format!("test result: ok. {cases} passed; 0 failed; 0 ignored;");
    assert!(log.contains(&summary), "expected {summary:?}\n{log}");

    for tier in TIERS {
        for user in ["root", "an_ordinary_user"] {
            let case = format!("test confinement::matrix::{tier}_as_{user} ...");
            assert!(log.contains(&case), "expected {case:?}\n{log}");
        }
    }
    let [portable, namespaces] = TIERS.map(|tier| log.matches(&format!("in the {tier} tier\n")).count());
    assert!(portable > 0 && portable == namespaces, "the cases did not run in both tiers\n{log}");
    println!("{cases} cases passed in the guest\n{log}");
}
