//! The tools that start work. Each returns an id as soon as it is stored.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use terrarium_runner::{Context, Error, Result, task::Task};

use super::{Project, Tool, items, pick, policy::Named, project::utf8};
use crate::output::text;

/// Start one sandboxed child on a snapshot of the project, and return its runId at once. Give one of
/// `task`, `prompt` and `command`. The checkout is not changed. Next, call terrarium_wait.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Spawn {
    /// A task file, relative to the project. It takes no proof, scope, protect or timeout from here.
    task: Option<String>,
    /// What a child agent is to do.
    prompt: Option<String>,
    /// Shell text to run as the child.
    command: Option<String>,
    /// Shell text that terrarium runs afterwards, and that decides the run.
    proof: Option<String>,
    /// The paths or globs that may change. An empty list allows no change. Default: everything.
    scope: Option<Vec<String>>,
    /// The paths or globs that may not change, such as the tests.
    protect: Option<Vec<String>>,
    /// How long the child may run, such as 90s or 10m.
    timeout: Option<String>,
    /// A repeated key returns the first run, and starts nothing.
    idempotency_key: Option<String>,
}

impl Spawn {
    /// The task's file, its source and its policy. An inline task is written to `draft`.
    fn file(&self, project: &Project, draft: &Path) -> Result<(String, PathBuf, Named)> {
        let keys = [
            ("run", json!(self.command)),
            ("proof", json!(self.proof)),
            ("scope", json!(self.scope)),
            ("protect", json!(self.protect)),
            ("timeout", json!(self.timeout)),
        ];
        // JSON is YAML, and on one line it can add no key of its own.
        let line = |(key, value): &(_, Value)| format!("{key}: {}\n", text::json(&value.to_string()));
        let front: String = keys.iter().filter(|(_, value)| !value.is_null()).map(line).collect();
        let body = match (&self.task, &self.prompt, &self.command) {
            (Some(task), None, None) if front.is_empty() => return project.task(task),
            (Some(_), None, None) => {
                return Err(Error::input("a task file sets its own proof, scope, protect and timeout"));
            }
            (None, Some(prompt), None) => prompt.as_str(),
            (None, None, Some(_)) => "",
            _ => return Err(Error::input("give exactly one of `task`, `prompt` and `command`")),
        };
        // There is always front matter, so a prompt cannot bring its own.
        let timeout = if front.is_empty() { "timeout: 30m\n" } else { "" };
        let whole = format!("---\n{front}{timeout}---\n{body}\n");
        Task::parse("the inline task", whole.as_bytes())?;
        std::fs::write(draft, whole).at("write", draft)?;
        Ok((utf8(draft)?, project.root().to_owned(), None))
    }
}

fn drafts() -> Result<tempfile::TempDir> {
    tempfile::tempdir().cannot("make a temporary folder")
}

impl Tool for Spawn {
    const NAME: &str = "terrarium_spawn";

    fn call(self, project: &Project) -> Result<Value> {
        let drafts = drafts()?;
        let (file, source, policy) = self.file(project, &drafts.path().join("task.md"))?;
        let mut words = vec!["run".to_owned(), "--detach".to_owned(), file];
        words.extend(project.terms(&source, &[policy])?);
        if let Some(key) = &self.idempotency_key {
            words.push(format!("--idempotency-key={}", project.own_name(key)?));
        }
        Ok(pick(&project.ask(&words)?.1, &["runId", "taskFingerprint", "nonce"]))
    }
}

/// Start several children from one snapshot, and return the batchId at once. Next, call terrarium_wait.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpawnBatch {
    /// Each is as for terrarium_spawn, with no idempotencyKey.
    #[schemars(length(min = 1, max = 1000))]
    tasks: Vec<Spawn>,
    /// all (the default), settled, any, race or quorum=K.
    #[schemars(pattern(r"^(all|settled|any|race|quorum=[0-9]+)$"))]
    join: Option<String>,
    /// How many run at once.
    #[schemars(range(min = 1, max = 64))]
    jobs: Option<u32>,
}

impl Tool for SpawnBatch {
    const NAME: &str = "terrarium_spawn_batch";

    fn call(self, project: &Project) -> Result<Value> {
        if !(1..=1000).contains(&self.tasks.len()) || self.jobs.is_some_and(|jobs| !(1..=64).contains(&jobs))
        {
            return Err(Error::input("a batch has 1 to 1,000 tasks, and 1 to 64 jobs"));
        }
        let (drafts, mut shared, mut policies) = (drafts()?, None, Vec::new());
        let mut words = vec!["batch".to_owned(), "--detach".to_owned()];
        for (number, task) in self.tasks.iter().enumerate() {
            if task.idempotency_key.is_some() {
                return Err(Error::input("a task of a batch takes no idempotencyKey"));
            }
            let (file, source, policy) = task.file(project, &drafts.path().join(format!("{number}.md")))?;
            if *shared.get_or_insert_with(|| source.clone()) != source {
                return Err(Error::input("the tasks of a batch must have one source"));
            }
            words.push(file);
            policies.push(policy);
        }
        words.extend(project.terms(shared.as_deref().unwrap_or(project.root()), &policies)?);
        words.extend(self.join.map(|join| format!("--join={join}")));
        words.extend(self.jobs.map(|jobs| format!("--jobs={jobs}")));
        Ok(pick(&project.ask(&words)?.1, &["batchId"]))
    }
}

/// Lock a contract as a new loop, which runs children in the background until its proof passes. It returns
/// the loopId at once. The checkout is not changed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LoopStart {
    /// A contract file, relative to the project.
    contract: String,
}

impl Tool for LoopStart {
    const NAME: &str = "terrarium_loop_start";

    fn call(self, project: &Project) -> Result<Value> {
        let (file, source, policies) = project.contract(&self.contract)?;
        let (_, loops) = project.ask(&["loop", "list"])?;
        let latest = items(&loops).iter().find(|found| found["contract"] == file);
        if let Some(open) = latest.filter(|found| found["state"] == "running") {
            return Err(Error::refused(format!("this contract's loop {} has not ended", open["loopId"]))
                .hint("follow it with terrarium_loop_status"));
        }
        // An earlier loop would go on under the policy that it was locked with.
        let mut words = ["loop", "run", "--detach", "--new", &file].map(str::to_owned).to_vec();
        words.extend(project.terms(&source, &policies)?);
        Ok(pick(&project.ask(&words)?.1, &["loopId", "state"]))
    }
}
