//! The scripts that a command runs, and those that its shell scripts run in turn.

use std::{collections::HashSet, path::Path};

use terrarium_receipt::{TreePath, record::Command};

use super::{
    Result,
    check_names::mentions_a_check,
    project::{Language, Project, too_complex},
    raw_text,
};
use crate::{
    add_new,
    shell::{self, Item, RunBy, Simple},
};

#[derive(Default)]
pub(super) struct Found {
    /// The existing scripts that the command itself runs.
    pub(super) direct: Vec<TreePath>,
    /// Its scripts that do not exist yet, and the checks that its scripts run. A child may be meant
    /// to write the former or to fix the latter, so `scope` can free them.
    pub(super) freeable: Vec<String>,
    /// The calls of the command and of all its shell scripts.
    pub(super) calls: Vec<Simple>,
}

/// Reads each script once, so it needs no limit on their number.
pub(super) fn find(project: Project<'_>, command: &Command) -> Result<Found> {
    let reading = shell::read_command(command).map_err(|why| too_complex("the task", why))?;
    let mut found = Found::default();
    let mut followed = HashSet::new();
    let mut pending = vec![(reading.items, true)];
    while let Some((items, is_direct)) = pending.pop() {
        for script in shell::scripts(&items, "") {
            let file = script.path;
            // No change set can hold a path such as `.git/hooks/check`.
            let Ok(path) = TreePath::new(raw_text::to_bytes(&file)) else { continue };
            if project.is_folder(&file)? {
                continue;
            }
            let exists = project.is_file(&file)?;
            if is_direct && exists {
                add_new(&mut found.direct, [path]);
            } else if !found.direct.contains(&path) && (is_direct || mentions_a_check(&file)) {
                found.freeable.push(file.clone());
            }
            if exists && !followed.contains(&file) && is_shell(project, &file, script.run_by)? {
                pending.push((project.shell_script(&file)?.items, false));
                followed.insert(file);
            }
        }
        found.calls.extend(items.into_iter().filter_map(|item| match item {
            // Here a shell script is protected even if its output is captured, unlike in a recipe.
            Item::Command(call) | Item::Assignments(call) => Some(Simple { is_captured: false, ..call }),
            _ => None,
        }));
    }
    Ok(found)
}

fn is_shell(project: Project<'_>, file: &str, run_by: RunBy) -> Result<bool> {
    Ok(match run_by {
        RunBy::Shell => true,
        RunBy::OtherInterpreter => false,
        RunBy::Itself => match project.language(file)? {
            Language::Bash | Language::OtherShell => true,
            Language::Unstated => Path::new(file).extension().is_none() || has_shell_extension(file),
            Language::Binary | Language::Python | Language::Other => false,
        },
    })
}

fn has_shell_extension(file: &str) -> bool {
    file.ends_with(".sh") || file.ends_with(".bash")
}
