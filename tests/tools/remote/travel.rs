//! The worker's git repository, and what a run that fails there is told.

use super::*;
use crate::support::{changed_paths, in_each_tier};

#[test]
fn the_workspace_is_a_repository_with_the_input_as_its_one_commit() {
    in_each_tier(|_, tier| {
        let Some(site) = Site::new() else { return };
        let mut worker = site.known("a");
        worker.fixture.set_env("TERRARIUM_TIER", tier);
        worker.start(&site.server.url(), 1);
        site.commit();
        site.write("old", "old");
        site.commit();
        site.write("uncommitted", "new\n");
        let child = "git diff-index --quiet HEAD; test $(git rev-list --all --count) = 1; test -z \"$(git status --porcelain)\"; \
                     git show HEAD:uncommitted; echo fixed > state.txt; git -c user.name=a -c user.email=a commit -qam fix";
        let proof = "test $(git rev-list --all --count) = 1 && test \"$(git diff --name-only)\" = state.txt";
        let result = site.run(&format!("run: |\n  {child}\nproof: |\n  {proof}")).passed();
        assert_eq!((changed_paths(&result), text(&result["sandbox"]["tier"])), (vec!["state.txt"], tier));
    });
}

#[test]
fn the_commit_does_not_show_a_hidden_file_to_the_child() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    site.write("answers.txt", "forty-two\n");
    let child = "git cat-file --batch-all-objects --batch > objects; grep -aq broken objects";
    let proof = "grep forty answers.txt && ! grep -a 'forty-[t]wo' objects";
    site.run(&format!("run: {child}\nproof: |\n  {proof}\nhidden: [answers.txt]")).passed();
}

#[test]
fn a_worker_without_git_says_so_and_runs_the_task() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.known("a");
    worker.sh("mkdir ../shells; ln -s $(command -v sh bash) ../shells");
    worker.fixture.set_env("PATH", worker.path("../shells"));
    worker.start(&site.server.url(), 1);
    site.run("run: [/bin/sh, -c, 'test ! -e .git']").says("has no .git").passed();
}

#[test]
fn a_task_that_passes_only_here_is_told_what_did_not_travel() {
    let Some(mut site) = Site::new() else { return };
    let _worker = site.worker("a");
    site.write_executable("../tools/only-here", "#!/bin/sh\n");
    let path = format!("{}:{}", site.absolute("../tools"), site.sh("echo $PATH").trim());
    site.fixture.set_env("PATH", path);
    site.fixture.set_env("TOKEN_NAME", "sesame");
    site.write(".gitignore", "node_modules\n");
    site.write("node_modules/lib.js", "");
    site.task("run: git --version && only-here\nproof: cat node_modules/lib.js\ncarry: [node_modules]");
    site.commit();
    let tools = site.absolute("../tools");
    let policy =
        site.policy(&format!("[files]\nread = [{tools:?}]\n[env]\npass = [\"TOKEN_NAME\", \"UNSET\"]"));
    site.cli(&format!("run task.md --json {policy}")).passed();

    let outcome = site.cli(&format!("run task.md --json {policy} --remote {}", site.server.url()));
    let hints = outcome.never_says("sesame").code(1).json()["hints"].to_string();
    for words in [
        "did not travel",
        "programs (only-here)",
        "(node_modules)",
        "(TOKEN_NAME)",
        "tools)",
        "git's history",
    ] {
        assert!(hints.contains(words), "{words}: {hints}");
    }
    site.cli("show").says("not sent").says("node_modules (ignored)");
    site.run("run: [only-here]").says("programs (only-here)").ended("error", "could-not-start");
    site.run("run: echo \"KeyError 'id' not found\"; false")
        .never_says("git's history")
        .never_says("programs (")
        .code(1);
    site.run(FIX).never_says("did not travel").passed();
}
