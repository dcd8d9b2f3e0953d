//! The names that toolchains give to tests and their data.

/// These are compared without their case, hyphens and underscores, so `__tests__` and `test-data` are here.
const FOLDERS: &[&[u8]] = &[
    b"test",
    b"tests",
    b"testdata",
    b"testcases",
    b"testfiles",
    b"testfixtures",
    b"fixtures",
    b"golden",
    b"goldens",
];

/// Without their underscores, these are names that a product may have a use for.
const EXACT_FOLDERS: &[&[u8]] =
    &[b"__snapshots__", b"__file_snapshots__", b"__image_snapshots__", b"__mocks__"];

const SCRIPT_EXTENSIONS: &[&[u8]] = &[b"js", b"cjs", b"mjs", b"jsx", b"ts", b"cts", b"mts", b"tsx"];

const SNAPSHOT_EXTENSIONS: &[&[u8]] = &[b"snap", b"snapshot", b"golden", b"ambr"];

/// Whether `path` is a test by default.
pub(super) fn is_test(path: &[u8]) -> bool {
    let mut folders = path.split(|byte| *byte == b'/');
    let name = folders.next_back().unwrap_or_default();
    let dot = name.iter().rposition(|byte| *byte == b'.').unwrap_or(name.len());
    let stem = &name[..dot];
    let extension = name.get(dot + 1..).unwrap_or_default();
    // Outside a folder of tests, source in a folder of these names is as likely to be the product's.
    let is_source = extension == b"py" || SCRIPT_EXTENSIONS.contains(&extension);
    let is_ambiguous = |folder: &[u8]| {
        folder.eq_ignore_ascii_case(b"fixtures")
            || is_spelled(folder, b"testcases")
            || is_spelled(folder, b"testfiles")
    };
    let mut folders = folders.filter(|folder| !(is_source && is_ambiguous(folder)));
    match extension {
        b"go" => stem.ends_with(b"_test") || folders.any(|folder| folder == b"testdata"),
        // Below `src`, a folder is a module, and its `cfg` decides.
        b"rs" => folders.take_while(|folder| *folder != b"src").any(is_test_folder),
        b"py" => is_python_test(stem) || folders.any(is_test_folder),
        _ => {
            let mut inner_parts = stem.split(|byte| *byte == b'.').skip(1);
            folders.any(|folder| is_test_folder(folder) || folder == b"spec")
                || inner_parts
                    .any(|part| matches!(part, b"test" | b"spec" | b"snap" | b"golden" | b"approved"))
                || SNAPSHOT_EXTENSIONS.contains(&extension)
                || (SCRIPT_EXTENSIONS.contains(&extension) && is_script_test(stem))
        }
    }
}

fn is_test_folder(folder: &[u8]) -> bool {
    EXACT_FOLDERS.contains(&folder) || FOLDERS.iter().any(|name| is_spelled(folder, name))
}

fn is_spelled(folder: &[u8], name: &[u8]) -> bool {
    let letters = folder.iter().filter(|byte| !b"-_".contains(byte));
    letters.map(u8::to_ascii_lowercase).eq(name.iter().copied())
}

fn is_python_test(stem: &[u8]) -> bool {
    matches!(stem, b"tests" | b"conftest") || stem.starts_with(b"test_") || stem.ends_with(b"_test")
}

fn is_script_test(stem: &[u8]) -> bool {
    stem == b"test" || stem.starts_with(b"test-") || stem.ends_with(b"-test") || stem.ends_with(b"_test")
}
