//! Hosts that lack something, and programs that need something.

use crate::support::{Fixture, Marker, Run, in_each_tier, tier_works};

#[test]
fn without_landlock_nothing_runs() {
    in_each_tier(|f, _| {
        let mut hidden = f.program("./probe");
        hidden.arg("without-landlock").arg(f.binary()).args(["run", "--json", "--", "true"]);
        hidden.finish().refused(4).says("Landlock");
        let f = f.abi(0);
        f.cli("run --json -- true").refused(4).says("Landlock");
        f.cli("run --json --dry-run -- true").refused(4);
        f.assert_nothing_ran();
    });
}

#[test]
fn auto_takes_namespaces_where_they_work_and_the_flag_wins() {
    let f = Fixture::new().tier("auto").with_probe();
    assert_eq!(f.run_shell("--tier portable", "true").passed()["sandbox"]["tier"], "portable");
    if tier_works(&f, "namespaces") {
        assert_eq!(f.run_shell("", "true").passed()["sandbox"]["tier"], "namespaces");
    }
}

#[test]
fn only_the_namespaces_tier_shows_the_workspace_at_the_source_path() {
    in_each_tier(|f, tier| {
        f.run_shell("", r#"test "$PWD" -ef .; pwd -P"#).passed();
        let same = f.cli("logs last").stdout.trim() == f.absolute("../project");
        assert_eq!(same, tier == "namespaces");
    });
}

#[test]
fn shared_memory_and_a_pty_work_or_the_missing_grant_is_named() {
    in_each_tier(|f, tier| {
        let shm = format!("shm {}", Marker::new());
        for (need, line) in [(&*shm, "write = ["), ("pty", "write = [")] {
            let run = f.cli(&format!("run -- ./probe {need}"));
            if tier == "namespaces" || run.status.success() {
                run.code(0).says("passed");
            } else {
                assert!(run.code(1).stderr.contains(line), "expected the policy line `{line}`\n{run}");
            }
        }
    });
}

#[test]
fn an_interpreter_outside_the_grants_is_named_with_the_line_to_add() {
    in_each_tier(|f, _| {
        let interpreter = f.absolute("../outside/bash");
        f.sh("cp \"$BASH\" ../outside/bash");
        f.write_executable("script", &format!("#!{interpreter}\nexit 0\n"));
        f.cli("run --json -- ./script").ended("error", "could-not-start");
        f.cli("run -- ./script").code(4).says(&interpreter).says("read = [");

        let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../outside")));
        f.cli(&format!("run --json {policy} -- ./script")).passed();
    });
}

#[test]
fn a_child_commits_in_a_linked_worktree_and_the_repository_is_untouched() {
    in_each_tier(|f, _| {
        f.commit();
        f.sh("git worktree add -q ../linked -b side");
        let repository = || f.sh("find .git -type f | sort | xargs sha256sum");
        let before = repository();
        let commit =
            "echo new > new.txt; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm new";
        let run = f.command("run --json -- bash -ec").arg(commit).current_dir(f.path("../linked")).finish();
        assert_eq!(crate::support::changed_paths(&run.passed()), ["new.txt"]);
        assert_eq!(repository(), before);
    });
}

#[test]
fn runs_nest_to_depth_three_and_not_without_end() {
    in_each_tier(|f, _| {
        let nested = |depth: usize| format!("run -- {}echo innermost", "terrarium run -- ".repeat(depth - 1));
        f.cli(&nested(3)).code(0);
        f.cli("logs last").says("innermost");
        assert_eq!(f.runs().len(), 1, "an inner run has a store of its own");
        f.cli(&nested(5)).code(1);
    });
}

#[test]
fn a_program_finds_the_users_name_and_with_namespaces_its_home_in_the_list_of_users() {
    in_each_tier(|f, tier| {
        f.run_shell("", r#"test "$USER $LOGNAME" = "$(id -un) $(id -un)""#).passed();
        if tier == "namespaces" {
            f.run_shell("", r#"test "$(eval echo "~$USER")" = "$HOME""#).passed();
        }
    });
}
