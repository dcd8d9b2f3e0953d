//! Reading a failed step's output for what the sandbox denied.
//!
//! The output is the child's text. It only says where to look: a path is named if the host has it
//! and the stage cannot reach it, and [`grant_suggestion`] decides whether a grant is proposed.

mod downloads;
mod facilities;
mod left_out;
mod not_sent;

use std::path::{Path, PathBuf};

use terrarium_policies::Stage;
use terrarium_receipt::record::Tier;

use super::{
    Job,
    exec_diagnosis::install_of,
    explain::real,
    grant_suggestion::{self, Snippet},
};
use crate::{base::plain_path, store::Store};
use terrarium_sandbox::DEVICES;

const OTHER_TIER: &str = "the namespaces tier, which `terrarium doctor` says how to get";
const MOST_FINDINGS: usize = 5;
/// The most paths that are looked up on the host.
const MOST_PATHS: usize = 200;
/// A traceback names the call this many lines above its error, at most.
const CONTEXT: usize = 4;

/// Where a project keeps programs that are on PATH only once it is activated.
const PROJECT_PROGRAMS: [&str; 3] = [".venv/bin", "venv/bin", "node_modules/.bin"];

const SETTINGS_ENDINGS: [&str; 10] =
    [".cfg", ".ini", ".toml", ".json", ".yaml", ".js", ".py", ".mod", ".work", "node_modules"];

const DENIED: [&str; 4] = ["permission denied", "operation not permitted", "eacces", "eperm"];
const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const MISSING: [&str; 7] = [
    "not a directory",
    "no such file",
    "enoent",
    "not found",
    "cannot find",
    "does not exist",
    "directory nonexistent",
];
const WRITING: [&str; 5] = ["cannot touch", "create", "mkdir", "write", "writing"];

/// One line of output, as a complaint about a path.
#[derive(Clone, Copy)]
struct Complaint {
    denied: bool,
    writing: bool,
}

struct Adviser<'a> {
    job: &'a Job,
    stage: Stage,
    store: PathBuf,
    findings: Vec<String>,
    snippet: Snippet,
    /// Paths of the project that were said to be missing.
    missed: Vec<PathBuf>,
    /// The modules that were said to be missing, each as the end of a path.
    missed_modules: Vec<String>,
    /// Whether a program found the network closed, and the hosts that it named.
    was_offline: bool,
    wanted_hosts: Vec<String>,
}

impl Job {
    /// What the sandbox probably denied a stage that failed with `output`, and what to change.
    pub fn advise(&self, stage: Stage, output: &str) -> Vec<String> {
        self.advise_with_refusals(stage, output, &[])
    }

    /// As [`advise`](Self::advise), for a run in which the proxy `refused` these hosts, each as `HOST:PORT`.
    pub fn advise_with_refusals(&self, stage: Stage, output: &str, refused: &[String]) -> Vec<String> {
        // The paths in a worker's output are not this host's, so no grant is proposed for them.
        if self.is_remote {
            return self.advise_on_what_was_not_sent(stage, output);
        }
        let Ok(store) = Store::locate(&self.host).map(|store| real(&store)) else { return Vec::new() };
        let mut adviser = Adviser {
            job: self,
            stage,
            store,
            findings: Vec::new(),
            snippet: Snippet::default(),
            missed: Vec::new(),
            missed_modules: Vec::new(),
            was_offline: false,
            wanted_hosts: Vec::new(),
        };
        // What installs dependencies often needs the network, which the child should not get with it.
        adviser.snippet.only = Some(stage).filter(|stage| *stage == Stage::Setup);
        let lower = output.to_lowercase();
        let (lower, mut budget) = (lower.lines().collect::<Vec<_>>(), MOST_PATHS);
        for (at, (line, said)) in output.lines().zip(&lower).enumerate().collect::<Vec<_>>().into_iter().rev()
        {
            let context = lower.get(at.saturating_sub(CONTEXT)..=at).unwrap_or_default().join("\n");
            let (denied, read_only) = (holds(said, &DENIED), holds(said, &READ_ONLY));
            let names_a_path = words(line).any(|word| word.starts_with('/'));
            adviser.facilities(said, if names_a_path { said } else { &context }, denied);
            adviser.missing_module(line);
            if denied || read_only || holds(said, &MISSING) {
                let prose = said.split_whitespace().filter(|word| !word.contains('/'));
                let writing = read_only || holds(&prose.collect::<Vec<_>>().join(" "), &WRITING);
                for word in words(line).take(budget) {
                    budget -= 1;
                    adviser.word(word, Complaint { denied: denied || read_only, writing });
                }
            }
        }
        adviser.downloads(&output.to_lowercase(), refused);
        adviser.finish()
    }
}

impl Adviser<'_> {
    fn is_portable(&self) -> bool {
        self.job.sandbox.tier == Tier::Portable
    }

    fn opens(&self, path: &Path, write: bool) -> bool {
        self.job.fs_access(self.stage).opens(path, write).is_some()
    }

    /// Notes a finding, and says whether there was room for it.
    fn find(&mut self, finding: impl Into<String>) -> bool {
        let finding = finding.into();
        let is_new = self.findings.len() < MOST_FINDINGS && !self.findings.contains(&finding);
        self.findings.extend(is_new.then_some(finding));
        is_new
    }

    fn word(&mut self, word: &str, complaint: Complaint) {
        let (job, named) = (self.job, Path::new(word));
        if let Some(inside) = self.in_private_home(word) {
            return self.home(&inside);
        }
        if named.is_relative() {
            self.missed.push(named.to_owned());
            // Of a file that could not be made, it is the folder that was missed.
            if complaint.writing {
                self.missed.extend(named.parent().map(Path::to_owned));
            }
            if let Some(finding) = job.beside_the_project(word) {
                self.find(finding);
            }
            let program = job.host.which(word).map(|program| real(&program));
            let has_it = |folder: &&str| job.setting.source.join(folder).join(word).is_file();
            if program.is_none()
                && !word.contains('/')
                && let Some(folder) = PROJECT_PROGRAMS.into_iter().find(has_it)
            {
                self.find(format!("{word} is not on PATH, but the project has it: write {folder}/{word}"));
            }
            if let Some(program) = program.filter(|program| !program.starts_with(&job.setting.source)) {
                self.outside(&program, Complaint { denied: false, writing: false });
            }
            return;
        }
        let path = real(named);
        if path.starts_with(&self.store) || plain_path::holds(&path) {
            // In the portable tier the workspace is there, so some tail of this is the project's path.
            let tails = path.ancestors().filter_map(|above| path.strip_prefix(above).ok());
            let tails = tails.filter(|tail| tail.is_relative() && job.setting.source.join(tail).exists());
            self.missed.extend(tails.last().filter(|_| !path.exists()).map(Path::to_owned));
        } else if let Ok(inside) = path.strip_prefix(&job.setting.source) {
            if self.is_portable() && complaint.denied {
                self.find(format!(
                    "{} is in your checkout, and the portable tier works on a copy elsewhere: use a relative path",
                    job.host.abbreviate(&path)
                ));
            }
            self.missed.push(inside.to_owned());
        } else if !["/proc", "/dev/shm", "/dev/pts", "/dev/ptmx"]
            .iter()
            .chain(&DEVICES)
            .any(|own| named.starts_with(own) || path.starts_with(own))
        {
            self.outside(&path, complaint);
        }
    }

    fn in_private_home(&self, word: &str) -> Option<PathBuf> {
        let portable =
            || word.split_once("/own/home/").filter(|(above, _)| Path::new(above).starts_with(&self.store));
        let inside = word.strip_prefix("~/").or(word.strip_prefix("/run/terrarium/home/"));
        inside.or_else(|| Some(portable()?.1)).map(PathBuf::from)
    }

    fn home(&mut self, inside: &Path) {
        let Some(path) = self.job.host.home.as_ref().map(|home| real(&home.join(inside))) else { return };
        if path.exists() && !path.starts_with(&self.store) && !path.starts_with(&self.job.setting.source) {
            self.find(format!("the sandbox has a private HOME, so your ~/{} is not in it", inside.display()));
            if !self.opens(&path, false) {
                let state = format!("must be named as {}, and is outside every grant", path.display());
                self.propose(&path, false, &state);
            }
        }
    }

    fn outside(&mut self, path: &Path, Complaint { denied, writing }: Complaint) {
        let exists = path.exists();
        // What is not there can only have been denied to a program that would make it.
        let write = if exists { writing || self.opens(path, false) } else { denied || writing };
        let Some(place) = (if exists { Some(path) } else { path.parent().filter(|_| write) }) else { return };
        let access = if write { rustix::fs::Access::WRITE_OK } else { rustix::fs::Access::READ_OK };
        if rustix::fs::access(place, access).is_err() || self.opens(place, write) {
            return;
        }
        let has_the_name_of_settings = || {
            let name = place.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.') || SETTINGS_ENDINGS.iter().any(|ending| name.ends_with(ending))
        };
        if self.is_portable()
            && place.parent() == Some(Path::new(plain_path::PARENT))
            && has_the_name_of_settings()
        {
            // Any user can put a file there, so it must not get to steer a proof.
            self.find(format!(
                "a tool looked upward from the workspace and found {}: remove that, or set TERRARIUM_HOME to a path with no hidden folder",
                place.display()
            ));
        } else if ["/tmp", "/var/tmp"].iter().any(|tmp| place == Path::new(tmp)) {
            if self.is_portable() {
                self.find(format!(
                    "{} is closed in the portable tier: use $TMPDIR, or {OTHER_TIER}",
                    place.display()
                ));
            }
        } else if let Some(opening) = self.job.fs_access(self.stage).opens(place, false) {
            if denied && opening.rule.starts_with("policy") {
                self.propose(place, true, "may be read but not written");
            } else if denied && writing {
                // A child that could write to a tool could change what the proof runs.
                self.find(format!(
                    "{} is read-only, as all tools are: use $HOME or $TMPDIR",
                    self.job.host.abbreviate(place)
                ));
            }
        } else {
            let install = install_of(place);
            let is_safe =
                !write && grant_suggestion::objection(&install, &self.store, &self.job.host).is_none();
            self.propose(if is_safe { &install } else { place }, write, "is outside every grant");
        }
    }

    fn propose(&mut self, path: &Path, write: bool, state: &str) {
        let holds_checkout =
            self.job.setting.source.starts_with(path).then_some("it holds the checkout itself");
        let shown = self.job.host.abbreviate(path);
        match grant_suggestion::objection(path, &self.store, &self.job.host).or(holds_checkout) {
            Some(why) => {
                self.find(format!("{shown} {state}; no grant is proposed, because {why}"));
            }
            None if self.find(format!("{shown} {state}")) => self.snippet.grant(path, write, &self.job.host),
            None => {}
        }
    }

    fn finish(mut self) -> Vec<String> {
        let carry = self.left_out();
        let (setting, mut advice) = (&self.job.setting, self.findings);
        advice.extend(carry.map(|paths| {
            let line = grant_suggestion::carry_line(setting, &paths);
            format!(
                "to carry that, put this in the task file, then run `terrarium policy allow` on it:\n  {line}"
            )
        }));
        let lines = self.snippet.lines().join("\n  ");
        advice.extend((!lines.is_empty()).then(|| match setting.policy.files.first() {
            Some(file) => format!("if the task should have that, add to {}:\n  {lines}", self.job.host.abbreviate(file)),
            None => format!(
                "if the task should have that, save this as FILE and run with `--policy FILE`:\n  extends = \"{}\"\n  {lines}",
                setting.policy.name
            ),
        }));
        advice
    }
}

fn holds(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// What may be a path or a program in an error: quoted text, a field between colons, a word with a slash or a dot.
fn words(line: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let quoted = line.split(QUOTES).skip(1).step_by(2);
    // The first field is the program that complains, and the last is the complaint.
    let fields = line.split_once(": ").and_then(|(_, rest)| rest.rsplit_once(": "));
    let fields = fields.into_iter().flat_map(|(middle, _)| middle.split(": "));
    let speaker = line.split_once(": ").filter(|(first, rest)| !first.contains(' ') && rest.contains(": "));
    let bare = speaker.map_or(line, |(_, rest)| rest);
    let bare = bare.split(|c: char| c.is_whitespace() || QUOTES.contains(&c) || "():,;[]<>=".contains(c));
    let bare = bare.map(|word| word.trim_end_matches('.')).filter(|word| word.contains(['/', '.']));
    quoted
        .chain(fields)
        .chain(bare)
        .filter(|word| !word.is_empty() && !word.starts_with("//") && *word != "/")
}
