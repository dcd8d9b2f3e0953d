//! The child works on a snapshot, and what it leaves is measured from that snapshot.

use crate::support::{Fixture, Run, changed_paths, in_each_tier};

#[test]
fn the_user_may_edit_the_checkout_during_a_run() {
    in_each_tier(|f, _| {
        f.write("other.txt", "x");
        f.task(&format!(
            "run: echo waiting; until test -e {}; do sleep 0.02; done; grep broken state.txt; touch made
proof: grep broken state.txt; test -e other.txt; test ! -e mine",
            f.absolute("../outside/go"),
        ));
        let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../outside")));
        let mut run = f.command(&format!("run task.md --json {policy}")).background();
        run.wait_for_line("waiting");
        f.sh("echo edited > state.txt; rm other.txt; touch mine ../outside/go");
        assert_eq!(changed_paths(&run.finish().passed()), ["made"]);
        f.cli("apply last").code(0);
        assert!(f.exists("made") && f.read("state.txt") == "edited\n");
    });
}

#[test]
fn the_tree_is_what_git_add_would_leave_in_the_index() {
    let f = Fixture::new();
    f.write("forced.log", "x");
    f.commit();
    f.write(".gitignore", "*.log\n");
    f.write("ignored.log", "x");
    f.write("sub/untracked", "x");
    let script = "test -e forced.log; test -e sub/untracked; test ! -e ignored.log; echo y > forced.log; touch new.log";
    let result = f.command("run --json -- bash -ec").arg(script).finish().passed();
    assert_eq!(changed_paths(&result), ["forced.log"]);
    assert_eq!(result["input"]["files"], 4);
    assert_eq!(result["input"]["commit"], f.sh("git rev-parse HEAD").trim());
}

#[test]
fn the_child_has_a_private_git_folder_with_history_and_no_hooks_or_credentials() {
    in_each_tier(|f, _| {
        f.commit();
        f.write_executable(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n");
        f.sh("git remote add origin https://name:test-secret@example.com/repo");
        let repository = || f.sh("find .git -type f | sort | xargs sha256sum");
        let before = repository();
        let script = "test \"$(git log --format=%s)\" = work
test -z \"$(git status --porcelain)\"
if grep -r test-secret .git; then exit 1; fi
git checkout -qb side; echo fixed > state.txt
git -c user.name=a -c user.email=a@example.com commit -qam fix";
        assert_eq!(changed_paths(&f.run_shell("", script).passed()), ["state.txt"]);
        assert_eq!(repository(), before);
    });
}

#[test]
fn the_runner_never_runs_git_on_what_the_child_left() {
    let f = Fixture::new();
    f.commit();
    let script = format!("git config core.fsmonitor 'touch {}'; touch new", f.absolute("../outside/ran"));
    assert_eq!(changed_paths(&f.run_shell("--proof true", &script).passed()), ["new"]);
    assert!(!f.exists("../outside/ran"));
    assert_eq!(changed_paths(&f.run_shell("", "rm -rf .git; touch new").passed()), ["new"]);
}

#[test]
fn tool_caches_and_rewrites_of_the_same_bytes_are_no_change() {
    let script =
        "for d in __pycache__ a/__pycache__ .pytest_cache node_modules; do mkdir -p $d; touch $d/x; done
echo broken > state.txt";
    assert!(changed_paths(&Fixture::new().run_shell("", script).passed()).is_empty());
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_seen() {
    let script = "touch -r state.txt $TMPDIR/time; echo BROKEN > state.txt; touch -r $TMPDIR/time state.txt";
    in_each_tier(|f, _| assert_eq!(changed_paths(&f.run_shell("", script).passed()), ["state.txt"]));
}

#[test]
fn unreadable_folders_and_pipes_hide_nothing_and_are_cleaned_up() {
    let f = Fixture::new().ordinary_user();
    let result =
        f.run_shell("", "mkdir locked; touch locked/file; chmod 0 locked/file locked; mkfifo pipe").passed();
    assert_eq!(changed_paths(&result), ["locked/file"]);
    assert!(f.workspaces().is_empty());
}

#[test]
fn a_store_inside_the_project_is_no_part_of_the_tree() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.path("store"));
    assert_eq!(f.run_shell("", "test ! -e store").passed()["input"]["files"], 1);
}

#[test]
fn work_is_kept_when_the_child_closes_the_folder_above_it() {
    let f = Fixture::new().tier("portable").ordinary_user().with_probe();
    f.task("run: touch made; chmod 0 ..\nproof: 'true'");
    assert_eq!(changed_paths(&f.without_a_broker("run task.md --json").passed()), ["made"]);
}
