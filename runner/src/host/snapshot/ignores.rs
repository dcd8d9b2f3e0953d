//! git's ignore rules, as a chain from one folder up to the top of its repository.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use gix_ignore::glob::{Pattern, pattern::Case, wildmatch};
use serde::{Deserialize, Serialize};
use terrarium_receipt::Hasher;

use crate::base::files;

pub(crate) const IGNORE_FILE: &[u8] = b".gitignore";
/// The most of an ignore file that is read.
pub(super) const LARGEST_IGNORE_FILE: u64 = 8 << 20;

/// One file of rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RuleFile {
    /// The way down from the file's folder to where it is used, if that is lower.
    pub(super) way_down: Vec<u8>,
    pub(super) text: Vec<u8>,
}

/// The ignore rules of a source that its tree does not hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OuterRules {
    /// For the root and each nested repository, the rules that it begins with, weakest first.
    pub(super) repositories: BTreeMap<Vec<u8>, Vec<RuleFile>>,
    /// Ignore files that are ignored themselves, as a virtual environment's is, by their folder.
    pub(super) ignored: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl OuterRules {
    /// The rules in `folder`, given those of its parent and the text of its own ignore file.
    pub(crate) fn enter(&self, parent: &Ignores, folder: &[u8], text: Option<Vec<u8>>) -> Ignores {
        let rules = self
            .repositories
            .get(folder)
            .map_or_else(|| parent.clone(), |files| Ignores::begin(folder, files));
        rules.with_own(folder, text.or_else(|| self.ignored.get(folder).cloned()))
    }
}

/// The rules in force in one folder. Each file is parsed only if a path has to be matched.
#[derive(Clone, Default)]
pub(crate) struct Ignores(Option<Arc<Link>>);

struct Link {
    parent: Ignores,
    /// How much of a path from the source's root names the folder that these rules are used in.
    skip: usize,
    file: RuleFile,
    patterns: OnceLock<Vec<Pattern>>,
    id: [u8; 16],
}

impl Ignores {
    pub(super) fn begin(folder: &[u8], files: &[RuleFile]) -> Self {
        files.iter().fold(Self::default(), |rules, file| rules.with(folder, file.clone()))
    }

    pub(super) fn with_own(self, folder: &[u8], text: Option<Vec<u8>>) -> Self {
        match text {
            Some(text) => self.with(folder, RuleFile { way_down: Vec::new(), text }),
            None => self,
        }
    }

    fn with(self, folder: &[u8], file: RuleFile) -> Self {
        let mut hasher = Hasher::default();
        for part in [&self.id()[..], folder, b"\0", &file.way_down, b"\0", &file.text] {
            hasher.update(part);
        }
        let id = hasher.finish().as_bytes().first_chunk().copied().unwrap_or_default();
        let skip = if folder.is_empty() { 0 } else { folder.len() + 1 };
        Self(Some(Arc::new(Link { parent: self, skip, file, patterns: OnceLock::new(), id })))
    }

    /// The same for two chains only if they decide alike.
    pub(super) fn id(&self) -> [u8; 16] {
        self.0.as_ref().map_or([0; 16], |link| link.id)
    }

    /// Whether the nearest rule that matches `path` ignores it. Its parents are not looked at.
    pub(crate) fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let Some(link) = &self.0 else { return false };
        let relative = files::join(&link.file.way_down, path.get(link.skip..).unwrap_or_default());
        let name_at = memchr::memrchr(b'/', &relative).map(|slash| slash + 1);
        let matches = |pattern: &&Pattern| {
            let (path, mode) = (relative.as_slice().into(), wildmatch::Mode::NO_MATCH_SLASH_LITERAL);
            pattern.matches_repo_relative_path(path, name_at, Some(is_folder), Case::Sensitive, mode)
        };
        let parse = || gix_ignore::parse(&link.file.text, false).map(|(pattern, ..)| pattern).collect();
        match link.patterns.get_or_init(parse).iter().rfind(matches) {
            Some(pattern) => !pattern.is_negative(),
            None => link.parent.ignores(path, is_folder),
        }
    }
}
