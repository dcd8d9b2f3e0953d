//! The GitHub action and the GitLab job, as far as they can be tried without those services.

use std::fs;

use crate::{
    in_repository, installed,
    support::{Fixture, Run},
};

#[test]
fn actionlint_accepts_the_workflow_and_knows_the_actions_inputs() {
    let Some(actionlint) = installed("conda/bin/actionlint") else { return };
    let f = Fixture::new();
    f.write("terrarium/action.yml", fs::read(in_repository("action.yml")).unwrap());
    f.commit();
    let lint = |workflow: &str| {
        f.write(".github/workflows/receipt.yml", workflow);
        f.program(&actionlint).finish()
    };
    let workflow = fs::read_to_string(in_repository("packaging/ci/github.yml")).unwrap();
    lint(&workflow).code(0);
    lint(&workflow.replace("rerun:", "reruns:")).code(1).says("\"reruns\" is not defined");
}

/// Runs the verifying step of either file, with its variables filled in as the service would.
const PLAY: &str = r"
import os, re, subprocess, sys, yaml

root, service, binary, key = sys.argv[1:]
if service == 'github':
    action = yaml.safe_load(open(root + '/action.yml'))
    assert not any('${{' in step['run'] for step in action['runs']['steps']), 'an input is shell text'
    step = action['runs']['steps'][-1]
    inputs = {name: entry.get('default', '') for name, entry in action['inputs'].items()}
    given = yaml.safe_load(open(root + '/packaging/ci/github.yml'))['jobs']['verify']['steps'][-1]['with']
    inputs.update(given, binary=binary, key=key, since='origin/main')
    fill = lambda text: inputs.pop(re.fullmatch(r'\$\{\{ inputs\.(.+) }}', text)[1])
    fill(step['working-directory'])
    env = {name: fill(value) for name, value in step['env'].items()}
    assert not inputs, f'unused inputs: {inputs}'
    env.update(GITHUB_ACTION_PATH=root, GITHUB_STEP_SUMMARY='../summary.md')
    script = step['run']
else:
    job = yaml.safe_load(open(root + '/packaging/ci/gitlab.yml'))['receipt']
    env = dict(job['variables'], CI_MERGE_REQUEST_TARGET_BRANCH_NAME='main')
    env.update(source=root, TERRARIUM=binary, TERRARIUM_VERIFY_KEY=key)
    script = '\n'.join(job['script'])
sys.exit(subprocess.call(['bash', '-eo', 'pipefail', '-c', script], env={**os.environ, **env}))
";

#[test]
fn both_jobs_pass_the_delivered_branch_and_no_other() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    for (service, report) in [("github", "../summary.md"), ("gitlab", "terrarium.xml")] {
        let mut f = Fixture::new();
        f.task("run: echo fixed > state.txt\nproof: grep -qx fixed state.txt\nprotect: [tests]");
        f.commit();
        f.cli("run task.md --branch work").code(0);
        // The target gains a protected file after the branch has parted from it.
        f.write("tests/other", "");
        f.commit();
        f.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q; git checkout -q work");
        let key = f.cli("key export").code(0).stdout.clone();
        f.set_env("TERRARIUM_HOME", f.path("../another-store"));
        let play = || {
            let mut command = f.program(&python);
            command.args(["-c", PLAY]).arg(in_repository("")).arg(service).arg(f.binary()).arg(&key).finish()
        };
        play().code(0);
        assert!(f.read(report).contains("rerun"));
        // A merge queue, and a merged-results pipeline, check out a merge with the target.
        f.sh("git checkout -q --detach main; git merge -q --no-edit work");
        play().code(0).says("the rerun proved it");
        fs::remove_file(f.path(report)).unwrap();
        f.write("state.txt", "fixed\nand more\n");
        f.commit();
        play().code(3).says("uncovered state.txt");
    }
}
