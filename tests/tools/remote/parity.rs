//! A remote run is as a local one, and only what is needed travels.

use super::*;
use crate::support::changed_paths;

#[test]
fn verdicts_changes_and_logs_are_as_they_are_locally() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    site.write(".gitignore", "deps\nout\n");
    site.write("check.sh", "grep fixed state.txt\n");
    site.write("agent.sh", "echo fixed > state.txt; echo \"TERRARIUM_RESULT={\\\"nonce\\\":\\\"$TERRARIUM_NONCE\\\",\\\"summary\\\":\\\"ok\\\"}\"\n");
    let setup = "setup: echo installing; echo warned >&2; echo lib > deps\nmust_fail_first: true";
    let whole = format!(
        "{setup}\nrun: cat deps; echo fixed > state.txt\nproof: cat deps state.txt; grep fixed state.txt"
    );
    let mut verdicts = Vec::new();
    for front in [
        &whole,
        &format!("{setup}\nrun: exit 0\nproof: cat deps"),
        "setup: echo no; exit 3\nrun: exit 0",
        "run: echo oops >&2; echo half > state.txt; exit 7",
        "run: exit 0\nproof: cat state.txt; false",
        "run: touch other\nscope: [state.txt]",
        "run: echo true > check.sh\nproof: sh check.sh",
        "run: echo built > out\noutputs: [out]",
        "run: touch other\npolicy: readonly",
        "run: sleep 100\ntimeout: 1s",
        "run: [no-such-program]",
        "agent: [sh, agent.sh]",
        "agent: [sh, agent.sh]\nproof: sh check.sh",
        "agent: [\"true\"]\nproof: exit 0",
    ] {
        site.task(front);
        let [here, there] = [String::new(), format!("--remote {}", site.server.url())].map(|flag| {
            let outcome = site.cli(&format!("run task.md --json --out ../receipt.json {flag}"));
            let (result, id) = (outcome.json(), text(&outcome.json()["runId"]).to_owned());
            let logs = site.cli(&format!("logs {id}"));
            let logs = (logs.stdout + &logs.stderr).replace(text(&result["nonce"]), "").replace(&id, "");
            let files = site.sh(&format!("cd ../store/runs/{id}; ls | grep std || true"));
            let verified = site.cli("verify ../receipt.json --task task.md").status.code();
            let fields =
                ["verdict", "reason", "basis", "task", "changes", "outputTree"].map(|it| result[it].clone());
            (outcome.status.code(), verified, fields, logs, files, site.cli(&format!("diff {id}")).stdout)
        });
        assert_eq!(here, there, "{front}");
        verdicts.push(text(&there.2[0]).to_owned());
    }
    for verdict in ["passed", "failed", "inconclusive", "timeout", "error", "unproven"] {
        assert!(verdicts.iter().any(|seen| seen == verdict), "{verdict} is not among {verdicts:?}");
    }
}

#[test]
fn every_kind_of_file_travels_both_ways_whatever_the_servers_largest_message() {
    for config in ["", "max_payload: 65536"] {
        let Some(mut site) = Site::new() else { return };
        site.server.restart(config, true);
        let _worker = site.worker("a");
        site.sh("head -c 3000000 /dev/urandom > big; ln -s big link; touch empty gone $'odd\\xff name'");
        site.write_executable("tool", "#!/bin/sh\ncat link big > bigger; head -c 2000000 big\n");
        let child = "./tool; rm gone odd*; ln -s nowhere dangling; chmod +x empty; mkdir d; touch d/new";
        site.write("task.md", format!("---\nrun: {child}\n---\n# Large\n{}", "words\n".repeat(150_000)));
        let id = site.remote("run task.md -q").passed()["runId"].clone();
        site.cli(&format!("apply {}", text(&id))).code(0);
        site.sh(
            "cat big big | cmp - bigger; test -x empty -a -L dangling -a -f d/new -a ! -e gone; ! ls odd*",
        );
        site.sh(&format!("head -c 2000000 big | cmp - ../store/runs/{}/child.stdout", text(&id)));
    }
}

#[test]
fn a_draft_seeds_a_detached_run() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    let draft = site.run("run: echo one > draft; exit 1").ended("failed", "child-failed");
    site.task("run: cp draft copy");
    let id = site.remote(&format!("run task.md --detach --from {}", text(&draft["runId"]))).code(0).json();
    let result = site.cli(&format!("wait {} --json", text(&id["runId"]))).passed();
    assert_eq!((changed_paths(&result), &result["from"]), (vec!["copy", "draft"], &draft["runId"]));
    site.task(FIX);
    site.remote("run task.md --apply").code(0);
    assert_eq!(site.read("state.txt"), "fixed\n");
}

#[test]
fn ignore_rules_travel_but_no_history_and_no_carried_folder() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.write(".gitignore", "node_modules\n");
    site.write("old", "only-in-history");
    site.commit();
    site.sh("git rm -q old; git commit -qm only-in-history; echo '*.local' >> .git/info/exclude");
    site.write("../home/.config/git/ignore", "*.global\n");
    worker.write("../home/.config/git/ignore", "kept\n");
    site.write("node_modules/lib.js", "only-carried");
    site.write("notes.local", "only-ignored");
    let child = "test ! -e node_modules; test -z \"$(git log --oneline | grep only-in)\"; touch a.local a.global kept";
    let result = site.run(&format!("run: {child}\ncarry: [node_modules]")).passed();
    assert_eq!(changed_paths(&result), ["kept"]);
    assert!(site.server.holds("broken"));
    for words in ["only-carried", "only-ignored"] {
        assert!(!site.server.holds(words), "{words}");
    }
}

#[test]
fn a_second_run_on_a_large_tree_moves_under_a_hundredth_of_the_bytes() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    (0..5000).for_each(|n| site.write(&format!("src/{}/{n}", n % 50), format!("line {n:04}\n").repeat(100)));
    let moved = |front: &str| {
        let before = site.server.traffic();
        site.run(front).passed();
        let after = site.server.traffic();
        [after[0] - before[0], after[1] - before[1]]
    };
    let first = moved("run: test $(cat src/*/* | wc -l) = 500000");
    site.write("src/7/7", "edited\n");
    let second = moved("run: grep edited src/7/7");
    println!("received and sent: {first:?}, then {second:?}");
    assert!(first[0] > 5_000_000 && second[0] * 100 < first[0]);
    // What the server sends also has its replies to the worker's polling.
    assert!(second[1] * 10 < first[1]);
}
