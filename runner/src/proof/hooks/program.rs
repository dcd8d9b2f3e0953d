//! What the hooks that are programs have in common. All of this runs inside the proof's sandbox.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus},
    thread,
};

use rustix::process::{Signal, getpid, kill_process};

use super::{PLANT, REPORTS, ROOT};
use crate::{
    base::progress::Stream,
    proof::{
        ledger::Status,
        report::{self, Event},
    },
};

/// The status of a shell that cannot start a program.
const CANNOT_START: i32 = 127;

/// Ends this process as the program that it stood in for ended.
pub(super) fn exit_with(ending: io::Result<ExitStatus>) -> ! {
    let status = match ending {
        Ok(status) => status,
        Err(error) => {
            eprintln!("terrarium could not start the tests: {error}");
            process::exit(CANNOT_START)
        }
    };
    if let Some(signal) = status.signal().and_then(Signal::from_named_raw) {
        let _ = kill_process(getpid(), signal);
    }
    // Rust's runtime catches a few signals, and this process then gets here.
    process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

/// The command that `words` spell.
pub(super) fn command_of(words: &[OsString]) -> io::Result<Command> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Becomes `command`. It returns only if that fails.
pub(super) fn hand_over(mut command: Command) -> io::Result<ExitStatus> {
    Err(command.exec())
}

/// Keeps the runners that `command` starts from reporting, as they belong to its tests.
pub(super) fn silence_inner_runners(command: &mut Command) {
    command.env_remove(REPORTS).env_remove(PLANT);
}

pub(super) fn reports_folder() -> Option<PathBuf> {
    env::var_os(REPORTS).map(PathBuf::from)
}

/// `path` from the root of the tree, or whole if it is not in the tree.
pub(super) fn in_tree(path: &Path) -> String {
    let root = PathBuf::from(env::var_os(ROOT).unwrap_or_default());
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let root = root.canonicalize().unwrap_or(root);
    path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned()
}

/// A report that is being written.
pub(super) struct Report(File);

impl Report {
    /// Makes a report that holds `first`.
    pub(super) fn new(folder: &Path, first: &Event) -> io::Result<Self> {
        let (file, _) = tempfile::Builder::new().suffix(report::ENDING).tempfile_in(folder)?.keep()?;
        Self::in_file(file, first)
    }

    /// As [`new`](Self::new), in the place of any earlier report of that name.
    pub(super) fn replacing(folder: &Path, name: &str, first: &Event) -> io::Result<Self> {
        Self::in_file(File::create(folder.join(format!("{name}{}", report::ENDING)))?, first)
    }

    fn in_file(mut file: File, first: &Event) -> io::Result<Self> {
        first.write_to(&mut file).map(|()| Self(file))
    }

    pub(super) fn add(&mut self, event: &Event) -> io::Result<()> {
        event.write_to(&mut self.0)
    }

    /// Adds a test whose suite is also its file.
    pub(super) fn add_test(&mut self, suite: &str, name: &str, status: Status) -> io::Result<()> {
        let file = Some(suite.to_owned());
        self.add(&Event::Test { suite: suite.to_owned(), name: name.to_owned(), file, status })
    }
}

/// Runs `command`, and gives each line of one of its streams to `on_line`, which says whether to pass it on.
pub(super) fn run_reading(
    mut command: Command,
    stream: Stream,
    mut on_line: impl FnMut(&str) -> bool + Send,
) -> io::Result<ExitStatus> {
    // A test may leave a process that holds the pipe open, so its end is marked and not waited for.
    let end_mark = format!("\0end of the output of {}\0\n", process::id());
    let (reader, mut writer) = io::pipe()?;
    match stream {
        Stream::Stdout => command.stdout(writer.try_clone()?),
        Stream::Stderr => command.stderr(writer.try_clone()?),
    };
    let mut child = command.spawn()?;
    let relay = || {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let text = line.strip_suffix(end_mark.as_bytes()).unwrap_or(&line);
            if on_line(String::from_utf8_lossy(text).trim_end_matches(['\r', '\n'])) {
                // If nobody reads the output any more, the tests still have to be read to their end.
                let _ = match stream {
                    Stream::Stdout => io::stdout().write_all(text).and_then(|()| io::stdout().flush()),
                    Stream::Stderr => io::stderr().write_all(text),
                };
            }
            if text.len() < line.len() {
                break;
            }
            line.clear();
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, relay)?;
        let status = child.wait();
        writer.write_all(end_mark.as_bytes())?;
        status
    })
}
