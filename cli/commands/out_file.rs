//! The `--out` file. It replaces only a receipt, and an old pass never outlives a new run's start.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use terrarium_controller::gate::Guard;
use terrarium_policies::Host;
use terrarium_receipt::{MAX_RECEIPT_BYTES, VerifiedReceipt, is_receipt, text::decode};
use terrarium_runner::{
    Context, Error, Result,
    files::{self, Durability},
    store::Store,
};

use crate::output::{self, Paint, text};

pub(crate) enum OutFile {
    Stdout,
    Nowhere,
    File(PathBuf),
}

impl OutFile {
    /// Checks that a receipt can be written to `path`.
    pub(crate) fn check(path: &Path, json: bool) -> Result<Self> {
        let refuse = |why: &str| Error::input(format!("--out {}: {why}", path.display()));
        match path.to_str() {
            Some("-") if json => {
                return Err(refuse("it and --json would both print to stdout").hint("use one of them"));
            }
            Some("-") => return Ok(Self::Stdout),
            Some("/dev/null") => return Ok(Self::Nowhere),
            _ => {}
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if !folder.is_dir()
            || file_name(path).is_none()
            || rustix::fs::access(folder, Access::WRITE_OK).is_err()
        {
            return Err(refuse("it is not a file in a folder that you can write")
                .hint("name another file with --out"));
        }
        let holds_receipt = || match files::read_bounded(path, MAX_RECEIPT_BYTES) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Ok(false),
            read => read.map(|bytes| is_receipt(&bytes)).at("read", path),
        };
        match path.symlink_metadata() {
            Ok(there) if !there.is_file() || (there.len() > 0 && !holds_receipt()?) => {
                Err(refuse("something other than a receipt is there, and it will not be replaced")
                    .hint("move it away, or name another file with --out"))
            }
            _ => Ok(Self::File(path.to_owned())),
        }
    }

    /// As [`check`](Self::check), for a flag that may be missing. The receipt then goes to `receipt.json`, unless
    /// the command `leaves_the_checkout_alone`.
    pub(crate) fn or_usual(path: Option<&Path>, leaves_the_checkout_alone: bool, json: bool) -> Result<Self> {
        match path {
            None if leaves_the_checkout_alone => Ok(Self::Nowhere),
            path => Self::check(path.unwrap_or(Path::new("receipt.json")), json),
        }
    }

    /// Whether it is the file `name`, or has the `receipt` that this name stands for.
    pub(crate) fn holds(&self, name: &Path, receipt: Option<&VerifiedReceipt>) -> bool {
        let Some(path) = self.path().and_then(|path| path.canonicalize().ok()) else { return false };
        // The header is not signed, which does no harm where it only keeps a file from being removed.
        let names_the_run = |receipt: &VerifiedReceipt| {
            let bytes = files::read_bounded(&path, MAX_RECEIPT_BYTES).unwrap_or_default();
            let header =
                decode(&bytes).ok().and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
            header.is_some_and(|header| header["runId"] == receipt.result().run_id.to_string())
        };
        name.canonicalize().is_ok_and(|named| named == path) || receipt.is_some_and(names_the_run)
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        if let Self::File(path) = self { Some(path.clone()) } else { None }
    }

    /// The colours for a summary, which goes to stderr when the receipt takes stdout.
    pub(crate) fn summary_paint(&self) -> Paint {
        if matches!(self, Self::Stdout) { Paint::stderr() } else { Paint::stdout() }
    }

    /// Refuses if there is an earlier receipt, in a project where nothing may be written.
    pub(crate) fn check_gate(&self, store: Option<&Store>, host: &Host) -> Result<&Self> {
        let earlier = self.path().and_then(|path| path.canonicalize().ok());
        earlier.map_or(Ok(()), |path| Guard::let_write(store, host, &path)).map(|()| self)
    }

    /// Removes the earlier receipt. The store still has it.
    pub(crate) fn clear(&self) -> Result<()> {
        match self.path().map(|path| (fs::remove_file(&path), path)) {
            Some((Err(error), path)) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(error).at("remove", &path)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn write(&self, receipt: &str, stored: &Path) -> Result<()> {
        match self {
            Self::Stdout => output::print(text::json(receipt)),
            Self::Nowhere => Ok(()),
            // The user may have put something there during the run.
            Self::File(path) => Self::check(path, false)
                .map_err(|error| error.blame(terrarium_runner::ErrorKind::Host))
                .and_then(|_| {
                    files::replace(path, receipt.as_bytes(), 0o666, Durability::Process).at("write", path)
                })
                .map_err(|error| error.hint(format!("the receipt is safe at {}", stored.display()))),
        }
    }
}

/// The last name of `path`, unless it is written as a folder's.
fn file_name(path: &Path) -> Option<&std::ffi::OsStr> {
    path.file_name().filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/"))
}
