//! `--branch`, on `run` and on `apply`.

use super::{FIX, changed_on, on_its_branch, project, verify};
use crate::support::{Fixture, Run, text, wait_until};

#[test]
fn a_branch_touches_nothing_of_the_users_and_runs_no_hook() {
    let f = project(FIX);
    f.agent_task("echo fixed > state.txt; claim 'Fixes #4 [skip ci]'", "proof: sh check.sh");
    f.commit();
    f.sh("git init -q --bare ../origin.git; git remote add origin ../origin.git");
    f.sh("echo staged >> deploy.sh; git add deploy.sh; echo edited >> src/long.txt; echo note > notes.txt");
    for hook in ["pre-commit", "commit-msg", "post-commit", "reference-transaction", "post-index-change"] {
        f.write_executable(
            &format!(".git/hooks/{hook}"),
            &format!("#!/bin/sh\ntouch {}\n", f.absolute("../hooked")),
        );
    }
    let state =
        "find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum .git/index .git/HEAD";
    f.sh("touch -d yesterday check.sh");
    let before = f.sh(state);

    let outcome = f.cli("run task.md --json --branch night/work");
    let id = text(&outcome.passed()["runId"]).to_owned();
    outcome.says("git push -u origin night/work").says("gh pr create").says("not committed: deploy.sh");
    assert_eq!(f.sh(state), before);
    assert!(!f.exists("../hooked"));
    assert_eq!(f.sh("git -C ../origin.git for-each-ref"), "");
    assert_eq!(changed_on(&f, "night/work"), ["state.txt"]);
    assert_eq!(f.sh("git rev-parse night/work~"), f.sh("git rev-parse main"));
    let message = format!("Repair the state\n\n> Fixes (#4) (skip ci)\n\nTerrarium-Run: {id}\n\n");
    assert_eq!(f.sh("git log -1 --format=%B night/work"), message);
    f.sh(&format!("git cat-file -e night/work:.terrarium/receipts/{id}.json; git fsck --strict"));
}

#[test]
fn the_tip_is_proved_again_only_if_no_proof_saw_it() {
    let f = project(FIX);
    let branch = &f.cli("run task.md --json --branch clean").passed()["branch"];
    assert!(branch["proof"].is_null() && branch["treeProven"] == true, "{branch}");
    assert_eq!(f.runs().len(), 1);

    f.write("notes.txt", "untracked\n");
    let branch = &on_its_branch(&f)["branch"];
    assert!(branch["proof"]["verdict"] == "passed" && branch["treeProven"] == true, "{branch}");
    assert_eq!(verify(&f, "--json --rules task.md").code(0).json()["treeProven"], true);
}

#[test]
fn work_that_passes_only_with_an_uncommitted_file_gets_no_branch() {
    let f = project("run: echo fixed > state.txt\nproof: test -e helper.txt");
    f.write("helper.txt", "");
    let outcome = f.cli("run task.md --json --branch work");
    let result = outcome.code(1).says("does not pass on the branch's tree").json();
    assert_eq!((&result["verdict"], &result["error"]["kind"]), (&"passed".into(), &"refused".into()));
    assert_eq!(f.sh("git branch --list work"), "");

    assert_eq!(
        f.cli("apply last --branch forced --force --json").code(0).json()["branch"]["treeProven"],
        false
    );
    f.commit();
    f.cli("apply last --branch work --onto HEAD").code(0);
    f.sh("git checkout -q work");
    verify(&f, "").code(0);
}

#[test]
fn the_users_own_edits_of_the_same_file_are_left_out() {
    let f = project("run: sed -i 's/^line 2$/agent/' src/long.txt\nproof: grep -q agent src/long.txt");
    f.sh("sed -i 's/^line 40$/user/' src/long.txt");
    f.cli("run task.md --branch work").code(0);
    assert_eq!(f.sh("git show work:src/long.txt | grep -v ^line"), "agent\n");

    f.sh("git checkout -q .; sed -i 's/^line 3$/line 2/' src/long.txt");
    f.cli("run task.md --branch other").code(1).says("conflicts with commit").says("src/long.txt");
    assert_eq!(f.sh("git branch --list other"), "");
}

#[test]
fn a_branch_starts_where_the_run_began_or_at_onto() {
    let f = project(FIX);
    f.cli("run task.md").code(0);
    let began_on = f.sh("git rev-parse HEAD");
    f.write("src/later.txt", "later\n");
    f.commit();
    f.cli("apply receipt.json --branch old").code(0).says("the very tree that the proof saw");
    assert_eq!(f.sh("git rev-parse old~"), began_on);
    f.cli("apply receipt.json --branch new --onto main").code(0).says("passed the proof");
    assert_eq!(f.sh("git rev-parse new~"), f.sh("git rev-parse main"));

    f.write("src/later.txt", "poison\n");
    f.commit();
    f.cli("apply receipt.json --branch bad --onto main --json").refused(1);
    f.cli("apply receipt.json --branch bad --onto nowhere --json").refused(2);
    assert_eq!(f.sh("git branch --list bad"), "");
}

#[test]
fn a_name_that_cannot_be_had_is_refused_before_anything_runs() {
    let f = project(FIX);
    f.sh("git branch taken; git branch folder/inner");
    for name in ["taken", "main", "taken/below", "folder", "a..b", "HEAD", "-x", "@{-1}"] {
        f.cli(&format!("run task.md --json --branch={name}")).refused(2);
    }
    f.assert_nothing_ran();
    let plain = Fixture::new();
    plain.cli("run --json --branch work -- true").refused(2).says("not in a git repository");
}

#[test]
fn a_branch_that_appears_during_the_run_is_not_overwritten() {
    let f =
        project("run: echo fixed > state.txt; until test -e $GO; do sleep 0.05; done\nproof: sh check.sh");
    let policy =
        f.policy(&format!("[files]\nread = [{0:?}]\n[env.set]\nGO = \"{0}/go\"", f.absolute("../outside")));
    let running = f.command(&format!("run task.md --branch work {policy}")).background();
    wait_until("the run has begun", || f.store().exists() && !f.runs().is_empty());
    f.sh("git branch work; touch ../outside/go");
    running.finish().code(2).says("exists");
    assert_eq!(f.sh("git rev-parse work"), f.sh("git rev-parse main"));
    f.cli("apply last --branch other").code(0);
}

#[test]
fn a_failed_run_or_an_empty_one_makes_no_branch() {
    let f = project("run: echo wrong > state.txt\nproof: sh check.sh");
    f.cli("run task.md --json --branch work").ended("failed", "proof-failed");
    f.cli("apply last --branch work --json").refused(1);
    assert!(f.cli("run --json --branch work -- true").passed()["branch"].is_null());
    assert_eq!(f.sh("git branch --list work"), "");
    f.cli("run task.md").code(1);
    f.cli("apply last --branch work --force").code(0).says("no proof has passed");
    f.sh("git checkout -q work");
    verify(&f, "--allow-rebased").code(3).says("it did not pass");
}

#[test]
fn every_kind_of_change_is_committed_as_it_is() {
    let script = "rm deploy.sh; mkdir deploy.sh; echo x > deploy.sh/inner; rm -r src; ln -s tests src; \
                  chmod +x state.txt; printf '\\0\\377' > $'odd \\n\\377*name'; touch -- -empty ':(top)x'";
    let f = project("proof: 'true'");
    f.run_shell("--branch work --proof true", script).passed();
    f.sh("git checkout -q work");
    assert_eq!(verify(&f, "--json").code(0).json()["treeProven"], true);
    assert_eq!(f.runs().len(), 1, "the tip is the tree that the run left");
    f.cli("verify last --tree .").code(0);
}

#[test]
fn the_second_proof_has_the_runs_own_policy_and_rules() {
    let f = project(
        "run: echo fixed > state.txt\nproof: test \"$MODE\" = on && sh check.sh\nmust_fail_first: true",
    );
    let policy = f.policy("[env.set]\nMODE = \"on\"");
    f.write("notes.txt", "untracked\n");
    f.cli(&format!("run task.md {policy}")).code(0);
    f.sh("rm ../policy.toml");
    f.cli("apply last --branch work").code(0);
    let proof = f.cli("show last --json").json();
    assert!(proof["child"].is_null() && proof["baseline"]["exitCode"] == 1, "{proof}");
}

#[test]
fn a_task_on_a_subfolder_gets_its_branch_and_verifies() {
    let f = project("source: src\nrun: echo new > new.txt\nproof: test -e new.txt");
    on_its_branch(&f);
    assert_eq!(changed_on(&f, "work"), ["src/new.txt"]);
    assert_eq!(f.runs().len(), 1);
    verify(&f, "--rules task.md --rerun").code(0).says("a proof saw this very tree");
}

#[test]
fn a_user_with_no_name_in_git_still_gets_a_branch() {
    let f = project(FIX);
    f.write("../home/.gitconfig", "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n");
    on_its_branch(&f);
    assert_eq!(f.sh("git log -1 --format=%an"), "terrarium\n");
}

#[test]
fn a_detached_run_makes_its_branch() {
    let f = project(FIX);
    f.cli("run task.md --detach --branch work").code(0);
    wait_until("the branch is made", || !f.sh("git branch --list work").is_empty());
    assert_eq!(changed_on(&f, "work"), ["state.txt"]);
}

#[test]
fn the_body_of_a_pull_request_keeps_the_agents_words_text() {
    let f = project(FIX);
    f.agent_task("echo fixed > state.txt; claim 'ping @all `x` <img src=y>'", "proof: sh check.sh");
    f.cli("run task.md --branch work").code(0);
    let body = f.cli("report last --markdown -").code(0).stdout.clone();
    assert!(body.contains("The agent said: `` ping @all `x` <img src=y> ``"), "{body}");
    assert!(body.contains("**passed**") && body.contains("- edited `state.txt`"), "{body}");
    f.cli("report last --markdown ../body.md").code(0);
    f.cli("report last --markdown ../body.md").code(0);
    assert_eq!(f.read("../body.md"), body);
    f.cli("report last --markdown task.md --json").refused(2);
}

#[test]
fn a_refusal_over_from_keeps_the_receipt_that_was_to_be_the_start() {
    let f = project(FIX);
    f.cli("run task.md").code(0);
    let receipt = f.read("receipt.json");
    f.write("state.txt", "moved on\n");
    for from in ["receipt.json", "./receipt.json", "last"] {
        f.cli(&format!("run task.md --json --from {from}")).refused(2);
        f.cli(&format!("run missing.md --json --from {from}")).refused(2);
        assert_eq!(f.read("receipt.json"), receipt);
    }
    f.sh("git checkout -q .");
    f.cli("run task.md --from receipt.json").code(0);
    assert_ne!(f.read("receipt.json"), receipt);
}

#[test]
fn the_second_proof_has_the_git_of_the_branch_and_not_that_of_the_checkout() {
    let f = project("run: echo fixed > state.txt\nproof: git ls-files | xargs cat && ! git grep poison src");
    f.sh("echo staged > staged.txt; git add staged.txt");
    f.cli("run task.md --branch work").code(0).says("passed the proof");
    f.sh("git rm -qf staged.txt; git checkout -qb upstream; echo poison > src/bad");
    f.commit();
    f.sh("git checkout -q main");
    f.cli("apply last --branch bad --onto upstream --json").refused(1).says("does not pass");
}

#[test]
fn last_is_the_run_that_did_the_work_and_not_its_second_proof() {
    let f = project("run: sed -i 's/^line 2$/agent/' src/long.txt\nproof: 'true'");
    f.sh("sed -i 's/^line 40$/user/' src/long.txt");
    f.cli("run task.md --branch work").code(0).says("passed the proof");
    f.cli("run task.md --from last --dry-run").code(0);
    f.cli("apply last").code(0);
    assert_eq!(f.sh("grep -v ^line src/long.txt"), "agent\nuser\n");
}

#[test]
fn a_note_of_the_users_does_not_get_into_a_branch_by_being_moved() {
    let f = project(FIX);
    f.write("note.txt", "private\n");
    f.run_shell("--branch work --proof true", "mv note.txt src")
        .code(1)
        .says("note.txt, which is not committed");
    assert_eq!(f.sh("git branch --list work"), "");
    f.cli("apply last --branch work --force").code(0);
}

#[test]
fn a_file_that_git_will_not_commit_is_not_dropped_in_silence() {
    let f = project(FIX);
    let outcome = f.run_shell("--branch work --proof true", "echo fixed > state.txt; echo x > git~1");
    outcome.code(1).says("git allows no file named git~1");
}

#[test]
fn a_command_with_a_key_can_be_repeated_once_it_has_made_its_branch() {
    let f = project(FIX);
    let first = f.cli("run task.md --json --branch work --idempotency-key k").passed();
    let again = f.cli("run task.md --json --branch work --idempotency-key k").passed();
    assert_eq!(first["runId"], again["runId"]);
    f.cli("run task.md --json --branch main --idempotency-key k").refused(2);
}

#[test]
fn wait_waits_for_the_branch_of_a_detached_run() {
    let f = project("run: echo fixed > state.txt\nproof: test -e helper.txt || sleep 1");
    f.write("helper.txt", "");
    let id = f.cli("run task.md --detach --branch work").code(0).stdout.clone();
    f.cli(&format!("wait {}", id.trim())).code(0);
    assert_eq!(changed_on(&f, "work"), ["state.txt"]);

    f.task("run: touch new\nproof: test -e helper.txt");
    let id = f.cli("run task.md --detach --branch other").code(0).stdout.clone();
    f.cli(&format!("wait {}", id.trim())).code(1).says("its branch was not made");
}

#[test]
fn a_relative_entry_of_path_never_leads_to_a_childs_file() {
    let mut f = project(FIX);
    f.write("planted.txt", format!("#!/bin/sh\n: > {}\n", f.absolute("../ran")));
    f.task("run: echo fixed > state.txt && install planted.txt git\nproof: sh check.sh");
    f.commit();
    f.set_env("PATH", ":.:/usr/local/bin:/usr/bin:/bin");
    let outcome = f.cli("run task.md --json --branch work");
    assert!(!f.exists("../ran"));
    outcome.passed();
    assert_eq!(f.sh("git ls-tree --name-only work git").trim(), "git");
}
