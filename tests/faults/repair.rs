//! A database that is damaged or missing is built again, and keeps the key and the work.

use rustix::process::Signal;

use crate::support::{Fixture, Run, text, wait_until};

const DAMAGE_THE_LOG: &str =
    "cd ../store; head -c 512 /dev/zero | dd of=store.db-wal conv=notrunc status=none; rm store.db-shm";

/// A store with a loop that met its gate, a consumed receipt, and a run that is not applied. Gives that run's id.
fn used_store() -> (Fixture, String) {
    let f = Fixture::new();
    f.task("run: touch done\nproof: test -f done");
    f.cli("loop run task.md --out ../loop.json").code(0);
    f.run_shell("--out ../used.json", "true").passed();
    f.cli("verify ../used.json --consume").code(0);
    let unapplied = text(&f.run_shell("", "echo fixed > state.txt").passed()["runId"]).to_owned();
    (f, unapplied)
}

fn assert_nothing_was_lost(f: &Fixture, unapplied: &str, key: &str) {
    assert_eq!(f.cli("key export").code(0).stdout, key);
    f.cli("verify ../used.json").code(0);
    f.cli("verify ../used.json --consume").code(3);
    f.cli("gc --max-size 1KiB").code(0);
    f.command(&format!("apply {unapplied}")).current_dir(f.home()).finish().code(0);
    assert_eq!(f.read("state.txt"), "fixed\n");
    f.cli("apply ../loop.json").code(0);
    f.run_shell("", "test -f done").passed();
    f.cli("verify receipt.json --consume").code(0);
    assert_eq!(f.cli("doctor --repair --json").code(0).json()["wasNeeded"], false);
}

#[test]
fn the_hint_for_a_damaged_database_leads_to_a_repair() {
    for damage in [": > store.db", "head -c 9000 /dev/zero | tr '\\0' x > store.db"] {
        let (f, unapplied) = used_store();
        let key = f.cli("key export").stdout.clone();
        f.sh(&format!("cd ../store; rm -f store.db-*; {damage}"));
        f.cli("list").code(4).says("terrarium doctor --repair");
        f.cli("doctor --repair").code(0).says("count as consumed").says("store.db-damaged-");
        assert_nothing_was_lost(&f, &unapplied, &key);
    }
}

#[test]
fn a_database_that_was_moved_away_is_built_again_by_the_next_command() {
    let (f, unapplied) = used_store();
    let key = f.cli("key export").stdout.clone();
    f.sh("mv ../store/store.db ..");
    f.cli("verify ../used.json --consume").code(3).says("store.db was repaired").says("count as consumed");
    assert_nothing_was_lost(&f, &unapplied, &key);
}

#[test]
fn the_tables_that_can_still_be_read_are_kept() {
    let f = Fixture::new();
    f.task("run: echo x >> count\ncheck: 'true'\nproof: test $(wc -l < count) = 2");
    f.cli("loop run task.md --max-ticks 1").code(1);
    f.run_shell("--out ../unused.json", "true").passed();
    // Once the log has been written back, the second page is the top of the table of runs.
    while f.path("../store/store.db-wal").metadata().unwrap().len() > 0 {
        f.cli("gc").code(0);
    }
    f.sh("head -c 4096 /dev/zero | dd of=../store/store.db bs=4096 seek=1 conv=notrunc status=none");
    let repaired = f.cli("doctor --repair --json").code(0).json();
    assert!(
        repaired["lost"] == serde_json::json!(["runs"]) && repaired["allConsumed"] == false,
        "{repaired}"
    );
    f.cli("verify ../unused.json --consume").code(0);
    f.cli("gc").code(0);
    f.cli("loop resume task.md --max-ticks 2").code(0);
}

#[test]
fn a_live_run_stops_a_repair_and_a_killed_ones_work_survives_it() {
    let f = Fixture::new();
    let mut run =
        f.command("run -- bash -c").arg("echo fixed > state.txt; echo waiting; sleep 600").background();
    run.wait_for_line("waiting");
    f.sh("rm ../store/store.db*");
    f.cli("doctor --repair").code(4).says("is under way");
    run.signal(Signal::KILL);
    wait_until("the store is repaired", || f.cli("doctor --repair").status.success());
    f.cli("diff last").code(0).says("+fixed");
}

#[test]
fn a_receipt_that_no_trusted_key_signed_is_not_listed() {
    let (f, other) = (Fixture::new(), Fixture::new());
    f.run_shell("", "true").passed();
    let foreign = other.run_shell("", "true").passed();
    f.sh(&format!("cp -r {:?}/runs/* ../store/runs; rm ../store/store.db*", other.store()));
    let repaired = f.cli("doctor --repair --json").code(0).json();
    assert!(repaired["relisted"] == 1 && repaired["leftOut"][0] == foreign["runId"], "{repaired}");
    f.cli("gc").code(0).says("no stored file was swept");
    let forced = f.cli("gc --force --json");
    assert_eq!(forced.code(0).never_says("no stored file was swept").json()["dropped"], 1);
    f.cli("gc").code(0).never_says("no stored file was swept");
}

#[test]
fn runs_that_a_damaged_log_has_lost_keep_their_work_and_are_listed_again() {
    let f = Fixture::new();
    f.run_shell("", "echo fixed > state.txt").passed();
    f.sh(DAMAGE_THE_LOG);
    f.assert_nothing_ran();
    f.cli("gc").code(0).says("terrarium doctor --repair");
    f.cli("doctor --repair").code(0).says("count as consumed");
    f.cli("apply last").code(0);
}

#[test]
fn a_consumed_receipt_of_another_store_stays_consumed() {
    let (f, other) = (Fixture::new(), Fixture::new());
    f.run_shell("", "true").passed();
    other.run_shell("", "true").passed();
    f.write("../other.pub", &other.cli("key export").stdout);
    let consume = format!("verify {} --key ../other.pub --consume", other.absolute("receipt.json"));
    f.cli(&consume).code(0);
    f.sh(DAMAGE_THE_LOG);
    f.cli(&consume).code(3);
    f.sh("rm ../store/store.db*");
    f.cli(&consume).code(3);
    other.run_shell("", "true").passed();
    f.cli(&consume).code(0);
}

#[test]
fn a_loop_whose_driver_was_killed_goes_on_after_a_repair() {
    let (f, other) = (Fixture::new(), Fixture::new());
    f.task("run: echo fixed > state.txt; test $TERRARIUM_TICK != 1 || { echo waiting; sleep 600; }\nproof: grep fixed state.txt");
    let mut driver = f.command("loop run task.md").background();
    driver.wait_for_line("waiting");
    other.run_shell("", "true").passed();
    f.write("../other.pub", &other.cli("key export").stdout);
    f.cli("key trust ../other.pub").code(0);
    f.sh(&format!("cp -r {:?}/runs/* ../store/runs", other.store()));
    f.cli("doctor --repair").code(4).says("is under way");
    driver.signal(Signal::KILL);
    super::signed_runs(&f);
    f.cli("doctor --repair").code(0).says("count as consumed");
    f.cli("loop run task.md").code(0);
}

#[test]
fn a_forced_collection_keeps_a_run_that_a_repair_would_list() {
    let (f, other) = (Fixture::new(), Fixture::new());
    f.run_shell("", "true").passed();
    other.run_shell("", "true").passed();
    f.write("../other.pub", &other.cli("key export").stdout);
    f.cli("key trust ../other.pub").code(0);
    f.sh(&format!("cp -r {:?}/runs/* ../store/runs", other.store()));
    f.cli("gc --force").code(0).says("no stored file was swept");
    assert_eq!(f.cli("doctor --repair --json").code(0).json()["relisted"], 1);
}

#[test]
fn a_run_whose_progress_cannot_be_read_is_reported_as_left_out() {
    let (f, other) = (Fixture::new(), Fixture::new());
    f.run_shell("", "true").passed();
    let id = other.run_shell("", "true").passed()["runId"].clone();
    f.write(&format!("../store/runs/{}/progress", text(&id)), "torn");
    assert_eq!(f.cli("doctor --repair --json").code(0).json()["leftOut"][0], id);
}
