//! A `.git` with one commit of a tree, for a workspace that may not see the user's history, or is on another host.

use std::{
    fs,
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
};

use terrarium_receipt::{EntryKind, Tree};

use crate::{Context, Error, Result, base::log::OrLog, content::objects::Objects};

pub(super) const BRANCH: &str = "refs/heads/main";
const AS_THEY_ARE: &str = "* -text -filter -ident !working-tree-encoding\n";

/// git is fed from the store and has no working tree, so nothing that a child wrote can steer it.
pub(crate) fn write_fresh_git(git_dir: &Path, tree: &Tree, objects: &Objects) -> Result<()> {
    let run = |arguments: &[&str]| finish(git(git_dir, arguments).status().cannot("run git")?.success());
    run(&["init", "--quiet", "--bare", "--template="])?;
    run(&["symbolic-ref", "HEAD", BRANCH])?;

    let mut import =
        git(git_dir, &["fast-import", "--quiet"]).stdin(Stdio::piped()).spawn().cannot("run git")?;
    let written =
        import.stdin.take().map_or(Ok(()), |pipe| write_commit(BufWriter::new(pipe), tree, objects));
    let status = import.wait().cannot("wait for git")?;
    written?;
    finish(status.success())?;

    run(&["read-tree", "HEAD"])?;
    // The commit has the files as they are checked out, so git must restore them byte for byte.
    let info = git_dir.join("info");
    fs::create_dir_all(&info)
        .and_then(|()| fs::write(info.join("attributes"), AS_THEY_ARE))
        .at("write in", &info)?;
    run(&["config", "core.bare", "false"])
}

/// Has the index of the `.git` in `root` note the files' stamps, without which git's plumbing calls them all changed.
///
/// Both have just been written from the store, and no program has run there since.
pub(crate) fn refresh_index(root: &Path) {
    let mut git = git(&root.join(".git"), &["-C"]);
    // The only filter that its config can have is not run on the host.
    git.arg(root).args(
        ["process=", "clean=", "required=false"]
            .iter()
            .flat_map(|it| ["-c".to_owned(), format!("filter.lfs.{it}")]),
    );
    git.args(["--work-tree", ".", "update-index", "-q", "--refresh"]);
    git.status().or_log("refresh a workspace's index");
}

/// It starts in `/`, since a relative entry of `PATH` could lead to a child's file from anywhere else.
fn git(git_dir: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
    git.current_dir("/").arg("--git-dir").arg(git_dir).args([
        "-c",
        "core.protectNTFS=false",
        "-c",
        "core.fsync=none",
        "-c",
        "core.compression=1",
    ]);
    git.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    git
}

fn finish(succeeded: bool) -> Result<()> {
    if succeeded {
        Ok(())
    } else {
        Err(Error::host("git could not make a repository with one commit of the tree"))
    }
}

fn write_commit(mut out: impl Write, tree: &Tree, objects: &Objects) -> Result<()> {
    const WRITING: &str = "give git the tree";
    let message = "The project as the run found it\n";
    // This is the start of 2000. Builds take their files' date from the commit, and a zip file has none before 1980.
    write!(out, "commit {BRANCH}\ncommitter terrarium <> 946684800 +0000\ndata {}\n{message}", message.len())
        .cannot(WRITING)?;
    for change in Tree::default().diff(tree).iter() {
        let Some(entry) = change.after else { continue };
        let mode = match entry.kind {
            EntryKind::File => "100644",
            EntryKind::Executable => "100755",
            EntryKind::Link => "120000",
        };
        let path: String = change.path.as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
        let size = objects.size(entry.digest).unwrap_or_default();
        write!(out, "M {mode} inline \"{path}\"\ndata {size}\n").cannot(WRITING)?;
        objects.copy_to(entry.digest, &mut out)?;
    }
    out.flush().cannot(WRITING)
}
