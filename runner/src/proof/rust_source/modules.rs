//! Finds the file that `mod name;` loads.

use terrarium_receipt::TreePath;

use super::{Item, Kind, Source};

impl Source {
    /// Every `mod name;`, with its index.
    pub(in crate::proof) fn declarations(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().filter(|(_, item)| item.kind == Kind::Declaration)
    }

    /// The file that `declaration` loads, if this source is the file `own`.
    pub(in crate::proof) fn declared_file(
        &self,
        own: &TreePath,
        declaration: &Item,
        exists: impl Fn(&TreePath) -> bool,
    ) -> Option<TreePath> {
        let mut folder: Vec<_> = own.components().collect();
        let stem = folder.pop()?.strip_suffix(b".rs")?;
        let inline = self.ancestors(declaration).filter(|above| above.kind == Kind::InlineModule);
        let mut inline: Vec<_> =
            inline.map(|module| module.path.as_ref().unwrap_or(&module.name).as_bytes()).collect();
        inline.reverse();

        // A crate's root, or a file loaded by `#[path]`, keeps its modules beside it whatever its name.
        let is_beside =
            matches!(stem, b"mod" | b"lib" | b"main") || (declaration.path.is_some() && inline.is_empty());
        let nested = [&folder[..], &[stem]].concat();
        let bases = if is_beside { vec![folder] } else { vec![nested, folder] };
        let names = match &declaration.path {
            Some(path) => vec![path.clone()],
            None => vec![format!("{}.rs", declaration.name), format!("{}/mod.rs", declaration.name)],
        };
        let join = |base: &[&[u8]], name: &str| normalise(&[base, &inline, &[name.as_bytes()]].concat());
        let candidates = bases.iter().flat_map(|base| names.iter().filter_map(|name| join(base, name)));
        candidates.into_iter().find(|path| path != own && exists(path))
    }
}

/// Joins relative paths. `None` if they lead out of the tree.
pub(super) fn normalise(parts: &[&[u8]]) -> Option<TreePath> {
    let mut names = Vec::new();
    for part in parts {
        if part.starts_with(b"/") {
            return None;
        }
        for name in part.split(|byte| *byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => drop(names.pop()?),
                _ => names.push(name),
            }
        }
    }
    TreePath::new(names.join(&b'/')).ok()
}
