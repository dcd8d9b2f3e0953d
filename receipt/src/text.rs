//! Text as people save it.

use std::borrow::Cow;

use crate::Digest;

/// Bytes that are not text in an encoding that terrarium reads.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not UTF-8 or UTF-16 text (first bad byte on line {line})")]
#[non_exhaustive]
pub struct NotText {
    /// The line of the first bad byte, from 1.
    pub line: usize,
}

/// Decodes UTF-8 or UTF-16, drops a byte order mark, and turns CRLF and CR line ends into LF.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let line_after = |good: &[u8]| NotText { line: 1 + good.iter().filter(|byte| **byte == b'\n').count() };
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, odd) = bytes.as_chunks();
        let mut text = String::new();
        for decoded in char::decode_utf16(units.iter().copied().map(unit)) {
            text.push(decoded.map_err(|_| line_after(text.as_bytes()))?);
        }
        if odd.is_empty() { Ok(Cow::Owned(text)) } else { Err(line_after(text.as_bytes())) }
    };
    let mut text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => Cow::Borrowed(str::from_utf8(bytes).map_err(|error| line_after(&bytes[..error.valid_up_to()]))?),
    };
    if let Some(nul) = text.find('\0') {
        return Err(line_after(&text.as_bytes()[..nul]));
    }
    if text.starts_with('\u{feff}') || text.contains('\r') {
        text = Cow::Owned(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"));
    }
    Ok(text)
}

/// The `taskFingerprint` of a task file: the digest of its [decoded](decode) text.
///
/// For a UTF-8 file with LF line ends, this is what `sha256sum` prints.
pub fn fingerprint(bytes: &[u8]) -> Result<Digest, NotText> {
    decode(bytes).map(|text| Digest::of(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let windows = "\u{feff}é\r\nb\r\n";
        let le: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let be: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &le, &be, "é\rb\r".as_bytes()] {
            assert_eq!(decode(bytes).unwrap(), "é\nb\n");
        }
        assert_eq!(decode(b"a\0b\0").unwrap(), "ab");
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        assert_eq!(decode(b"a\ncaf\xe9\n").unwrap_err().line, 2);
        assert_eq!(decode(b"ab\n\n\0").unwrap_err().line, 3);
        assert_eq!(decode(b"\xff\xfea\0b").unwrap_err().line, 1);
    }
}
