//! Sizes as people write them.

/// The largest integer that every reader of a receipt's JSON holds exactly.
pub(crate) const MAX: u64 = (1 << 53) - 1;

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];

/// Reads `4GiB`, `1.5 GB` or a bare number of bytes. A lone `K`, `M`, `G` or `T` is binary.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = text.strip_prefix(number)?;
    let named =
        |name: &str| name.eq_ignore_ascii_case(unit) || name.eq_ignore_ascii_case(&format!("{unit}iB"));
    let scale = if unit.is_empty() { 1 } else { UNITS.iter().find(|(name, _)| named(name))?.1 };
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    if scale == 1 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let bytes = digits.checked_mul(scale.into())? / 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    bytes.try_into().ok()
}

/// Writes a number of bytes exactly, as a policy file takes it.
pub fn show_size(bytes: u64) -> String {
    let (name, scale) =
        UNITS.into_iter().find(|unit| bytes >= unit.1 && bytes.is_multiple_of(unit.1)).unwrap_or(("B", 1));
    format!("{}{name}", bytes / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_exactly_and_written_back() {
        let sizes =
            [("4GiB", 4 << 30), ("512MB", 512_000_000), ("1.5 gib", 3 << 29), ("2g", 2 << 30), ("77", 77)];
        for (text, bytes) in sizes {
            assert_eq!(parse(text), Some(bytes), "{text}");
            assert_eq!(parse(&show_size(bytes)), Some(bytes), "{text}");
        }
        for text in ["", "GiB", "-1", "1.5", "4 gigs", "1.2.3MB", "1e9", "4é", "99999999999TiB"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
