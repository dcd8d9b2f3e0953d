//! Files of which only one key, or one section, is protected.

use quick_xml::events::Event;
use terrarium_receipt::{Change, Entry, EntryKind};

use crate::{Result, content::objects::Objects};

/// A larger file is not parsed, and so may not change.
const MAX_BYTES: u64 = 4 << 20;

/// What a file says under the key.
#[derive(PartialEq)]
enum Part {
    Absent,
    Json(serde_json::Value),
    Toml(toml::Value),
    Ini(Vec<String>),
    Xml(Vec<Vec<u8>>),
}

/// Why a file's key cannot be compared, in words.
type Unknown = &'static str;

/// What `change` did to `key`, in words, unless it is known to have left it alone.
pub(super) fn difference(change: &Change, key: &str, objects: &Objects) -> Result<Option<&'static str>> {
    let path = change.path.as_bytes();
    let before = read_part(path, change.before, key, objects)?;
    let after = read_part(path, change.after, key, objects)?;
    Ok(match (before, after) {
        (Err(why), _) | (_, Err(why)) => Some(why),
        (Ok(before), Ok(after)) if before == after => None,
        _ => Some("that changed"),
    })
}

/// What one side of a change says under `key`. The outer error is a failure to read the store.
fn read_part(
    path: &[u8],
    side: Option<Entry>,
    key: &str,
    objects: &Objects,
) -> Result<Result<Part, Unknown>> {
    let Some(entry) = side else { return Ok(Ok(Part::Absent)) };
    if entry.kind == EntryKind::Link {
        return Ok(Err("it cannot be checked in a link"));
    }
    if objects.size(entry.digest).is_some_and(|size| size > MAX_BYTES) {
        return Ok(Err("the file is too large to check"));
    }
    let bytes = objects.read(entry.digest)?;
    Ok(parse_part(path, &bytes, key).ok_or("the file cannot be parsed"))
}

fn parse_part(path: &[u8], bytes: &[u8], key: &str) -> Option<Part> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if path.ends_with(b".json") {
        // Node replaces bytes that are not UTF-8 in just this way. TOML and INI readers refuse them.
        return json_key(&String::from_utf8_lossy(bytes), key);
    }
    if path.ends_with(b".xml") {
        return xml_element(bytes, key);
    }
    let text = str::from_utf8(bytes).ok()?;
    if path.ends_with(b".toml") { toml_key(text, key) } else { ini_section(text, key) }
}

fn json_key(text: &str, key: &str) -> Option<Part> {
    let mut value: serde_json::Value = serde_json::from_str(text).ok()?;
    for name in key.split('.') {
        let Some(inner) = value.as_object_mut()?.remove(name) else { return Some(Part::Absent) };
        value = inner;
    }
    Some(Part::Json(value))
}

fn toml_key(text: &str, key: &str) -> Option<Part> {
    let mut value = toml::Value::Table(text.parse().ok()?);
    for name in key.split('.') {
        let Some(inner) = value.as_table_mut()?.remove(name) else { return Some(Part::Absent) };
        value = inner;
    }
    Some(Part::Toml(value))
}

/// The text of each element `name` directly inside the root, and of what tells a parser how to read it.
fn xml_element(bytes: &[u8], name: &str) -> Option<Part> {
    let mut reader = quick_xml::Reader::from_reader(bytes);
    let (mut found, mut depth) = (Vec::new(), 0_usize);
    loop {
        let start = reader.buffer_position();
        let is_wanted = match reader.read_event().ok()? {
            Event::Start(element) if depth == 1 && element.local_name().as_ref() == name => {
                reader.read_to_end(element.name()).ok()?;
                true
            }
            Event::Empty(element) => depth == 1 && element.local_name().as_ref() == name,
            Event::Decl(_) | Event::DocType(_) => true,
            Event::Start(_) => {
                depth += 1;
                false
            }
            Event::End(_) => {
                depth = depth.checked_sub(1)?;
                false
            }
            Event::Eof => break,
            _ => false,
        };
        if is_wanted {
            found.push(bytes.get(start as usize..reader.buffer_position() as usize)?.to_vec());
        }
    }
    // In UTF-16, a NUL stands between the letters of every name.
    let is_whole = depth == 0 && !bytes.contains(&0);
    is_whole.then_some(if found.is_empty() { Part::Absent } else { Part::Xml(found) })
}

/// The lines of an INI section, and of `[DEFAULT]`, which every section inherits.
///
/// INI readers disagree, so the section begins where any might begin it, and ends where all end it.
fn ini_section(text: &str, name: &str) -> Option<Part> {
    let mut lines = Vec::new();
    // Whether the line is in the section. It is `None` before the first header.
    let mut is_inside = None;
    for line in text.lines() {
        if line.contains(may_end_a_line_in_python) {
            return None;
        }
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        if let Some((header, rest)) = trimmed.strip_prefix('[').and_then(|line| line.split_once(']')) {
            let is_wanted = [name, "DEFAULT"].iter().any(|wanted| header.trim().eq_ignore_ascii_case(wanted));
            let has_plain_name = !header.is_empty() && !header.contains(['#', ';']);
            let ends_the_line = rest.is_empty() || rest.trim_start().starts_with(['#', ';']);
            if is_wanted {
                is_inside = Some(true);
            } else if line.starts_with('[') && has_plain_name && ends_the_line {
                is_inside = Some(false);
            }
        }
        match is_inside {
            Some(true) => lines.push(line.trim_end().to_owned()),
            Some(false) => {}
            // A setting before the first header means that this is no INI file.
            None => return None,
        }
    }
    Some(if lines.is_empty() { Part::Absent } else { Part::Ini(lines) })
}

/// Python ends a line at several characters besides CR and LF, and so could see a header after one.
fn may_end_a_line_in_python(character: char) -> bool {
    (character.is_control() && character != '\t') || matches!(character, '\u{2028}' | '\u{2029}')
}
