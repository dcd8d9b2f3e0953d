//! The policy of the work that a client starts: never wider than the server's, nor than its task's.

use std::path::{Path, PathBuf};

use terrarium_policies::{Host, Policy};
use terrarium_runner::{Error, Result};

use crate::output::text;

/// The `policy` that a task names, and the folder that it is relative to.
pub(super) type Named = Option<(String, PathBuf)>;

/// What to run `tasks` under, on a server whose policy is `name`.
///
/// A file that a task names is never chosen: the client could edit it after this check.
pub(super) fn choose<'a>(name: &'a str, server: &Policy, tasks: &'a [Named], host: &Host) -> Result<&'a str> {
    let is_within = |inner: &Policy, outer: &Policy| {
        let capped = |cap: &Policy| {
            let mut policy = inner.clone();
            policy.cap(cap);
            policy.to_toml(host)
        };
        (inner.read_only || !outer.read_only) && capped(outer) == capped(inner)
    };
    let load = |named: &str, folder: &Path| Policy::load(named, folder, host).ok();
    let is_met =
        |(named, folder): &&(String, PathBuf)| load(named, folder).is_some_and(|own| is_within(server, &own));
    let Some((named, folder)) = tasks.iter().flatten().find(|task| !is_met(task)) else { return Ok(name) };
    let is_shared = tasks.iter().all(|task| task.as_ref().is_some_and(|(other, _)| other == named));
    if is_shared
        && Policy::BUILT_IN.contains(&named.as_str())
        && load(named, folder).is_some_and(|own| is_within(&own, server))
    {
        return Ok(named);
    }
    // One answer for both, so that a client cannot learn what exists outside.
    Err(Error::refused(format!(
        "a task names the policy {}, which cannot be read or is stricter than the server's, {name}",
        text::clipped(named, 200)
    ))
    .hint("give all the tasks one built-in policy, or ask the user to start the server with that --policy"))
}
