//! Logs and diffs of bounded size, from bytes that have the signed digest.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    path::Path,
};

use terrarium_receipt::{Change, ChangeSet, EntryKind, Hasher, record::Log};
use terrarium_runner::{patch, store::Objects};

use super::counted;
use crate::output::text;

const LONGEST_LINE: usize = 400;
/// What the markup of a line weighs, so that many short lines count too.
const LINE_WEIGHT: usize = 32;
const LARGEST_FILE: u64 = 1 << 20;

/// The end of one stream.
#[derive(Default)]
pub(super) struct Tail {
    pub(super) text: String,
    /// What is not shown, and why.
    pub(super) note: String,
    pub(super) is_altered: bool,
}

impl Tail {
    pub(super) fn of(path: Option<&Path>, signed: &Log, room: usize) -> Self {
        let noted = |note: &str| Self { note: note.to_owned(), ..Self::default() };
        // The bytes that are hashed are the ones that are shown: the file is read once.
        let (mut hasher, mut end, mut size) = (Hasher::default(), VecDeque::new(), 0);
        let read = path.ok_or(io::ErrorKind::NotFound.into()).and_then(File::open).and_then(|mut file| {
            let mut buffer = vec![0; 64 << 10];
            while let read @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..read]);
                end.extend(&buffer[..read]);
                end.drain(..end.len().saturating_sub(room));
                size += read;
            }
            Ok(())
        });
        if read.is_err() {
            return noted("This log is missing: gc dropped it, or the run was made with another store.");
        }
        if hasher.finish() != signed.sha256 {
            return Self {
                is_altered: true,
                ..noted("This is not the log that was signed, so it is not shown.")
            };
        }
        let whole = String::from_utf8_lossy(end.make_contiguous()).into_owned();
        let lines: Vec<_> = whole.lines().collect();
        let is_partial = size > room && lines.len() > 1;
        let skipped = lines.len().saturating_sub(room / LINE_WEIGHT).max(usize::from(is_partial));
        let shown: Vec<_> = lines[skipped..].iter().map(|line| text::clipped(line, LONGEST_LINE)).collect();
        let note = match size > room || skipped > 0 || signed.truncated {
            true => format!("Cut: the last {} of {} bytes.", counted(shown.len(), "line"), signed.bytes),
            false => String::new(),
        };
        Self { text: shown.join("\n"), note, is_altered: false }
    }
}

#[derive(Default)]
pub(super) struct Diff {
    pub(super) files: Vec<FileDiff>,
    /// How many more files changed.
    pub(super) more: usize,
}

#[derive(Default)]
pub(super) struct FileDiff {
    pub(super) path: String,
    pub(super) verb: &'static str,
    pub(super) added: usize,
    pub(super) removed: usize,
    /// Each with its class.
    pub(super) lines: Vec<(&'static str, String)>,
    pub(super) note: String,
}

impl Diff {
    pub(super) fn of(changes: &ChangeSet, objects: Option<&Objects>, mut room: usize) -> Self {
        let listed = changes.len().min((room / 1000).max(5));
        // One long file leaves room for the others.
        let share = if listed > 1 { room / 3 } else { room };
        let file = |change| {
            let file =
                FileDiff::of(change, objects, (room > LONGEST_LINE + LINE_WEIGHT).then_some(room.min(share)));
            room = room.saturating_sub(file.lines.iter().map(|(_, line)| line.len() + LINE_WEIGHT).sum());
            file
        };
        Self { files: changes.iter().take(listed).map(file).collect(), more: changes.len() - listed }
    }
}

impl FileDiff {
    /// With no room left, no time is spent on comparing.
    fn of(change: &Change, objects: Option<&Objects>, room: Option<usize>) -> Self {
        let path = text::clipped(&change.path.to_string(), LONGEST_LINE);
        let mut this = Self { path, verb: change.verb(), ..Self::default() };
        this.note = match room.map(|room| (patch_of(change, objects), room)) {
            Some((Ok(patch), room)) => this.read(&patch, room),
            Some((Err(why), _)) => why.to_owned(),
            None => "Cut: the files before it took all the room.".to_owned(),
        };
        let [before, after] = [change.before, change.after].map(|side| side.map(|entry| entry.kind));
        let kind = match after.filter(|_| before != after) {
            Some(EntryKind::Link) => "Now a symbolic link. ",
            Some(EntryKind::Executable) => "Now executable. ",
            Some(_) if before.is_some() => "Now a plain file. ",
            _ => "",
        };
        this.note.insert_str(0, kind);
        this
    }

    /// Takes the hunks of a patch, and says what it left out.
    fn read(&mut self, patch: &str, mut room: usize) -> String {
        let (mut is_header, mut cut) = (true, 0);
        for line in patch.split_terminator('\n') {
            is_header = !line.starts_with('@') && (is_header || line.starts_with("diff "));
            let class = match line.as_bytes().first() {
                _ if is_header && line == "GIT binary patch" => {
                    return "Not shown: it is binary, or holds control characters.".to_owned();
                }
                _ if is_header => continue,
                Some(b'+') => "add",
                Some(b'-') => "remove",
                Some(b' ') => "same",
                _ => "hunk",
            };
            self.added += usize::from(class == "add");
            self.removed += usize::from(class == "remove");
            room = room.saturating_sub(line.len().min(LONGEST_LINE) + LINE_WEIGHT);
            match room {
                0 => cut += 1,
                _ => self.lines.push((class, text::clipped(line, LONGEST_LINE))),
            }
        }
        if cut > 0 { format!("Cut: {} not shown.", counted(cut, "line")) } else { String::new() }
    }
}

/// The patch that `terrarium diff` prints for one file. Each object is hashed as it is read.
fn patch_of(change: &Change, objects: Option<&Objects>) -> Result<String, &'static str> {
    const MISSING: &str = "Its content is missing: gc dropped it, or the run was made with another store.";
    let objects = objects.ok_or(MISSING)?;
    for side in change.before.iter().chain(&change.after) {
        if objects.size(side.digest).ok_or(MISSING)? > LARGEST_FILE {
            return Err("Not shown: it is larger than 1 MiB.");
        }
    }
    let (one, mut patch) = (ChangeSet::try_from(vec![change.clone()]).map_err(|_| MISSING)?, Vec::new());
    patch::write(&one, objects, b"", &mut patch)
        .map_err(|_| "Not shown: its stored content cannot be read, or is not what was signed.")?;
    Ok(String::from_utf8_lossy(&patch).into_owned())
}
