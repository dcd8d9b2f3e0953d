//! `gc`: what it drops, and what it must not.

use crate::support::{Fixture, Run, text};

/// A run that prints a megabyte and leaves another in `name`.
fn bulky_run(f: &Fixture, name: &str) -> String {
    let script = format!("head -c 1M /dev/urandom > {name}; head -c 1M /dev/zero");
    text(&f.run_shell("--quiet", &script).passed()["runId"]).to_owned()
}

#[test]
fn receipts_and_unapplied_changes_outlive_any_cap() {
    let f = Fixture::new();
    f.write("kept.txt", "in every snapshot");
    let (applied, unapplied) = (bulky_run(&f, "a"), bulky_run(&f, "b"));
    f.cli(&format!("apply {applied}")).code(0);

    let done = f.cli("gc --max-size 1KiB --json").code(0).json();
    assert!(done["thinned"] == 2 && done["dropped"] == 0, "{done}");
    assert!(done["before"].as_u64().unwrap() - done["after"].as_u64().unwrap() >= 3 << 20, "{done}");
    f.cli(&format!("show {applied}")).code(0);
    f.cli(&format!("logs {applied}")).code(4).says("does not hold the logs");
    f.cli(&format!("apply {unapplied}")).code(0);
    assert_eq!(f.path("b").metadata().unwrap().len(), 1 << 20);
    // The stat cache must not go on vouching for objects that were swept.
    f.run_shell("", "grep every kept.txt").passed();
}

#[test]
fn under_its_cap_the_store_loses_nothing_and_force_drops_the_oldest_first() {
    let f = Fixture::new();
    let runs = ["a", "b", "c"].map(|name| bulky_run(&f, name));
    assert_eq!(f.cli("gc --json").code(0).json()["thinned"], 0);
    f.cli(&format!("logs --raw {}", runs[0])).code(0);

    let done = f.cli("gc --max-size 2MiB --force --json").code(0).json();
    assert!(done["after"].as_u64().unwrap() <= 2 << 20, "{done}");
    assert_eq!(f.runs().iter().map(|run| text(&run["runId"])).collect::<Vec<_>>(), [&runs[2]]);
    f.cli("apply last").code(0);
}

#[test]
fn it_runs_by_itself_when_the_store_outgrows_its_cap() {
    let f = Fixture::new();
    f.write("../home/.config/terrarium/config.toml", "store_size = '3MiB'");
    let runs: Vec<_> = (0..6).map(|_| f.run_shell("--quiet", "head -c 1M /dev/zero").passed()).collect();
    assert!(f.sh("du -sk ../store | cut -f1").trim().parse::<u32>().unwrap() < 4500);
    f.cli("logs --raw last").code(0);
    for run in runs {
        f.cli(&format!("verify {}", text(&run["receipt"]))).code(0);
    }
}

#[test]
fn a_run_under_way_keeps_all_that_it_needs() {
    let f = Fixture::new();
    f.write("input.txt", "needed by the proof");
    let grant = f.policy(&format!("[files]\nread = ['{}']", f.absolute("../signals")));
    f.write("../signals/placeholder", "");
    let wait = format!("echo waiting; until test -e {}/go; do sleep 0.05; done", f.absolute("../signals"));
    f.task(&format!("run: {wait}\nproof: grep needed input.txt"));
    let mut run = f.command(&format!("run task.md --json {grant}")).background();
    run.wait_for_line("waiting");

    assert_eq!(f.cli("gc --max-size 1 --force --json").code(0).json()["busy"], true);
    f.write("../signals/go", "");
    run.finish().passed();
}
