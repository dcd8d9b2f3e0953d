//! What a setup has installed is used again exactly where the setup would do the same.

use super::{setup_from, with_kept_copies};
use crate::support::{Fixture, Run, changed_paths, text};

const INSTALL: &str = "mkdir deps; cp deps.lock deps/tool";

#[test]
fn it_is_run_once_while_what_it_reads_stays_the_same() {
    with_kept_copies(|f| {
        let task = format!(
            "setup: {INSTALL}\nrun: echo x > src/new.txt; echo fixed > state.txt\nproof: grep one deps/tool"
        );
        let first = f.run_task(&task).passed();
        assert_eq!(first["setup"].as_array().unwrap().len(), 1);
        assert_eq!((setup_from(&first, "child"), setup_from(&first, "proof")), (None, Some(&first["runId"])));
        assert_eq!(first["proof"]["caches"][0]["tree"], first["input"]["tree"]);
        f.cli("verify receipt.json").code(0);

        f.write("src/code.txt", "edited by the user\n");
        let run = f.run_task(&task);
        let second = run.says("its result is taken from").passed();
        assert_eq!(setup_from(&second, "child"), Some(&first["runId"]));
        assert!(
            second["setup"].is_null() && changed_paths(&second) == ["src/new.txt", "state.txt"],
            "{second}"
        );
        f.cli("show last").code(0).says("setup, filled by");
        f.cli("logs last --setup").code(0).says(text(&first["runId"]));

        f.write("deps.lock", "two\n");
        assert_eq!(setup_from(&f.run_task(&task).ended("failed", "proof-failed"), "child"), None);
    });
}

#[test]
fn a_child_cannot_poison_it_for_the_proof_or_for_a_later_run() {
    with_kept_copies(|f| {
        let poisons = [
            "touch -r deps/tool when; echo bad > deps/tool; touch -r when deps/tool",
            "echo bad > deps/extra",
            "rm -r deps; mkdir bad; echo bad > bad/tool; ln -s bad deps",
            "ln deps/tool twin; echo bad > twin",
        ];
        for poison in poisons {
            let task =
                format!("setup: {INSTALL}\nrun: grep one deps/tool; {poison}\nproof: grep -r bad deps/");
            assert!(setup_from(&f.run_task(&task).ended("failed", "proof-failed"), "proof").is_some());
        }
    });
}

#[test]
fn what_it_makes_of_a_childs_tree_is_never_kept() {
    with_kept_copies(|f| {
        let task = format!(
            "setup: {INSTALL}; echo installing\nrun: echo two > deps.lock\nproof: grep two deps/tool"
        );
        for _ in 0..2 {
            let result = f.run_task(&task).passed();
            assert_eq!(setup_from(&result, "proof"), None);
            f.cli("logs last --setup").code(0).says("installing");
            f.cli("verify receipt.json").code(0);
        }
        // Even the user's own tree, once it is the same, has its setup run.
        f.cli("apply last").code(0);
        assert_eq!(setup_from(&f.run_task(&task).passed(), "child"), None);
    });
}

/// Each has a setup that writes `deps/seen`, and an edit after which it would write something else.
const WAYS_TO_DEPEND: [(&str, &str); 13] = [
    ("cat src/code.txt", "echo other > src/code.txt"),
    ("cd src; cat ../src/./code.txt", "echo other > src/code.txt"),
    ("stat -c %s src/code.txt", "echo longer >> src/code.txt"),
    ("test -x src/code.txt && echo yes", "chmod +x src/code.txt"),
    ("test -e src/deep/new.txt && echo yes", "mkdir src/deep; touch src/deep/new.txt"),
    ("test -e src/code.txt && echo yes", "rm src/code.txt"),
    ("test -e src/deps.lock && echo yes", "rm -r src; ln -s . src"),
    ("./script", "ln -sf /bin/true shell"),
    ("ls src", "touch src/new.txt"),
    ("cat link", "echo other > src/code.txt"),
    ("cat link", "ln -sf deps.lock link"),
    ("exec 3< src; cat /proc/self/fd/3/code.txt", "echo other > src/code.txt"),
    ("mv src deps/moved; cat deps/moved/*", "echo other > src/code.txt"),
];

#[test]
fn it_is_run_again_after_an_edit_of_anything_that_it_has_looked_at() {
    with_kept_copies(|f| {
        f.write("script", "#!./shell\necho yes\n");
        f.sh("ln -s src/code.txt link; ln -s /bin/sh shell; chmod +x script");
        for (look, edit) in WAYS_TO_DEPEND {
            let terms = format!("setup: mkdir deps; ({look}) > deps/seen || true\nproof: cat deps/seen");
            let unedited = f.run_task(&format!("run: echo fixed > state.txt\n{terms}")).passed();
            assert!(setup_from(&unedited, "proof").is_some(), "{look} is not cached");
            let edited = f.run_task(&format!("run: {edit}\n{terms}")).passed();
            assert_ne!(edited["proof"]["stdout"], unedited["proof"]["stdout"], "{look}, after {edit}");
        }
    });
}

#[test]
fn it_is_run_again_when_its_history_or_a_file_outside_has_changed() {
    with_kept_copies(|f| {
        f.write("../outside/version", "1\n");
        let policy = f.policy(&format!("[files]\nread = ['{}']", f.absolute("../outside")));
        let version = f.absolute("../outside/version");
        f.task(&format!(
            "setup: mkdir deps; (git rev-parse HEAD; cat {version}) > deps/seen\nrun: cat deps/seen"
        ));
        f.commit();
        let is_cached = || {
            let result = f.cli(&format!("run task.md --json {policy}")).passed();
            assert_eq!(f.cli("logs last").stdout, f.sh(&format!("git rev-parse HEAD; cat {version}")));
            setup_from(&result, "child").is_some()
        };
        assert!(!is_cached() && is_cached());
        f.commit();
        assert!(!is_cached() && is_cached());
        f.write("../outside/version", "2\n");
        assert!(!is_cached() && is_cached());
    });
}

#[test]
fn what_it_does_to_a_carried_folder_is_kept_until_the_user_installs_again() {
    with_kept_copies(|f| {
        f.write("package.json", "{}");
        f.sh("mkdir -p node_modules/{stays,goes,anew}; cd node_modules; touch {stays,goes,anew}/old; sleep 0.02");
        let setup = "cd node_modules; rm -r goes anew; mkdir anew; touch anew/new stays/new";
        let task = format!("setup: {setup}\nrun: find node_modules -type f | sort | xargs");
        let look = |is_cached: bool| {
            assert_eq!(setup_from(&f.run_task(&task).passed(), "child").is_some(), is_cached);
            f.cli("logs last").stdout.replace("node_modules/", "")
        };
        assert_eq!([look(false), look(true)], ["anew/new stays/new stays/old\n"; 2]);
        f.sh("touch node_modules/users; sleep 0.02");
        assert_eq!([look(false), look(true)], ["anew/new stays/new stays/old users\n"; 2]);
    });
}

#[test]
fn one_whose_effect_lies_elsewhere_is_always_run() {
    let is_cached = |f: &Fixture, flags: &str| {
        setup_from(&f.cli(&format!("run task.md --json {flags}")).passed(), "proof").is_some()
    };
    with_kept_copies(|f| {
        f.commit();
        f.task("setup: git tag v1\nrun: 'true'\nproof: git describe --tags");
        assert!(!is_cached(&f, ""));
        f.task(
            "setup: git update-index --chmod=+x deps.lock\nrun: 'true'\nproof: git ls-files -s | grep 755",
        );
        assert!(!is_cached(&f, ""));
        f.task("setup: mkdir deps; mkfifo deps/pipe\nrun: 'true'\nproof: test -p deps/pipe");
        assert!(!is_cached(&f, ""));
        f.task("setup: git config core.hooksPath deps\nrun: 'true'\nproof: 'true'");
        assert!(is_cached(&f, ""));
        let writes = format!("[setup.files]\nwrite = ['{}']", f.absolute("../outside"));
        for grants in [&writes, "[setup.network]\nforward = [5432]", "[setup.network]\nhost = true"] {
            assert!(!is_cached(&f, &f.policy(grants)), "{grants}");
        }
    });
}

#[test]
fn it_never_leads_back_to_the_checkout_or_to_an_older_tree() {
    with_kept_copies(|f| {
        // These stand for an editable install, a linked package, and a build that is newer than its source.
        let setups = [
            "mkdir deps; echo \"cat $PWD/src/code.txt\" > deps/show",
            "mkdir deps; ln -s $PWD/src deps/linked; echo 'cat deps/linked/code.txt' > deps/show",
            "mkdir deps; echo \"echo $(cat src/code.txt)\" > deps/show; touch -d tomorrow deps/show",
        ];
        for setup in setups {
            let terms = format!("setup: {setup}\nproof: sh deps/show | grep code");
            f.run_task(&format!("run: echo fixed > state.txt\n{terms}")).passed();
            let breaks = "echo gone > src/code.txt; touch -d 2001-01-01 src/code.txt";
            f.run_task(&format!("run: {breaks}\n{terms}")).ended("failed", "proof-failed");
            f.cli("logs last --proof").never_says("denied").never_says("No such");
        }
    });
}

#[test]
fn a_checkout_in_which_an_agent_works_fills_none() {
    with_kept_copies(|f| {
        f.write("gate.md", format!("---\nsetup: {INSTALL}\nproof: grep fixed state.txt\n---\n# Mend it\n"));
        f.cli("gate lock gate.md --yes").code(0);
        f.sh("rm -rf ../store/cache/*/shared; echo fixed > state.txt");
        f.command("gate check").finish().code(0);
        assert_eq!(f.sh("find ../store/cache -name label"), "");
    });
}

#[test]
fn what_it_made_has_its_mode_and_is_newer_than_what_it_read() {
    with_kept_copies(|f| {
        let terms = format!(
            "setup: sleep 0.02; {INSTALL}; chmod 666 deps/tool\n\
             proof: test deps/tool -nt deps.lock && stat -c %a deps/tool | grep 666"
        );
        for child in ["echo fixed > state.txt", "ln -s src link"] {
            f.sh("touch deps.lock");
            assert!(setup_from(&f.run_task(&format!("run: {child}\n{terms}")).passed(), "proof").is_some());
        }
    });
}

#[test]
fn a_job_that_ends_while_it_is_traced_makes_no_call_fail() {
    with_kept_copies(|f| {
        let looks = "test -e deps.lock || echo missing >> deps/faults;".repeat(10);
        f.write("install.sh", format!("mkdir deps; for n in $(seq 400); do /bin/true & {looks} done; wait"));
        let result = f.run_task("setup: sh install.sh\nrun: 'true'\nproof: test ! -e deps/faults").passed();
        assert!(setup_from(&result, "proof").is_some());
    });
}
