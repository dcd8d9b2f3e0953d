//! What git tracks and excludes in the user's repository.

use std::{
    ffi::OsString,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_policies::Host;
use terrarium_receipt::Digest;

use super::ignores::{LARGEST_IGNORE_FILE, RuleFile};
use crate::{
    Context, Result,
    base::files::{self, Stamp},
    content::index,
    host::git::Repository,
};

/// claude makes whole copies of the repository here, and does not tell git to ignore them.
const AGENTS_WORKTREES: &[u8] = b"**/.claude/worktrees/\n";

impl Repository {
    /// The files that git reads its config from, whether or not they exist.
    pub(super) fn config_files(&self, host: &Host) -> [PathBuf; 5] {
        let home = host.home.clone().unwrap_or_default();
        [
            self.common_dir.join("config"),
            host.var("GIT_CONFIG_GLOBAL").map_or(home.join(".gitconfig"), PathBuf::from),
            users_folder(host).join("config"),
            self.git_dir.join("config.worktree"),
            host.var("GIT_CONFIG_SYSTEM").map_or("/etc/gitconfig".into(), PathBuf::from),
        ]
    }

    /// The file in `cache` for git's answers of one `kind` about this repository.
    pub(super) fn cache_file(&self, cache: &Path, kind: &str) -> PathBuf {
        cache.join(format!("{kind}-{}", Digest::of(files::bytes(&self.top)).short()))
    }

    /// What git tracks and excludes. git is asked again only when its index or config has changed.
    pub(super) fn facts(&self, host: &Host, cache: Option<&Path>) -> Result<Facts> {
        let configs = self.config_files(host);
        let unwatched = configs.iter().any(|config| has_include(config));
        let ask_excludes = || -> Result<OsString> {
            let path = self.ask(&["config", "--path", "--default", "", "--get", "core.excludesFile"])?;
            Ok(files::path(path.trim_ascii_end()).into())
        };
        let [local, global, xdg, worktree, system] = configs;
        let stamps =
            [self.git_dir.join("index"), local, global, xdg, worktree, system].map(|path| stamp_of(&path));
        let cache = cache.map(|folder| self.cache_file(folder, "git"));
        let answers =
            match cache.as_deref().and_then(index::load::<Answers>).filter(|old| old.stamps == stamps) {
                Some(answers) if unwatched => Answers { excludes: ask_excludes()?, ..answers },
                Some(answers) => answers,
                None => {
                    let excludes = ask_excludes()?;
                    let answers = Answers { stamps, excludes, tracked: self.ask(&["ls-files", "-z"])? };
                    cache.inspect(|cache| index::save(cache, &answers));
                    answers
                }
            };
        let excludes = if answers.excludes.is_empty() {
            users_folder(host).join("ignore")
        } else {
            self.top.join(&answers.excludes)
        };
        let mut rules = vec![AGENTS_WORKTREES.to_vec()];
        for file in [excludes, self.common_dir.join("info/exclude")] {
            rules.extend(
                files::if_readable(files::read_bounded(&file, LARGEST_IGNORE_FILE)).at("read", &file)?,
            );
        }
        let rules = rules.into_iter().map(|text| RuleFile { way_down: Vec::new(), text }).collect();
        Ok(Facts { tracked: Tracked::new(answers.tracked), rules })
    }
}

/// The folder of the user's own settings for git.
pub(super) fn users_folder(host: &Host) -> PathBuf {
    let usual = || host.home.clone().unwrap_or_default().join(".config");
    host.var("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map_or_else(usual, PathBuf::from).join("git")
}

/// A file that is missing has the default stamp.
pub(super) fn stamp_of(path: &Path) -> Stamp {
    rustix::fs::stat(path).map(|stat| Stamp::of(&stat)).unwrap_or_default()
}

/// Whether a config file may draw on others, whose stamps are not watched.
pub(super) fn has_include(config: &Path) -> bool {
    let text = files::read_bounded(config, LARGEST_IGNORE_FILE).unwrap_or_default();
    memchr::memmem::find(&text.to_ascii_lowercase(), b"[include").is_some()
}

#[derive(Serialize, Deserialize)]
struct Answers {
    stamps: [Stamp; 6],
    excludes: OsString,
    #[serde(with = "serde_bytes")]
    tracked: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Facts {
    pub(super) tracked: Tracked,
    /// The user's and the repository's excludes.
    pub(super) rules: Vec<RuleFile>,
}

/// The paths in git's index, which keeps them in byte order.
#[derive(Default)]
pub(super) struct Tracked {
    list: Vec<u8>,
    paths: Vec<Range<usize>>,
}

impl Tracked {
    fn new(list: Vec<u8>) -> Self {
        let mut start = 0;
        let paths =
            memchr::memchr_iter(0, &list).map(|end| std::mem::replace(&mut start, end + 1)..end).collect();
        Self { list, paths }
    }

    pub(super) fn count(&self) -> u64 {
        self.paths.len() as u64
    }

    /// Whether git tracks `path` or, if that is a folder now, anything below it.
    pub(super) fn holds(&self, path: &[u8], is_folder: bool) -> bool {
        let first_from = |wanted: &[u8]| {
            let at = self.paths.partition_point(|range| &self.list[range.clone()] < wanted);
            self.paths.get(at).map(|range| &self.list[range.clone()])
        };
        let below = [path, b"/"].concat();
        first_from(path) == Some(path)
            || (is_folder && first_from(&below).is_some_and(|found| found.starts_with(&below)))
    }
}
