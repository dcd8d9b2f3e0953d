//! Text that may hold any bytes, and gives them back unchanged.
//!
//! The shell and make read bytes, so a script may name a path that is not UTF-8. Each such byte
//! is held as a private-use character, which no syntax gives a meaning to.

/// The byte `n` is held as the character `BASE + n`.
const BASE: u32 = 0x10_FE00;

fn held_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BASE)?).ok()
}

pub(super) fn from_bytes(bytes: &[u8]) -> String {
    let hold = |byte: &u8| char::from_u32(BASE + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if held_byte(character).is_some() {
                // The real character would be taken for a held byte, so its own bytes are held.
                text.extend(character.to_string().as_bytes().iter().filter_map(hold));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().filter_map(hold));
    }
    text
}

pub(super) fn to_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match held_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    #[test]
    fn bytes_come_back_unchanged() {
        for bytes in [&b"caf\xe9"[..], "café".as_bytes(), "\u{10fee9}".as_bytes(), b"\xf4\x8f\xbb/\0\xff"] {
            assert_eq!(super::to_bytes(&super::from_bytes(bytes)), bytes);
        }
    }
}
