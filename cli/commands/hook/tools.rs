//! Which files a tool call would write. Shell text is never judged.

use serde_json::Value;

/// Names are compared in lower case, with all but their letters taken out.
const WRITERS: [&str; 4] = ["write", "edit", "multiedit", "notebookedit"];
const PATCHERS: [&str; 2] = ["applypatch", "patch"];
/// Shells, and a tool that only shows the file that it names.
const UNJUDGED: [&str; 6] = ["bash", "shell", "localshell", "execcommand", "powershell", "exitplanmode"];
const READING_WORDS: [&str; 14] = [
    "read",
    "view",
    "get",
    "list",
    "ls",
    "glob",
    "grep",
    "find",
    "search",
    "stat",
    "tree",
    "show",
    "lsp",
    "diagnostics",
];
const WRITING_WORDS: [&str; 15] = [
    "write", "edit", "create", "delete", "remove", "move", "rename", "copy", "replace", "insert", "append",
    "save", "patch", "update", "download",
];
const PATH_KEYS: [&str; 9] =
    ["file", "files", "filename", "targetfile", "outputfile", "source", "destination", "dest", "directory"];
const PATCH_HEADS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

/// The paths that a call writes, or `None` if it is not one that writes files.
///
/// An unknown tool that names a path is taken to write it, unless its name says that it only reads.
pub(super) fn written(tool: &str, input: &Value) -> Option<Vec<String>> {
    let (mut paths, mut patched) = (Vec::new(), Vec::new());
    visit(input, "", &mut |key, text| {
        if key.ends_with("path") || key.ends_with("paths") || PATH_KEYS.contains(&key) {
            // pi takes `@name` for `name`.
            paths.extend([text].into_iter().chain(text.strip_prefix('@')).map(str::to_owned));
        }
        let heads = text.lines().flat_map(|line| PATCH_HEADS.map(|head| line.trim().strip_prefix(head)));
        patched.extend(heads.flatten().map(|path| path.trim().to_owned()));
    });
    let own_name = tool.rsplit("__").next().unwrap_or(tool);
    let (name, words) = (letters(own_name), words(own_name));
    let has = |known: &[&str]| words.split(' ').any(|word| known.contains(&word));
    let is_built_in = |names: &[&str]| own_name == tool && names.contains(&name.as_str());
    if is_built_in(&PATCHERS) {
        return Some([paths, patched].concat());
    }
    if is_built_in(&WRITERS) {
        return Some(paths);
    }
    let only_reads = has(&READING_WORDS) && !has(&WRITING_WORDS);
    let is_exempt = only_reads || is_built_in(&UNJUDGED) || own_name.starts_with("terrarium_");
    paths.extend(patched.into_iter().filter(|_| has(&["patch"])));
    (!is_exempt && !paths.is_empty()).then_some(paths)
}

/// Gives `each` every string in `value`, with the letters of its key.
fn visit(value: &Value, key: &str, each: &mut impl FnMut(&str, &str)) {
    match value {
        Value::String(text) => each(key, text),
        Value::Array(items) => items.iter().for_each(|item| visit(item, key, each)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| visit(field, &letters(key), each)),
        _ => {}
    }
}

fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect()
}

/// `readFile` and `read_file` are both `read file`.
fn words(name: &str) -> String {
    let (mut words, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        words.extend((after_lower && c.is_ascii_uppercase()).then_some(' '));
        words.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        after_lower = c.is_ascii_lowercase();
    }
    words
}
