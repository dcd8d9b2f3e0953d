//! Laying changes over a tree that has moved on since they were made.

use similar::TextMerge;
use terrarium_receipt::{Change, ChangeSet, Entry, EntryKind, Tree};

use crate::{Result, content::objects::Objects};

/// A larger file is not merged line by line.
const LARGEST_MERGED: u64 = 4 << 20;

/// A tree with as many of some changes as fit it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    pub tree: Tree,
    /// The changes that are not in `tree`, because it has another change in the same place.
    pub conflicts: ChangeSet,
}

/// Makes those `changes` to `tree` whose files are still as they were. It reads no content.
pub fn by_file(tree: &Tree, changes: &ChangeSet) -> Merged {
    let mut merged = tree.clone();
    let (fitting, moved_on): (Vec<&Change>, Vec<&Change>) =
        changes.iter().partition(|change| tree.entry(change.path.as_bytes()) == change.before);
    let is_missing = |change: &&Change| tree.entry(change.path.as_bytes()) != change.after;
    let mut conflicts: Vec<Change> = moved_on.into_iter().filter(is_missing).cloned().collect();
    // Removing first lets a file take a folder's place, and the reverse.
    for change in fitting.iter().filter(|change| change.before.is_some()) {
        merged.remove(&change.path);
    }
    for change in fitting {
        if change.after.is_some_and(|entry| merged.insert(&change.path, entry).is_err()) {
            conflicts.push(change.clone());
        }
    }
    conflicts.sort_by(|a, b| a.path.cmp(&b.path));
    Merged { tree: merged, conflicts: ChangeSet::try_from(conflicts).unwrap_or_default() }
}

/// As [`by_file`], and merges three ways each text file that both sides edited on different lines.
pub fn by_line(tree: &Tree, changes: &ChangeSet, objects: &Objects) -> Result<Merged> {
    let Merged { mut tree, conflicts } = by_file(tree, changes);
    let mut left = Vec::new();
    for change in conflicts.iter() {
        let now = tree.entry(change.path.as_bytes());
        if change.after.is_none() && differ_only_in_mode(now, change.before) {
            tree.remove(&change.path);
            continue;
        }
        match merge_file(change, now, objects)? {
            Some(entry) => {
                tree.remove(&change.path);
                tree.insert(&change.path, entry).map_err(crate::Error::host)?;
            }
            None => left.push(change.clone()),
        }
    }
    Ok(Merged { tree, conflicts: ChangeSet::try_from(left)? })
}

/// Stores the file `now` with the edits of `change`, unless they overlap its own.
fn merge_file(change: &Change, now: Option<Entry>, objects: &Objects) -> Result<Option<Entry>> {
    let (Some(base), Some(ours), Some(theirs)) = (change.before, now, change.after) else { return Ok(None) };
    let kind = if theirs.kind == base.kind { ours.kind } else { theirs.kind };
    if differ_only_in_mode(now, change.before) && theirs.kind != EntryKind::Link {
        return Ok(Some(Entry { kind, ..theirs }));
    }
    if differ_only_in_mode(change.after, change.before) && ours.kind != EntryKind::Link {
        return Ok(Some(Entry { kind, ..ours }));
    }
    let mut contents = Vec::new();
    for entry in [base, ours, theirs] {
        let is_small = objects.size(entry.digest).is_some_and(|size| size <= LARGEST_MERGED);
        if entry.kind == EntryKind::Link || !is_small {
            return Ok(None);
        }
        contents.push(objects.read(entry.digest)?);
    }
    if contents.iter().any(|content| content.contains(&0)) {
        return Ok(None);
    }
    let merge = TextMerge::from_lines(&contents[0][..], &contents[1][..], &contents[2][..]);
    if merge.is_conflicted() {
        return Ok(None);
    }
    let mut text = Vec::new();
    merge.to_writer(&mut text).map_err(crate::Error::host)?;
    Ok(Some(Entry { kind, digest: objects.put(&text)? }))
}

fn differ_only_in_mode(one: Option<Entry>, other: Option<Entry>) -> bool {
    let content = |entry: Option<Entry>| entry.filter(|it| it.kind != EntryKind::Link).map(|it| it.digest);
    content(one).is_some() && content(one) == content(other)
}
