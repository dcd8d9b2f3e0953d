//! Which folder a task works on.

use std::path::{Path, PathBuf};

use terrarium_policies::Host;

use super::{Options, TaskSource};
use crate::{Error, Result, host::git::Repository};

/// The git top level around `folder`, or else the folder itself.
pub fn project_around(folder: &Path) -> PathBuf {
    Repository::around(folder).map_or_else(|| folder.to_owned(), |repository| repository.top)
}

/// The canonical path of the source: from `--source`, the task's `source`, or the current folder.
pub fn resolve_source(given: Option<&TaskSource>, options: &Options, host: &Host) -> Result<PathBuf> {
    let here = || folder(&options.cwd).map(|cwd| project_around(&cwd));
    let named = given.and_then(|given| Some((given.task.source.as_ref()?, given.path.as_ref()?)));
    let source = match (&options.source, named) {
        (Some(users), _) => folder(&options.cwd.join(users))?,
        (None, None) => here()?,
        (None, Some((named, file))) => {
            let beside = folder(options.cwd.join(file).parent().unwrap_or(&options.cwd))?;
            let source = folder(&beside.join(named))?;
            // A task that was fetched must not be able to name the user's other folders.
            let project = match Repository::around(&beside) {
                Some(repository) => repository.top,
                None => Some(here()?)
                    .filter(|here| beside.starts_with(here) && !is_too_wide(here, host))
                    .unwrap_or(beside),
            };
            let is_here = here().is_ok_and(|here| source.starts_with(&here) && !is_too_wide(&here, host));
            if !source.starts_with(&project) && !is_here {
                return Err(Error::input(format!(
                    "{}: `source: {named}` leaves the project {}",
                    file.display(),
                    project.display()
                ))
                .hint("name a folder inside it, or give --source yourself"));
            }
            source
        }
    };
    if is_too_wide(&source, host) {
        return Err(Error::input(format!(
            "the source would be {}, which holds your whole home folder or system",
            source.display()
        ))
        .hint("run terrarium inside a project, or name one with --source DIR"));
    }
    Ok(source)
}

fn is_too_wide(source: &Path, host: &Host) -> bool {
    let home = host.home.as_ref().and_then(|home| home.canonicalize().ok());
    source.parent().is_none() || home.is_some_and(|home| home.starts_with(source))
}

fn folder(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(real) if real.is_dir() => Ok(real),
        Ok(_) => Err(Error::input(format!("the source {} is not a folder", path.display()))),
        Err(error) => Err(Error::input(format!("cannot open the source {}: {error}", path.display()))),
    }
}
