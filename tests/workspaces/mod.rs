//! Every kind of workspace behaves the same, and one that is reused hides its past.

mod choice;
mod damage;
mod edits;
mod moving_on;
mod plain_path;
mod reuse;
mod sharing;

use std::{env, fs, process::Command};

use crate::support::{Fixture, Outcome, Run, cannot_run, tier_works};

/// Each back end, in each tier that has it.
const BACK_ENDS: [(&str, &str); 5] = [
    ("copy", "namespaces"),
    ("copy", "portable"),
    ("kept", "namespaces"),
    ("kept", "portable"),
    ("overlay", "namespaces"),
];

/// Shell text that prints where the workspace really is.
const WHERE: &str = r#"echo "workspace at $PWD $(grep -s " $PWD " /proc/self/mountinfo)" >&2"#;

/// A fixture that asks for one back end, and checks that every run gets it.
struct Project {
    f: Fixture,
    kind: &'static str,
}

impl Project {
    fn new(kind: &'static str, tier: &str) -> Option<Self> {
        let mut f = Fixture::new().tier(tier).with_probe();
        f.set_env("TERRARIUM_WORKSPACE", kind);
        let works = tier_works(&f, tier) && (kind == "copy" || can_reuse(&f));
        fs::remove_file(f.path("probe")).unwrap();
        f.write(".gitignore", "*.log\n");
        f.write("src/lib.txt", "first\n");
        f.write("src/deep/inner.txt", "inner\n");
        println!("with {kind} in the {tier} tier");
        works.then_some(Self { f, kind })
    }

    fn command(&self, flags: &str, child: &str, proof: &str) -> Command {
        let mut command = self.f.command(&format!("run --json {flags}"));
        if !proof.is_empty() {
            command.args(["--proof", &format!("{WHERE}\n{proof}")]);
        }
        command.args(["--", "bash", "-eo", "pipefail", "-c", &format!("{WHERE}\n{child}")]);
        command
    }

    /// An empty `proof` is none.
    #[track_caller]
    fn run(&self, flags: &str, child: &str, proof: &str) -> Outcome {
        let run = self.command(flags, child, proof).finish();
        assert_used(&run, self.kind);
        run
    }

    /// What the child of a run that passes prints.
    #[track_caller]
    fn output(&self, child: &str) -> String {
        self.run("", child, "").passed();
        self.log("")
    }

    fn log(&self, flag: &str) -> String {
        self.f.cli(&format!("logs last {flag}")).code(0).stdout.clone()
    }

    /// The names of the layers and kept copies in the store.
    fn slots(&self) -> Vec<String> {
        let found = "find ../store/cache -mindepth 2 -maxdepth 2 -type d -printf '%f\\n' | sort";
        self.f.sh(found).lines().map(str::to_owned).collect()
    }
}

pub(crate) fn can_reuse(f: &Fixture) -> bool {
    let kind = f.sh("stat -f -c %T .");
    let can = ["ext2/ext3", "xfs", "btrfs", "f2fs"].contains(&kind.trim());
    if !can {
        cannot_run(&format!("the temp folder is on {}, where no workspace is reused", kind.trim()));
    }
    can
}

/// Every phase that printed [`WHERE`] had this kind of workspace.
#[track_caller]
fn assert_used(run: &Outcome, kind: &str) {
    let signs = [("/kept-", "kept"), ("/tree/project", "copy"), (" - overlay ", "overlay")];
    let places = run.stderr.lines().filter(|line| line.contains("workspace at /"));
    let used: Vec<_> =
        places.map(|line| signs.iter().find(|(sign, _)| line.contains(sign)).map(|sign| sign.1)).collect();
    assert!(!used.is_empty() && used.iter().all(|used| *used == Some(kind)), "expected {kind}\n{run}");
}

/// One project for each back end, or for those of the kind that the tests themselves are run with.
fn projects() -> impl Iterator<Item = Project> {
    let only = env::var("TERRARIUM_WORKSPACE").ok().filter(|kind| BACK_ENDS.iter().any(|end| end.0 == kind));
    BACK_ENDS
        .into_iter()
        .filter(move |(kind, _)| only.as_ref().is_none_or(|only| only == kind))
        .filter_map(|(kind, tier)| Project::new(kind, tier))
}
