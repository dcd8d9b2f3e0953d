//! The syntax of a steering entry, as receipts and locks store it.
//!
//! An entry is a glob from the root, which may hold `{a,b}` and covers all below it, or
//! `GLOB#dotted.key` for one key of a JSON or TOML file or one section of an INI file. The first
//! `#` starts the key. No escape hides it, so a glob never holds one.

/// The glob of an entry, and its key if it has one.
pub fn split(entry: &str) -> (&str, Option<&str>) {
    match entry.split_once('#') {
        Some((glob, key)) => (glob, Some(key)),
        None => (entry, None),
    }
}

/// The glob of an entry that covers only one key of its files.
pub fn keyed_glob(entry: &str) -> Option<&str> {
    let (glob, key) = split(entry);
    key.and(Some(glob))
}

/// The entry that covers the whole of one file or folder, whatever its path holds.
///
/// A `?` stands for each `#`, each `\` and each byte that is not UTF-8. Every release reads that
/// alike, at the price of also covering a path that differs in just those bytes.
pub fn for_path(path: &[u8]) -> String {
    let mut entry = String::new();
    for chunk in path.utf8_chunks() {
        entry += &globset::escape(chunk.valid()).replace(['#', '\\'], "?");
        entry += &"?".repeat(chunk.invalid().len());
    }
    entry
}
