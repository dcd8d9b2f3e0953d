//! A loop's branch.

use super::{changed_on, project, strings, verify};
use crate::support::{Fixture, Run};

/// The worker makes the file that its item names, unless that is `never`.
const WORKER: &str = r#"
item=$(grep -m1 '^- \[ \]' BACKLOG.md | cut -c7-)
test "$item" != never
echo made > "src/$item"
printf 'TERRARIUM_HANDOFF={"status":"done"}\n'
claim "made $item""#;

pub(super) fn with_backlog(items: &[&str], front: &str) -> Fixture {
    let f = project("proof: 'true'");
    f.agent_task(WORKER, &format!("backlog: BACKLOG.md\nscope: [src]\n{front}"));
    f.write("BACKLOG.md", items.iter().map(|item| format!("- [ ] {item}\n")).collect::<String>());
    f.commit();
    f
}

#[test]
fn each_accepted_step_is_one_commit_with_its_receipt_and_its_tick() {
    let f = with_backlog(&["one", "two"], "proof: test -e src/two\ncheck: test -d src");
    let report = f.cli("loop run task.md --json --branch work").code(0).json();
    assert!(report["branch"]["proof"].is_null() && report["branch"]["treeProven"] == true, "{report}");
    assert!(!f.exists("receipt.json") && f.sh("git status --porcelain").is_empty());
    assert_eq!(
        f.sh("git log --reverse --format='%s: %b' main..work | grep made"),
        "one: > made one\ntwo: > made two\n"
    );
    assert_eq!(changed_on(&f, "work~"), ["BACKLOG.md", "src/one"]);
    f.sh("for commit in work~ work; do
            run=$(git log -1 --format='%(trailers:key=Terrarium-Run,valueonly)' $commit)
            git cat-file -e $commit:.terrarium/receipts/$run.json
          done; git checkout -q work");
    let verified = verify(&f, "--json --rules task.md --rerun").code(0).json();
    assert_eq!(strings(&verified["covered"]), ["BACKLOG.md", "src/one", "src/two"]);
    f.cli("report last --markdown -").code(0).says("| `two` | `made two` |");

    // A step's receipt could also have been taken out of an earlier closing receipt.
    f.sh("git checkout -q work~");
    verify(&f, "--allow-rebased").code(3).says("counts through the loop's closing receipt");
}

#[test]
fn a_loops_branch_on_another_commit_is_proved_by_its_gate() {
    let f =
        with_backlog(&["one", "two"], "proof: test -e src/two && ! grep -r poison src\ncheck: test -d src");
    f.cli("loop run task.md").code(0);
    f.write("src/later", "later\n");
    f.commit();
    f.cli("apply receipt.json --branch work --onto main").code(0).says("2 commits");
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(0);
    f.sh("git checkout -q main; echo poison > src/later; git commit -qam poison");
    f.cli("apply receipt.json --branch bad --onto main --json").refused(1);
}

#[test]
fn a_loop_that_ends_early_leaves_a_branch_of_its_accepted_steps() {
    let f = with_backlog(&["one", "never"], "proof: test -e src/never\ncheck: test -d src\nmax_ticks: 2");
    let report = f.cli("loop run task.md --json --branch work").code(1).json();
    assert_eq!(report["branch"]["treeProven"], true, "{report}");
    assert_eq!(changed_on(&f, "work"), ["BACKLOG.md", "src/one"]);
    f.sh("git checkout -q work");
    verify(&f, "--rerun").code(0).says("its loop ended early");
    verify(&f, "--rules task.md").code(3).says("its loop did not pass");

    f.sh("echo by hand > src/never; sed -i 's/\\[ \\]/[x]/' BACKLOG.md");
    f.cli("prove task.md --base main --json").passed();
    f.commit();
    verify(&f, "--rules task.md").code(0);
}

#[test]
fn a_backlog_that_is_not_committed_stays_out_of_the_branch() {
    let f = with_backlog(&["one"], "proof: test -e src/one");
    f.sh("git rm -q --cached BACKLOG.md; git commit -qm 'Keep the backlog private'");
    f.cli("loop run task.md --branch work").code(0);
    assert_eq!(changed_on(&f, "work"), ["src/one"]);
    f.sh("rm BACKLOG.md; git checkout -q work");
    verify(&f, "").code(0);
}

#[test]
fn a_resumed_loops_branch_starts_where_it_was_locked() {
    let f = with_backlog(&["one", "two"], "proof: test -e src/two\ncheck: test -d src");
    f.cli("loop run task.md --max-ticks 1").code(1);
    let locked_on = f.sh("git rev-parse HEAD");
    f.write("later.txt", "");
    f.commit();
    f.cli("loop resume task.md --max-ticks 5 --branch work").code(0);
    assert_eq!(f.sh("git rev-parse work~2"), locked_on);
}

#[test]
fn without_the_versions_between_its_steps_a_loop_is_one_commit() {
    let f = with_backlog(&["one", "two"], "proof: test -e src/two\ncheck: test -d src");
    f.cli("loop run task.md").code(0);
    f.sh(r"between=$(printf -- '- [x] one\n- [ ] two\n' | sha256sum); rm ../store/objects/${between:0:2}/${between:2:62}");
    f.cli("apply last --branch work").code(0).says("1 commit on");
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(0);
}

#[test]
fn a_taken_name_is_refused_before_a_loop_is_locked() {
    let f = with_backlog(&["one"], "proof: test -e src/one");
    f.cli("loop run task.md --json --branch main").refused(2);
    assert_eq!(f.cli("loop list --json").json(), serde_json::json!([]));
}

#[test]
fn another_prompt_is_another_loop() {
    let f = project("proof: sh check.sh");
    f.agent_task(
        r#"grep -o 'say [a-z]*' "$TERRARIUM_PROMPT_FILE" | head -1 > state.txt; claim"#,
        "proof: sh check.sh",
    );
    let run = |prompt: &str| f.command("loop run task.md --json --max-ticks 1 --prompt").arg(prompt).finish();
    let first = run("say nothing").code(1).json();
    assert_eq!(run("say nothing").code(1).json()["loopId"], first["loopId"]);
    assert_ne!(run("say fixed").code(0).json()["loopId"], first["loopId"]);
    f.cli("diff last").says("+say fixed");
}

/// Step `a` makes `one`, and step `b` protects it and makes `two`. The gate is `gate`.
fn with_two_steps(gate: &str) -> Fixture {
    let f = project(&format!(
        "proof: {gate}\nmax_ticks: 4\nsteps:\n  - {{name: a, task: a.md}}\n  - {{name: b, task: b.md, needs: [a]}}"
    ));
    f.write("a.md", "---\nrun: touch one\nproof: test -e one && ! grep -r poison src\n---\n# One\n");
    f.write("b.md", "---\nrun: touch two\nproof: test -e two\nprotect: [one]\n---\n# Two\n");
    f.commit();
    f
}

#[test]
fn what_one_step_protects_may_be_the_work_of_another() {
    let f = with_two_steps("test -e two");
    f.cli("loop run task.md --branch work").code(0);
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(0);
    f.cli("prove task.md --base main").code(0);
}

#[test]
fn after_an_early_end_the_proof_of_every_accepted_step_is_run_again() {
    let f = with_two_steps("test -e never");
    f.cli("loop run task.md").code(1);
    f.write("src/later", "later\n");
    f.commit();
    f.cli("apply receipt.json --partial --branch work --onto main").code(0).says("passed the proof");
    f.sh("echo poison > src/later; git commit -qam poison");
    f.cli("apply receipt.json --partial --branch bad --onto main --json").refused(1);
    f.cli("apply receipt.json --partial --merge --json").refused(1);
    f.sh("git rebase -q main work");
    verify(&f, "--rerun").code(3).says("poison");
}

#[test]
fn a_step_that_has_git_undo_an_earlier_one_leaves_the_users_line_ends() {
    let f = with_two_steps("test -e two");
    f.write(".gitattributes", "deploy.sh text eol=crlf\n");
    f.write("a.md", "---\nrun: echo more >> deploy.sh\nproof: 'true'\n---\n# One\n");
    f.write("b.md", "---\nrun: git checkout deploy.sh; touch two\nproof: 'true'\n---\n# Two\n");
    f.commit();
    f.cli("loop run task.md --apply").code(0);
    assert_eq!(f.read("deploy.sh"), "echo deploy\n");
}

#[test]
fn its_status_says_whether_the_branch_was_made() {
    let f = with_backlog(&["one"], "proof: test -e src/one && test -e needed");
    f.write("needed", "");
    f.cli("loop run task.md --branch work").code(1);
    f.cli("loop status task.md").code(0).says("branch    it was not made").says("terrarium apply ter_");
    let closing = f.cli("loop status task.md --json").json()["runId"].as_str().unwrap().to_owned();
    f.cli(&format!("wait {closing}")).code(0);
    f.commit();
    f.cli(&format!("apply {closing} --branch work --onto HEAD")).code(0);
    f.cli("loop status task.md").code(0).says("branch    work was made").says("git log --patch HEAD..work");
}
