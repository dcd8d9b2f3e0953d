//! A change set as a patch that `git apply` takes.

mod binary;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag};
use terrarium_receipt::{ChangeSet, Digest, Entry, EntryKind};

use crate::{Context, Result, content::objects::Objects};

/// A larger file is streamed as a binary literal.
const MAX_TEXT_BYTES: u64 = 4 << 20;
/// After this long on one patch, the search for short hunks gives way to longer ones.
const DIFF_TIME: Duration = Duration::from_secs(5);
const CONTEXT_LINES: usize = 3;
const WRITING: &str = "write the patch";

/// The hash by which a git repository names its objects. `git apply` checks a binary file by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ObjectFormat {
    #[default]
    Sha1,
    Sha256,
}

/// Writes the patch, which is UTF-8 and holds no terminal escape. `prefix` is a folder, or empty.
pub fn write(changes: &ChangeSet, objects: &Objects, prefix: &[u8], out: &mut impl Write) -> Result<()> {
    write_for(ObjectFormat::Sha1, changes, objects, prefix, out)
}

/// As [`write()`], for a repository of this format.
pub fn write_for(
    format: ObjectFormat,
    changes: &ChangeSet,
    objects: &Objects,
    prefix: &[u8],
    out: &mut impl Write,
) -> Result<()> {
    let deadline = Instant::now() + DIFF_TIME;
    let slash: &[u8] = if prefix.is_empty() || prefix.ends_with(b"/") { b"" } else { b"/" };
    let mut out = io::BufWriter::new(out);
    for change in changes.iter() {
        let path = [prefix, slash, change.path.as_bytes()].concat();
        let mut section =
            |before, after| write_file(&path, before, after, objects, format, deadline, &mut out);
        match (change.before, change.after) {
            // git has no form for a change of type but a deletion and then an addition.
            (Some(old), Some(new)) if (old.kind == EntryKind::Link) != (new.kind == EntryKind::Link) => {
                section(Some(old), None)?;
                section(None, Some(new))?;
            }
            (before, after) => section(before, after)?,
        }
    }
    out.flush().cannot(WRITING)
}

fn write_file(
    path: &[u8],
    before: Option<Entry>,
    after: Option<Entry>,
    objects: &Objects,
    format: ObjectFormat,
    deadline: Instant,
    out: &mut impl Write,
) -> Result<()> {
    let (a, b) = (quote(b"a/", path), quote(b"b/", path));
    let (modes, same_mode) = match (before.map(mode), after.map(mode)) {
        (Some(old), Some(new)) if old == new => (String::new(), format!(" {old}")),
        (Some(old), Some(new)) => (format!("old mode {old}\nnew mode {new}\n"), String::new()),
        (Some(old), None) => (format!("deleted file mode {old}\n"), String::new()),
        (None, Some(new)) => (format!("new file mode {new}\n"), String::new()),
        (None, None) => return Ok(()),
    };
    write!(out, "diff --git {a} {b}\n{modes}").cannot(WRITING)?;
    let [before, after] = [before, after].map(|side| side.map(|entry| entry.digest));
    if before == after {
        return Ok(());
    }
    let (old_id, new_id) =
        (binary::blob_id(before, objects, format)?, binary::blob_id(after, objects, format)?);
    writeln!(out, "index {old_id}..{new_id}{same_mode}").cannot(WRITING)?;
    match (text(before, objects)?, text(after, objects)?) {
        // An empty file that comes or goes has no hunk.
        (Some(old), Some(new)) if old == new => Ok(()),
        (Some(old), Some(new)) => {
            let (a, b) = (before.map_or("/dev/null", |_| &a), after.map_or("/dev/null", |_| &b));
            writeln!(out, "--- {a}\n+++ {b}").cannot(WRITING)?;
            write_hunks(&old, &new, deadline, out).cannot(WRITING)
        }
        _ => {
            writeln!(out, "GIT binary patch").cannot(WRITING)?;
            binary::write_literal(after, objects, out)?;
            binary::write_literal(before, objects, out)
        }
    }
}

fn mode(entry: Entry) -> &'static str {
    match entry.kind {
        EntryKind::File => "100644",
        EntryKind::Executable => "100755",
        EntryKind::Link => "120000",
    }
}

/// One side's content, if it is small and safe to show on a terminal.
fn text(side: Option<Digest>, objects: &Objects) -> Result<Option<String>> {
    let Some(digest) = side else { return Ok(Some(String::new())) };
    if objects.size(digest).is_some_and(|size| size > MAX_TEXT_BYTES) {
        return Ok(None);
    }
    let hidden = |c: char| c.is_control() && !matches!(c, '\t' | '\x0c');
    let text = String::from_utf8(objects.read(digest)?).ok();
    Ok(text.filter(|text| !text.lines().any(|line| line.contains(hidden))))
}

fn write_hunks(old: &str, new: &str, deadline: Instant, out: &mut impl Write) -> io::Result<()> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
        // Only a hunk at the very top begins without context.
        let context = hunk.first().filter(|step| step.tag() == DiffTag::Equal);
        let starts = context.map_or((0, 0), |step| (step.old_range().start, step.new_range().start));
        let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
        let from = range(starts.0, hunk.iter().map(|step| step.old_range().len()).sum());
        let to = range(starts.1, hunk.iter().map(|step| step.new_range().len()).sum());
        writeln!(out, "@@ -{from} +{to} @@")?;
        for step in hunk {
            let (removed, added) = (old.get(step.old_range()), new.get(step.new_range()));
            let parts = match step.tag() {
                DiffTag::Equal => [(' ', removed), (' ', None)],
                _ => [('-', removed), ('+', added)],
            };
            for (sign, lines) in parts {
                for line in lines.unwrap_or_default() {
                    let end = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
                    write!(out, "{sign}{line}{end}")?;
                }
            }
        }
    }
    Ok(())
}

/// A name as git writes it: in C quotes, unless it is plain ASCII with no space.
fn quote(side: &[u8], path: &[u8]) -> String {
    let mut name = String::new();
    for &byte in side.iter().chain(path) {
        match byte {
            b'"' | b'\\' => name.extend(['\\', char::from(byte)]),
            b' '..=b'~' => name.push(char::from(byte)),
            _ => name.push_str(&format!("\\{byte:03o}")),
        }
    }
    if name.contains([' ', '\\']) { format!("\"{name}\"") } else { name }
}
