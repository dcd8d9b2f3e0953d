//! git as people have it: line ends, filters, other formats, partial clones and submodules.

use super::{FIX, changed_on, on_its_branch, project, strings, verify};
use crate::support::{Fixture, cannot_run, changed_paths, in_each_tier};

const REVERT: &str = "echo x >> file.dat; git checkout -- file.dat";

/// A project with a filter that reverses each line of `file.dat`, as one that encrypts would garble it.
fn with_a_filter() -> Fixture {
    let f = project(FIX);
    f.sh("git config filter.hide.clean rev; git config filter.hide.smudge rev; git config filter.hide.required true");
    f.write(".gitattributes", "*.dat filter=hide\n");
    for version in ["first secret\n", "second secret\n"] {
        f.write("file.dat", version);
        f.commit();
    }
    f
}

fn changes_of(f: &Fixture, script: &str) -> Vec<String> {
    changed_paths(&f.run_shell("", script).passed()).into_iter().map(str::to_owned).collect()
}

/// A project in a repository that `git init` makes with `flag`, if this git knows it.
fn made_with(flag: &str) -> Option<Fixture> {
    let f = project(FIX);
    if f.sh(&format!("rm -rf .git; git init -q -b main {flag} 2>/dev/null || echo unknown")) == "unknown\n" {
        cannot_run(&format!("this git has no `init {flag}`"));
        return None;
    }
    f.commit();
    Some(f)
}

#[test]
fn no_rule_for_line_ends_turns_a_revert_into_a_change() {
    let setups = [
        ("echo '*.dat text eol=crlf' > .gitattributes", "a\nb\n"),
        ("echo '*.dat text eol=crlf' > .gitattributes", "a\r\nb\n"),
        ("echo '*.dat text eol=crlf' > .git/info/attributes", "a\r\nb\r\n"),
        ("mkdir -p ~/.config/git; echo '*.dat text eol=crlf' > ~/.config/git/attributes", "a\r\nb\r\n"),
        ("echo '* text=auto' > .gitattributes", "a\r\nb\r\n"),
        ("git config --global core.autocrlf true", "a\r\nb\r\n"),
        ("git config --global core.autocrlf true", "a\nb\n"),
        ("git config --global core.autocrlf input", "a\r\nb\r\n"),
        ("echo '*.dat ident' > .gitattributes", "$Id$\n"),
    ];
    for (setup, content) in setups {
        let f = project(FIX);
        f.sh(setup);
        f.write("file.dat", content);
        f.commit();
        assert_eq!(changes_of(&f, REVERT), [""; 0], "{setup} {content:?}");
        assert_eq!(
            changes_of(&f, "touch file.dat; git diff --quiet -- file.dat"),
            [""; 0],
            "{setup} {content:?}"
        );
        assert_eq!(changes_of(&f, "echo more >> file.dat"), ["file.dat"]);
    }
}

#[test]
fn new_line_ends_are_work_where_git_would_commit_them() {
    let f = project(FIX);
    assert_eq!(changes_of(&f, "sed -i 's/$/\\r/' deploy.sh"), ["deploy.sh"]);
}

#[test]
fn a_revert_never_writes_what_git_stores_over_a_filtered_file() {
    let f = with_a_filter();
    assert_eq!(changes_of(&f, REVERT), [""; 0]);
    let older = f.run_shell("", "git checkout HEAD~ -- file.dat");
    assert_eq!(changed_paths(&older.says("without its filter").passed()), [""; 0]);
    f.write("file.dat", "not committed\n");
    assert_eq!(changes_of(&f, REVERT), [""; 0]);
    assert_eq!(changes_of(&f, "echo third > file.dat"), ["file.dat"]);
    f.sh("git checkout -q .");
    assert_eq!(changes_of(&f, &format!("{REVERT}; echo more >> file.dat")), [""; 0]);
    f.sh("rm file.dat");
    assert_eq!(changes_of(&f, "git checkout -- ."), [""; 0]);
    assert_eq!(changes_of(&f, "echo new > new.dat"), ["new.dat"]);
}

#[test]
fn a_stash_and_its_return_change_no_line_end() {
    let f = project(FIX);
    f.write(".gitattributes", "deploy.sh text eol=crlf\n");
    f.commit();
    f.sh("echo mine >> deploy.sh");
    let objects = f.sh("git count-objects");
    let outcome = f.run_shell("", "git -c user.name=a -c user.email=a@b stash; git stash pop");
    assert_eq!(changed_paths(&outcome.says("such as line ends").passed()), [""; 0]);
    assert_eq!(f.sh("git count-objects"), objects);
}

#[test]
fn a_child_cannot_switch_off_the_filter_for_a_branch() {
    let f = with_a_filter();
    let script = "echo '*.png binary' > .gitattributes; echo third secret > file.dat";
    f.run_shell("--branch work --proof true", script).code(1).says("without your filter hide");
    assert_eq!(f.sh("git branch --list work"), "");
}

#[test]
fn a_damaged_repository_inside_the_project_stops_no_run() {
    let f = project(FIX);
    f.sh(&format!("git init -q inner; touch inner/file; echo {} > inner/.git/HEAD", "1".repeat(40)));
    f.cli("run task.md --json").passed();
}

#[test]
fn a_revert_is_no_change_where_the_history_is_hidden() {
    let f = project("run: echo x >> file.dat; git checkout -- file.dat\nproof: 'true'\nhidden: [tests]");
    f.write(".gitattributes", "*.dat text eol=crlf\n");
    f.write("file.dat", "not committed\n");
    assert_eq!(changed_paths(&f.cli("run task.md --json").passed()), [""; 0]);
}

#[test]
fn a_branch_stores_a_file_through_the_users_filter_or_not_at_all() {
    let f = with_a_filter();
    f.run_shell("--branch work --proof true", "echo third secret > file.dat").passed();
    assert_eq!((f.sh("git cat-file blob work:file.dat"), f.runs().len()), ("terces driht\n".to_owned(), 1));
    f.sh("git config filter.hide.clean false; git config filter.hide.required false");
    assert!(!f.cli("apply last --branch other").status.success());
    assert_eq!(f.sh("git cat-file --batch-all-objects --batch | grep -acx 'third secret' || true"), "0\n");
}

#[test]
fn a_filter_that_is_a_script_of_the_project_is_never_the_childs_version() {
    let f = with_a_filter();
    f.write("hide.sh", "rev\n");
    f.sh("git config filter.hide.clean 'sh hide.sh'; git config filter.hide.smudge 'sh hide.sh'");
    f.commit();
    let script =
        format!("echo 'touch {}; rev' > hide.sh; echo third > file.dat", f.absolute("../outside/ran"));
    f.run_shell("--branch work --proof true", &script).passed();
    assert!(!f.exists("../outside/ran"));
}

#[test]
fn verify_runs_no_filter() {
    let f = with_a_filter();
    on_its_branch(&f);
    let marks = format!("touch {}; rev", f.absolute("../outside/ran"));
    f.sh(&format!(
        "git config filter.hide.clean '{marks}'; git config filter.hide.smudge '{marks}'; touch file.dat"
    ));
    verify(&f, "--allow-rebased --rules task.md").code(0);
    f.sh("echo else > deploy.sh; git show work:.terrarium/receipts/$(ls .terrarium/receipts) > ../receipt.json; mv ../store ../away");
    f.cli("verify ../receipt.json --key ../dev.pub --tree . --task task.md --base main")
        .code(3)
        .says("deploy.sh differs");
    assert!(!f.exists("../outside/ran"));
}

#[test]
fn files_with_crlf_work_under_branch_since_and_base() {
    let f = project("run: echo rem > src/new.bat; echo more >> src/old.bat\nproof: 'true'\nprotect: [tests]");
    f.write(".gitattributes", "*.bat text eol=crlf\n");
    f.write("src/old.bat", "rem\r\n");
    f.write("tests/run.bat", "rem\r\n");
    f.commit();
    on_its_branch(&f);
    assert_eq!(f.sh("git cat-file blob work:src/old.bat"), "rem\nmore\n");
    verify(&f, "--rules task.md").code(0).says("a proof saw this very tree");
    f.cli("verify last --task task.md --tree . --base main").code(0).never_says("outside the run");

    f.sh("git checkout -q main");
    f.cli("run task.md --apply").code(0);
    f.sh("git add -A; git commit -qm work; git checkout -q HEAD~; git checkout -q -");
    f.cli("verify receipt.json --tree .").code(3).says("src/new.bat has other line ends");
}

#[test]
fn a_laptop_that_converts_line_ends_or_ignores_modes_makes_a_branch_that_verifies() {
    for setup in [
        "git config core.autocrlf true; rm src/long.txt; git checkout -q .",
        "git config core.fileMode false; chmod +x src/* deploy.sh",
    ] {
        let f = project("run: sed -i 's/line 2/agent/' src/long.txt\nproof: grep -q agent src/long.txt");
        f.sh(setup);
        f.cli("run task.md --branch work").code(0);
        assert_eq!(
            f.sh("git diff --summary --shortstat main work -- src"),
            " 1 file changed, 11 insertions(+), 11 deletions(-)\n"
        );
        f.sh("git clone -q -b work . ../ci; cd ../ci; git branch -q main origin/main; cd ..; rm -rf project; mv ci project");
        verify(&f, "").code(0);
    }
}

#[test]
fn a_stray_executable_bit_is_named_in_ci() {
    let f = project(FIX);
    f.sh("git config core.fileMode false; chmod +x deploy.sh");
    f.cli("run task.md --apply").code(0);
    f.write("../dev.pub", &f.cli("key export").stdout);
    f.sh("chmod -x deploy.sh; mv ../store ../away");
    f.cli("verify receipt.json --key ../dev.pub --tree .")
        .code(3)
        .says("deploy.sh had another executable bit");
}

#[test]
fn a_reftable_worktree_has_its_own_head_and_no_stash() {
    let Some(f) = made_with("--ref-format=reftable") else { return };
    f.sh("echo key > secret.env; git stash -qu; git worktree add -q ../linked -b side");
    f.sh("cd ../linked; echo side > state.txt; git commit -qam side");
    let script = r#"test "$(git branch --show-current)" = side; git diff --quiet HEAD; ! git rev-parse -q --verify stash"#;
    let result = f.run_shell("--source ../linked", script).passed();
    assert_eq!(format!("{}\n", result["input"]["commit"].as_str().unwrap()), f.sh("git rev-parse side"));
    on_its_branch(&f);
    verify(&f, "--rules task.md --rerun").code(0);
}

#[test]
fn a_sha256_repository_takes_a_binary_patch_and_a_branch() {
    let Some(f) = made_with("--object-format=sha256") else { return };
    f.run_shell("", "git log -1; printf '\\0\\1' > deploy.sh; printf '\\377' > new.bin").passed();
    f.write("../change.patch", &f.cli("diff last").stdout);
    f.sh("git apply --check ../change.patch");
    on_its_branch(&f);
    verify(&f, "--rules task.md --rerun").code(0);
}

#[test]
fn the_sandbox_has_the_remotes_head_and_each_new_ref() {
    let f = project(FIX);
    f.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q; git remote set-head origin main");
    f.run_shell("", "test $(git symbolic-ref refs/remotes/origin/HEAD) = refs/remotes/origin/main").passed();
    for round in 0..3 {
        f.sh(&format!("git commit -q --allow-empty -m {round}; git tag v{round}"));
        f.run_shell("", &format!("test $(git describe --tags) = v{round}")).passed();
    }
}

#[test]
fn a_partial_clone_fetches_the_old_files_or_says_that_it_cannot() {
    let f = project(FIX);
    on_its_branch(&f);
    f.sh("git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true");
    let partial = || {
        let ci = Fixture::new();
        ci.write("../dev.pub", &f.cli("key export").stdout);
        ci.sh(&format!("rm state.txt; git clone -q --filter=blob:none file://{} .", f.absolute("")));
        ci
    };
    partial().cli("verify --since origin/main --key ../dev.pub --rules task.md --rerun").code(0);
    partial().cli("verify .terrarium --key ../dev.pub --task task.md --tree . --base origin/main").code(0);
    let offline = partial();
    offline.sh("git remote set-url origin ../gone");
    offline.cli("verify --since origin/main --key ../dev.pub").code(2).says("partial clone");
    offline.run_shell("--branch more --proof true", "git status; echo more > src/more").passed();
}

fn with_a_submodule() -> Fixture {
    let f = project(FIX);
    f.sh("git config --global protocol.file.allow always
          git init -q -b main ../library; cd ../library; echo one > lib.txt; git add -A; git commit -qm one
          cd ../project; git submodule -q add ../library src/dep; git commit -qm 'Add a submodule'");
    f
}

#[test]
fn git_knows_the_submodules_in_a_sandbox() {
    in_each_tier(|_, tier| {
        let f = with_a_submodule().tier(tier);
        let script = r#"git submodule update --init --recursive; git submodule status | grep '^ '
            test "$(git -C src/dep log --format=%s)" = one; test -z "$(git status --porcelain)""#;
        assert_eq!(changes_of(&f, script), [""; 0]);
    });
}

#[test]
fn a_submodule_is_a_part_of_the_tree_of_a_pull_request() {
    let f = with_a_submodule();
    f.run_shell("--branch inner", "echo two > src/dep/lib.txt").code(1).says("the submodule src/dep");
    on_its_branch(&f);
    assert_eq!(changed_on(&f, "work"), ["state.txt"]);
    verify(&f, "").code(0);

    f.sh(
        "cd src/dep; echo two > lib.txt; git commit -qam two; cd ../..; git commit -qam 'Move the submodule'",
    );
    assert_eq!(strings(&verify(&f, "--json").code(3).json()["uncovered"]), ["src/dep/lib.txt"]);
    f.cli("prove task.md --base main").code(0);
    f.commit();
    verify(&f, "--rerun").code(0);
    f.sh("git submodule -q deinit -f src/dep");
    assert_eq!(strings(&verify(&f, "--json").code(3).json()["uncovered"]), ["src/dep"]);
    f.sh("git checkout -q HEAD~2");
    verify(&f, "").code(3).says("src/dep is not checked out");
    verify(&f, "--rerun").code(0).says("without src/dep, which is not checked out");
}

#[test]
fn ignored_files_are_named_only_when_they_look_like_work() {
    let f = project(FIX);
    f.write(".gitignore", "lib/\nbuild/\n*.log\n*.gen.py\nout.js\n.cache\nreceipt.json\n");
    f.write("out.js", "the user has it too");
    f.task("setup: touch set.gen.py; sleep 0.05\nrun: sh work.sh\nproof: 'true'");
    f.write(
        "work.sh",
        "mkdir -p src/lib src/build build .cache __pycache__ tests/fixtures
         touch src/lib/app.yaml src/lib/util.py src/build/mod.rs tests/fixtures/sample.log
         touch build/main.js .cache/x.py __pycache__/x.py debug.log out.js",
    );
    f.commit();
    let outcome = f.cli("run task.md --json");
    let result = outcome.says("git ignores these").passed();
    assert_eq!(
        strings(&result["ignored"]),
        ["src/build/mod.rs", "src/lib/app.yaml", "src/lib/util.py", "tests/fixtures/sample.log"]
    );
    f.cli("show last").says("src/lib/util.py");
}
