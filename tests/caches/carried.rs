//! The copy of a carried folder is kept, and shows nothing of what was done to it.

use super::with_kept_copies;
use crate::support::Fixture;

const LOOK: &str = "cd node_modules; { find . -printf '%p %y %m %l %T@\\n'; find . -type f -printf '%p %n\\n' -exec cat {} +; \
    find . ! -type l -exec ../marks list {} +; } | sort";

fn with_packages(mut f: Fixture) -> Fixture {
    f.set_env("TERRARIUM_WORKSPACE", "kept");
    f.write("../marks.c", include_str!("../workspaces/marks.c"));
    f.write("package.json", "{}");
    f.write("node_modules/a/index.js", "first\n");
    f.write("node_modules/a/deep/inner.js", "inner\n");
    f.sh("cc -o marks ../marks.c; ln -s a node_modules/link; sleep 0.02");
    f
}

fn output(f: &Fixture, script: &str) -> String {
    f.run_shell("", script).passed();
    f.cli("logs last").stdout.clone()
}

#[test]
fn nothing_that_a_child_does_to_it_reaches_the_proof_or_a_later_run() {
    with_kept_copies(|f| {
        let f = with_packages(f);
        let clean = output(&f, LOOK);
        assert_eq!(clean, f.sh(LOOK));
        for mess in [
            "touch -r a/index.js ../when; echo FIRST > a/index.js; touch -r ../when a/index.js; rm ../when",
            "../marks map a/deep/inner.js",
            "echo new > a/deep/new.js; mkfifo a/pipe; ln a/index.js a/twin.js",
            "rm a/index.js; touch -d 2001-01-01 a",
            "chmod 600 a/index.js; chmod 000 a/deep",
            "../marks set a/index.js a/deep .",
            "mv a/deep a/other; mkdir a/deep",
            "rm link; ln -s a/deep link",
            "rm -r a; ln -s ../src a",
            "cd ..; rm -r node_modules; ln -s src node_modules",
        ] {
            f.write("look.sh", LOOK);
            f.run_task(&format!("run: cd node_modules; {mess}\nproof: bash look.sh")).passed();
            assert_eq!(f.cli("logs last --proof").stdout, clean, "in the proof after: {mess}");
            f.run_shell("", &format!("cd node_modules; {mess}")).passed();
            assert_eq!(
                output(&f, &format!("test -f src/code.txt; {LOOK}")),
                clean,
                "in the run after: {mess}"
            );
        }
    });
}

#[test]
fn it_follows_the_users_install_and_is_otherwise_not_written_again() {
    with_kept_copies(|f| {
        let f = with_packages(f);
        let stamp = || output(&f, "stat -c '%i %z' node_modules/a/deep/inner.js");
        let first = stamp();
        for install in [
            "touch -r a/index.js ../../when; echo FIRST > a/index.js; touch -r ../../when a/index.js",
            "mkdir b; echo b > b/index.js",
            "rm a/index.js link",
        ] {
            f.sh(&format!("cd node_modules; {install}"));
            assert_eq!(output(&f, LOOK), f.sh(LOOK), "after: {install}");
        }
        assert_eq!(stamp(), first);
    });
}

#[test]
fn what_a_long_run_has_written_in_it_does_not_stay_in_the_store() {
    with_kept_copies(|f| {
        let f = with_packages(f);
        f.run_shell("", "touch node_modules/a/built; sleep 1.1").passed();
        assert_eq!(f.sh("find ../store '(' -name built -o -name inner.js ')' -printf '%f\\n'"), "inner.js\n");
    });
}
