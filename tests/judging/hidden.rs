//! `hidden`: no child gets the files, by any way. Loops and MCP have their own tests of it.

use super::judge;
use crate::support::{Fixture, REPAIR, Run, SUITE, changed_paths, in_each_tier, text};

const KEYS: &str = "expect: progress\nhidden: [tests/unseen.sh]";
/// Shell text that fails if the hidden test can be found from the workspace.
const FINDS_NOTHING: &str = r#"
test ! -e tests/unseen.sh
test -z "$(git status --porcelain -- tests state.txt)"
if { git cat-file --batch-all-objects --batch; cat .git/index .git/objects/info/* "$TERRARIUM_PROMPT_FILE" || true; } | grep -a 'UNTOL[D]'; then exit 9; fi
if grep -r 'UNTOL[D]' .; then exit 9; fi"#;

fn with_hidden_test(f: Fixture) -> Fixture {
    let f = f.with_green_suite();
    f.write("tests/unseen.sh", "grep -q fixed state.txt # UNTOLD\n");
    f.commit();
    f
}

#[test]
fn only_the_proof_sees_a_hidden_file() {
    in_each_tier(|f, _| {
        let mut f = with_hidden_test(f);
        for kind in ["kept", "overlay"] {
            f.set_env("TERRARIUM_WORKSPACE", kind);
            let result =
                judge(&f, &format!("{FINDS_NOTHING}\n{REPAIR}\ngit diff | grep +fixed"), KEYS).passed();
            assert_eq!(changed_paths(&result), ["state.txt"]);
        }
        let result = judge(&f, "touch half", KEYS).ended("failed", "proof-failed");
        assert!(text(&result["detail"]).ends_with("1 failing before, 1 now"), "{result}");
        f.agent_task(&format!("{FINDS_NOTHING}\ntest -e half\n{REPAIR}\nclaim"), &format!("{SUITE}\n{KEYS}"));
        f.cli("run task.md --json --from last").passed();
    });
}

#[test]
fn the_childs_setup_does_not_see_it_either() {
    let f = with_hidden_test(Fixture::new());
    f.write(".gitignore", "report.xml\nreceipt.json\ncopy\n");
    let keys = format!("{KEYS}\nsetup: git show HEAD:tests/unseen.sh > copy || cat tests/*.sh > copy");
    judge(&f, &format!("{FINDS_NOTHING}\ntest -s copy\n{REPAIR}"), &keys).passed();
}

#[test]
fn a_hidden_file_is_protected_and_has_to_exist() {
    let f = with_hidden_test(Fixture::new());
    judge(&f, "echo true > tests/unseen.sh", KEYS).ended("failed", "protected-path");
    judge(&f, "rm -r tests; touch tests", KEYS).ended("failed", "protected-path");
    judge(&f, REPAIR, "hidden: [tests/unsen.sh]").refused(2).says("matches no file");
}

#[test]
fn neither_a_later_task_nor_an_old_receipt_gives_it_away() {
    let f = with_hidden_test(Fixture::new());
    f.agent_task("touch half; claim", &format!("{SUITE}\n{KEYS}"));
    f.write("runs/.keep", "");
    f.cli("run task.md --out runs/first.json").code(1);
    f.task("run: cat tests/*.sh");
    f.cli("run task.md --from last --json").refused(2).says("would show it");
    let result = judge(&f, &format!("test ! -e runs/first.json; {REPAIR}"), KEYS).passed();
    assert_eq!(changed_paths(&result), ["state.txt"]);
}

#[test]
fn a_driving_agent_and_its_children_learn_only_how_many_failed() {
    let f = with_hidden_test(Fixture::new());
    f.task(&format!("{SUITE}\n{KEYS}"));
    let script = format!(
        r#"set -e
        {FINDS_NOTHING}
        touch half
        terrarium gate check || true
        terrarium show last; terrarium show last --json; terrarium logs --proof last || true
        printf -- '---\nrun: cat tests/*.sh\nproof: cat tests/*.sh; false\n---\n' > $TMPDIR/child.md
        terrarium run $TMPDIR/child.md || true
        terrarium logs last
        printf -- '---\nrun: echo mine > tests/unseen.sh\n---\n' > $TMPDIR/child.md
        terrarium run $TMPDIR/child.md || true
        terrarium diff last >&2; terrarium diff last --json >&2
        printf -- '---\nrun: touch more\nproof: test ! -e tests/unseen.sh\n---\n' > $TMPDIR/child.md
        terrarium run $TMPDIR/child.md
        {REPAIR}
        terrarium gate check"#
    );
    let outcome = f.command("drive task.md -- bash -c").arg(script).finish();
    let (agents_part, _) = outcome.code(0).stderr.split_once("The gate is met").expect("the last check");
    assert!(
        agents_part.contains("1 failing before, 1 now") && agents_part.contains("for the user alone"),
        "{outcome}"
    );
    assert!(agents_part.contains("+mine"), "{outcome}");
    assert!(!agents_part.contains("UNTOLD") && !agents_part.contains("t::unseen"), "{outcome}");
}

#[test]
fn the_fresh_repository_is_clean_and_no_file_of_the_project_is_run_as_git() {
    let mut f = Fixture::new();
    f.write("answers.txt", "42");
    f.write_executable("git", &format!("#!/bin/sh\ntouch {}\n", f.absolute("../outside/ran")));
    f.commit();
    f.set_env("TERRARIUM_WORKSPACE", "kept");
    f.set_env("PATH", ":.:/usr/local/bin:/usr/bin:/bin");
    f.task("run: git diff-index --quiet HEAD && echo fixed > state.txt\nproof: grep 42 answers.txt\nhidden: [answers.txt]");
    f.cli("run task.md --json").passed();
    assert!(!f.exists("../outside/ran"));
}
