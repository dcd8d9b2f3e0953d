//! Finding C and assembly in a Go project. Go's cache does not notice a change in every file that these include.

use std::{fs, path::Path, sync::LazyLock};

use regex::bytes::Regex;
use terrarium_receipt::{EntryKind, Tree, TreePath};

use crate::{Result, base::files, content::objects::Objects};

/// A comment, a string or a word.
static GO_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?s-u)//[^\n]*|/\*.*?\*/|"[^"\n]*"|`[^`]*`|[\w\x80-\xff]+"#));
static INCLUDE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?-u)#\s*include\s*("[^"\n]*")?"#));
/// The headers that come with Go, or that it writes for each package.
const OWN_HEADERS: [&[u8]; 3] = [b"\"textflag.h\"", b"\"funcdata.h\"", b"\"go_asm.h\""];
/// All imports come before the first of these words.
const DECLARATIONS: [&[u8]; 4] = [b"const", b"func", b"type", b"var"];

/// A larger file is not read into memory, and may include anything.
const LARGEST_SOURCE: u64 = 32 << 20;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Whether `tree` has cgo, SWIG, or assembly that includes a file of the project. A source that is a link counts too.
pub(super) fn are_in(tree: &Tree, objects: &Objects) -> Result<bool> {
    for change in Tree::default().diff(tree).iter() {
        let Some((entry, includes)) = change.after.zip(include_finder(change.path.as_bytes())) else {
            continue;
        };
        let is_huge = objects.size(entry.digest).is_some_and(|size| size > LARGEST_SOURCE);
        if entry.kind == EntryKind::Link || is_huge || includes(&objects.read(entry.digest)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// As [`are_in`], for what lies at or below `paths` in the folder `root`.
pub(super) fn are_below<'p>(root: &Path, paths: impl IntoIterator<Item = &'p TreePath>) -> bool {
    let mut pending: Vec<_> = paths.into_iter().map(|path| root.join(files::path(path.as_bytes()))).collect();
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        } else if let Some(includes) = include_finder(files::bytes(&path))
            && (!metadata.is_file()
                || files::read_bounded(&path, LARGEST_SOURCE).ok().is_none_or(|text| includes(&text)))
        {
            return true;
        }
    }
    false
}

/// How to tell from its text whether the file at `path` includes another. There is none if Go does not build it.
fn include_finder(path: &[u8]) -> Option<fn(&[u8]) -> bool> {
    match files::path(path).extension()?.as_encoded_bytes() {
        b"go" => Some(imports_c),
        b"s" => Some(includes_a_file),
        b"swig" | b"swigcxx" => Some(|_| true),
        _ => None,
    }
}

fn imports_c(source: &[u8]) -> bool {
    let tokens = GO_TOKEN.find_iter(source).map(|token| token.as_bytes());
    let mut head = tokens.take_while(|token| !DECLARATIONS.contains(token));
    head.any(|token| token == b"\"C\"" || token == b"`C`")
}

fn includes_a_file(assembly: &[u8]) -> bool {
    let mut names = INCLUDE.captures_iter(assembly).map(|include| include.get(1));
    names.any(|name| name.is_none_or(|name| !OWN_HEADERS.contains(&name.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::fixtures::Scene;

    #[test]
    fn cgo_is_found_however_its_import_is_written() {
        for (source, expected) in [
            ("package a\nimport \"C\"\n", true),
            ("package a; import (\"fmt\"; \"C\")", true),
            ("package a\r\n/* const int n; */ import /* x */ `C`\r\n", true),
            ("\u{feff}package a\n// typedef int type;\nimport (\n\t\"fmt\"\n\t\"C\"\n)", true),
            ("package \u{e9}var\nimport \"C\"", true),
            ("package a\n// import \"C\"\nimport \"fmt\"", false),
            ("package a\nvar grades = []string{\n\"C\",\n\"C\"}", false),
        ] {
            assert_eq!(imports_c(source.as_bytes()), expected, "{source}");
        }
    }

    #[test]
    fn a_file_that_is_too_large_to_read_may_include_anything() {
        let scene = Scene::new();
        let tree = scene.tree(&[("a.go", &" ".repeat(LARGEST_SOURCE as usize + 1))]);
        assert!(are_in(&tree, &scene.objects).unwrap());
    }

    #[test]
    fn assembly_may_include_only_the_headers_of_go() {
        for (assembly, expected) in [
            ("#include \"textflag.h\"\n#include \"go_asm.h\"", false),
            ("#include \"textflag.h\"\n#include \"../a.h\"", true),
            ("# include \"below/a.h\"", true),
            ("#include /* a table */ \"a.inc\"", true),
        ] {
            assert_eq!(includes_a_file(assembly.as_bytes()), expected, "{assembly}");
        }
    }
}
