//! Running an entry's command once, on the host.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process_group, test_kill_process_group},
};
use terrarium_runner::{Cancel, Context, Error, Result, run::Stream, store::Store};

use super::{Entry, EntryLog, Loops, LoopsFile, Record, ticks};

/// How long a command has to end after a signal. A tick needs some of it to sign its receipts.
const GRACE: Duration = Duration::from_secs(10);

/// A run that is over.
pub struct Execution {
    pub record: Record,
    /// Why its log or its record is not whole. The command is not stopped for that.
    pub trouble: Option<Error>,
    pub(super) ticked: Loops,
    /// If the heartbeat has had a signal, the last moment before it came.
    pub(super) interrupted: Option<Timestamp>,
}

/// Runs `entry`, and shows its output to `echo`. It gives `None` if the entry is already running.
pub fn execute(
    store: &Store,
    file: &LoopsFile,
    entry: &Entry,
    cancel: &Cancel,
    echo: &mut dyn FnMut(Stream, &[u8]),
) -> Result<Option<Execution>> {
    let (entry_log, folder) = (EntryLog::of(store, file, entry), file.folder_of(entry));
    if !folder.is_dir() {
        return Err(Error::input(format!(
            "the `cwd` of {:?} is no folder: {}",
            entry.name,
            folder.display()
        ))
        .hint("write it from the folder of loops.yaml; `~` and variables are not expanded"));
    }
    let Some(lease) = entry_log.take_lease()? else { return Ok(None) };
    let mut record =
        Record { name: entry.name.clone(), started_at: Timestamp::now(), finished_at: None, exit_code: None };
    let (mut log, ticks) = (entry_log.new_log()?, entry_log.new_ticks()?);
    entry_log.record(&record)?;

    let mut command = Command::new("bash");
    command.args(["-lc", "--", &entry.run]).current_dir(folder).process_group(0);
    command.env("LOOP_NAME", &entry.name).env(ticks::VARIABLE, &ticks);
    if std::env::var_os("TERRARIUM_HOME").is_some() {
        // A relative path would name another store from the command's folder.
        command.env("TERRARIUM_HOME", store.root());
    }
    // The lock is an empty file. With it for its input, a command that outlives us keeps the lease.
    command.stdin(lease.0.try_clone().cannot("share the entry's lock")?);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().cannot("start bash")?;

    let (mut trouble, mut before_signal) = (None, record.started_at);
    let status = follow(child, cancel, &mut before_signal, &mut |stream, bytes| {
        if trouble.is_none() {
            trouble = log.write(bytes).err();
        }
        echo(stream, bytes);
    });
    let status = status.cannot("wait for the command")?;
    record.exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8);
    record.finished_at = Some(Timestamp::now());
    let trouble = trouble.or(entry_log.record(&record).err());
    Ok(Some(Execution {
        record,
        trouble,
        ticked: ticks::read(&ticks),
        interrupted: cancel.signal().map(|_| before_signal),
    }))
}

#[deprecated(note = "renamed to `execute`")]
pub fn beat(
    store: &Store,
    file: &LoopsFile,
    entry: &Entry,
    cancel: &Cancel,
    echo: &mut dyn FnMut(Stream, &[u8]),
) -> Result<Option<Execution>> {
    execute(store, file, entry, cancel, echo)
}

/// Reads a command's output until it is closed and the command has exited, and passes a signal on.
/// `before_signal` becomes the last time at which there was none.
fn follow(
    mut child: Child,
    cancel: &Cancel,
    before_signal: &mut Timestamp,
    take: &mut dyn FnMut(Stream, &[u8]),
) -> io::Result<ExitStatus> {
    let group = Pid::from_child(&child);
    let pipes = [
        child.stdout.take().map(|pipe| (Stream::Stdout, File::from(OwnedFd::from(pipe)))),
        child.stderr.take().map(|pipe| (Stream::Stderr, File::from(OwnedFd::from(pipe)))),
    ];
    let mut pipes: Vec<_> = pipes.into_iter().flatten().collect();
    let (mut deadline, mut buffer) = (None, vec![0; 64 << 10]);
    let mut pause = Duration::from_millis(1);
    loop {
        let (now, signal) = (Timestamp::now(), cancel.signal());
        *before_signal = signal.map_or(now, |_| *before_signal);
        if let Some(signal) = signal.filter(|_| deadline.is_none()) {
            // One that has read from the terminal is stopped, and handles no signal until it goes on.
            let signalled =
                kill_process_group(group, signal).and_then(|()| kill_process_group(group, Signal::CONT));
            if let Err(error) = signalled {
                tracing::debug!(%error, "the signal did not reach the command");
            }
            deadline = Some(Instant::now() + GRACE);
        }
        if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            if let Err(error) = kill_process_group(group, Signal::KILL) {
                tracing::warn!(%error, "the command could not be killed");
            }
            return child.wait();
        }
        // After a signal, a shell is often gone before the programs that it started have tidied up.
        if pipes.is_empty()
            && let Some(status) = child.try_wait()?
            && (deadline.is_none() || test_kill_process_group(group).is_err())
        {
            return Ok(status);
        }
        let mut fds: Vec<_> = pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Timespec::try_from(pause).ok().as_ref());
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        pause = match ready.contains(&true) {
            true => Duration::from_millis(1),
            false => (pause * 2).min(Duration::from_millis(100)),
        };
        let mut ready = ready.into_iter();
        pipes.retain_mut(|(stream, pipe)| {
            if ready.next() != Some(true) {
                return true;
            }
            let length = pipe.read(&mut buffer).unwrap_or(0);
            take(*stream, &buffer[..length]);
            length > 0
        });
    }
}
