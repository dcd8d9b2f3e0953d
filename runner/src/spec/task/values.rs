//! Durations and path patterns, which task files and flags write alike.

use std::time::Duration;

use globset::GlobBuilder;

const DAY_MS: u64 = 86_400_000;
const UNITS: [(&str, u64); 5] = [("d", DAY_MS), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const MAX_PATTERN_BYTES: usize = 1024;

/// Reads `500ms`, `90s`, `10m`, `1h30m`, `7d`, `1.5h`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let bad = || format!("{text:?} is not a duration; write one like `90s`, `10m` or `1h30m`");
    let mut rest = text.trim();
    let mut units = UNITS.iter();
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let unit = if number == text.trim() { "s" } else { unit.trim() };
        // Each unit comes once, and the larger first.
        let (_, millis) = units.find(|(name, _)| *name == unit).ok_or_else(bad)?;
        total += number.parse::<f64>().map_err(|_| bad())? * *millis as f64;
        rest = tail;
    }
    if total < 1.0 {
        Err(format!("{text:?} is no time at all; write a duration of `1ms` or more"))
    } else if total > (3650 * DAY_MS) as f64 {
        Err(format!("{text:?} is more than ten years; write a shorter duration"))
    } else {
        Ok(Duration::from_millis(total.round() as u64))
    }
}

/// Gives a path or glob in its one spelling: `./src/` is `src`, and `.` is `**`.
pub(crate) fn normalize_pattern(text: &str) -> Result<String, String> {
    let path = text.trim();
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let fault = if path.len() > MAX_PATTERN_BYTES {
        return Err(format!("a path is longer than {MAX_PATTERN_BYTES} bytes; name a folder above it"));
    } else if path.is_empty() {
        "is empty; name a path, or `.` for everything".to_owned()
    } else if path.contains(char::is_control) {
        "holds a line break or a control character; write several paths as a list, like `[src, docs]`"
            .to_owned()
    } else if path.starts_with('/') || path.starts_with("~/") || path == "~" {
        "is absolute; write it from the root of the source, like `src/lib`".to_owned()
    } else if path.starts_with('!') {
        "is a negation, which is not supported; put what may change in `scope`, and what may not in `protect`"
            .to_owned()
    } else if path.contains('\\') {
        "holds a backslash; separate folders with `/`, and write a literal `*` or `[` as `[*]` or `[[]`"
            .to_owned()
    } else if names.contains(&"..") {
        "holds `..`; write it from the root of the source, which it may not leave".to_owned()
    } else if path.matches('{').count() > 32 {
        "has too many `{`; write it as several paths".to_owned()
    } else {
        let pattern = if names.is_empty() { "**".to_owned() } else { names.join("/") };
        match GlobBuilder::new(&pattern).literal_separator(true).build() {
            Ok(_) => return Ok(pattern),
            Err(error) => {
                format!("is not a glob ({}); write a literal `[` or `{{` as `[[]` or `[{{]`", error.kind())
            }
        }
    };
    Err(format!("{text:?} {fault}"))
}

/// Whether a normalized pattern matches every name at the root, and so all that is below.
pub(super) fn is_everything(pattern: &str) -> bool {
    pattern.chars().all(|c| matches!(c, '*' | '/'))
}

/// Whether one normalized pattern names the other, or a folder above it.
pub(super) fn overlap(a: &str, b: &str) -> bool {
    let covers = |outer: &str, inner: &str| {
        let Ok(glob) = GlobBuilder::new(outer).literal_separator(true).build() else { return true };
        let Ok(set) = globset::GlobSet::new([glob]) else { return true };
        let folders = inner.match_indices('/').filter_map(|(at, _)| inner.get(..at));
        folders.chain([inner]).any(|path| path == outer || set.is_match(path))
    };
    covers(a, b) || covers(b, a)
}
