//! The folders that a workspace has beside its tree, for what toolchains keep outside a project.

use std::path::{Path, PathBuf};

use super::{Workspace, mirror::Mirror};
use crate::{Context, Result, base::files, host::cache::Original};

/// This holds them all. In a kept copy's slot their paths stay the same, on which a compiler's cache depends.
pub(super) const FOLDER: &str = "beside";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beside {
    /// What `setup` downloads, for the one step that follows it.
    Fetched,
    GoCache,
}

impl Beside {
    pub(crate) const ALL: [Self; 2] = [Self::Fetched, Self::GoCache];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fetched => "fetched",
            Self::GoCache => "go-cache",
        }
    }
}

impl Workspace<'_> {
    /// Makes a folder hold a copy of the one in `cache`, or else nothing. It lasts until [`take_away_folders`].
    ///
    /// Says whether that cache was intact.
    ///
    /// [`take_away_folders`]: Self::take_away_folders
    pub(crate) fn provide(&mut self, beside: Beside, cache: Option<&Original>) -> Result<bool> {
        self.choose_copy();
        let folder = self.place_of(beside);
        let parent = folder.parent().unwrap_or(&folder);
        files::make_private(parent).at("make", parent)?;
        self.provided.retain(|(other, _)| *other != beside);
        self.provided.push((beside, cache.is_some()));
        let Some(cache) = cache else {
            files::remove(&folder).and_then(|()| std::fs::create_dir(&folder)).at("empty", &folder)?;
            return Ok(true);
        };
        self.update(vec![Mirror::of_cache(cache, Path::new(beside.name()), folder)], beside.name())
    }

    pub(crate) fn take_away_folders(&mut self) {
        self.provided.clear();
    }

    /// Where the host sees a folder, if it has been provided.
    pub(crate) fn beside(&self, beside: Beside) -> Option<PathBuf> {
        self.provided.iter().any(|(other, _)| *other == beside).then(|| self.place_of(beside))
    }

    pub(super) fn place_of(&self, beside: Beside) -> PathBuf {
        self.own_folder().join(FOLDER).join(beside.name())
    }
}
