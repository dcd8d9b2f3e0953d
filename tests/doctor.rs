//! `terrarium doctor`, on this host and on hosts that a seccomp filter makes worse.

use std::{fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::Value;

use crate::support::{Fixture, Run, in_each_tier, kernel_abi, lists, text, tier_works};

/// Runs `test` on a thread in whose processes `call` does nothing, and gives `errno`.
fn without_call(call: i64, errno: i32, test: impl FnOnce() + Send) {
    let (rules, action) = ([(call, Vec::new())].into(), SeccompAction::Errno(errno as u32));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture).unwrap();
    let filter = BpfProgram::try_from(filter).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&filter).unwrap();
            test();
        });
    });
}

fn tier<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["tiers"].as_array().unwrap().iter().find(|tier| tier["tier"] == name).unwrap()
}

fn findings<'a>(report: &'a Value, name: &str) -> &'a [Value] {
    tier(report, name)["protections"].as_array().unwrap()
}

fn seen_as<'a>(report: &'a Value, tier: &str, seen: &str) -> Vec<&'a str> {
    findings(report, tier).iter().filter(|f| f["seen"] == seen).map(|f| text(&f["protection"])).collect()
}

#[test]
fn what_holds_is_what_a_receipt_lists() {
    in_each_tier(|f, name| {
        let f = f.ordinary_user();
        let receipt = &f.run_shell("", "true").passed()["sandbox"];
        let report = f.cli("doctor --json").code(0).json();
        assert_eq!(report["kernel"]["abiInUse"], kernel_abi());
        assert_eq!(findings(&report, name).len(), 8, "{report:#}");
        for found in findings(&report, name) {
            let listed = lists(&receipt["enforced"], text(&found["protection"]));
            assert_eq!(found["seen"], if listed { "enforced" } else { "open" }, "{found:#}");
            assert!(found["claimed"] == listed && found["disagrees"] == false, "{found:#}");
        }
        assert_eq!(f.runs().len(), 1);
    });
}

#[test]
fn it_makes_no_store_and_leaves_nothing_behind() {
    let mut f = Fixture::new().with_probe();
    let temp = f.path(&format!("../outside/{}", "long".repeat(30)));
    fs::create_dir(&temp).unwrap();
    f.set_env("TMPDIR", &temp);
    let doctor = f.cli("doctor");
    doctor.code(0).says("not made yet").says("Runs can work here").never_says("untested");
    if tier_works(&f, "namespaces") {
        doctor.says("takes the namespaces tier").never_says("To get");
    }
    assert!(!f.store().exists() && fs::read_dir(temp).unwrap().count() == 0);
}

#[test]
fn an_old_abi_leaves_signals_open_and_that_is_no_fault() {
    let report = Fixture::new().abi(1).cli("doctor --json").code(0).json();
    assert!(report["kernel"]["abiInUse"] == 1 && report["kernel"]["landlockAbi"].as_u64() >= Some(1));
    assert_eq!(seen_as(&report, "portable", "open"), ["signals"]);
}

#[test]
fn without_landlock_nothing_can_run() {
    let f = Fixture::new().with_probe();
    let doctor =
        f.program("./probe").arg("without-landlock").arg(f.binary()).args(["doctor", "--json"]).finish();
    let report = doctor.code(4).says("Landlock is not available").json();
    assert!(report["ok"] == false && report["auto"].is_null() && report["kernel"]["landlockAbi"].is_null());
}

#[test]
fn a_protection_that_is_claimed_and_does_not_hold_is_a_fault() {
    // Landlock now reports success, and restricts nothing.
    without_call(libc::SYS_landlock_restrict_self, 0, || {
        let f = Fixture::new();
        let report = f.cli("doctor --json").code(4).says("would list `files` as enforced").json();
        let files = &findings(&report, "portable")[0];
        assert!(files["seen"] == "open" && files["disagrees"] == true, "{files:#}");
        f.cli("doctor").code(4).says("BROKEN").never_says("Runs can work");
    });
}

#[test]
fn where_namespaces_are_refused_auto_settles_and_says_so_once() {
    without_call(libc::SYS_unshare, libc::EPERM, || {
        let f = Fixture::new().tier("auto");
        for times_said in [1, 0] {
            let run = f.run_shell("", "true");
            assert_eq!(run.passed()["sandbox"]["tier"], "portable");
            assert_eq!(run.stderr.matches("using the portable tier").count(), times_said, "{run}");
        }
        f.run_shell("--tier namespaces", "true").refused(4).says("terrarium doctor");
        let report = f.cli("doctor --json").code(0).json();
        assert_eq!(report["auto"], "portable");
        assert!(text(&tier(&report, "namespaces")["whyNot"]).contains("user namespace"));
        f.cli("doctor").code(0).says("To get the namespaces tier").says("a seccomp filter is on");
    });
}

#[test]
fn a_run_that_settles_after_it_has_begun_records_the_tier_that_it_got() {
    without_call(libc::SYS_unshare, libc::EPERM, || {
        let f = Fixture::new().tier("auto");
        let portable = f.run_shell("", "true").passed()["sandbox"].clone();
        // The store now remembers namespaces as working, as it would if the host had changed since.
        f.sh("sed -i s/^fails/works/ \"$(grep -rl '^fails ' ../store)\"");
        let run = f.run_shell("", "true");
        assert_eq!(run.says("using the portable tier").passed()["sandbox"], portable);
    });
}

#[test]
fn inside_a_sandbox_what_cannot_be_tried_is_not_called_enforced() {
    let f = Fixture::new().tier("portable").with_probe();
    f.without_a_broker("run --json -- terrarium doctor --json").passed();
    let report = f.cli("logs last").json();
    assert!(report["auto"] == "portable" && report["advice"][0]["id"] == "nested", "{report:#}");
    assert!(seen_as(&report, "portable", "untested").contains(&"network"), "{report:#}");
    assert!(seen_as(&report, "portable", "enforced").contains(&"files"), "{report:#}");
}

#[test]
fn a_sound_store_is_described_and_not_changed() {
    let f = Fixture::new();
    f.run_shell("", "true").passed();
    let keyid = f.cli("key show --json").json()["keyid"].clone();
    f.sh("chmod 750 ../store");
    let store = &f.cli("doctor --json").code(0).json()["store"];
    assert!(store["keyid"] == keyid && store["keyMode"] == "600" && store["quickCheck"] == "ok", "{store:#}");
    assert!(store["runs"] == 1 && store["unfinishedRuns"] == 0 && store["bytes"].as_u64() > Some(0));
    assert!(store["mode"] == "750" && f.sh("stat -c %a ../store") == "750\n");
}

#[test]
fn a_broken_store_is_reported_with_all_the_rest() {
    let overwrite = |at, bytes| format!("printf '{bytes}' | dd of=store.db bs=1 seek={at} conv=notrunc");
    for (damage, word) in [
        ("chmod 644 keys/signing.pem".to_owned(), "chmod 600"),
        ("echo junk > keys/signing.pem".to_owned(), "is not a signing key"),
        ("rm -r store.db* keys; touch notes.txt".to_owned(), "is not a store"),
        ("rm store.db*".to_owned(), "doctor --repair"),
        ("rm -r ../store; touch ../store".to_owned(), "Not a directory"),
        (overwrite(0, "junk"), "damaged"),
        (overwrite(4096, "junk"), "damaged"),
        // SQLite keeps `user_version` in bytes 60 to 63.
        (overwrite(63, r"\143"), "format 99"),
    ] {
        let f = Fixture::new();
        f.cli("key show").code(0);
        f.sh(&format!("cd ../store; {}", damage.replace("../store", &f.absolute("../store"))));
        let report = f.cli("doctor --json").code(4).says(word).json();
        assert_eq!(tier(&report, "portable")["works"], true, "{damage}");
    }
}

#[test]
fn the_apparmor_profile_names_this_binary_alone() {
    let f = Fixture::new();
    let path = f.binary().canonicalize().unwrap();
    let line = format!("profile terrarium \"{}\" flags=(unconfined) {{\n  userns,", path.display());
    f.cli("doctor --apparmor").code(0).says(&line).says("NOT BEEN TESTED ON UBUNTU");
    f.program("cp").arg(path).arg("t*").finish().code(0);
    f.program("./t*").args(["doctor", "--apparmor", "--json"]).finish().refused(2);
}
