//! Reading files and paths that someone else made.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use terrarium_receipt::text::decode;

const MAX_BYTES: usize = 1 << 20;

/// Reads a regular file of at most 1 MiB, and never waits on a FIFO or a device.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = read_start(path, MAX_BYTES + 1)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// Reads up to `most` bytes from the start of a regular file, and never waits on a FIFO or a device.
pub(crate) fn read_start(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(most as u64) as usize + 1);
    file.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of a file that [`read`] accepts.
pub(crate) fn text(path: &Path) -> Option<String> {
    Some(decode(&read(path).ok()?).ok()?.into_owned())
}

/// Takes `.` and `..` out of an absolute path, without looking at the disk.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(component);
        }
    }
    tidy
}

/// Where an absolute path leads, also when its last parts do not exist yet.
pub(crate) fn destination(path: &Path) -> PathBuf {
    let real = |known: &Path| {
        let mut real = known.canonicalize().ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    };
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned())
}
