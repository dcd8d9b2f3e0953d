//! Reading a task file without waiting for ever.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileTypeExt,
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Mode, OFlags},
};

use super::MAX_BYTES;
use crate::{Error, Result};

/// How long a pipe may take to deliver a whole task.
pub(super) const PIPE_WAIT: Duration = Duration::from_secs(10);

/// Reads a file or a pipe, up to one byte more than the limit.
pub(super) fn read(path: &Path, wait: Duration) -> Result<Vec<u8>> {
    let fail = |cause: &str| Error::input(format!("{}: {cause}", path.display()));
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => fail("there is no such file")
            .hint("check the path; to run a command, write `terrarium run -- COMMAND`"),
        _ => fail(&format!("cannot read it: {error}")).hint("check the path and its permissions"),
    };
    let kind = fs::metadata(path).map_err(unreadable)?.file_type();
    if !kind.is_file() && !kind.is_fifo() {
        let what = if kind.is_dir() { "it is a folder" } else { "it is a device or a socket" };
        return Err(fail(what).hint("name a Markdown file, such as task.md"));
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file =
        File::from(rustix::fs::open(path, flags, Mode::empty()).map_err(|errno| unreadable(errno.into()))?);
    let deadline = Instant::now() + wait;
    let mut limited = (&file).take(MAX_BYTES as u64 + 1);
    let mut bytes = Vec::new();
    loop {
        match limited.read_to_end(&mut bytes) {
            Ok(_) if bytes.is_empty() && kind.is_fifo() => {
                return Err(fail("nothing was written to this pipe").hint("save the task in a file"));
            }
            Ok(_) => return Ok(bytes),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(unreadable(error)),
        }
        let left =
            deadline.checked_duration_since(Instant::now()).and_then(|left| Timespec::try_from(left).ok());
        let Some(left) = left else {
            return Err(
                fail(&format!("the pipe did not end within {wait:?}")).hint("save the task in a file")
            );
        };
        // Whatever ended the wait, the next read tells what to do.
        _ = poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&left));
    }
}
