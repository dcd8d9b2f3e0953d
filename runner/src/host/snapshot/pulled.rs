//! Telling what a pull brought into a checkout from the work that was done in it.

use std::{collections::HashSet, path::PathBuf};

use terrarium_receipt::{Change, ChangeSet, Tree};

use super::Snapshot;
use crate::{Error, Result, base::files, host::git::Repository};

impl Snapshot {
    /// The commit that the checkout is at, if it is in a repository that has one.
    pub fn head(&self) -> Option<String> {
        Repository::around(&self.source)?.commit_of("HEAD").ok()?
    }

    /// Of the changes from `earlier` to this snapshot, those that `revision` has made since the commit `since`.
    /// A file that is not as `revision` has it was changed by someone else too, and is left out.
    ///
    /// With no `revision`, it is the newest commit of HEAD's that was fetched. To compare files, git runs the
    /// repository's filters, as the user's own `git diff` does.
    pub fn pulled_since(&self, earlier: &Tree, since: &str, revision: Option<&str>) -> Result<ChangeSet> {
        let repository = Repository::around(&self.source)
            .ok_or_else(|| Error::input(format!("{} is in no git repository", self.source.display())))?;
        let commit = match revision {
            Some(revision) => {
                repository.commit_of(revision)?.ok_or_else(|| format!("there is no commit {revision}"))
            }
            None => repository.last_pulled().ok_or_else(|| "git shows no pull into this branch".to_owned()),
        };
        let commit =
            commit.map_err(|why| Error::input(why).hint("name the commit to take, such as origin/main"))?;

        let diff = ["diff", "--name-only", "-z", "--no-renames", "--ignore-submodules=none"];
        let brought = repository.paths(&[&diff[..], &[&format!("{since}...{commit}"), "--"]].concat())?;
        let mut edited = repository.paths(&[&diff[..], &[&commit, "--"]].concat())?;
        edited.extend(repository.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?);
        let was_pulled = |change: &&Change| {
            let path = self.source.join(files::path(change.path.as_bytes()));
            // git names a submodule for all that is in it.
            let is_among = |paths: &HashSet<PathBuf>| path.ancestors().any(|above| paths.contains(above));
            is_among(&brought) && !is_among(&edited)
        };
        let pulled: Vec<_> = earlier.diff(&self.tree).iter().filter(was_pulled).cloned().collect();
        Ok(ChangeSet::try_from(pulled)?)
    }
}

impl Repository {
    fn last_pulled(&self) -> Option<String> {
        let shared_with = |fetched: &str| self.ask(&["merge-base", "HEAD", fetched]).ok();
        let id = ["FETCH_HEAD", "@{upstream}"].into_iter().find_map(shared_with)?;
        Some(String::from_utf8_lossy(id.trim_ascii()).into_owned())
    }

    /// The whole paths of the files that a git command lists.
    fn paths(&self, args: &[&str]) -> Result<HashSet<PathBuf>> {
        let listed = self.ask(args)?;
        let names = listed.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| self.top.join(files::path(name))).collect())
    }
}
