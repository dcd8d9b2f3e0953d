//! Files of which only one key, or one section, is protected.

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
}

/// What `change` did to `key`, in words, unless it is known to have left it alone.
pub(super) fn difference(change: &Change, key: &str, objects: &Objects) -> Result<Option<&'static str>> {
    let read = |side: Option<Entry>| -> Result<Result<Part, &'static str>> {
        let Some(entry) = side else { return Ok(Ok(Part::Absent)) };
        if entry.kind == EntryKind::Link {
            return Ok(Err("it cannot be checked in a link"));
        }
        if objects.size(entry.digest).is_some_and(|size| size > MAX_BYTES) {
            return Ok(Err("the file is too large to check"));
        }
        let bytes = objects.read(entry.digest)?;
        Ok(part(change.path.as_bytes(), &bytes, key).ok_or("the file cannot be parsed"))
    };
    Ok(match (read(change.before)?, read(change.after)?) {
        (Err(why), _) | (_, Err(why)) => Some(why),
        (Ok(before), Ok(after)) => (before != after).then_some("that changed"),
    })
}

fn part(path: &[u8], bytes: &[u8], key: &str) -> Option<Part> {
    let text = str::from_utf8(bytes).ok()?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if path.ends_with(b".json") {
        let mut value: serde_json::Value = serde_json::from_str(text).ok()?;
        for name in key.split('.') {
            let Some(inner) = value.as_object_mut()?.remove(name) else { return Some(Part::Absent) };
            value = inner;
        }
        Some(Part::Json(value))
    } else if path.ends_with(b".toml") {
        let mut value = toml::Value::Table(text.parse().ok()?);
        for name in key.split('.') {
            let Some(inner) = value.as_table_mut()?.remove(name) else { return Some(Part::Absent) };
            value = inner;
        }
        Some(Part::Toml(value))
    } else {
        section(text, key)
    }
}

/// The lines of an INI section, and of `[DEFAULT]`, which every section inherits.
///
/// INI readers disagree, so the section begins where any might begin it, and ends where all end it.
fn section(text: &str, name: &str) -> Option<Part> {
    // Python ends a line at several characters besides these.
    let odd = |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{2028}' | '\u{2029}');
    let mut lines = Vec::new();
    let mut inside = None;
    for line in text.lines() {
        let trimmed = line.trim();
        if line.contains(odd) {
            return None;
        }
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        if let Some((header, rest)) = trimmed.strip_prefix('[').and_then(|line| line.split_once(']')) {
            let plain = !header.is_empty() && !header.contains(['#', ';']);
            let ends = rest.is_empty() || rest.trim_start().starts_with(['#', ';']);
            if [name, "DEFAULT"].iter().any(|wanted| header.trim().eq_ignore_ascii_case(wanted)) {
                inside = Some(true);
            } else if line.starts_with('[') && plain && ends {
                inside = Some(false);
            }
        }
        // Anything before the first header means that this is no INI file.
        if inside? {
            lines.push(line.trim_end().to_owned());
        }
    }
    Some(if lines.is_empty() { Part::Absent } else { Part::Ini(lines) })
}
