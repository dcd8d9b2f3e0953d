//! The GitHub action, the GitLab job and the release workflow, as far as they can be tried without
//! those services, and the guards of `packaging/build`.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    thread,
};

use serde_json::{Value, json};

use crate::{
    in_repository, installed,
    support::{Fixture, Outcome, Run},
};

#[test]
fn actionlint_accepts_the_workflows_and_knows_the_actions_inputs() {
    let Some(actionlint) = installed("conda/bin/actionlint") else { return };
    let f = Fixture::new();
    copy_the_action(&f, "terrarium");
    f.commit();
    let lint = |workflow: &str| {
        f.write(".github/workflows/checked.yml", workflow);
        f.program(&actionlint).finish()
    };
    let workflow = fs::read_to_string(in_repository("packaging/ci/github.yml")).unwrap();
    lint(&workflow).code(0);
    lint(&workflow.replace("rerun:", "reruns:")).code(1).says("\"reruns\" is not defined");
    let release = fs::read_to_string(in_repository(".github/workflows/release.yml")).unwrap();
    lint(&release).code(0);
    lint(&release.replace("needs: build", "needs: built")).code(1).says("\"built\"");
}

fn copy_the_action(f: &Fixture, folder: &str) {
    fs::create_dir_all(f.path(folder)).unwrap();
    let files = [in_repository("action.yml"), in_repository("packaging")];
    f.program("cp").arg("-R").args(files).arg(f.path(folder)).finish().code(0);
}

/// Runs the shell steps of a job, with its variables filled in as the service would.
const PLAY: &str = r"
import json, os, re, subprocess, sys, yaml

root, job, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])

def run(script, variables):
    code = subprocess.call(['bash', '-eo', 'pipefail', '-c', script], env={**os.environ, **variables})
    if code:
        sys.exit(code)

if job.startswith('github'):
    folder, given = root + '/packaging/ci/cache', {}
    if job == 'github':
        workflow = yaml.safe_load(open(root + '/packaging/ci/github.yml'))
        folder, given = root, dict(workflow['jobs']['verify']['steps'][-1]['with'], since='origin/main')
    action = yaml.safe_load(open(folder + '/action.yml'))
    inputs = {name: entry.get('default', '') for name, entry in action['inputs'].items()}
    inputs.update(given)
    inputs = {name: settings.get(name, '' if '${{' in value else value) for name, value in inputs.items()}
    unused = [name for name in inputs if 'inputs.%s }}' % name not in str(action['runs'])]
    assert not unused, f'unused inputs: {unused}'
    fill = lambda text: re.sub(r'\$\{\{ inputs\.(.+) }}', lambda found: inputs[found[1]], text)
    for step in filter(lambda step: 'run' in step, action['runs']['steps']):
        assert '${{' not in step['run'], 'an input is shell text'
        variables = {name: fill(value) for name, value in step['env'].items()}
        run(step['run'], dict(variables, GITHUB_ACTION_PATH=folder))
else:
    jobs = yaml.safe_load(open(root + '/packaging/ci/gitlab.yml'))
    job = jobs['receipt' if job == 'gitlab' else 'terrarium-cache']
    job = {**jobs[job['extends']], **job}
    variables = dict(job['variables'], GITLAB_CI='true', TERRARIUM_REPOSITORY=root, TERRARIUM_REVISION='main')
    names = dict(key='TERRARIUM_VERIFY_KEY', url='TERRARIUM_URL', sha256='TERRARIUM_SHA256', token='CI_JOB_TOKEN')
    variables.update({names[name]: value for name, value in settings.items()})
    run('\n'.join(job['before_script'] + job['script']), variables)
";

/// Stands in for `cargo install`, which would take minutes.
const CARGO: &str = r#"#!/bin/sh
echo "cargo compiles in $PWD" >&2
while [ "$1" != --root ]; do shift; done
install -D "$HOME/release/bin/terrarium" "$2/bin/terrarium"
"#;

/// The token that [`serve`] wants for its paths under `/api`.
const TOKEN: &str = "dummy-token";

/// A checkout of a delivered branch on a CI machine, beside terrarium's source and a tarball of it.
struct Ci {
    f: Fixture,
    key: String,
    tarball: Vec<u8>,
    sha256: String,
}

impl Ci {
    fn new() -> Self {
        let mut f = Fixture::new();
        f.task("run: echo fixed > state.txt\nproof: grep -qx fixed state.txt\nprotect: [tests]");
        f.commit();
        f.cli("run task.md --branch work").code(0);
        // The target gains a protected file after the branch has parted from it.
        f.write("tests/other", "");
        f.commit();
        f.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q; git checkout -q work");
        let key = f.cli("key export").code(0).stdout.clone();

        copy_the_action(&f, "../source");
        f.sh("cd ../source; git init -q -b main; git add -A; git commit -q -m source");
        let binary = format!("#!/bin/sh\nexec '{}' \"$@\"\n", f.binary().display());
        f.write_executable("../home/release/bin/terrarium", &binary);
        f.write_executable("../bin/cargo", CARGO);
        let sha256 =
            f.sh("tar -czf ../release.tar.gz -C ~ release; sha256sum ../release.tar.gz")[..64].to_owned();
        let tarball = fs::read(f.path("../release.tar.gz")).unwrap();

        f.set_env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", f.absolute("../bin")));
        f.set_env("TERRARIUM_HOME", f.path("../another-store"));
        f.set_env("TMPDIR", f.path("../outside"));
        f.set_env("RUNNER_TEMP", f.path("../outside"));
        f.set_env("GITHUB_OUTPUT", f.path("../output"));
        f.set_env("GITHUB_STEP_SUMMARY", "../summary.md");
        f.set_env("GITHUB_REPOSITORY", "team/app");
        f.set_env("GITHUB_WORKFLOW_REF", "team/app/.github/workflows/receipt.yml@refs/pull/1/merge");
        f.set_env("CI_PROJECT_ID", "5");
        f.set_env("CI_DEFAULT_BRANCH", "stable/main");
        f.set_env("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main");
        Self { f, key, tarball, sha256 }
    }

    /// Gives the services' API these pages, in place of those that it had.
    fn set_api(&mut self, pages: &[(&str, &[u8])]) {
        let api = serve(pages) + "/api";
        self.f.set_env("GITHUB_API_URL", &api);
        self.f.set_env("CI_API_V4_URL", &api);
    }

    /// `job` is `github`, `github-cache`, `gitlab` or `gitlab-cache`.
    fn play(&self, python: &Path, job: &str, mut settings: Value) -> Outcome {
        settings["key"] = self.key.as_str().into();
        let mut command = self.f.program(python);
        command.args(["-c", PLAY]).arg(self.f.path("../source")).arg(job).arg(settings.to_string()).finish()
    }

    /// An artifact as both services hand it out.
    fn zip(&self, python: &Path, path: &str) -> Vec<u8> {
        let mut command = self.f.program(python);
        command.args(["-m", "zipfile", "--create", "../artifact.zip", path]).finish().code(0);
        fs::read(self.f.path("../artifact.zip")).unwrap()
    }
}

/// Serves `pages` on the loopback until the tests end, and gives the server's URL.
fn serve(pages: &[(&str, &[u8])]) -> String {
    let pages: BTreeMap<_, _> = pages.iter().map(|(path, body)| (path.to_string(), body.to_vec())).collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let is_allowed = !path.starts_with("/api") || head.iter().any(|line| line.ends_with(TOKEN));
            let (status, body) = match pages.get(path) {
                Some(body) if is_allowed => ("200 OK", body.as_slice()),
                _ => ("404 Not Found", [].as_slice()),
            };
            write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(body).unwrap();
        }
    });
    url
}

#[test]
fn both_jobs_pass_the_delivered_branch_and_no_other() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    for (service, report) in [("github", "../summary.md"), ("gitlab", "terrarium.xml")] {
        let ci = Ci::new();
        let f = &ci.f;
        let url = serve(&[("/release.tar.gz", &ci.tarball)]) + "/release.tar.gz";
        let play = || ci.play(&python, service, json!({"url": url, "sha256": ci.sha256}));
        play().code(0).never_says("cargo compiles");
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

#[test]
fn a_download_that_does_not_match_its_pin_is_neither_unpacked_nor_replaced_by_a_build() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let ci = Ci::new();
    let server = serve(&[("/release.tar.gz", &ci.tarball)]);
    let url = format!("{server}/release.tar.gz");
    ci.f.write_executable("../bin/tar", "#!/bin/sh\necho tar unpacks >&2\nPATH=${PATH#*:} exec tar \"$@\"\n");
    for service in ["github", "gitlab"] {
        let good = json!({"url": url, "sha256": ci.sha256.to_uppercase()});
        ci.play(&python, service, good).code(0).says("tar unpacks");
        for (settings, error) in [
            (json!({"url": url, "sha256": "0".repeat(64)}), ci.sha256.as_str()),
            (json!({"url": url, "sha256": ci.sha256[..63]}), "64 hexadecimal digits"),
            (json!({"url": url}), "set both or neither"),
            (json!({"sha256": ci.sha256}), "set both or neither"),
            (json!({"url": format!("{server}/gone"), "sha256": ci.sha256}), "cannot download"),
        ] {
            let outcome = ci.play(&python, service, settings);
            outcome.code(2).says(error).never_says("tar unpacks").never_says("cargo compiles");
            assert!(!ci.f.exists("../outside/terrarium/bin/terrarium"), "an earlier binary is left");
        }
    }
}

#[test]
fn the_action_takes_an_installed_binary_but_not_together_with_a_pin() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let ci = Ci::new();
    ci.play(&python, "github", json!({"binary": ci.f.binary()})).code(0).never_says("cargo compiles");
    let both = json!({"binary": ci.f.binary(), "sha256": ci.sha256});
    ci.play(&python, "github", both).code(2).says("cannot be combined");
}

#[test]
fn the_action_takes_only_a_scheduled_runs_build_of_the_same_source() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let mut ci = Ci::new();
    let compiles = format!("cargo compiles in {}", ci.f.absolute("../source"));
    let play = |ci: &Ci, job, token| ci.play(&python, job, json!({"token": token}));
    ci.set_api(&[]);
    play(&ci, "github", TOKEN).code(0).says(&compiles);
    play(&ci, "github-cache", TOKEN).code(0).says(&compiles);
    let entry = ci.f.read("../output").trim().strip_prefix("entry=").unwrap().to_owned();
    let build = ci.zip(&python, "../outside/terrarium/bin/terrarium");

    let publish = |ci: &mut Ci, event: &str, zip: &[u8]| {
        let actions = "/api/repos/team/app/actions";
        let runs = json!({"workflow_runs": [{"id": 7, "event": event}]}).to_string();
        let artifacts = json!({"artifacts": [{"id": 9, "name": entry}]}).to_string();
        let newest = "runs?event=schedule&status=success&per_page=1";
        ci.set_api(&[
            (&format!("{actions}/workflows/receipt.yml/{newest}"), runs.as_bytes()),
            (&format!("{actions}/runs/7/artifacts?name={entry}"), artifacts.as_bytes()),
            (&format!("{actions}/artifacts/9/zip"), zip),
        ]);
    };
    publish(&mut ci, "pull_request", &build);
    play(&ci, "github", TOKEN).code(0).says(&compiles);
    publish(&mut ci, "schedule", b"not a zip file");
    play(&ci, "github", TOKEN).code(0).says(&compiles);
    publish(&mut ci, "schedule", &build);
    play(&ci, "github", TOKEN).code(0).says("the cached build").never_says(&compiles);
    play(&ci, "github", "").code(0).says(&compiles);
    play(&ci, "github", "without-the-permission").code(0).says(&compiles);
    ci.f.write("../source/Cargo.lock", "another version");
    play(&ci, "github", TOKEN).code(0).says(&compiles);
}

#[test]
fn the_gitlab_job_takes_only_the_default_branchs_build_of_the_same_source() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let mut ci = Ci::new();
    let play = |ci: &Ci, job| ci.play(&python, job, json!({"token": TOKEN}));
    ci.set_api(&[]);
    play(&ci, "gitlab-cache").code(0).says("cargo compiles");
    // The build is now in the checkout, where a merge request could also have put one.
    play(&ci, "gitlab").code(0).says("cargo compiles");
    let build = ci.zip(&python, "terrarium-cache");
    ci.set_api(&[("/api/projects/5/jobs/artifacts/stable%2Fmain/download?job=terrarium-cache", &build)]);
    play(&ci, "gitlab").code(0).says("the cached build").never_says("cargo compiles");
    ci.f.sh("cd ../source; echo another version >Cargo.lock; git add -A; git commit -q -m newer");
    play(&ci, "gitlab").code(0).says("cargo compiles");
}

#[test]
fn a_binary_that_would_not_run_on_the_oldest_glibc_is_not_packed() {
    let f = Fixture::new();
    // `getentropy` came with glibc 2.25.
    f.write("main.c", "#include <unistd.h>\nint main(void) { char byte; return getentropy(&byte, 1); }\n");
    let check = |flags: &str, glibc: &str| {
        f.sh(&format!("cc main.c -o program {flags}"));
        f.program(in_repository("packaging/check-binary")).args(["program", glibc]).finish()
    };
    check("-fPIE -pie", "2.999").code(0);
    check("-fPIE -pie", "2.17").code(1).says("newer than 2.17");
    check("-no-pie", "2.999").code(1).says("not position-independent");
    check("-fPIE -pie -Wl,-rpath,/opt", "2.999").code(1).says("looks for libraries");
    check("-fPIE -pie -Wl,--no-as-needed -lgcc_s", "2.999").code(1).says("needs libgcc_s");
}

#[test]
fn the_build_script_names_a_missing_tool_and_how_to_get_it() {
    let mut f = Fixture::new();
    copy_the_action(&f, "");
    f.sh("for name in bash dirname realpath; do ln -s $(type -P $name) ../bin; done");
    for tool in ["cargo", "git", "python3", "readelf", "xz"] {
        f.write_executable(&format!("../bin/{tool}"), "#!/bin/sh\n");
    }
    f.set_env("PATH", f.path("../bin"));
    let outcome = f.program(f.path("packaging/build")).finish();
    outcome.code(1).says("maturin is not installed; run packaging/install-tools");
}
