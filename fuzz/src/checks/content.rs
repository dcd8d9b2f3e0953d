//! The files of a store.

use std::{fs::File, io::Read, os::unix::fs::FileExt};

use tempfile::{NamedTempFile, TempDir};
use terrarium_receipt::Digest;

use super::packs::{self, NewPack, Packs};

/// Each line of the input is an object, and then also damage to their pack: an offset, and the bytes to put there.
///
/// A whole pack gives each object back. A damaged one can be searched, repaired and swept.
pub fn packs(data: &[u8]) {
    let lines: Vec<_> = data.split(|byte| *byte == b'\n').take(32).collect();
    let folder = TempDir::new().unwrap();
    let mut new = NewPack::begin(NamedTempFile::new_in(&folder).unwrap()).unwrap();
    lines.iter().for_each(|line| new.add(Digest::of(line), line).unwrap());
    let size = new.finish(folder.path()).unwrap();
    let packs = Packs::new(folder.path().to_owned());
    let read = |line: &[u8]| {
        let mut bytes = Vec::new();
        packs.open(Digest::of(line)).unwrap()?.0.read_to_end(&mut bytes).unwrap();
        Some(bytes)
    };
    lines.iter().for_each(|line| assert_eq!(read(line).as_deref(), Some(*line)));

    let path = packs.paths().unwrap().remove(0);
    let file = File::options().write(true).open(&path).unwrap();
    for line in &lines {
        let [high, low, damage @ ..] = line else { continue };
        // The offset is signed, since the entries are at the end of the file.
        let at = i64::from(i16::from_be_bytes([*high, *low])).rem_euclid(size as i64) as u64;
        file.write_all_at(damage, at).unwrap();
    }
    lines.iter().for_each(|line| drop(read(line)));
    packs::drop_the_damaged(&path).unwrap();
    if path.exists() {
        packs::keep_only(&path, |digest| digest.as_bytes()[31] < 128).unwrap();
    }
    lines.iter().for_each(|line| drop(read(line)));
}
