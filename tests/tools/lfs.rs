//! Files in Git LFS.

use crate::{
    fixture_with,
    project::in_both_tiers,
    support::{Fixture, changed_paths},
};

/// A project with two versions of `logo.bin`, and a protected `tests/data.bin`.
fn project() -> Option<Fixture> {
    let f = fixture_with("git-lfs")?;
    f.write(".gitignore", "receipt.json\n");
    f.write("tests/data.bin", [7; 2000]);
    f.task("run: head -c 5000 /dev/zero > logo.bin\nproof: test $(wc -c < tests/data.bin) = 2000\nprotect: [tests]");
    f.sh("git init -q -b main; git lfs install; git lfs track '*.bin'");
    for version in [[1; 3000], [2; 3000]] {
        f.write("logo.bin", version);
        f.commit();
    }
    Some(f)
}

#[test]
fn git_restores_an_lfs_file_in_a_sandbox() {
    let Some(mut f) = project() else { return };
    in_both_tiers(&mut f, |f| {
        let script = r#"touch logo.bin; test -z "$(git status --porcelain)"
            echo x >> logo.bin; git checkout -- logo.bin; test $(wc -c < logo.bin) = 3000"#;
        assert_eq!(changed_paths(&f.run_shell("", script).passed()), [""; 0]);
        f.run_shell("--apply", "git checkout HEAD~ -- logo.bin").passed();
        assert_eq!(f.read("logo.bin"), "\u{1}".repeat(3000));
        f.sh("git checkout -q .");
    });
}

#[test]
fn a_pointer_never_takes_the_place_of_the_users_file() {
    let Some(f) = project() else { return };
    for version in ["HEAD", "HEAD~"] {
        let script = format!("git cat-file blob {version}:logo.bin > logo.bin");
        assert_eq!(changed_paths(&f.run_shell("--apply", &script).passed()), [""; 0]);
    }
    f.sh("rm -rf .git/lfs/objects");
    f.run_shell("--apply", "git checkout HEAD~ -- logo.bin").code(0).says("logo.bin");
    assert_eq!(f.read("logo.bin"), "\u{2}".repeat(3000));
}

#[test]
fn lfs_files_work_under_branch_since_and_base() {
    let Some(f) = project() else { return };
    f.sh("rm .git/hooks/post-*");
    f.cli("run task.md --branch work").code(0).says("the very tree that the proof saw");
    assert!(f.sh("git cat-file blob work:logo.bin").contains("size 5000"));
    assert_eq!(f.sh("find .git/hooks -name 'post-*' ! -name '*.sample'"), "", "git-lfs installed its hooks");
    f.sh("git init -q --bare ../origin.git; git remote add origin file://$PWD/../origin.git; git push -q origin main work");

    let ci = Fixture::new().with_toolchains();
    ci.write("../dev.pub", &f.cli("key export").stdout);
    ci.sh(&format!("rm state.txt; git clone -q -b work file://{} .", f.absolute("../origin.git")));
    let since = "verify --since origin/main --key ../dev.pub --rules task.md";
    let base = "verify .terrarium --key ../dev.pub --task task.md --tree . --base origin/main";
    ci.cli(since).code(0).says("a proof saw this very tree");
    ci.cli(&format!("{since} --rerun")).code(2).says("git lfs pull");
    ci.cli(base).code(3).says("tests/data.bin is only its LFS pointer");
    ci.sh("git lfs install; git lfs pull; touch logo.bin");
    ci.cli(&format!("{since} --rerun")).code(0);
    ci.cli(base).code(0).never_says("outside the run");
}
