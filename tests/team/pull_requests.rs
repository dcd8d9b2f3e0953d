//! `verify --since`.

use super::{FIX, on_its_branch, project, strings, verify};
use crate::support::{Fixture, REPAIR, SUITE, tier_works};

fn delivered() -> Fixture {
    let f = project(FIX);
    on_its_branch(&f);
    f
}

#[test]
fn a_chain_of_runs_covers_a_file_and_a_gap_in_it_does_not() {
    let f = delivered();
    f.run_shell("--branch second --proof true", "echo fixed twice > state.txt").passed();
    f.sh("git checkout -q second");
    assert_eq!(strings(&verify(&f, "--json").code(0).json()["covered"]), ["state.txt"]);

    f.sh("echo fixed by hand > state.txt; git commit -qam 'By hand'");
    f.run_shell("--branch third --proof true", "echo fixed thrice > state.txt").passed();
    f.sh("git checkout -q third");
    let report = verify(&f, "--json").code(3).json();
    assert_eq!((strings(&report["uncovered"]), &report["treeProven"]), (vec!["state.txt"], &true.into()));
}

#[test]
fn every_kind_of_change_outside_a_run_is_uncovered() {
    let edits = [
        ("chmod +x state.txt", "state.txt"),
        ("rm deploy.sh", "deploy.sh"),
        ("ln -s /etc/passwd link", "link"),
        ("echo x > receipt.json; git add -f receipt.json", "receipt.json"),
        ("echo x > .terrarium/other", ".terrarium/other"),
        ("sed -i 's/$/\\r/' state.txt", "state.txt"),
        ("mkdir dep; git update-index --add --cacheinfo 160000,$(git rev-parse main),dep", "dep"),
    ];
    for (edit, path) in edits {
        let f = delivered();
        f.sh(edit);
        f.commit();
        assert_eq!(
            strings(&verify(&f, "--json --allow-rebased").code(3).json()["uncovered"]),
            [path],
            "{edit}"
        );
        verify(&f, "--allow-uncovered").code(0).says(path);
    }
}

#[test]
fn allowing_uncovered_paths_does_not_allow_a_rebase() {
    let f = delivered();
    f.sh("git checkout -q main; echo later > src/later; git add -A; git commit -qm later; git rebase -q main work");
    f.sh("echo else > deploy.sh; git commit -qam deploy");
    verify(&f, "--allow-uncovered").code(3).says("no proof saw this tree");
    verify(&f, "--allow-uncovered --rerun --rules task.md").code(0);
}

#[test]
fn the_folder_may_hold_nothing_but_receipts() {
    let edits = [
        "echo 'import os' > conftest.py",
        "mkdir inner; cp ter_*.json inner",
        "cp ter_*.json ter_01900000-0000-7000-8000-000000000001.json",
        "echo {} > ter_01900000-0000-7000-8000-000000000001.json",
        "chmod +x ter_*.json",
        "sed -i 's/\"summary\": \"/&x/' ter_*.json",
    ];
    for edit in edits {
        let f = delivered();
        f.sh(&format!("cd .terrarium/receipts; {edit}"));
        f.commit();
        verify(&f, "--allow-uncovered --allow-rebased").code(3).says("refused");
    }
    let f = delivered();
    f.cli("verify last --tree .").code(0);
    for edit in edits
        .into_iter()
        .filter(|edit| edit.contains("conftest") || edit.contains("chmod"))
        .chain(["cp ter_* x.sh"])
    {
        f.sh(&format!("git clean -qf; git checkout -q .; cd .terrarium/receipts; {edit}"));
        f.cli("verify last --tree .").code(3).says("holds something else");
    }
}

#[test]
fn a_receipt_that_did_not_pass_does_no_harm() {
    let f = delivered();
    let failed = f.run_shell("", "false").json();
    f.write(
        &format!(".terrarium/receipts/{}.json", failed["runId"].as_str().unwrap()),
        f.read("receipt.json"),
    );
    f.write("deploy.sh", "else\n");
    f.commit();
    verify(&f, "--allow-uncovered --require-proof").code(0);
}

#[test]
fn a_child_cannot_write_in_the_folder_of_receipts() {
    let f = project(FIX);
    let result = f.run_shell("", "mkdir -p .terrarium/receipts; echo x > .terrarium/receipts/x.py").passed();
    assert_eq!(result["changes"], serde_json::json!([]));
}

#[test]
fn earlier_receipts_are_passed_over_and_may_be_deleted() {
    let f = delivered();
    f.sh("git checkout -q main; git merge -q work; git checkout -qb next");
    verify(&f, "--rerun").code(0).says("nothing differs");
    f.sh("git rm -rq .terrarium; git commit -qm 'Tidy up'");
    verify(&f, "").code(0);
    f.sh("echo broken > state.txt; git commit -qam 'Break it'; git branch -f main");
    f.sh("git checkout -q work -- .; git commit -qm Replay");
    verify(&f, "--allow-rebased").code(3).says("an earlier pull request has used it");

    let shallow = Fixture::new();
    shallow.write("../dev.pub", f.read("../dev.pub"));
    shallow.sh(&format!("rm state.txt; git clone -q --depth 2 file://{} .", f.absolute("")));
    shallow.cli("verify --since HEAD~ --key ../dev.pub --allow-rebased").code(2).says("too shallow");
}

#[test]
fn the_rules_are_those_of_the_base_whatever_the_run_was_told() {
    let (proof, first) = ("proof: sh check.sh", "must_fail_first: true");
    let weaker_tasks = [
        (format!("run: {REPAIR}\nproof: grep fixed state.txt\n{first}"), "its proof is not"),
        (format!("run: {REPAIR}; echo x > deploy.sh\n{proof}\n{first}"), "outside `scope`"),
        (format!("run: echo . > tests/wanted\n{proof}\n{first}"), "tests/wanted"),
        (format!("run: {REPAIR}\nsetup: 'true'\n{proof}\n{first}"), "`setup`"),
        (format!("run: {REPAIR}\n{proof}"), "fail first"),
    ];
    for (front, finding) in weaker_tasks {
        let f = project(&format!("{FIX}\n{first}"));
        f.task(&front);
        f.cli("run task.md --branch work").code(0);
        f.sh("git checkout -qf work");
        verify(&f, "").code(0);
        verify(&f, "--rules task.md").code(3).says(finding);
        verify(&f, "--rules task.md --allow-uncovered --allow-rebased").code(3);
    }
}

#[test]
fn the_rules_protect_the_task_file_and_hold_the_run_to_its_policy() {
    let f = project("proof: sh check.sh");
    f.write("../own.md", format!("---\nrun: {REPAIR}; echo 'Be lax' >> task.md\nproof: sh check.sh\n---\n"));
    f.cli("run ../own.md --branch work").code(0);
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(3).says("task.md was edited");

    let f = project(FIX);
    let policy = f.policy("[network]\nhost = true");
    f.cli(&format!("run task.md --branch work {policy}")).code(0);
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(3).says("whole network");
    verify(&f, &format!("--rules task.md {policy}")).code(0);
    verify(&f, "--rules new.md").code(2).says("has no such file");
}

#[test]
fn a_receipt_that_falls_short_does_no_harm_once_another_covers_its_work() {
    let f = project(FIX);
    f.run_shell("--branch work --proof true", REPAIR).passed();
    f.sh("git checkout -q work");
    verify(&f, "--rules task.md").code(3);
    f.cli("prove task.md --base main").code(0);
    f.commit();
    verify(&f, "--rules task.md").code(0).says("others cover all of their work");
}

#[test]
fn a_receipt_may_keep_to_any_one_of_several_rules() {
    let f = project(FIX);
    f.write("docs.md", "---\nrun: echo text > src/doc\nproof: test -s src/doc\n---\n# Docs\n");
    f.commit();
    on_its_branch(&f);
    f.cli("run docs.md --branch both").code(0);
    f.sh("git checkout -q both");
    verify(&f, "--rules task.md").code(3);
    verify(&f, "--rules task.md --rules docs.md --rerun").code(0).says("all 2 proofs passed again");
}

#[test]
fn a_run_with_no_proof_covers_its_changes_but_proves_no_tree() {
    let f = project(FIX);
    f.run_shell("--branch work", "echo formatted > src/long.txt").passed();
    f.sh("git checkout -q work");
    verify(&f, "").code(3).says("no proof saw this tree");
    verify(&f, "--rerun").code(3).says("no receipt of these changes has a proof");
    verify(&f, "--allow-rebased").code(0);
    verify(&f, "--allow-rebased --require-proof").code(3);
}

#[test]
fn a_rerun_judges_the_tests_against_the_merge_base() {
    let f = Fixture::new().with_red_suite();
    f.task(&format!("run: {REPAIR}\n{SUITE}\nexpect: progress"));
    f.commit();
    on_its_branch(&f);
    verify(&f, "--rerun --rules task.md").code(0);

    // main gains a test that the work turns into a skip. The proof still exits 0.
    f.sh("git checkout -q main");
    f.write("tests/new.sh", "if grep -q fixed state.txt; then exit 77; fi\n");
    f.commit();
    f.sh("git rebase -q main work; sh run-tests.sh");
    verify(&f, "--rerun").code(3).says("t::new");
}

#[test]
fn the_reports_name_what_is_uncovered_as_text() {
    let f = delivered();
    f.write("<b>|\n::error::x", "");
    f.commit();
    let outcome = verify(&f, "--markdown ../summary.md --junit ../report.xml");
    outcome.code(3).never_says("\n::error");
    assert!(f.read("../summary.md").contains("- `<b>|\\n::error::x`"));
    assert!(f.read("../report.xml").contains(r#"errors="2""#));
}

#[test]
fn flags_of_the_other_mode_are_refused() {
    let f = delivered();
    for flags in [
        "--since main receipt.json",
        "--since main --task task.md",
        "last --rules task.md",
        "last --allow-rebased",
    ] {
        f.cli(&format!("verify {flags}")).code(2);
    }
    f.cli("verify --since nowhere").code(2).says("no such commit");
}

#[test]
fn base_lists_what_changed_outside_the_run_and_a_missing_receipt_is_called_missing() {
    let f = project(FIX);
    f.sh("git checkout -qb work; echo else > deploy.sh");
    f.cli("run task.md --apply").code(0);
    let flags = "verify receipt.json --task task.md --tree . --base main";
    f.cli(&format!("{flags} --markdown ../summary.md")).code(0).says("changed outside the run: deploy.sh");
    assert!(f.read("../summary.md").contains("deploy.sh"));
    assert_eq!(strings(&f.cli(&format!("{flags} --json")).json()["receipts"][0]["outside"]), ["deploy.sh"]);
    f.cli("verify gone.json").code(3).says("the receipt is missing").never_says("not authentic");
}

#[test]
fn a_rerun_that_fails_in_a_weaker_tier_says_so() {
    let f = project("run: echo fixed > state.txt\nproof: test $TMPDIR = /tmp").tier("namespaces");
    if !tier_works(&Fixture::new().with_probe(), "namespaces") {
        return;
    }
    on_its_branch(&f);
    verify(&f, "--rerun --tier portable").code(3).says("passed in the namespaces tier");
    f.cli("verify last --rerun --tier portable").code(3).says("passed in the namespaces tier");
}
