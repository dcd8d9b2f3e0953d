//! A git revision, written out to a folder that is thrown away. No filter or hook of git's is run.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
};

use terrarium_receipt::{Entry, EntryKind, Tree, TreePath};

use crate::{Context, Error, Result, base::files, content::objects::Objects, host::snapshot::Repository};

const LONGEST_LINK: u64 = 4096;

/// The id of the commit that `revision` names.
pub(super) fn resolve(repository: &Repository, revision: &str) -> Result<String> {
    let name = format!("{revision}^{{commit}}");
    let id = repository.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &name]);
    let id = id.map(|id| String::from_utf8_lossy(id.trim_ascii()).into_owned());
    match id {
        Ok(id) if !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(id),
        Err(error) if error.kind == crate::ErrorKind::Host => Err(error),
        _ => Err(Error::input(format!("--base {revision}: {} has no such commit", repository.top.display()))
            .hint("a shallow clone may lack it: fetch it first")),
    }
}

/// Writes `commit` into `folder`, and the targets of its links into `objects`.
pub(super) fn write_out(
    repository: &Repository,
    commit: &str,
    folder: &Path,
    objects: &Objects,
) -> Result<Tree> {
    let mut writer = Writer { folder, objects, tree: Tree::default(), links: Vec::new() };
    writer.commit(repository, commit, b"")?;
    // Links come last, so that nothing is written through one.
    for (target, place) in writer.links {
        symlink(files::path(&target), &place).at("make", &place)?;
    }
    Ok(writer.tree)
}

struct Writer<'a> {
    folder: &'a Path,
    objects: &'a Objects,
    tree: Tree,
    links: Vec<(Vec<u8>, PathBuf)>,
}

impl Writer<'_> {
    fn commit(&mut self, repository: &Repository, commit: &str, prefix: &[u8]) -> Result<()> {
        let list = repository.ask(&["ls-tree", "-r", "-z", "--full-tree", commit])?;
        let mut git = repository.command();
        git.args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut git = git.spawn().cannot("run git")?;
        let written = git.stdin.take().zip(git.stdout.take()).map(|(mut asks, answers)| {
            let mut answers = BufReader::new(answers);
            let mut lines = list.split(|byte| *byte == 0).filter(|line| !line.is_empty());
            lines.try_for_each(|line| self.entry(repository, line, prefix, &mut asks, &mut answers))
        });
        git.wait().cannot("wait for git")?;
        written.unwrap_or_else(|| Err(Error::host("cannot talk to git")))
    }

    /// `line` is `MODE TYPE ID`, a tab, and the path.
    fn entry(
        &mut self,
        repository: &Repository,
        line: &[u8],
        prefix: &[u8],
        asks: &mut impl Write,
        answers: &mut impl BufRead,
    ) -> Result<()> {
        let odd = || Error::input(format!("--base: cannot read {} from git", String::from_utf8_lossy(line)));
        let (head, name) = line.split_at(memchr::memchr(b'\t', line).ok_or_else(odd)?);
        let (head, name) = (String::from_utf8_lossy(head), name.get(1..).unwrap_or_default());
        let [mode, _, id] = head.split(' ').collect::<Vec<_>>()[..] else { return Err(odd()) };
        let path = TreePath::new(files::join(prefix, name)).map_err(|_| odd())?;
        let kind = match mode {
            "160000" => {
                // A submodule that is not checked out has no files in a tree either.
                let top = repository.top.join(files::path(name));
                let inner = Repository::around(&top).filter(|inner| inner.top == top);
                return inner.map_or(Ok(()), |inner| self.commit(&inner, id, path.as_bytes()));
            }
            "120000" => EntryKind::Link,
            "100755" => EntryKind::Executable,
            _ => EntryKind::File,
        };
        let mut header = String::new();
        writeln!(asks, "{id}").and_then(|()| answers.read_line(&mut header)).cannot("talk to git")?;
        let size: u64 =
            header.split_whitespace().nth(2).and_then(|size| size.parse().ok()).ok_or_else(odd)?;
        let place = self.folder.join(files::path(path.as_bytes()));
        fs::create_dir_all(place.parent().unwrap_or(self.folder)).at("make", &place)?;
        let mut content = answers.by_ref().take(size);
        let digest = if kind != EntryKind::Link {
            let mut file = File::create_new(&place).at("write", &place)?;
            files::copy_hashing(&mut content, &mut file, size).at("write", &place)?
        } else if size <= LONGEST_LINK {
            let mut target = Vec::new();
            content.read_to_end(&mut target).cannot("talk to git")?;
            let digest = self.objects.put(&target)?;
            self.links.push((target, place));
            digest
        } else {
            return Err(odd());
        };
        answers.read_exact(&mut [0]).cannot("talk to git")?;
        self.tree.insert(&path, Entry { kind, digest }).map_err(|_| odd())
    }
}
