//! The `.git` that a workspace gets: the user's history, and none of their hooks or credentials.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::Repository;
use crate::base::files;

/// Where the `namespaces` tier shows the git objects whose own path the workspace hides.
const SHOWN_AT: &str = "/run/terrarium/git-objects";
/// git takes a copied file for changed unless it looks only at its size and mtime.
const CONFIG: &str = "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n\
                      [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";
/// Settings that say how the repository's files are to be read.
const FORMAT_KEYS: [(&str, &str); 6] = [
    ("core", "repositoryformatversion"),
    ("core", "filemode"),
    ("core", "autocrlf"),
    ("core", "sparsecheckout"),
    ("extensions", "objectformat"),
    ("extensions", "refstorage"),
];

/// A repository's HEAD, refs and index, as they were at the snapshot.
#[derive(Clone, Debug)]
pub(crate) struct PrivateGit {
    files: Vec<(PathBuf, Vec<u8>)>,
    /// git doubts the entries that are as new as the index. A later date would make it believe them.
    index_date: Option<SystemTime>,
    /// The user's objects, which the workspace borrows read-only.
    pub(crate) objects: PathBuf,
    /// The folders from which those borrow in turn.
    pub(crate) alternates: Vec<PathBuf>,
    pub(crate) commit: Option<String>,
}

impl PrivateGit {
    pub(super) fn capture(repository: &Repository) -> Option<Self> {
        let Repository { git_dir, common_dir, .. } = repository;
        let objects = common_dir.join("objects");
        let head = fs::read(git_dir.join("HEAD")).ok()?;
        let refs = refs(common_dir);
        let commit = match head.trim_ascii().strip_prefix(b"ref: ") {
            Some(name) => refs.get(name).cloned(),
            None => Some(head.trim_ascii().to_vec()),
        };
        let packed = refs.iter().flat_map(|(name, id)| [&id[..], b" ", name, b"\n"].concat()).collect();
        let config = config(&fs::read_to_string(common_dir.join("config")).unwrap_or_default());
        let index_date = fs::metadata(git_dir.join("index")).and_then(|index| index.modified()).ok();
        let mut wanted = vec![(git_dir, PathBuf::from("index")), (common_dir, PathBuf::from("shallow"))];
        let listed =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.file_name());
        let shared = listed(git_dir).filter(|name| name.as_encoded_bytes().starts_with(b"sharedindex."));
        wanted.extend(shared.map(|name| (git_dir, name.into())));
        wanted.extend(
            listed(&common_dir.join("reftable")).map(|name| (common_dir, Path::new("reftable").join(name))),
        );
        let mut files: Vec<_> = wanted
            .into_iter()
            .filter_map(|(from, name)| Some((name.clone(), fs::read(from.join(name)).ok()?)))
            .collect();
        files.extend([
            ("HEAD".into(), head),
            ("packed-refs".into(), packed),
            ("config".into(), config.into_bytes()),
        ]);
        // git's template for this file is all comments.
        let has_rules =
            |text: &Vec<u8>| text.split(|b| *b == b'\n').any(|l| !l.is_empty() && !l.starts_with(b"#"));
        files.extend(
            fs::read(common_dir.join("info/exclude"))
                .ok()
                .filter(has_rules)
                .map(|t| ("info/exclude".into(), t)),
        );
        let commit = commit.filter(|id| is_object_id(id)).and_then(|id| String::from_utf8(id).ok());
        Some(Self { files, index_date, alternates: alternates(&objects), objects, commit })
    }

    /// Each folder of objects that a workspace borrows: where its program sees it, and where it is.
    ///
    /// A workspace that is mounted over `hidden` has nothing mounted inside it, as a child could
    /// leave a link on the way to the mount point, and lead it out onto the host.
    pub(crate) fn borrowed(&self, hidden: Option<&Path>) -> Vec<(PathBuf, PathBuf)> {
        let folders = std::iter::once(&self.objects).chain(&self.alternates).enumerate();
        let place = |(number, folder): (usize, &PathBuf)| match hidden {
            Some(source) if number == 0 || folder.starts_with(source) => {
                (format!("{SHOWN_AT}-{number}").into(), folder.clone())
            }
            _ => (folder.clone(), folder.clone()),
        };
        folders.map(place).collect()
    }

    /// Makes `git_dir`, for a program that sees the user's objects as [`borrowed`](Self::borrowed) says.
    pub(crate) fn write(&self, git_dir: &Path, hidden: Option<&Path>) -> io::Result<()> {
        for folder in ["", "refs", "objects", "objects/info"] {
            fs::create_dir(git_dir.join(folder))?;
        }
        let borrowed = self.borrowed(hidden);
        let lines = borrowed.iter().flat_map(|(seen, _)| [files::bytes(seen), b"\n"].concat());
        fs::write(git_dir.join("objects/info/alternates"), lines.collect::<Vec<_>>())?;
        for (name, content) in &self.files {
            if let Some(folder) = name.parent().filter(|folder| !folder.as_os_str().is_empty()) {
                fs::create_dir_all(git_dir.join(folder))?;
            }
            fs::write(git_dir.join(name), content)?;
            if let Some(date) = self.index_date
                && name == Path::new("index")
            {
                fs::File::open(git_dir.join(name))?.set_modified(date)?;
            }
        }
        Ok(())
    }
}

fn is_object_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

/// Every ref but the stash, which may hold files that were never meant for a commit.
fn refs(common_dir: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let packed = fs::read(common_dir.join("packed-refs")).unwrap_or_default();
    let pairs = packed.split(|byte| *byte == b'\n').filter_map(|line| {
        let (id, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
        Some((name[1..].to_vec(), id.to_vec()))
    });
    let mut refs: BTreeMap<_, _> = pairs.collect();
    let mut folders = vec![PathBuf::from("refs")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(common_dir.join(&folder)).into_iter().flatten().flatten() {
            let name = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(name);
            } else if let Ok(id) = fs::read(entry.path()) {
                refs.insert(files::bytes(&name).to_vec(), id.trim_ascii().to_vec());
            }
        }
    }
    refs.retain(|name, id| is_object_id(id) && name != b"refs/stash" && !name.ends_with(b".lock"));
    refs
}

fn config(users: &str) -> String {
    let setting = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let (section, key) = FORMAT_KEYS.iter().find(|(_, known)| key.trim().eq_ignore_ascii_case(known))?;
        let value = value.trim();
        value.chars().all(|c| c.is_ascii_alphanumeric()).then(|| format!("[{section}]\n\t{key} = {value}\n"))
    };
    users.lines().filter_map(setting).fold(CONFIG.to_owned(), |config, setting| config + &setting)
}

fn alternates(objects: &Path) -> Vec<PathBuf> {
    /// git follows them no deeper.
    const MOST: usize = 6;
    let mut found = vec![objects.to_owned()];
    for at in 0..MOST {
        let Some(folder) = found.get(at).cloned() else { break };
        let list = fs::read_to_string(folder.join("info/alternates")).unwrap_or_default();
        let named = list.lines().filter_map(|line| folder.join(line).canonicalize().ok());
        found.extend(named.filter(|path| path.ends_with("objects") && path.join("pack").is_dir()));
    }
    found.split_off(1)
}
