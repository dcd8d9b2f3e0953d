//! A store on a network file system belongs to the first host that uses it.
//!
//! Neither SQLite's write-ahead log nor a lock on a folder works between hosts. A second host would damage the
//! database, and take the first one's live runs for dead.

use std::{fs, io::Write, path::Path};

use crate::{Context, Error, Result, base::files};

/// This holds the host's name.
pub(super) const FILE: &str = "host";
/// What `statfs` calls NFS, SMB, CIFS, SMB2, AFS, kAFS, Ceph, Lustre, GPFS, 9P and FUSE.
const SHARED_FILE_SYSTEMS: [u32; 11] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x5346_414f,
    0x6b41_4653,
    0x00c3_6400,
    0x0bd0_0bd0,
    0x4750_4653,
    0x0102_1997,
    0x6573_5546,
];

pub(super) fn require(root: &Path) -> Result<()> {
    let kind = rustix::fs::statfs(root).at("open the store at", root)?.f_type as u32;
    if !SHARED_FILE_SYSTEMS.contains(&kind) {
        return Ok(());
    }
    claim(root, &rustix::system::uname().nodename().to_string_lossy())
}

fn claim(root: &Path, this_host: &str) -> Result<()> {
    let path = root.join(FILE);
    if !path.exists() {
        let mut draft =
            tempfile::Builder::new().prefix(super::DATABASE).tempfile_in(root).at("write in", root)?;
        draft.write_all(this_host.as_bytes()).and_then(|()| draft.as_file().sync_all()).at("write", &path)?;
        // Of two hosts that race, one makes the link.
        if let Err(error) = fs::hard_link(draft.path(), &path)
            && !path.exists()
        {
            return Err(error).at("write", &path);
        }
    }
    let owner = files::read_bounded(&path, 1 << 10).at("read", &path)?;
    let owner = String::from_utf8_lossy(owner.trim_ascii());
    if owner == this_host {
        return Ok(());
    }
    Err(Error::host(format!(
        "the store {} is on a network file system and belongs to the host {owner}; two hosts cannot share one",
        root.display()
    ))
    .hint(format!(
        "set TERRARIUM_HOME to a folder on a local disk; or, if {owner} will not use it again, delete {}",
        path.display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_host_may_use_it_until_the_file_is_deleted() {
        let root = tempfile::tempdir().unwrap();
        claim(root.path(), "first").unwrap();
        claim(root.path(), "first").unwrap();
        assert!(claim(root.path(), "second").unwrap_err().message.contains("belongs to the host first"));
        fs::remove_file(root.path().join(FILE)).unwrap();
        claim(root.path(), "second").unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
