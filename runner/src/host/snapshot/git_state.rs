//! A repository's HEAD, refs and settings, as git gives them. git is asked again only when its files have changed.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_policies::Host;

use super::git::{has_include, stamp_of};
use crate::{
    Result,
    base::files::{self, Stamp},
    content::index::{self, Fence},
    host::git::{Repository, Settings, is_object_id},
};

/// git takes a copied file for changed unless it looks only at its size and mtime.
const CONFIG: &str = "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n\
                      [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";
/// Settings that say how the repository's files are to be read.
const FORMAT_KEYS: [(&str, &str); 7] = [
    ("core", "repositoryformatversion"),
    ("core", "filemode"),
    ("core", "autocrlf"),
    ("core", "eol"),
    ("core", "sparsecheckout"),
    ("core", "sparsecheckoutcone"),
    ("extensions", "objectformat"),
];
/// The user's own commands are not copied. Where a sandbox has no git-lfs, git writes and reads pointers.
const LFS_CONFIG: &str = r#"[filter "lfs"]
	clean = "if command -v git-lfs >/dev/null; then git-lfs clean -- %f; else cat; fi"
	smudge = "if command -v git-lfs >/dev/null; then git-lfs smudge -- %f; else cat; fi"
[lfs]
	skipdownloaderrors = true
"#;

/// What a private `.git` is made from. The refs are in git's plain format, whichever the user's repository has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct GitState {
    /// The path in a `.git`, and the content, of each file.
    pub(super) files: Vec<(Vec<u8>, Vec<u8>)>,
    pub(super) commit: Option<String>,
    /// The user's `core.attributesFile`.
    pub(super) attributes_file: Option<String>,
    pub(super) has_lfs: bool,
    pub(super) is_partial: bool,
    /// Whether git pays no heed to executable bits in this checkout.
    pub(super) ignores_modes: bool,
}

#[derive(Serialize, Deserialize)]
struct Cached {
    stamps: Vec<Stamp>,
    state: GitState,
}

impl GitState {
    pub(super) fn of(repository: &Repository, host: &Host, cache: &Path) -> Result<Self> {
        let configs = repository.config_files(host);
        if configs.iter().any(|config| has_include(config)) {
            return Self::ask(repository);
        }
        let fence = Fence::now();
        let stamps = stamps(repository, configs);
        let cache = repository.cache_file(cache, "refs");
        if let Some(cached) = index::load::<Cached>(&cache).filter(|cached| cached.stamps == stamps) {
            return Ok(cached.state);
        }
        let state = Self::ask(repository)?;
        if stamps.iter().all(|stamp| fence.is_after(stamp)) {
            index::save(&cache, &Cached { stamps, state: state.clone() });
        }
        Ok(state)
    }

    fn ask(repository: &Repository) -> Result<Self> {
        let settings = repository.settings()?;
        let mut state = Self {
            attributes_file: settings.get("core.attributesfile").map(str::to_owned),
            has_lfs: settings.has_filter("lfs"),
            is_partial: settings.promisor().is_some(),
            ignores_modes: settings.is_off("core.filemode"),
            ..Self::default()
        };
        let branch = repository.ask(&["symbolic-ref", "--quiet", "HEAD"]).ok();
        let branch = branch.as_ref().map(|name| name.trim_ascii());
        let mut packed = Vec::new();
        let listed = repository.ask(&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"])?;
        for line in listed.split(|byte| *byte == b'\n') {
            let [id, name, target] = line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            // The stash may hold files that were never meant for a commit.
            if name == b"refs/stash" || !is_object_id(id) {
                continue;
            }
            if Some(name) == branch {
                state.commit = Some(String::from_utf8_lossy(id).into_owned());
            }
            if target.is_empty() {
                packed.extend([id, b" ", name, b"\n"].concat());
            } else {
                state.files.push((name.to_vec(), [b"ref: ", target, b"\n"].concat()));
            }
        }
        let head = match branch {
            Some(branch) => [b"ref: ", branch, b"\n"].concat(),
            None => format!("{}\n", state.commit.insert(repository.head()?)).into_bytes(),
        };
        let config = config(&settings).into_bytes();
        let own = [("HEAD", head), ("packed-refs", packed), ("config", config)];
        state.files.extend(own.map(|(name, content)| (name.into(), content)));
        Ok(state)
    }
}

/// The stamps of all the files in which git keeps refs, in either of its formats, and of `configs`.
fn stamps(repository: &Repository, configs: [PathBuf; 5]) -> Vec<Stamp> {
    let mut stamps: Vec<Stamp> = configs.iter().map(|config| stamp_of(config)).collect();
    let mut folders = vec![&repository.git_dir, &repository.common_dir];
    folders.dedup();
    for folder in folders {
        for name in ["HEAD", "packed-refs", "refs", "reftable"] {
            files::visit(&folder.join(name), &mut |stat| stamps.push(Stamp::of(stat)));
        }
    }
    stamps
}

fn config(settings: &Settings) -> String {
    let mut config = CONFIG.to_owned();
    for (section, key) in FORMAT_KEYS {
        let value = settings.get(&format!("{section}.{key}"));
        if let Some(value) = value.filter(|value| value.chars().all(|c| c.is_ascii_alphanumeric())) {
            let _ = write!(config, "[{section}]\n\t{key} = {value}\n");
        }
    }
    // A submodule's address may hold a password, and is in `.gitmodules` without one.
    for name in settings.sections("submodule") {
        if !settings.is_off(&format!("submodule.{name}.active")) {
            let name = name.replace('\\', "\\\\").replace('"', "\\\"");
            let _ = write!(config, "[submodule \"{name}\"]\n\tactive = true\n");
        }
    }
    if settings.has_filter("lfs") {
        config.push_str(LFS_CONFIG);
    }
    config
}
