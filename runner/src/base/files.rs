//! File-system work on trees that a child may have left: by descriptor, and never through a link.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, OpenOptionsExt},
        },
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, Stat, chmodat, openat, renameat, statat, unlinkat},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, Hasher, RunId, TreePath};

use super::waiting;

/// Below this depth, folders are moved up to be deleted, so that no stack or descriptor table fills.
const DEEPEST: usize = 160;

/// A few hex digits that nobody can guess, to name a new file with.
pub(crate) fn random_name() -> String {
    Digest::of(RunId::mint().to_string()).short()
}

/// What `stat` says of a file that changes whenever its content does. No program can set a ctime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) inode: u64,
    pub(crate) size: u64,
    /// In nanoseconds since 1970, as is `ctime`.
    pub(crate) mtime: i128,
    pub(crate) ctime: i128,
}

impl Stamp {
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            size: stat.st_size as u64,
            mtime: i128::from(stat.st_mtime) * 1_000_000_000 + i128::from(stat.st_mtime_nsec),
            ctime: i128::from(stat.st_ctime) * 1_000_000_000 + i128::from(stat.st_ctime_nsec),
        }
    }
}

/// The time by the clock that stamps files. Whatever changes from now on has a ctime no older.
pub(crate) fn now() -> i128 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec)
}

/// Waits, for at most one tick of that clock, until all that has been written so far has an older ctime than [`now`].
pub(crate) fn let_the_clock_tick() {
    let exact = jiff::Timestamp::now().as_nanosecond();
    // A clock that has been set back is not waited for.
    for _ in (0..40).take_while(|_| now() <= exact) {
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
}

/// Waits until no file that is written can be dated before `time`, which is less than a second away.
pub(crate) fn wait_until(time: i128) {
    // A clock that has been set back is not waited for.
    for _ in (0..1000).take_while(|_| now() < time) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// It differs after a reboot, which may have followed a loss of power.
pub(crate) fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The bytes of disk that this name accounts for.
pub(crate) fn disk_use(stat: &Stat) -> u64 {
    #[allow(clippy::unnecessary_cast, reason = "its type differs between architectures")]
    let names = if kind(stat).is_dir() { 1 } else { (stat.st_nlink as u64).max(1) };
    stat.st_blocks as u64 * 512 / names
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The place of `path` in the canonical folder `root`, if it is inside. Its last name is not followed.
pub(crate) fn place_in(root: &Path, path: &Path) -> Option<TreePath> {
    let real = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
    TreePath::new(bytes(real.strip_prefix(root).ok()?)).ok()
}

/// `name` inside `folder`, where the root is the empty path.
pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// Whether the absolute `path` exists, and no link lies on the way to it or at its end.
pub(crate) fn is_reached_without_links(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

pub(crate) fn lstat(folder: impl AsFd, name: &[u8]) -> rustix::io::Result<Stat> {
    statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
}

pub(crate) fn open_folder(parent: impl AsFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// Opens a file to read. It does not wait if a FIFO has taken the file's place.
pub(crate) fn open_file(folder: impl AsFd, name: &[u8]) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    openat(folder, name, flags, Mode::empty()).map(File::from)
}

/// The names in a folder that was just opened, in byte order.
pub(crate) fn names(folder: impl AsFd) -> rustix::io::Result<Vec<Box<[u8]>>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let mut entries = RawDir::new(folder, buffer.spare_capacity_mut());
    let mut names = Vec::<Box<[u8]>>::new();
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(name.into()),
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Shows `each` everything that can be seen at and below `root`.
pub(crate) fn visit(root: &Path, each: &mut impl FnMut(&Stat)) {
    fn below(parent: BorrowedFd<'_>, name: &[u8], depth: usize, each: &mut impl FnMut(&Stat)) {
        let Ok(stat) = lstat(parent, name) else { return };
        each(&stat);
        if kind(&stat).is_dir()
            && depth < DEEPEST
            && let Ok(folder) = open_folder(parent, name)
        {
            for name in names(&folder).unwrap_or_default() {
                below(folder.as_fd(), &name, depth + 1, each);
            }
        }
    }
    below(CWD, bytes(root), 0, each);
}

/// Deletes whatever is at `path`, however deep it is and whatever its modes are.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    remove_at(CWD, bytes(path))
}

/// As [`remove`], for a name in an open folder.
pub(crate) fn remove_at(parent: impl AsFd, name: &[u8]) -> io::Result<()> {
    match unlinkat(&parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(error) => return Err(error.into()),
    }
    while unlinkat(&parent, name, AtFlags::REMOVEDIR).is_err_and(|error| error != Errno::NOENT) {
        let top = open_to_empty(parent.as_fd(), name)?;
        if !empty(top.as_fd(), top.as_fd(), 0)? {
            return Ok(unlinkat(&parent, name, AtFlags::REMOVEDIR)?);
        }
    }
    Ok(())
}

fn open_to_empty(parent: BorrowedFd<'_>, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    if lstat(parent, name).is_ok_and(|stat| kind(&stat).is_dir() && stat.st_mode & 0o700 != 0o700) {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    open_folder(parent, name)
}

/// Empties `folder`, and says whether it held anything. What is too deep is moved into `top`.
fn empty(top: BorrowedFd<'_>, folder: BorrowedFd<'_>, depth: usize) -> rustix::io::Result<bool> {
    let names = names(folder)?;
    for name in &names {
        match unlinkat(folder, &**name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                let inner = open_to_empty(folder, name)?;
                if depth < DEEPEST {
                    empty(top, inner.as_fd(), depth + 1)?;
                    unlinkat(folder, &**name, AtFlags::REMOVEDIR)?;
                } else {
                    renameat(folder, &**name, top, format!(".deep-{}", terrarium_receipt::RunId::mint()))?;
                }
            }
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(!names.is_empty())
}

/// Makes a folder, and its parents, that only the user can enter.
pub fn make_private(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a private folder that is removed when it is dropped.
pub(crate) fn scratch() -> crate::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let made = tempfile::Builder::new()
        .prefix("terrarium-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir();
    crate::Context::cannot(made, "make a temporary folder")
}

/// Opens a folder in order to lock it. If it is not there, it is [made](make_private).
pub fn open_private(path: &Path) -> io::Result<File> {
    make_private(path).and_then(|()| File::open(path))
}

/// Waits for the only lock on a folder, which lasts while the file is open. `holder` says who may have it now.
pub(crate) fn lock(folder: &Path, holder: &str) -> io::Result<File> {
    File::open(folder).and_then(|file| waiting::lock(&file, holder).map(|()| file))
}

/// As [`lock`], for a lock that others may share.
pub(crate) fn lock_shared(folder: &Path, holder: &str) -> io::Result<File> {
    File::open(folder).and_then(|file| waiting::lock_shared(&file, holder).map(|()| file))
}

/// Gives `None` for a file that is not there. Any other error says nothing of whether it is.
pub(crate) fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether a call failed for a reason that has nothing to do with its file, and may pass.
pub(crate) fn is_the_hosts_fault(errno: Errno) -> bool {
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::IO].contains(&errno)
}

/// Gives `None` for a file that is not there, is closed to the user, or is no plain file.
pub(crate) fn if_readable<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if Errno::from_io_error(&error).is_some_and(is_the_hosts_fault) => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

/// Reads at most `limit` bytes and one more, so that the caller can tell that there are too many.
///
/// A FIFO with no writer reads as empty.
pub fn read_bounded(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    rustix::io::ioctl_fionbio(&file, false)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Copies `from`, which has about `size` bytes, to `to`, and gives the digest of what was copied.
pub(crate) fn copy_hashing(from: &mut impl Read, to: &mut impl Write, size: u64) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    let mut reader = io::BufReader::with_capacity(size.clamp(1 << 10, 256 << 10) as usize, from);
    loop {
        let chunk = match io::BufRead::fill_buf(&mut reader) {
            Ok([]) => return Ok(hasher.finish()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        hasher.update(chunk);
        to.write_all(chunk)?;
        let length = chunk.len();
        io::BufRead::consume(&mut reader, length);
    }
}

/// How sure [`replace`] makes of what it writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It survives the death of the process.
    Process,
    /// It survives a loss of power.
    Power,
}

/// Gives `path` new content in one step: a reader sees the old or the new, never a part.
pub fn replace(path: &Path, content: &[u8], mode: u32, durability: Durability) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut temp =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(mode)).tempfile_in(folder)?;
    temp.write_all(content)?;
    if durability == Durability::Power {
        temp.as_file().sync_data()?;
    }
    temp.persist(path)?;
    if durability == Durability::Power { File::open(folder)?.sync_all() } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::mkdirat;

    use super::*;

    #[test]
    fn a_very_deep_tree_with_closed_folders_is_removed_and_its_links_are_not_followed() {
        let scratch = tempfile::tempdir().unwrap();
        let (tree, outside) = (scratch.path().join("tree"), scratch.path().join("outside"));
        fs::create_dir_all(outside.join("kept")).unwrap();
        fs::create_dir(&tree).unwrap();
        symlink(&outside, tree.join("link")).unwrap();
        let mut folder = open_folder(CWD, bytes(&tree)).unwrap();
        for _ in 0..3000 {
            mkdirat(&folder, "d", Mode::RWXU).unwrap();
            let inner = open_folder(&folder, b"d").unwrap();
            rustix::fs::fchmod(&folder, Mode::empty()).unwrap();
            folder = inner;
        }
        remove(&tree).unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
