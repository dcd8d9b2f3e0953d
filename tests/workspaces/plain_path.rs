//! With the usual store, which is below `.local`, the portable tier still works below no hidden folder.

use std::{fs, path::Path};

use rustix::process::Signal;

use crate::support::{Fixture, Run, cannot_run, changed_paths, wait_until};

const NOT_HIDDEN: &str = "pwd -P | grep -v '/[.]'";

fn with_a_hidden_store() -> Option<Fixture> {
    let mut f = Fixture::new().tier("portable");
    f.set_env("TERRARIUM_HOME", "");
    f.set_env("TERRARIUM_WORKSPACE", "auto");
    if f.sh("stat -c %m . /var/tmp | uniq | wc -l").trim() != "1" {
        cannot_run("the temp folder and /var/tmp are on two file systems");
        return None;
    }
    Some(f)
}

#[test]
fn a_workspace_is_moved_out_and_is_kept_all_the_same() {
    let Some(f) = with_a_hidden_store() else { return };
    f.sh("echo a > a; seq 200 | xargs touch");
    let look = || {
        let child = format!("{NOT_HIDDEN}; stat -c '%i %z' 1; echo fixed > state.txt");
        let result = f.run_task(&format!("run: {child}\nproof: {NOT_HIDDEN}")).passed();
        assert_eq!(changed_paths(&result), ["state.txt"]);
        let log = f.cli("logs last").stdout.clone();
        let (workspace, stamp) = log.split_once('\n').unwrap();
        assert!(workspace.ends_with("/project") && !Path::new(workspace).parent().unwrap().exists(), "{log}");
        stamp.to_owned()
    };
    // A file that is as new as the saved stamps is not believed, so they are saved once more.
    look();
    f.sh("seq 2 200 | xargs touch -d yesterday");
    look();
    if super::can_reuse(&f) {
        assert_eq!(look(), look());
    }
}

#[test]
fn a_killed_runs_work_is_recovered_from_there() {
    let Some(f) = with_a_hidden_store() else { return };
    let script = "echo fixed > state.txt; pwd -P; sleep 60";
    let mut run = f.command("run -- bash -c").arg(script).background();
    wait_until("the child has begun", || f.cli("logs last").stdout.ends_with("project\n"));
    let workspace = f.cli("logs last").stdout.trim().to_owned();
    run.signal(Signal::KILL);
    wait_until("the run is signed", || f.cli("show last --json").json()["reason"] == "orphaned");
    f.cli("diff last").code(0).says("+fixed");
    assert!(workspace.starts_with("/var/tmp/") && !fs::exists(&workspace).unwrap(), "{workspace}");
}

#[test]
fn it_stays_in_the_store_if_the_policy_opens_that_place_and_a_failure_says_so() {
    let Some(f) = with_a_hidden_store() else { return };
    f.task(&format!("run: echo fixed > state.txt\nproof: {NOT_HIDDEN}"));
    let policy = f.policy("[files]\nread = ['/var/tmp']");
    f.cli(&format!("run task.md {policy}")).code(1).says("hidden folder .local").says("TERRARIUM_HOME");
}

#[test]
fn a_test_whose_name_has_the_workspace_in_it_is_the_same_test_in_the_next_run() {
    let Some(f) = with_a_hidden_store() else { return };
    f.write(".gitignore", "report.xml\nreceipt.json\n");
    f.write(
        "suite.sh",
        r#"grep -q fixed state.txt || fault='<failure/>'
        echo "<testsuite><testcase name='reads $PWD/state.txt'>$fault</testcase></testsuite>" > report.xml
        test -z "$fault""#,
    );
    for _ in 0..2 {
        let result = f
            .run_task(
                "run: echo fixed > state.txt\nproof: sh suite.sh\njunit: [report.xml]\nexpect: progress",
            )
            .passed();
        assert_eq!(result["tests"]["fixed"][0], format!("reads {}", f.absolute("state.txt")));
    }
}
