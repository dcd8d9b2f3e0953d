//! Finding and reading `loops.yaml`.

use serde_json::json;

use super::project;
use crate::support::{Fixture, Run, cannot_run, is_root, text};

#[test]
fn list_gives_each_entry_as_written_and_whether_it_is_due() {
    let mut f = Fixture::new();
    f.set_env("TZ", "JST-9");
    let file = "\u{feff}loops:\n  audit:\n    schedule: */20 6 13 * 5 # Friday the 13th\n    run: echo a: b\n    \
        cwd: '../outside'\n  typo:\n    run: true\n    schedule: 0 25 * * *\n  manual:\n    run: \"make\"\n";
    f.write("loops.yaml", file.replace('\n', "\r\n"));
    let list = |at: &str| f.cli(&format!("heartbeat list --json --at {at}"));
    let friday = list("2027-08-13T06:40:30");
    let entries = friday.code(0).says("loops.yaml:8: the schedule of \"typo\" is skipped").json();
    let audit = json!({
        "name": "audit", "run": "echo a: b", "schedule": "*/20 6 13 * 5", "cwd": "../outside",
        "due": true, "error": null,
    });
    let manual = json!({ "name": "manual", "run": "make", "schedule": null, "cwd": null, "due": false, "error": null });
    assert_eq!((&entries[0], &entries[2]), (&audit, &manual));
    assert!(entries[1]["due"] == false && text(&entries[1]["error"]).contains("0-23"));
    for (at, due) in [("2027-08-20T06:40", false), ("2027-09-13T06:40", false), ("2027-08-12T21:40Z", true)] {
        assert_eq!(list(at).json()[0]["due"], due, "{at}");
    }
    list("noon").refused(2).says("is not a time");
    f.cli("heartbeat list").code(0).says("on demand").says("never run");
    assert!(!f.store().exists());
}

#[test]
fn a_bad_file_runs_nothing() {
    let f = project(&[("good", "every 1s", "touch ran")]);
    f.cli("heartbeat run god --json").refused(2).says("no entry named");
    f.write("loops.yaml", f.read("loops.yaml") + "  bad:\n    run: true\n    shedule: every 1s\n");
    for words in ["list", "run good", "watch", "logs good"] {
        f.cli(&format!("heartbeat {words} --json")).refused(2).says("loops.yaml:7:").says("shedule");
    }
    assert!(!f.exists("ran"));
    f.sh("rm loops.yaml");
    f.cli("heartbeat list --json").refused(2).says("there is no loops.yaml");
}

#[test]
fn the_nearest_file_above_is_used_and_cwd_starts_at_it() {
    let f = Fixture::new();
    f.write("../loops.yaml", "loops:\n  where:\n    run: echo too far\n");
    f.write(
        "loops.yaml",
        "loops:\n  where:\n    run: pwd -P\n    cwd: ../outside\n  lost:\n    run: x\n    cwd: gone",
    );
    f.write("a/b/file", "");
    let below = f.command("heartbeat run where").current_dir(f.path("a/b")).finish();
    assert_eq!(below.code(0).stdout.trim(), f.absolute("../outside"));
    f.cli("heartbeat run lost --json").refused(2).says("is no folder");
}

#[test]
fn another_users_file_is_refused_from_below() {
    if !is_root() {
        return cannot_run("only root can give a file away");
    }
    for given in ["loops.yaml", "."] {
        let f = project(&[("planted", "", "touch ran")]);
        f.sh(&format!("mkdir below; chown 65534 {given}"));
        let below = f.command("heartbeat run planted --json").current_dir(f.path("below")).finish();
        below.refused(2).says("belongs to another user");
        assert!(!f.exists("ran"));
        f.cli("heartbeat run planted").code(0);
    }
}
