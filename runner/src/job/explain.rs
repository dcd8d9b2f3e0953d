//! Whether a sandbox can read or write one path, and by which rule.

use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use terrarium_policies::{Host, Stage};
use terrarium_receipt::record::Tier;

use super::{
    FsAccess, Setting,
    grant_suggestion::{self, Snippet},
};
use crate::{
    Result,
    base::files,
    host::{
        launcher::{Sandbox, TierChoice},
        snapshot::{Reading, Snapshot},
        workspace,
    },
    store::Store,
};
use terrarium_sandbox::DEVICES;

/// What one stage can do with one path.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The path, with its links followed.
    pub path: String,
    pub tier: Tier,
    pub readable: bool,
    pub writable: bool,
    pub rule: String,
    /// Lines that would open it further.
    pub add: Option<Addition>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Addition {
    /// `policy` or `task`.
    pub to: &'static str,
    /// `read` or `write`.
    pub access: &'static str,
    pub lines: Vec<String>,
}

/// How a workspace comes by a path of the source.
pub(super) enum Presence {
    Copied,
    Carried(String),
    /// This ignored path is it, or holds it.
    LeftOut(String),
}

impl Setting {
    /// Explains the absolute `named`, which need not exist.
    pub fn explain(
        &self,
        named: &Path,
        stage: Stage,
        tier: TierChoice,
        store: &Store,
        host: &Host,
    ) -> Result<Explanation> {
        let (path, tier) = (real(named), Sandbox::choose(tier, store)?.0.tier);
        let fs_access = FsAccess::of(self, stage, store.root())?;
        let shown = path.to_string_lossy().into_owned();
        let answer = |readable, writable, rule: &str| {
            let (path, rule) = (shown.clone(), rule.to_owned());
            Explanation { path, tier, readable, writable, rule, add: None, notes: Vec::new() }
        };
        let is_private = tier == Tier::Namespaces;
        let shared = ["/dev/shm", "/dev/pts", "/dev/ptmx"].iter().any(|place| path.starts_with(place));
        if path.starts_with(store.root()) {
            return Ok(answer(false, false, "the store holds the signing key, and no policy can open it"));
        } else if let Ok(inside) = path.strip_prefix(&self.source) {
            let mut answer = answer(true, true, "the workspace, a copy of the project");
            self.explain_inside(inside, &mut answer, store, host)?;
            return Ok(answer);
        } else if DEVICES.iter().any(|device| path == Path::new(device)) {
            return Ok(answer(true, true, "a device that every sandbox has"));
        } else if path.starts_with("/proc") {
            return Ok(answer(true, false, "every sandbox reads /proc, for its own processes"));
        } else if is_private && (shared || path == Path::new("/tmp")) {
            return Ok(answer(true, true, "private: the sandbox has its own, which begins empty"));
        }

        let opening = fs_access.opens(&path, true).or(fs_access.opens(&path, false));
        let mut answer = match opening {
            Some(open) => {
                answer(true, open.writable, &format!("{} opens {}", open.rule, host.abbreviate(&open.path)))
            }
            None => answer(false, false, "no rule opens it"),
        };
        if opening.is_none() {
            if host.home.as_ref().is_some_and(|home| path.starts_with(real(home))) {
                answer
                    .notes
                    .push("the sandbox has a private HOME, which is writable and is not yours".into());
            } else if path.starts_with("/tmp") {
                let own = if is_private { "/tmp" } else { "$TMPDIR" };
                answer
                    .notes
                    .push(format!("the sandbox has a private {own}, which is writable and begins empty"));
            }
        }
        if answer.writable {
            return Ok(answer);
        }
        let write = answer.readable || shared;
        let of_tool = opening.filter(|open| !open.rule.starts_with("policy"));
        let of_tool = of_tool.map(|_| "a child that can write to a tool can change what the proof runs");
        let objection =
            of_tool.or(grant_suggestion::objection(&path, store.root(), host)).filter(|_| !shared);
        match objection.or(self.source.starts_with(&path).then_some("it holds the checkout itself")) {
            Some(why) => answer.notes.push(format!("no grant is proposed, because {why}")),
            None => {
                let mut snippet = Snippet::default();
                // The proof runs the child's work, and so tends to need what the child needs.
                snippet.only = Some(stage).filter(|stage| *stage != Stage::Child);
                snippet.grant(&path, write, host);
                let access = if write { "write" } else { "read" };
                answer.add = Some(Addition { to: "policy", access, lines: snippet.lines() });
                if !path.exists() {
                    answer.notes.push("it does not exist, and a grant counts only once it does".into());
                }
            }
        }
        Ok(answer)
    }

    fn explain_inside(
        &self,
        inside: &Path,
        answer: &mut Explanation,
        store: &Store,
        host: &Host,
    ) -> Result<()> {
        if inside.starts_with(".git") {
            answer.readable = false;
            answer.writable = false;
            answer.rule = "the workspace has a private .git in place of yours".into();
            return Ok(());
        }
        let excluded = Vec::from_iter(self.within(store.root()));
        let reading = Reading {
            source: &self.source,
            excluded: &excluded,
            host,
            store: None,
            progress: &|_, _| Ok(()),
        };
        match self.presence(&Snapshot::take(&reading)?, inside)? {
            Presence::Copied if self.policy.read_only => {
                answer.notes.push(format!("under the policy {}, a change fails the run", self.policy.name));
            }
            Presence::Copied => {
                answer.notes.push("`scope` and `protect` decide whether a change is accepted".into())
            }
            Presence::Carried(path) => {
                answer.rule = format!("{path} is ignored but carried; what is written there is not kept");
            }
            Presence::LeftOut(path) => {
                answer.readable = false;
                answer.writable = false;
                answer.rule = format!("{path} is ignored and not carried, so the workspace lacks it");
                if grant_suggestion::is_named_like_a_secret(inside) {
                    answer
                        .notes
                        .push("no `carry` is proposed, because such a file often holds credentials".into());
                } else {
                    let lines = vec![grant_suggestion::carry_line(self, &[path])];
                    answer.add = Some(Addition { to: "task", access: "read", lines });
                }
            }
        }
        if answer.readable && answer.tier == Tier::Portable {
            answer
                .notes
                .push("in the portable tier the copy is elsewhere, so name it by a relative path".into());
        }
        Ok(())
    }

    pub(super) fn presence(&self, snapshot: &Snapshot, inside: &Path) -> Result<Presence> {
        let holds = |outer: &[u8]| inside.starts_with(files::path(outer));
        let (carried, _) = workspace::select(snapshot, &self.carry)?;
        if let Some(carried) = carried.iter().find(|carried| holds(carried.path.as_bytes())) {
            return Ok(Presence::Carried(carried.path.to_string()));
        }
        let mut presence = Presence::Copied;
        snapshot.outside_the_tree(&mut |path, ignored| {
            if ignored && holds(path) {
                presence = Presence::LeftOut(String::from_utf8_lossy(path).into_owned());
            }
            false
        });
        Ok(presence)
    }
}

/// The absolute `path` with the links followed in as much of it as exists.
pub(super) fn real(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut real, component| {
        match component {
            Component::ParentDir => drop(real.pop()),
            other => real.push(other),
        }
        real.canonicalize().unwrap_or(real)
    })
}
