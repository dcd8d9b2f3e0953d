//! A project, a store and a home folder that belong to one test.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, lchown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::{Outcome, Run, is_root, probe};

const BINARY: &str = env!("CARGO_BIN_EXE_terrarium");
const NOBODY: u32 = 65534;

/// Gives a scripted agent `claim`, which prints a correct claim.
const AGENT_PRELUDE: &str = r#"set -e
claim() {
  printf 'TERRARIUM_RESULT={"runId":"%s","taskFingerprint":"%s","nonce":"%s","summary":"%s"}\n' \
    "$TERRARIUM_RUN_ID" "$TERRARIUM_TASK_FINGERPRINT" "$TERRARIUM_NONCE" "${1:-all done}"
}
"#;

/// Relative paths start at the project, and so does every program. `../outside` is a folder that no
/// sandbox is granted.
pub(crate) struct Fixture {
    root: TempDir,
    binary: PathBuf,
    env: BTreeMap<String, OsString>,
    uid: Option<u32>,
}

impl Fixture {
    /// A project that is not in git, and whose `state.txt` says `broken`.
    ///
    /// `TERRARIUM_TIER` and `TERRARIUM_WORKSPACE` are `auto`, unless the tests themselves are run with them.
    pub(crate) fn new() -> Self {
        let temp = env::temp_dir().canonicalize().unwrap();
        let root = tempfile::Builder::new().prefix("terrarium-test-").tempdir_in(temp).unwrap();
        for folder in ["project", "home", "outside", "bin"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        let mut fixture = Self { root, binary: BINARY.into(), env: BTreeMap::new(), uid: None };
        fixture.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
        fixture.set_env("HOME", fixture.home());
        fixture.set_env("TERRARIUM_HOME", fixture.store());
        for name in ["TERRARIUM_TIER", "TERRARIUM_WORKSPACE"] {
            fixture.set_env(name, env::var_os(name).unwrap_or("auto".into()));
        }
        fixture.set_env("GIT_CONFIG_NOSYSTEM", "1");
        fixture.write("../home/.gitconfig", "[user]\nname = test\nemail = test@example.com\n");
        fixture.write("state.txt", "broken\n");
        fixture
    }

    pub(crate) fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
    }

    pub(crate) fn tier(mut self, tier: &str) -> Self {
        self.set_env("TERRARIUM_TIER", tier);
        self
    }

    /// Caps the Landlock ABI. 0 is a kernel without Landlock.
    pub(crate) fn abi(mut self, cap: u8) -> Self {
        self.set_env("TERRARIUM_LANDLOCK_ABI", cap.to_string());
        self
    }

    /// Runs every program without privileges, also when the tests have them.
    pub(crate) fn ordinary_user(mut self) -> Self {
        if is_root() {
            // The build folder may be one that only root can enter.
            self.binary = self.root.path().join("bin/terrarium");
            if fs::hard_link(BINARY, &self.binary).is_err() {
                copy_program(Path::new(BINARY), &self.binary);
            }
            self.uid = Some(NOBODY);
        }
        self
    }

    /// Puts the C program of `probe.c` in the project, as `./probe`.
    pub(crate) fn with_probe(self) -> Self {
        copy_program(probe(), &self.path("probe"));
        self
    }

    /// Lets programs find the toolchains that the tests themselves can find.
    pub(crate) fn with_toolchains(mut self) -> Self {
        let home = env::home_dir().unwrap_or_default();
        self.set_env("PATH", env::var_os("PATH").unwrap());
        for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")]
        {
            let folder = env::var_os(name).map_or_else(|| home.join(usual), PathBuf::from);
            if folder.is_dir() {
                self.set_env(name, folder);
            }
        }
        self
    }

    pub(crate) fn binary(&self) -> &Path {
        &self.binary
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.path("../home")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.path("../store")
    }

    /// An absolute path with no `..` in it.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("../") {
            Some(beside) => self.root.path().join(beside),
            None => self.root.path().join("project").join(path),
        }
    }

    /// The same as text, for a script or a policy.
    pub(crate) fn absolute(&self, path: &str) -> String {
        self.path(path).to_str().unwrap().to_owned()
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn write_executable(&self, path: &str, content: &str) {
        self.write(path, content);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {path}: {error}"),
        }
    }

    /// Whether anything is at `path`, a dangling link too.
    pub(crate) fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Any program, with the fixture's environment and no other, as the fixture's user.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.path("")).stdin(Stdio::null());
        if let Some(uid) = self.uid {
            self.give_away(self.root.path(), uid);
            command.uid(uid).gid(uid);
        }
        command
    }

    fn give_away(&self, path: &Path, uid: u32) {
        // A run in the background may delete what was just listed.
        let Ok(found) = path.symlink_metadata() else { return };
        if found.uid() != uid && path != self.binary {
            lchown(path, Some(uid), Some(uid)).unwrap();
        }
        if found.is_dir() {
            fs::read_dir(path).into_iter().flatten().flatten().for_each(|e| self.give_away(&e.path(), uid));
        }
    }

    /// Runs shell text outside any sandbox. It must succeed. Gives its output.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.program("bash").args(["-eo", "pipefail", "-c", script]).finish().code(0).stdout.clone()
    }

    /// Commits everything, in a new repository if there is none.
    pub(crate) fn commit(&self) {
        self.sh("git init -q -b main; git add -A; git commit -q --allow-empty -m work");
    }

    /// The binary with these arguments, which are split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(words.split_whitespace());
        command
    }

    /// As [`cli`](Self::cli), as on a host where the portable tier's supervisor can make no calls. It needs the probe.
    pub(crate) fn without_a_broker(&self, words: &str) -> Outcome {
        self.program("./probe").arg("with-a-listener").arg(self.binary()).args(words.split(' ')).finish()
    }

    /// Runs [`command`](Self::command) to its end.
    #[track_caller]
    pub(crate) fn cli(&self, words: &str) -> Outcome {
        self.command(words).finish()
    }

    /// Writes `task.md` with this front matter.
    pub(crate) fn task(&self, front: &str) {
        self.write("task.md", format!("---\n{}\n---\n# Repair the state\n", front.trim()));
    }

    /// Writes `task.md` with an agent that is a bash script, in which `claim` prints a claim.
    pub(crate) fn agent_task(&self, script: &str, front: &str) {
        self.write("agent.sh", format!("{AGENT_PRELUDE}{script}\n"));
        self.task(&format!("agent: [bash, agent.sh]\n{front}"));
    }

    /// Writes a policy outside the project, and gives the flag that chooses it.
    pub(crate) fn policy(&self, toml: &str) -> String {
        self.write("../policy.toml", format!("extends = \"default\"\n{toml}\n"));
        format!("--policy {}", self.absolute("../policy.toml"))
    }

    /// Writes a [`task`](Self::task) and runs it, with `--json`.
    #[track_caller]
    pub(crate) fn run_task(&self, front: &str) -> Outcome {
        self.task(front);
        self.cli("run task.md --json")
    }

    /// Writes an [`agent_task`](Self::agent_task) and runs it, with `--json`.
    #[track_caller]
    pub(crate) fn run_agent(&self, script: &str, front: &str) -> Outcome {
        self.agent_task(script, front);
        self.cli("run task.md --json")
    }

    /// Runs shell text as a one-off command, with `--json` and these flags.
    #[track_caller]
    pub(crate) fn run_shell(&self, flags: &str, script: &str) -> Outcome {
        self.command(&format!("run --json {flags} -- bash -eo pipefail -c")).arg(script).finish()
    }

    /// The runs in the store, as `list` gives them.
    #[track_caller]
    pub(crate) fn runs(&self) -> Vec<serde_json::Value> {
        self.cli("list --json").code(0).json().as_array().expect("a list of runs").clone()
    }

    #[track_caller]
    pub(crate) fn assert_nothing_ran(&self) {
        let runs = self.runs();
        assert!(runs.is_empty(), "a run was started: {runs:?}");
    }

    pub(crate) fn workspaces(&self) -> Vec<PathBuf> {
        fs::read_dir(self.store().join("work")).into_iter().flatten().flatten().map(|e| e.path()).collect()
    }
}

/// A file that this process wrote may still be open in another thread's fork, and then cannot be run.
fn copy_program(from: &Path, to: &Path) {
    Command::new("cp").arg(from).arg(to).finish().code(0);
}
