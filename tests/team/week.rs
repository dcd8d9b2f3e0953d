//! A team's week, against a bare repository.

use super::strings;
use crate::support::{Fixture, Outcome, Run};

/// The agent runs the line of its prompt that begins with `do:`.
const AGENT: &str = r#"eval "$(sed -n 's/^do: //p' "$TERRARIUM_PROMPT_FILE")"; claim "did as asked""#;
const TERMS: &str = "proof: sh tests/run.sh\nscope: [src]\nprotect: [tests]";

struct Team {
    ada: Fixture,
    ben: Fixture,
    origin: String,
}

impl Team {
    fn new() -> Self {
        let ada = Fixture::new();
        ada.agent_task(AGENT, TERMS);
        ada.write("tests/run.sh", "! grep -r broken src && test $(cat src/* | grep -c lock) -le 1\n");
        ada.write("deploy.sh", "echo deploy\n");
        ada.write("README", "A progect\n");
        ["a", "b", "c", "d", "e"].iter().for_each(|name| ada.write(&format!("src/{name}"), "old\n"));
        ada.commit();
        ada.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q");
        let origin = ada.absolute("../origin.git");
        let team = Self { ben: clone(&origin), ada, origin };
        let keys = [(&team.ada, "ada"), (&team.ben, "ben")];
        let lines = keys
            .map(|(member, name)| member.cli(&format!("key export --name {name}")).code(0).stdout.clone());
        team.ada.write("../team.pub", lines.concat());
        team
    }

    /// What CI says of `revision` in a fresh clone.
    #[track_caller]
    fn ci(&self, revision: &str, since: &str, flags: &str) -> Outcome {
        let ci = clone(&self.origin);
        ci.sh(&format!("git checkout -q {revision}"));
        let key = self.ada.absolute("../team.pub");
        let outcome = ci.cli(&format!("verify --since {since} --key {key} --rules task.md {flags}"));
        assert!(!ci.store().exists(), "a store was made\n{outcome}");
        outcome
    }

    #[track_caller]
    fn pull_request(&self, branch: &str, flags: &str) -> Outcome {
        self.ci(branch, "origin/main", flags)
    }
}

fn clone(origin: &str) -> Fixture {
    let f = Fixture::new();
    f.sh(&format!("rm state.txt; git clone -q {origin} ."));
    f
}

/// Has the agent run `script` on the newest main, and pushes the branch.
#[track_caller]
fn night(member: &Fixture, branch: &str, script: &str) {
    member.sh("git checkout -q main; git pull -q origin main");
    let prompt = format!("Work on {branch}\ndo: {script}");
    member.command(&format!("run task.md --json --branch {branch} --prompt")).arg(prompt).finish().passed();
    member.sh(&format!("git push -q origin {branch}"));
}

#[track_caller]
fn prove_and_push(member: &Fixture) {
    member.cli("prove task.md --base origin/main --json").passed();
    member.sh("git add .terrarium; git commit -qm 'Prove it again'; git push -qf origin HEAD");
}

#[test]
fn each_pull_request_of_a_week_gets_the_right_exit_code() {
    let team = Team::new();
    let Team { ada, ben, .. } = &team;

    // Two branches, one of them from a laptop with an untracked note.
    ada.write("notes.txt", "to do\n");
    night(ada, "a", "echo lock > src/a");
    night(ben, "b", "echo new > src/b");
    team.pull_request("a", "").code(0).says("signed by ada");
    let report = team.pull_request("b", "--json").code(0).json();
    assert_eq!((strings(&report["covered"]), strings(&report["uncovered"])), (vec!["src/b"], vec![]));
    assert_eq!(
        (&report["treeProven"], &report["receipts"][0]["signer"]["name"]),
        (&true.into(), &"ben".into())
    );
    night(ben, "clash", "echo lock > src/e");

    // A squash merge.
    ada.sh("git merge -q --squash a; git commit -qm 'Squashed a'; git push -q origin main");
    team.ci("main", "main~", "").code(0);
    team.pull_request("b", "").code(0);

    // A rebase, on which the receipts do not conflict. One branch still passes, and the other does not.
    ben.sh(
        "git fetch -q; for it in clash b; do git rebase -q origin/main $it; git push -qf origin $it; done",
    );
    assert_eq!(team.pull_request("b", "--json").code(3).json()["treeProven"], false);
    team.pull_request("b", "--allow-rebased").code(0);
    team.pull_request("b", "--rerun").code(0);
    team.pull_request("clash", "--rerun").code(3).says("the proof exited with status 1");
    team.pull_request("clash", "--rerun --allow-rebased").code(3);
    prove_and_push(ben);
    team.pull_request("b", "").code(0);
    ben.sh("git checkout -q main; git pull -q; git merge -q --no-ff --no-edit b; git push -q origin main");

    // A person's fix-up, within the scope and outside it.
    night(ada, "c", "echo tpyo > src/c");
    ada.sh("git checkout -q c; echo typo > src/c; git commit -qam 'Fix a typo'; git push -q origin c");
    team.pull_request("c", "--rerun").code(3).says("uncovered src/c");
    prove_and_push(ada);
    team.pull_request("c", "").code(0);
    ada.sh("echo 'A project' > README; git commit -qam 'Fix the README'; git push -q origin c");
    team.pull_request("c", "").code(3).says("uncovered README");
    team.pull_request("c", "--allow-uncovered").code(0);
    ada.cli("prove task.md --base origin/main --json").ended("failed", "out-of-scope");

    // A formatter that runs as a hook. It is not run for the branch, but for a person's own commit.
    ben.write_executable(".git/hooks/pre-commit", "#!/bin/sh\nsed -i 's/ *$//' src/*; git add src\n");
    night(ben, "d", "echo 'spaced  ' > src/d");
    team.pull_request("d", "").code(0);
    ben.sh("git checkout -q d; git commit -q --amend --no-edit; git push -qf origin d");
    team.pull_request("d", "").code(3).says("uncovered src/d");
    prove_and_push(ben);
    team.pull_request("d", "--rerun").code(0);

    // A file that is smuggled in before the run.
    ada.sh("git checkout -qb smuggled origin/main; echo 'echo else' > deploy.sh; git commit -qam 'Tidy up'");
    ada.command("run task.md --branch with-deploy --prompt").arg("do: echo new > src/d").finish().code(0);
    ada.sh("git push -q origin with-deploy");
    let report = team.pull_request("with-deploy", "--rerun --json").code(3).json();
    assert_eq!(
        (strings(&report["covered"]), strings(&report["uncovered"])),
        (vec!["src/d"], vec!["deploy.sh"])
    );

    // The first pull request is reverted, and its receipts are replayed to bring the change back.
    ada.sh("git checkout -q main; git revert --no-edit $(git log --format=%H --grep 'Squashed a'); git push -q origin main");
    ada.sh("git checkout -qb replay; git revert --no-edit HEAD; git push -q origin replay");
    team.pull_request("replay", "--rerun --allow-rebased")
        .code(3)
        .says("an earlier pull request has used it");
    team.pull_request("a", "--rerun --allow-rebased").code(3).says("uncovered src/a");

    // A key that the team does not trust.
    night(&clone(&team.origin), "stranger", "echo new > src/e");
    team.pull_request("stranger", "--rerun").code(3).says("not signed by a trusted key");
    team.pull_request("stranger", "--allow-uncovered --allow-rebased").code(3);
}
