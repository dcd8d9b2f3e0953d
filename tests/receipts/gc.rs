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
    assert!(done["before"].as_u64().unwrap() - done["after"].as_u64().unwrap() >= 2 << 20, "{done}");
    f.cli(&format!("logs --raw {unapplied}")).code(0);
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

    f.write("input.txt", "since then");
    bulky_run(&f, "other");
    let done = f.cli("gc --max-size 1 --force --json").code(0).json();
    assert!(
        done["busy"] == false
            && done["after"].as_u64().unwrap() + (2 << 20) < done["before"].as_u64().unwrap(),
        "{done}"
    );
    f.write("../signals/go", "");
    run.finish().passed();
}

fn size_in_mib(f: &Fixture) -> u32 {
    f.sh("du -sm ../store | cut -f1").trim().parse().unwrap()
}

#[test]
fn the_cap_holds_while_a_watch_sleeps_and_the_last_run_keeps_its_logs() {
    let f = Fixture::new();
    f.write("../home/.config/terrarium/config.toml", "store_size = '8MiB'");
    f.task("proof: test -f never\nevery: 1h");
    let mut watch = f.command("loop run task.md").background();
    watch.wait_until("it has looked", || f.runs().iter().any(|run| run["verdict"].is_string()));
    for _ in 0..16 {
        f.sh("head -c 1M /dev/urandom > data");
        f.run_shell("--quiet", "echo why it failed; false").code(1);
        f.cli("logs last").says("why it failed");
    }
    assert!(size_in_mib(&f) <= 9, "{}", size_in_mib(&f));
    f.cli("loop stop task.md").code(0).says("stopped");
    f.cli("verify receipt.json").code(1);
}

#[test]
fn the_cap_holds_during_a_loop_that_prints_much() {
    let f = Fixture::new();
    f.write("../home/.config/terrarium/config.toml", "store_size = '6MiB'");
    f.task("run: head -c 1M /dev/zero; echo x >> count\ncheck: 'true'\nproof: test $(wc -l < count) = 14");
    let measure = format!("du -sm {:?} | cut -f1 > {:?}", f.store(), f.path("../size"));
    f.command("loop run task.md --quiet --apply --on-end").arg(measure).finish().code(0);
    assert!(f.read("../size").trim().parse::<u32>().unwrap() <= 8, "{}", f.read("../size"));
}

#[test]
fn unapplied_changes_do_not_crowd_out_the_latest_logs() {
    let f = Fixture::new();
    f.write("../home/.config/terrarium/config.toml", "store_size = '3MiB'");
    for _ in 0..5 {
        f.run_shell("--quiet", "head -c 1M /dev/urandom > out; echo why it failed; false").code(1);
        f.cli("logs last").says("why it failed");
    }
}

#[test]
fn an_older_loop_can_be_resumed_and_one_that_has_ended_can_be_ticked_and_shown() {
    let f = Fixture::new();
    f.write("BACKLOG.md", "- [ ] one\n- [ ] two\n");
    f.write("input", "then");
    f.task("run: cat input >> work; echo 'TERRARIUM_HANDOFF={\"status\":\"done\"}'\nproof: 'true'\nbacklog: BACKLOG.md");
    let older = f.cli("loop run task.md --max-ticks 1 --json").code(1).json();
    let older = text(&older["loopId"]);
    f.write("input", "later");
    f.write("BACKLOG.md", "- [ ] three\n");
    let ended = f.cli("loop run task.md --new --json --apply").code(0).json();
    f.write("input", "now");
    f.run_shell("", "true").passed();
    f.cli("gc --max-size 1KiB").code(0);

    for words in ["loop tick task.md", "loop status task.md", &format!("loop run {}", text(&ended["loopId"]))]
    {
        f.cli(words).code(0).says("the contract is met");
    }
    f.cli(&format!("loop resume {older} --max-ticks 2 --out ../older.json")).code(0);
    f.cli("diff ../older.json").says("+thenthen");
}

#[test]
fn it_clears_what_kills_leave_and_the_caches_of_projects_that_are_gone() {
    let f = Fixture::new();
    f.write("../other/file", "");
    f.run_shell("--source ../other", "true").passed();
    let run = f.run_shell("", "true").passed();
    let leftovers = format!(
        "objects/.tmp1 work/dead/tree pins/dead runs/ter_never-stored/policy.toml runs/{0}/.tmp2 runs/{0}/progress",
        text(&run["runId"])
    );
    f.sh(&format!(
        "rm -r ../other; cd ../store; for file in {leftovers}; do mkdir -p ${{file%/*}}; touch $file; done"
    ));
    let caches = || f.sh("find ../store/cache -mindepth 1 -maxdepth 1 -type d").lines().count();
    assert_eq!(caches(), 2);
    f.cli("gc").code(0);
    assert_eq!(f.sh(&format!("cd ../store; ls -d {leftovers} 2>/dev/null || true")), "");
    assert_eq!(caches(), 1);
}

#[test]
fn runs_and_sweeps_at_the_same_time_lose_nothing() {
    let f = Fixture::new();
    f.task("run: seq $RANDOM > a; seq 9 > b; cp input c\nproof: cmp input c && test -s a && test -s b");
    let collect = format!("while ! test -e ../stop; do {:?} gc --max-size 1 || exit; done", f.binary());
    let collector = f.program("bash").args(["-c", &collect]).background();
    for round in 0..25 {
        f.write("input", format!("{}", round % 3));
        f.cli("run task.md --json --apply").passed();
        f.sh("rm a b c");
    }
    f.write("../stop", "");
    collector.finish().code(0);
}

#[test]
fn the_cap_holds_while_a_watch_sees_its_project_change() {
    let f = Fixture::new();
    f.write("../home/.config/terrarium/config.toml", "store_size = '8MiB'");
    f.task("proof: test -f done\nevery: 1h");
    for _ in 0..14 {
        f.sh("head -c 1M /dev/urandom > data");
        f.cli("loop tick task.md").code(75);
    }
    assert!(size_in_mib(&f) <= 10, "{}", size_in_mib(&f));
    f.cli("gc --max-size 1 --force").code(0);
    f.sh("touch done");
    f.cli("loop tick task.md").code(0);
}

#[test]
fn force_keeps_the_closing_receipt_of_a_loop_that_can_be_resumed() {
    let f = Fixture::new();
    f.task("run: echo x >> count\ncheck: 'true'\nproof: test -f never");
    let report = f.cli("loop run task.md --max-ticks 1 --json").code(1).json();
    f.cli("gc --max-size 1 --force").code(0);
    f.cli("loop tick task.md").code(1).says("budget");
    f.cli(&format!("apply {} --partial", text(&report["loopId"]))).code(0);
}

#[test]
fn a_live_run_keeps_the_draft_that_it_begins_from() {
    let f = Fixture::new();
    let outside = f.absolute("../outside");
    let policy = f.policy(&format!("[files]\nread = ['{outside}']"));
    let wait = format!("echo waiting; until test -e {outside}/go; do sleep 0.02; done");
    f.task(&format!("run: 'true'\nproof: {wait}; grep draft state.txt\nmust_fail_first: true"));
    f.run_shell("", "echo draft > state.txt").passed();
    let mut run = f.command(&format!("run task.md --from last --json {policy}")).background();
    run.wait_for_line("waiting");
    assert_eq!(f.cli("gc --max-size 1 --force --json").json()["dropped"], 1);
    f.write("../outside/go", "");
    run.finish().passed();
}

#[test]
fn a_killed_worker_keeps_the_snapshot_that_its_overlay_lay_over() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_WORKSPACE", "overlay");
    f.task("run: echo x >> count; test $TERRARIUM_TICK = 1 || { echo waiting; sleep 600; }\ncheck: 'true'\nproof: test -f never");
    f.cli("loop tick task.md").code(75);
    f.write("mine", "first");
    let mut driver = f.command("loop run task.md").background();
    driver.wait_for_line("waiting");
    f.write("mine", "second");
    f.run_shell("--out /dev/null", "true").passed();
    // As a supervisor that is slow to die does, this keeps the run from being signed.
    let worker = text(&f.runs()[1]["runId"]).to_owned();
    let lingering = std::fs::File::open(f.store().join("runs").join(&worker)).unwrap();
    lingering.lock_shared().unwrap();
    driver.signal(rustix::process::Signal::KILL);
    drop(driver.finish());
    f.cli("gc --max-size 1").code(0);
    drop(lingering);
    f.cli(&format!("wait {worker}")).says("orphaned");
    f.cli(&format!("diff {worker}")).code(0).says("+x");
}
