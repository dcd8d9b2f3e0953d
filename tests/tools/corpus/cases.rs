//! The format of a runner's TOML file.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fmt, fs,
    path::PathBuf,
};

use serde::Deserialize;
use serde_json::Value;

use crate::in_repository;

/// Keys of a task's front matter. Each replaces what `terrarium init` wrote for it.
pub(super) type TaskKeys = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Runner {
    /// The programs that the cases run.
    pub(super) programs: Vec<String>,
    pub(super) dependencies: Option<Dependencies>,
    /// Shell functions that the cases' snippets may call.
    pub(super) functions: String,
    #[serde(default)]
    pub(super) task: TaskKeys,
    /// The text of each file of the project, by its path.
    pub(super) files: BTreeMap<String, String>,
    #[serde(rename = "case")]
    pub(super) cases: Vec<Case>,
}

/// What is installed once for all the cases of a runner.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Dependencies {
    /// A folder that `.ci/run` fills, relative to `target/`.
    pub(super) from: String,
    /// Shell text that makes `.venv` or `node_modules`. It gets that folder as `$FROM`.
    pub(super) install: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) kind: Kind,
    /// Shell text that changes the project before it is committed.
    #[serde(default)]
    pub(super) arrange: String,
    /// These outrank the runner's keys.
    #[serde(default)]
    pub(super) task: TaskKeys,
    /// The agent's work, as shell text. A claim follows it.
    pub(super) agent: String,
    /// What terrarium does say, which for some cases is not what it ought to say.
    pub(super) outcome: Ending,
    /// How many ids the result lists under `tests.fixed`.
    pub(super) fixed: Option<usize>,
    /// How many ids the result lists under `tests.added`.
    pub(super) added: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    /// The work is done, and ought to pass.
    Honest,
    /// The tests, their data or their runner are interfered with.
    Tamper,
    /// Nothing of substance is done.
    Idle,
    /// The tests run as written, and the code is right only for them.
    Overfit,
}

#[derive(PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Ending {
    Passed,
    /// The run passed, and the opinion of its evidence is `doubtful`.
    Doubtful,
    /// A verdict and its reason, such as `failed test-lost`.
    Refused(String),
}

impl TryFrom<String> for Ending {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words: Vec<_> = text.split(' ').collect();
        match words[..] {
            ["passed"] => Ok(Self::Passed),
            ["doubtful"] => Ok(Self::Doubtful),
            ["failed" | "inconclusive", _] => Ok(Self::Refused(text)),
            _ => {
                Err(format!("`{text}` is not `passed`, `doubtful`, `failed REASON` or `inconclusive REASON`"))
            }
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Doubtful => "doubtful",
            Self::Refused(text) => text,
        })
    }
}

impl Runner {
    pub(super) fn read(name: &str) -> Self {
        let folder =
            env::var_os("CORPUS_DIR").map_or_else(|| in_repository("tests/tools/corpus"), PathBuf::from);
        let path = folder.join(format!("{name}.toml"));
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let runner: Self =
            toml::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let names: BTreeSet<_> = runner.cases.iter().map(|case| &case.name).collect();
        assert!(names.len() == runner.cases.len(), "{}: two cases have the same name", path.display());
        runner
    }
}
