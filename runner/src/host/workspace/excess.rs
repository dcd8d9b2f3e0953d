//! What to leave out of a change set that is too large, so that the rest of the work is kept.

use std::collections::{HashMap, HashSet};

use terrarium_receipt::{Change, ChangeSet, Tree};

use crate::{Error, Result};

/// The most paths that a change set may have.
pub(super) const MOST_CHANGES: u64 = 100_000;
/// Half of what a receipt may hold, which leaves room for base64 and all the rest.
const LARGEST_LIST: usize = 32 << 20;

/// What a workspace holds beyond its input, by `stat` alone.
#[derive(Default)]
pub(super) struct Bulk {
    /// How many new files each crowd has. A crowd is a new folder with all that is below it, or the
    /// new files of one old folder.
    crowds: HashMap<Vec<u8>, u64>,
    grown: Vec<Grown>,
}

struct Grown {
    /// Only a new file is in one.
    crowd: Option<Vec<u8>>,
    bytes: u64,
    path: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Excess {
    crowds: HashSet<Vec<u8>>,
    files: HashSet<Vec<u8>>,
}

impl Bulk {
    pub(super) fn add(&mut self, path: Vec<u8>, crowd: Option<&[u8]>, bytes: u64) {
        let crowd = crowd.map(<[u8]>::to_vec);
        if let Some(crowd) = &crowd {
            *self.crowds.entry(crowd.clone()).or_default() += 1;
        }
        if bytes > 0 {
            self.grown.push(Grown { crowd, bytes, path });
        }
    }

    /// Keeps the smallest crowds, then the edits, and then the smallest new files.
    pub(super) fn excess(mut self, most_bytes: u64) -> Excess {
        let mut excess = Excess::default();
        let mut crowds: Vec<_> = self.crowds.into_iter().map(|(crowd, files)| (files, crowd)).collect();
        crowds.sort_unstable();
        let mut room = MOST_CHANGES;
        excess.crowds.extend(crowds.into_iter().filter(|(files, _)| !take(&mut room, *files)).map(|c| c.1));

        self.grown.retain(|file| !excess.holds(&file.path, file.crowd.as_deref()));
        self.grown.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        let mut room = most_bytes;
        excess
            .files
            .extend(self.grown.into_iter().filter(|file| !take(&mut room, file.bytes)).map(|f| f.path));
        excess
    }
}

impl Grown {
    fn rank(&self) -> (bool, u64, &[u8]) {
        (self.crowd.is_some(), self.bytes, &self.path)
    }
}

impl Excess {
    pub(super) fn holds(&self, path: &[u8], crowd: Option<&[u8]>) -> bool {
        self.files.contains(path) || crowd.is_some_and(|crowd| self.crowds.contains(crowd))
    }
}

fn take(room: &mut u64, amount: u64) -> bool {
    room.checked_sub(amount).map(|left| *room = left).is_some()
}

/// If the changes from `input` to `output` are more than a receipt can list, gives a tree with as
/// many of them as it can, and why.
pub(crate) fn cut_to_fit(input: &Tree, output: &Tree) -> Result<Option<(Tree, String)>> {
    let changes = input.diff(output);
    let mut ranked: Vec<&Change> = changes.iter().collect();
    // Edits, deletions, additions: an addition may need a deletion to make way for it.
    ranked.sort_by_key(|change| (change.before.is_none(), change.after.is_none()));
    let mut room = LARGEST_LIST as u64;
    let fits = |change: &&Change| {
        serde_json::to_vec(change).is_ok_and(|json| take(&mut room, json.len() as u64 + 1))
    };
    let mut kept: Vec<_> = ranked.into_iter().take(MOST_CHANGES as usize).take_while(fits).collect();
    if kept.len() == changes.len() {
        return Ok(None);
    }
    kept.sort_by_key(|change| &change.path);
    let kept = ChangeSet::try_from(kept.into_iter().cloned().collect::<Vec<_>>())?;
    let tree =
        input.apply(&kept).map_err(|conflict| Error::host(format!("cannot keep {}", conflict.path)))?;
    Ok(Some((tree, format!("its {} changes are more than a receipt can list", changes.len()))))
}

#[cfg(test)]
mod tests {
    use terrarium_receipt::{Digest, Entry, EntryKind, Node};

    use super::*;

    #[test]
    fn an_edit_outlasts_more_deletions_than_a_receipt_can_list() {
        let entry = |text: &str| Entry { kind: EntryKind::File, digest: Digest::of(text) };
        let file = |name: &str, text| (name.as_bytes().into(), Node::Leaf(entry(text)));
        let doomed = (0..MOST_CHANGES).map(|number| file(&format!("{number:06}"), ""));
        let input = Tree::from_nodes(doomed.chain([file("work", "old")])).unwrap();
        let output = Tree::from_nodes([file("work", "new")]).unwrap();
        let (kept, _) = cut_to_fit(&input, &output).unwrap().unwrap();
        assert_eq!((kept.count(), kept.entry(b"work")), (2, Some(entry("new"))));
    }
}
