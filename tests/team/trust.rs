//! A pull request cannot choose what `verify --since` holds it to.

use super::{FIX, on_its_branch, project, verify};
use crate::support::{Fixture, REPAIR};

#[test]
fn a_pull_request_cannot_bring_its_own_key() {
    let f = project("proof: 'true'");
    f.write("keys/README.md", "");
    f.commit();
    f.write("keys/mine.pub", &f.cli("key export").stdout);
    f.sh("git checkout -qb work");
    f.cli("prove task.md --base main").code(0);
    f.commit();
    f.cli("verify --since main --key keys").code(3).says("changes keys/mine.pub");
    f.cli("verify --since main --key keys/mine.pub").code(3);
    verify(&f, "").code(0);
}

#[test]
fn a_branch_of_an_old_commit_does_not_bring_back_a_revoked_key() {
    let f = project(FIX);
    f.write("keys/mine.pub", &f.cli("key export").stdout);
    f.commit();
    on_its_branch(&f);
    f.write("../new.pub", &Fixture::new().cli("key export").stdout);
    f.sh("git checkout -q main; cp ../new.pub keys; git add -A; git commit -qm add; git checkout -q work");
    f.cli("verify --since main --key keys").code(0);
    f.sh("git checkout -q main; git rm -q keys/mine.pub; git commit -qm revoke; git checkout -q work");
    f.cli("verify --since main --key keys").code(3).says("keys/mine.pub, which main has changed since");
}

#[test]
fn a_tag_cannot_take_the_place_of_the_base() {
    let f = project(FIX);
    f.sh("git update-ref refs/remotes/origin/main main; git checkout -qb work; echo else > deploy.sh");
    f.commit();
    f.sh("git tag origin/main");
    for name in ["origin/main", "origin/main~0"] {
        f.cli(&format!("verify --since {name}")).code(2).says("refs/remotes/origin/main");
    }
    f.cli("verify --since refs/remotes/origin/main").code(3).says("deploy.sh");
    f.sh("git tag -f origin/main main");
    f.cli("verify --since origin/main").code(3);
}

#[test]
fn a_link_of_the_pull_request_does_not_choose_the_rules() {
    let f = project(FIX);
    f.sh("mkdir ci examples; cp task.md ci");
    f.write("examples/task.md", "---\nproof: 'true'\n---\n# An example\n");
    f.commit();
    f.sh("git checkout -qb work; rm -r ci; ln -s examples ci; echo else > deploy.sh");
    f.cli("prove examples/task.md --base main").code(0);
    f.commit();
    verify(&f, "--rules src/../examples/task.md").code(0);
    verify(&f, "--rules ci/task.md --rerun").code(3).says("by ci/task.md");
}

#[test]
fn the_proof_of_one_task_does_not_speak_for_the_work_of_another() {
    let f = project(FIX);
    f.write("docs.md", "---\nrun: echo text > doc.txt\nproof: test -s doc.txt\n---\n# Docs\n");
    f.commit();
    on_its_branch(&f);
    f.sh("git checkout -q main; echo poison > src/later; git add -A; git commit -qm later; git rebase -q main work");
    f.cli("run docs.md --branch both").code(0);
    f.sh("git checkout -q both");
    verify(&f, "--rules task.md --rules docs.md").code(3).says("no proof saw this tree");
}

#[test]
fn a_receipt_that_was_committed_by_itself_cannot_be_replayed() {
    for place in ["receipt.json", "src/proof.json"] {
        let f = project(FIX);
        let id = &f.cli(&format!("run task.md --json --apply --out {place}")).passed()["runId"];
        f.sh(&format!(
            "cp {place} ../old.json; git add -f {place}; git commit -qam work; git revert --no-edit HEAD"
        ));
        let name = format!(".terrarium/receipts/{}.json", id.as_str().unwrap());
        f.write(&name, f.read("../old.json"));
        f.sh(&format!("git checkout -qb work; {REPAIR}"));
        f.commit();
        verify(&f, "--rerun").code(3).says("an earlier pull request has used it");
    }
}

#[test]
fn a_pointer_whose_size_alone_was_edited_is_uncovered() {
    for size in ["0", "999"] {
        let f = project(FIX);
        f.write(".gitattributes", "*.bin filter=lfs\n");
        let pointer =
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 5\n", "a".repeat(64));
        f.write("data.bin", pointer);
        f.commit();
        f.sh(&format!(
            "git checkout -qb work; sed -i 's/size 5/size {size}/' data.bin; git commit -qam size"
        ));
        verify(&f, "").code(3).says("uncovered: data.bin");
    }
}

#[test]
fn only_the_real_backlog_is_passed_over() {
    for backlog in ["BACKLOG.md", "docs/TODO.md", "unused.md"] {
        let f = project(&format!("{FIX}\nbacklog: auto"));
        f.write("tests/plan.md", "The expected output\n");
        f.write(backlog, "- [ ] one\n");
        f.commit();
        f.sh(&format!("git checkout -qb work; {REPAIR}; echo other > tests/plan.md"));
        f.cli("prove task.md --base main --json").ended("failed", "protected-path");
        f.sh("git checkout -q tests");
        f.write(&backlog.replace("unused", "BACKLOG"), "- [x] one\n");
        f.cli("prove task.md --base main --json").passed();
        f.commit();
        verify(&f, "--rules task.md").code(0);
    }
}
