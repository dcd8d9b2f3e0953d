//! An agent that has both its user's hook and its project's calls both at each stop. One check is enough.

use std::{fs, io::Read};

use terrarium_policies::Host;
use terrarium_runner::{Context, Result, files, store::Store};

use crate::commands::connect::PROJECT_HOOK_OF;

/// Whether the other hook has taken this stop of `session`. If not, this one takes it.
///
/// A hook that is alone finds only its own note, and so takes every stop.
pub(super) fn has_been_answered(host: &Host, project: &std::path::Path, session: &str) -> Result<bool> {
    let Some(store) = Store::existing(host)? else { return Ok(false) };
    let path = store.gate_folder(project).join("last-stop");
    let (own, other) =
        if host.var(PROJECT_HOOK_OF).is_some() { ("project", "user") } else { ("user", "project") };
    let exchange = || -> std::io::Result<bool> {
        files::make_private(&store.gate_folder(project))?;
        let mut file = fs::File::options().create(true).read(true).append(true).open(&path)?;
        terrarium_runner::waiting::lock(&file, "another hook")?;
        let mut note = String::new();
        file.read_to_string(&mut note)?;
        let is_answered = note == format!("{other} {session}");
        fs::write(&path, if is_answered { String::new() } else { format!("{own} {session}") })?;
        Ok(is_answered)
    };
    exchange().at("write", &path)
}
