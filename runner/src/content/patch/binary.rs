//! Git's object ids and binary literals, in constant memory.

use std::io::{self, Write};

use flate2::{Compression, write::ZlibEncoder};
use sha1::{Digest as _, Sha1};
use terrarium_receipt::{Digest, Hasher};

use super::{ObjectFormat, WRITING};
use crate::{Context, Result, content::objects::Objects};

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line begins with the letter for the number of bytes that it holds, from 1.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The id that git gives this content, or zeros for none.
pub(super) fn blob_id(side: Option<Digest>, objects: &Objects, format: ObjectFormat) -> Result<String> {
    let (mut hashing, digits) = match format {
        ObjectFormat::Sha1 => (Hashing::Sha1(Sha1::new()), 40),
        ObjectFormat::Sha256 => (Hashing::Sha256(Hasher::default()), 64),
    };
    let Some(digest) = side else { return Ok("0".repeat(digits)) };
    write!(hashing, "blob {}\0", objects.size(digest).unwrap_or(0)).cannot(WRITING)?;
    objects.copy_to(digest, &mut hashing)?;
    Ok(match hashing {
        Hashing::Sha1(hasher) => hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect(),
        Hashing::Sha256(hasher) => hasher.finish().to_string(),
    })
}

/// Writes one side whole: deflated, in base 85.
pub(super) fn write_literal(side: Option<Digest>, objects: &Objects, out: &mut impl Write) -> Result<()> {
    writeln!(out, "literal {}", side.and_then(|digest| objects.size(digest)).unwrap_or(0)).cannot(WRITING)?;
    let mut deflated = ZlibEncoder::new(Base85 { out: &mut *out, line: Vec::new() }, Compression::fast());
    if let Some(digest) = side {
        objects.copy_to(digest, &mut deflated)?;
    }
    deflated.finish().and_then(|mut lines| lines.end_line()).cannot(WRITING)?;
    writeln!(out).cannot(WRITING)
}

enum Hashing {
    Sha1(Sha1),
    Sha256(Hasher),
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Sha1(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Base85<W> {
    out: W,
    line: Vec<u8>,
}

impl<W: Write> Base85<W> {
    fn end_line(&mut self) -> io::Result<()> {
        let Some(last) = self.line.len().checked_sub(1) else { return Ok(()) };
        self.out.write_all(&[LENGTHS[last]])?;
        self.line.resize(self.line.len().next_multiple_of(4), 0);
        for group in self.line.as_chunks().0 {
            let number = u32::from_be_bytes(*group);
            self.out
                .write_all(&[4, 3, 2, 1, 0].map(|place| DIGITS[(number / 85u32.pow(place) % 85) as usize]))?;
        }
        self.line.clear();
        self.out.write_all(b"\n")
    }
}

impl<W: Write> Write for Base85<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.line.len() == LENGTHS.len() {
            self.end_line()?;
        }
        let taken = bytes.len().min(LENGTHS.len() - self.line.len());
        self.line.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
