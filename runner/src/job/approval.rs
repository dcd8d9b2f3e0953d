//! A cloned repository cannot widen its own sandbox: what its files ask for needs the user's word.

use std::path::{Path, PathBuf};

use terrarium_policies::{Carry, Policy, Tools};

use super::Setting;
use crate::{Error, Result, store::Store};

/// Ignored folders that hold dependencies and build output, and so need no approval to be carried.
const USUAL: [&str; 4] = ["node_modules", "target", ".venv", "venv"];

/// One thing beyond the default that a project's file asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The policy file or the project that may then have it.
    pub subject: PathBuf,
    pub line: String,
}

impl Request {
    /// What a policy file asks for. A built-in asks for nothing.
    pub fn of_policy(policy: &Policy) -> Vec<Self> {
        let Some(file) = policy.files.first() else { return Vec::new() };
        policy.beyond_default().into_iter().map(|line| Self { subject: file.clone(), line }).collect()
    }

    pub fn is_approved(&self, store: &Store) -> Result<bool> {
        store.is_approved(&self.subject, &self.line)
    }

    pub fn approve(&self, store: &Store) -> Result<()> {
        store.approve(&self.subject, &self.line)
    }
}

/// How to carry `path`: as the preset that knows it does, or else as it is.
pub(super) fn carry_rule(path: &str, tools: &Tools) -> Carry {
    let last = |path: &str| path.rsplit('/').next().map(str::to_owned);
    match tools.carry.iter().find(|known| last(&known.path) == last(path)) {
        Some(known) => Carry { path: path.to_owned(), ..known.clone() },
        None => Carry { path: path.to_owned(), rewrite: Vec::new(), rebuild: path.ends_with("target") },
    }
}

pub(super) fn requests(setting: &Setting, policy_is_users: bool) -> Vec<Request> {
    let Setting { source, policy, tools, carry, .. } = setting;
    let of_project = |line| Request { subject: source.clone(), line };
    let mut requests = if policy_is_users { Vec::new() } else { Request::of_policy(policy) };
    let usual = |path: &str| {
        tools.carry.iter().any(|known| known.path == path)
            || path.rsplit('/').next().is_some_and(|name| USUAL.contains(&name))
    };
    requests.extend(
        carry.iter().filter(|rule| !usual(&rule.path)).map(|rule| of_project(format!("carry {}", rule.path))),
    );
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    requests.extend(tools.outside.iter().map(|path| of_project(format!("read {}", real(path).display()))));
    requests
}

pub(super) fn require(requests: &[Request], task_file: Option<&Path>, store: &Store) -> Result<()> {
    let mut unapproved = Vec::new();
    for request in requests {
        if !request.is_approved(store)? {
            unapproved.push(&request.line);
        }
    }
    if unapproved.is_empty() {
        return Ok(());
    }
    let file = task_file.map_or(".".into(), |path| path.to_string_lossy());
    Err(Error::input("this project's files ask for more than the default policy grants:")
        .listing(unapproved)
        .hint(format!("if you trust them, approve that with `terrarium policy allow {file}`")))
}
