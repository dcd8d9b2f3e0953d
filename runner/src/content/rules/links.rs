//! Protection that follows the links of the input tree.

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map};

use terrarium_receipt::{Digest, EntryKind, Node, Tree, TreePath, record::TaskRecord};

use super::{Guards, Rules, patterns::below};
use crate::{Result, content::objects::Objects};

/// As many links as Linux follows in one path.
const MAX_HOPS: usize = 40;

/// Adds to `always_protected` the links that protected paths are, pass or hold, and where they lead.
///
/// A link that leaves the tree adds nothing. Nor does one to the root, which would protect everything.
pub fn through_links(task: &mut TaskRecord, input: &Tree, objects: &Objects) -> Result<()> {
    let mut links = BTreeMap::new();
    find_links(input, &mut Vec::new(), &mut links);
    if links.is_empty() {
        return Ok(());
    }
    let rules = Rules::new(task)?;
    let guards = Guards::new(&rules)?;
    let mut resolver = Resolver { links: &links, objects, targets: HashMap::new() };
    let mut pending = Vec::new();
    for link in links.keys() {
        let keyed = || guards.keyed.iter().any(|(files, _)| files.matching(link).is_some());
        let steers = !rules.frees(link) && (guards.steers(link) || keyed());
        if steers || guards.always.covers(link) || guards.protect.covers(link) {
            pending.push(link.clone());
            continue;
        }
        let firm = [&guards.always, &guards.protect];
        let steering = || guards.all_steering().filter(|_| !rules.frees(link));
        let named = firm.into_iter().flat_map(|patterns| patterns.literals_below(link));
        let steering_named = steering().flat_map(|patterns| patterns.literals_below(link));
        if firm.into_iter().chain(steering()).any(|patterns| patterns.glob_leads_through(link))
            && resolver.resolve(link)?.is_some_and(|found| input.entry(&found.target).is_none())
        {
            // A list of paths cannot hold the rest of a glob, so the whole folder is protected.
            pending.push(link.clone());
        } else {
            pending.extend(named.chain(steering_named.filter(|path| !rules.frees(path))).map(<[u8]>::to_vec));
        }
    }

    let mut added = BTreeSet::new();
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        let Some(Resolved { passed, target }) = resolver.resolve(&path)? else { continue };
        added.extend(passed);
        if added.insert(target.clone()) {
            pending.extend(links.range(below(&target)).map(|(link, _)| link.clone()));
        }
    }
    for known in &task.always_protected {
        added.remove(known.as_bytes());
    }
    task.always_protected.extend(added.into_iter().filter_map(|path| TreePath::new(path).ok()));
    Ok(())
}

fn find_links(tree: &Tree, path: &mut Vec<u8>, links: &mut BTreeMap<Vec<u8>, Digest>) {
    for (name, node) in tree.nodes() {
        match node {
            Node::Leaf(entry) if entry.kind == EntryKind::Link => {
                links.insert([path, name].concat(), entry.digest);
            }
            Node::Leaf(_) => {}
            Node::Folder(folder) => {
                let length = path.len();
                path.extend(name);
                path.push(b'/');
                find_links(folder, path, links);
                path.truncate(length);
            }
        }
    }
}

struct Resolver<'a> {
    links: &'a BTreeMap<Vec<u8>, Digest>,
    objects: &'a Objects,
    targets: HashMap<Digest, Vec<u8>>,
}

struct Resolved {
    /// The links on the way.
    passed: Vec<Vec<u8>>,
    /// Where the way ends. Nothing need be there yet. It is empty for the root.
    target: Vec<u8>,
}

impl Resolver<'_> {
    /// Follows `path` as the kernel would. It is `None` if its first link leaves the tree.
    fn resolve(&mut self, path: &[u8]) -> Result<Option<Resolved>> {
        let names = |path: &[u8]| path.rsplit(|byte| *byte == b'/').map(<[u8]>::to_vec).collect::<Vec<_>>();
        // A way that loops or leaves ends at its last link, which a child could point elsewhere.
        let cut_short = |mut passed: Vec<Vec<u8>>| {
            passed.pop().filter(|_| !passed.is_empty()).map(|target| Resolved { passed, target })
        };
        let (mut ahead, mut here, mut passed) = (names(path), Vec::new(), Vec::new());
        while let Some(name) = ahead.pop() {
            match name.as_slice() {
                b"" | b"." => continue,
                b".." if here.pop().is_some() => continue,
                b".." => return Ok(cut_short(passed)),
                _ => here.push(name),
            }
            let joined = here.join(&b'/');
            let Some(digest) = self.links.get(&joined) else { continue };
            let target = match self.targets.entry(*digest) {
                hash_map::Entry::Occupied(known) => known.into_mut(),
                hash_map::Entry::Vacant(slot) => slot.insert(self.objects.read(*digest)?),
            };
            passed.push(joined);
            if target.starts_with(b"/") || passed.len() > MAX_HOPS {
                return Ok(cut_short(passed));
            }
            here.pop();
            ahead.extend(names(target));
        }
        Ok(Some(Resolved { passed, target: here.join(&b'/') }))
    }
}
