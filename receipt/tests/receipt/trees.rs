//! Trees, their manifests, and the change sets between them.

use std::collections::HashMap;

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use crate::*;

type Manifests = HashMap<Digest, Vec<u8>>;

fn tree() -> impl Strategy<Value = Tree> {
    // `a.` and `a0` sort on either side of `a/`.
    const NAMES: &[&[u8]] = &[b"a", b"a", b"a.", b"a0", b"\xff\n\\"];
    let kind = select(&[EntryKind::File, EntryKind::Executable, EntryKind::Link]);
    vec((vec(select(NAMES), 1..4), kind, 0..2u8), 0..10).prop_map(|files| {
        let mut tree = Tree::default();
        for (names, kind, content) in files {
            // A path that clashes with an earlier one is left out.
            let entry = Entry { kind, digest: Digest::of([content]) };
            let _ = tree.insert(&TreePath::new(names.join(&b'/')).unwrap(), entry);
        }
        tree
    })
}

fn manifests(tree: &Tree) -> Manifests {
    let mut all = Manifests::from([(tree.digest(), tree.manifest())]);
    for (_, node) in tree.nodes() {
        if let Node::Folder(folder) = node {
            all.extend(manifests(folder));
        }
    }
    all
}

fn load(digest: Digest, manifests: &Manifests) -> Result<Tree, Malformed> {
    Tree::load(digest, 1000, &mut |digest| Ok(manifests.get(&digest).cloned().unwrap_or_default()))
}

/// Every file, which compares trees without their digests.
fn files(tree: &Tree) -> ChangeSet {
    Tree::default().diff(tree)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_diff_leads_from_one_tree_to_the_other_and_back(a in tree(), b in tree()) {
        let (changes, untouched) = (a.diff(&b), files(&a));
        let there = a.apply(&changes).unwrap();
        prop_assert_eq!((files(&there), there.digest()), (files(&b), b.digest()));
        prop_assert_eq!(files(&a), untouched);
        prop_assert_eq!(&changes.reversed(), &b.diff(&a));
        prop_assert_eq!(&there.apply(&changes.reversed()).unwrap(), &a);
        prop_assert_eq!(there.apply(&changes).is_ok(), a == b);
        prop_assert_eq!(changes.digest() == changes.reversed().digest(), a == b);
        prop_assert_eq!(serde_json::from_value::<ChangeSet>(json!(changes)).unwrap(), changes);
    }

    #[test]
    fn a_tree_loads_from_its_manifests_and_not_from_damaged_ones(
        tree in tree(), which: Index, at: Index, flip in 1..=u8::MAX,
    ) {
        let mut manifests = manifests(&tree);
        prop_assert_eq!(files(&load(tree.digest(), &manifests).unwrap()), files(&tree));
        let mut digests: Vec<_> = manifests.keys().copied().collect();
        digests.sort();
        *at.get_mut(manifests.get_mut(which.get(&digests)).unwrap()) ^= flip;
        prop_assert!(load(tree.digest(), &manifests).is_err());
    }
}

#[test]
fn a_few_manifests_cannot_describe_a_vast_tree() {
    let mut node = Node::Leaf(Entry { kind: EntryKind::File, digest: Digest::of("") });
    let (mut manifests, mut top) = (Manifests::new(), Digest::of(""));
    for _ in 0..40 {
        let tree = Tree::from_nodes([b"a", b"b"].map(|name| (name[..].into(), node.clone()))).unwrap();
        top = tree.digest();
        manifests.insert(top, tree.manifest());
        node = Node::Folder(tree);
    }
    assert!(load(top, &manifests).unwrap_err().to_string().contains("too large"));
}

#[test]
fn a_change_set_has_one_spelling_and_stays_in_its_tree() {
    let added =
        |path| json!({ "path": path, "before": null, "after": { "kind": "file", "sha256": Digest::of("") } });
    let reads = |changes| serde_json::from_value::<ChangeSet>(changes).is_ok();
    assert!(reads(json!([added("a"), added("b")])));
    for paths in [["b", "a"], ["a", "a"], ["../a", "b"], [".git/config", "b"], ["/a", "b"]] {
        assert!(!reads(json!(paths.map(added))), "{paths:?}");
    }
    assert!(!reads(json!([{ "path": "a", "before": null, "after": null }])));
}
