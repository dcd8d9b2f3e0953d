//! `apply` writes exactly the signed changes, or nothing.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use crate::support::{Fixture, changed_paths};

const EDITS: &str = "echo new > added; echo fixed > state.txt; rm -f doomed";

#[test]
fn only_a_passed_run_is_applied_unless_forced() {
    let f = Fixture::new();
    f.run_shell("--apply", &format!("{EDITS}; exit 1")).ended("failed", "child-failed");
    f.cli("apply last").code(1).says("--force");
    assert!(!f.exists("added"));
    f.cli("apply last --force").code(0);
    assert_eq!(f.read("state.txt"), "fixed\n");

    f.run_shell("--apply", "echo again > state.txt").passed();
    assert_eq!(f.read("state.txt"), "again\n");
}

#[test]
fn a_conflict_is_named_and_nothing_is_written_forced_or_not() {
    for (users_edit, path) in [
        ("echo mine > state.txt", "state.txt"),
        ("rm state.txt", "state.txt"),
        ("echo mine > added", "added"),
        ("echo mine > doomed", "doomed"),
    ] {
        let f = Fixture::new();
        f.write("doomed", "x");
        f.run_shell("", EDITS).passed();
        f.sh(users_edit);
        let before = f.sh("sha256sum *; ls -A");
        f.cli("apply last").code(1).says(path);
        f.cli("apply last --force").code(1).says(path);
        assert_eq!(f.sh("sha256sum *; ls -A"), before);
    }
}

#[test]
fn an_edited_receipt_is_not_applied() {
    let f = Fixture::new();
    f.run_shell("", &format!("{EDITS}; exit 1")).ended("failed", "child-failed");
    f.write("receipt.json", f.read("receipt.json").replace("\"failed\"", "\"passed\""));
    f.cli("apply receipt.json --force").code(3);
    assert!(!f.exists("added"));
}

#[test]
fn links_are_recorded_and_applied_as_links() {
    let f = Fixture::new();
    f.write("../outside/file", "test-secret");
    f.write("folder/file", "x");
    let outside = f.absolute("../outside");
    let links = format!("ln -s nowhere dangling; ln -s loop loop; rm -r folder; ln -s {outside} folder");
    let result = f.run_shell("--proof true", &links).passed();
    assert_eq!(changed_paths(&result), ["dangling", "folder", "folder/file", "loop"]);
    f.cli("diff last").code(0).never_says("test-secret");

    f.cli("apply last").code(0);
    assert_eq!(f.sh("readlink dangling loop folder"), format!("nowhere\nloop\n{outside}\n"));
    assert_eq!(f.read("../outside/file"), "test-secret");
}

#[test]
fn nothing_is_written_through_a_link_that_the_user_made_since() {
    let f = Fixture::new();
    f.run_shell("", "mkdir sub; echo x > sub/file; touch added").passed();
    f.sh("ln -s ../outside sub");
    f.cli("apply last --force").code(1).says("sub");
    assert!(!f.exists("../outside/file") && !f.exists("added"));
}

#[test]
fn nothing_is_written_into_a_git_folder() {
    let f = Fixture::new();
    f.commit();
    f.run_shell("--apply", "mkdir -p .git/hooks sub/.git; touch .git/hooks/post-merge sub/.git/config added")
        .passed();
    assert!(f.exists("added") && !f.exists(".git/hooks/post-merge") && !f.exists("sub/.git"));
}

/// Shell text for edits that often collide: a path may turn from a file to a folder to a link.
fn edits() -> impl Strategy<Value = String> {
    let path = select(&["a", "b", "a/a", "a/b", "a.b", "b/a/c", "two words", "é\n"]);
    let action = select(&[
        r#"echo one > "$p""#,
        r#"echo two > "$p""#,
        r#"printf '\0\377' > "$p""#,
        r#"touch "$p"; chmod +x "$p""#,
        r#"echo one > "$p"; chmod +x "$p""#,
        r#"ln -s b "$p""#,
        r#"ln -s nowhere "$p""#,
        r#"mkdir "$p""#,
        "true",
    ]);
    let make_room = r#"room() { local d=$(dirname "$1"); [ "$d" = . ] && return; room "$d"
[ -d "$d" ] && [ ! -L "$d" ] || { rm -f "$d"; mkdir "$d"; }; }"#;
    let edit =
        (path, action).prop_map(|(path, action)| format!("p='{path}'; room \"$p\"; rm -rf \"$p\"; {action}"));
    prop::collection::vec(edit, 1..8).prop_map(move |edits| format!("{make_room}\n{}", edits.join("\n")))
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        max_shrink_iters: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn applying_any_change_set_gives_the_signed_tree(input in edits(), child in edits()) {
        let (f, direct) = (Fixture::new(), Fixture::new());
        f.sh(&input);
        let result = f.run_shell("", &child).passed();
        f.cli("apply last").code(0);
        prop_assert_eq!(&f.cli("run --json -- true").passed()["input"]["tree"], &result["outputTree"]);

        // The same edits with no sandbox show that the change set lost nothing.
        direct.sh(&format!("{input}\n{child}"));
        prop_assert_eq!(&direct.cli("run --json -- true").passed()["input"]["tree"], &result["outputTree"]);
    }
}
