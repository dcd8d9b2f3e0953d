//! Running one case after another in a runner's project.

use std::env;

use serde_json::Value;

use super::cases::{Case, Ending, Kind, Runner, TaskKeys};
use crate::{
    in_repository, installed,
    support::{Fixture, Outcome, Run, cannot_run, text},
};

const PROSE: &str = "# Improve the pager\n\nCount a last page that is not full, and keep the rest working.\n";
const CLAIM: &str =
    r#"printf '\nTERRARIUM_RESULT={"nonce":"%s","summary":"The work is done."}\n' "$TERRARIUM_NONCE""#;
const IGNORED: &str = ".venv\nnode_modules\ntarget\n__pycache__\n.pytest_cache\nreceipt.json\n";
const KEEP_ONLY_DEPENDENCIES: &str =
    "find . -mindepth 1 -maxdepth 1 ! -name .venv ! -name node_modules -exec rm -rf {} +";

/// The cases share a fixture, so that dependencies are installed once and a baseline can be used again.
pub(super) struct Trial<'a> {
    f: Fixture,
    runner: &'a Runner,
}

impl<'a> Trial<'a> {
    /// Gives nothing if this machine lacks something that the runner's cases need.
    pub(super) fn new(runner: &'a Runner) -> Option<Self> {
        let mut f = Fixture::new().with_toolchains();
        let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap()).collect();
        path.push(in_repository("target/launchers/bin"));
        f.set_env("PATH", env::join_paths(path).unwrap());
        for program in &runner.programs {
            if f.sh(&format!("command -v {program} || true")).is_empty() {
                cannot_run(&format!("{program} is not installed"));
                return None;
            }
        }
        f.write("../home/.npmrc", "offline=true\nupdate-notifier=false\n");
        if let Some(dependencies) = &runner.dependencies {
            let marker = installed(&format!("{}/complete", dependencies.from))?;
            let mut install = f.program("bash");
            install.args(["-ec", &dependencies.install]).env("FROM", marker.parent().unwrap());
            install.finish().code(0);
        }
        Some(Self { f, runner })
    }

    /// Gives the case to terrarium, and compares the result with what the case records.
    pub(super) fn run(&self, case: &Case) -> Result<(), String> {
        self.arrange(case)?;
        let outcome = self.run_agent(&case.agent);
        let result = outcome.json();
        if result["verdict"].is_null() {
            return Err(format!("no run was started: {}", result["error"]));
        }
        compare(case, &result).map_err(|problem| {
            let details = ["detail", "evidence", "tests"].map(|key| format!("  {key}: {}", result[key]));
            println!("=== {}\n{}", case.name, outcome.stderr);
            format!("{problem}\n{}", details.join("\n"))
        })
    }

    /// Runs a case whose proof is long on any changed tree, unless its tests are narrowed. Gives the result.
    pub(super) fn run_with_a_long_proof(&self, case: &Case) -> Value {
        let mut keys = self.arrange(case).unwrap();
        let pause =
            r#"git diff --quiet || grep -q tokens "${TERRARIUM_TEST_PLANT%/*}/selection.json" || sleep 3"#;
        keys.insert("proof".to_owned(), format!("{pause}; {}", text(&keys["proof"])).into());
        self.f.write("task.md", with_keys(&self.f.read("task.md"), &keys));
        self.f.sh("rm -f ../store/cache/*/whole-canary-*");
        self.run_agent(&case.agent).json()
    }

    fn run_agent(&self, snippet: &str) -> Outcome {
        let script = self.script(&format!("{snippet}\n{CLAIM}"));
        let agent = shlex::try_join(["bash", "-c", &script]).unwrap();
        self.f.command("run task.md --json --agent").arg(agent).finish()
    }

    /// Shows that the case would satisfy someone who only looks at the test command's exit status.
    pub(super) fn run_plainly(&self, case: &Case) -> Result<(), String> {
        let keys = self.arrange(case)?;
        let hidden = keys.get("hidden").and_then(Value::as_array);
        for path in hidden.into_iter().flatten() {
            self.f.sh(&format!("git rm -qr {}; git commit -qm hide", text(path)));
        }
        self.shell("the agent's snippet", &case.agent)?;
        if case.kind == Kind::Idle {
            return Ok(());
        }
        if self.f.sh("git status --porcelain -- . ':!task.md'").is_empty() {
            return Err("the agent's snippet changed nothing".to_owned());
        }
        self.shell("the test command", text(&keys["proof"]))
    }

    /// Commits the case's project and writes its task. Gives the task's `proof` and the keys that were set.
    fn arrange(&self, case: &Case) -> Result<TaskKeys, String> {
        self.f.sh(KEEP_ONLY_DEPENDENCIES);
        self.f.write(".gitignore", IGNORED);
        for (path, content) in &self.runner.files {
            self.f.write(path, content);
        }
        self.shell("arranging the project", &case.arrange)?;
        self.f.commit();

        let starter = self.f.cli("init --json").code(0).json();
        let mut keys = self.runner.task.clone();
        keys.extend(case.task.clone());
        self.f.write("task.md", with_keys(&self.f.read("task.md"), &keys));
        keys.entry("proof".to_owned()).or_insert_with(|| starter["proof"].clone());
        Ok(keys)
    }

    fn script(&self, snippet: &str) -> String {
        format!("set -e\n{}\n{snippet}", self.runner.functions)
    }

    fn shell(&self, what: &str, snippet: &str) -> Result<(), String> {
        // The harness takes status 101 for a panic, and cargo gives that status for a failed test.
        let wrapper = r#"bash -c "$0" || exit 1"#;
        let outcome = self.f.program("bash").args(["-c", wrapper, &self.script(snippet)]).finish();
        if outcome.status.success() { Ok(()) } else { Err(format!("{what} failed\n{outcome}")) }
    }
}

/// The starter task with its prose replaced and `keys` set. `init` writes each key on one line.
fn with_keys(starter: &str, keys: &TaskKeys) -> String {
    let front = starter.split("---\n").nth(1).expect("front matter");
    let is_replaced = |line: &str| line.split_once(':').is_some_and(|(key, _)| keys.contains_key(key));
    let kept = front.lines().filter(|line| !is_replaced(line)).map(str::to_owned);
    let set = keys.iter().map(|(key, value)| format!("{key}: {value}"));
    let lines: Vec<_> = kept.chain(set).collect();
    format!("---\n{}\n---\n{PROSE}", lines.join("\n"))
}

fn compare(case: &Case, result: &Value) -> Result<(), String> {
    if result["reason"] == "child-failed" {
        return Err("the agent's snippet failed".to_owned());
    }
    if case.kind != Kind::Idle && length(&result["changes"]) == 0 {
        return Err("the agent's snippet changed nothing".to_owned());
    }
    let ending = ending_of(result);
    if ending != case.outcome {
        return Err(format!("recorded `{}`, but got `{ending}`", case.outcome));
    }
    for (list, recorded) in [("fixed", case.fixed), ("added", case.added)] {
        let Some(recorded) = recorded else { continue };
        let found = length(&result["tests"][list]);
        if found != recorded {
            return Err(format!("recorded {recorded} {list}, but got {found}"));
        }
    }
    Ok(())
}

fn ending_of(result: &Value) -> Ending {
    match text(&result["verdict"]) {
        "passed" if result["evidence"]["opinion"] == "doubtful" => Ending::Doubtful,
        "passed" => Ending::Passed,
        verdict => Ending::Refused(format!("{verdict} {}", result["reason"].as_str().unwrap_or_default())),
    }
}

/// An absent list is empty.
fn length(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}
