//! Git LFS. A commit has a pointer in place of each such file, and the pointer has the content's SHA-256.

use std::{
    fs::File,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use terrarium_receipt::Digest;

use super::Repository;
use crate::{Result, content::objects::Objects};

pub(super) const FILTER: &str = "lfs";
/// Where a repository keeps the content, below its git folder.
pub(crate) const CONTENT_FOLDER: &str = "lfs/objects";
pub(super) const FIRST_LINE: &str = "version https://git-lfs.github.com/spec/v1\n";
const LARGEST_POINTER: u64 = 1024;

/// The digest of the content that the object `pointer` stands for, if that is a pointer and nothing more.
pub(super) fn content_of(pointer: Digest, objects: &Objects) -> Option<Digest> {
    if objects.size(pointer)? > LARGEST_POINTER {
        return None;
    }
    let text = String::from_utf8(objects.read(pointer).ok()?).ok()?;
    let (digest, size) = text.strip_prefix(FIRST_LINE)?.strip_prefix("oid sha256:")?.split_once("\nsize ")?;
    // With a size of 0, git-lfs checks out an empty file whatever the digest is.
    size.strip_suffix('\n')?.parse::<NonZeroU64>().ok()?;
    digest.parse().ok()
}

/// The files that may have the `content` of the pointer at `path`: the one that is checked out, and git's copy.
pub(super) fn places(repository: &Repository, path: &Path, content: Digest) -> [PathBuf; 2] {
    let name = content.to_string();
    let copy = repository.common_dir.join(CONTENT_FOLDER).join(&name[..2]).join(&name[2..4]).join(&name);
    [copy, repository.top.join(path)]
}

/// Puts `content` into `objects` from one of `places`, and says whether it is there now.
pub(super) fn load(content: Digest, places: &[PathBuf], objects: &Objects) -> Result<bool> {
    for place in places {
        if objects.has(content) {
            break;
        }
        let Some(size) = place.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len()) else {
            continue;
        };
        if let Ok(mut file) = File::open(place) {
            objects.put_file(&mut file, size, place)?;
        }
    }
    Ok(objects.has(content))
}
