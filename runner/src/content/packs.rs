//! Packs: many small objects in one file, since making a file costs far more than writing its bytes.
//!
//! ```text
//! table     4,097 offsets. The entries whose digests begin with the 12 bits N lie between the Nth and the next
//! objects   their bytes, end to end
//! entries   for each object, in order: its digest, its offset, and its length
//! ```
//!
//! Numbers have 64 bits, with the lowest byte first. A pack gets its name when it is whole, and is never added to. An
//! object is dropped by marking its entry, and then giving its blocks back to the file system.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, SeekFrom, Take, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use rustix::fs::{FallocateFlags, fallocate};
use tempfile::NamedTempFile;
use terrarium_receipt::Digest;

use crate::base::{files, log::OrLog};

/// The ending of a pack's name. Another format would get another.
const ENDING: &str = "pack1";
const BUCKETS: usize = 1 << 12;
const TABLE_BYTES: u64 = (BUCKETS as u64 + 1) * 8;
const ENTRY_BYTES: usize = 48;
/// The length of an object that has been dropped.
const DROPPED: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Entry {
    digest: Digest,
    offset: u64,
    length: u64,
}

impl Entry {
    fn encode(self) -> Vec<u8> {
        [&self.digest.as_bytes()[..], &self.offset.to_le_bytes(), &self.length.to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let number = |at: usize| u64::from_le_bytes(std::array::from_fn(|place| bytes[at + place]));
        Self {
            digest: Digest::from_bytes(std::array::from_fn(|at| bytes[at])),
            offset: number(32),
            length: number(40),
        }
    }
}

fn bucket_of(digest: Digest) -> usize {
    let [first, second, ..] = *digest.as_bytes();
    usize::from(u16::from_be_bytes([first, second]) >> 4)
}

struct Pack(File);

impl Pack {
    /// The entries of some buckets, and where the first of them lies. A pack that was cut short has none.
    fn entries(&self, first: usize, count: usize) -> io::Result<(u64, Vec<Entry>)> {
        match self.read_entries(first, count) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok((0, Vec::new())),
            read => read,
        }
    }

    fn read_entries(&self, first: usize, count: usize) -> io::Result<(u64, Vec<Entry>)> {
        /// No pack has more, and a damaged table must not ask for all memory.
        const MOST_BYTES: u64 = 1 << 29;
        let mut offsets = vec![[0; 8]; count + 1];
        self.0.read_exact_at(offsets.as_flattened_mut(), first as u64 * 8)?;
        let [start, end] = [0, count].map(|at| u64::from_le_bytes(offsets[at]));
        let length = end.checked_sub(start).filter(|length| *length <= MOST_BYTES && end <= i64::MAX as u64);
        let mut bytes = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)? as usize];
        self.0.read_exact_at(&mut bytes, start)?;
        Ok((start, bytes.as_chunks().0.iter().map(Entry::decode).collect()))
    }

    fn find(&self, digest: Digest) -> io::Result<Option<Entry>> {
        let (_, entries) = self.entries(bucket_of(digest), 1)?;
        Ok(entries.into_iter().find(|entry| entry.digest == digest && entry.length != DROPPED))
    }

    fn holds_intact(&self, entry: Entry) -> io::Result<bool> {
        let mut content = part(self.0.try_clone()?, entry)?;
        Ok(files::copy_hashing(&mut content, &mut io::sink(), entry.length)? == entry.digest)
    }
}

fn part(mut file: File, entry: Entry) -> io::Result<Take<File>> {
    file.seek(SeekFrom::Start(entry.offset.min(u64::from(u32::MAX) << 8)))?;
    Ok(file.take(entry.length))
}

/// The packs of one store.
#[derive(Debug)]
pub(super) struct Packs {
    folder: PathBuf,
    /// The one that last had what was looked for.
    likeliest: Mutex<Option<PathBuf>>,
}

impl Packs {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, likeliest: Mutex::default() }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let entries = files::if_there(fs::read_dir(&self.folder))?.into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        paths.retain(|path| path.extension().is_some_and(|ending| ending == ENDING));
        Ok(paths)
    }

    /// An object's bytes, and the path of the pack that holds them.
    pub(super) fn open(&self, digest: Digest) -> io::Result<Option<(Take<File>, PathBuf)>> {
        let likeliest = || self.likeliest.lock().unwrap_or_else(PoisonError::into_inner);
        let last = likeliest().clone();
        if let Some(found) = open_among(last.as_slice(), digest)? {
            return Ok(Some(found));
        }
        let found = open_among(&self.paths()?, digest)?;
        Ok(found.inspect(|(_, path)| *likeliest() = Some(path.clone())))
    }
}

pub(super) fn open_among(packs: &[PathBuf], digest: Digest) -> io::Result<Option<(Take<File>, PathBuf)>> {
    for path in packs {
        let Some(pack) = files::if_there(File::open(path))?.map(Pack) else { continue };
        if let Some(entry) = pack.find(digest)? {
            return Ok(Some((part(pack.0, entry)?, path.clone())));
        }
    }
    Ok(None)
}

/// Drops from the pack at `path` each object that is not `wanted`. Nobody may be about to rely on one.
pub(super) fn keep_only(path: &Path, wanted: impl Fn(Digest) -> bool) -> io::Result<()> {
    retain(path, |_, entry| Ok(wanted(entry.digest)))
}

/// Drops each object that does not match its digest. What harms one, such as a loss of power, seldom spares the rest.
pub(super) fn drop_the_damaged(path: &Path) -> io::Result<()> {
    retain(path, Pack::holds_intact)
}

fn retain(path: &Path, stays: impl Fn(&Pack, Entry) -> io::Result<bool>) -> io::Result<()> {
    let pack = Pack(File::options().read(true).write(true).open(path)?);
    let (start, entries) = pack.entries(0, BUCKETS)?;
    let (mut staying, mut going) = (Vec::new(), Vec::new());
    for (entry, place) in entries.into_iter().zip(0..).filter(|(entry, _)| entry.length != DROPPED) {
        if stays(&pack, entry)? {
            staying.push(entry);
        } else {
            going.push((entry, start + place * ENTRY_BYTES as u64));
        }
    }
    if staying.is_empty() {
        return files::remove(path);
    }
    if going.is_empty() {
        return Ok(());
    }
    for (entry, at) in going {
        pack.0.write_all_at(&Entry { length: DROPPED, ..entry }.encode(), at)?;
    }
    // No entry may outlast its bytes.
    pack.0.sync_data()?;
    free_all_but(&pack.0, staying, start).or_log("give back the space of dropped objects");
    Ok(())
}

/// Frees the blocks before `end` that none of the `staying` objects is in.
fn free_all_but(file: &File, mut staying: Vec<Entry>, end: u64) -> io::Result<()> {
    staying.sort_by_key(|entry| entry.offset);
    let mut from = TABLE_BYTES;
    for (start, length) in staying.iter().map(|entry| (entry.offset, entry.length)).chain([(end, 0)]) {
        if start.min(end) > from {
            fallocate(
                file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                from,
                start.min(end) - from,
            )?;
        }
        from = from.max(start.saturating_add(length));
    }
    Ok(())
}

/// A pack that is being written. If it is dropped, nothing of it is stored.
pub(super) struct NewPack {
    out: BufWriter<NamedTempFile>,
    end: u64,
    /// The offset and the length of each object.
    places: HashMap<Digest, (u64, u64)>,
}

impl NewPack {
    pub(super) fn begin(mut file: NamedTempFile) -> io::Result<Self> {
        file.seek(SeekFrom::Start(TABLE_BYTES))?;
        Ok(Self { out: BufWriter::with_capacity(512 << 10, file), end: TABLE_BYTES, places: HashMap::new() })
    }

    /// After an error, the pack is to be dropped.
    pub(super) fn add(&mut self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        if !self.places.contains_key(&digest) {
            self.out.write_all(bytes)?;
            self.places.insert(digest, (self.end, bytes.len() as u64));
            self.end += bytes.len() as u64;
        }
        Ok(())
    }

    /// Puts it in `folder`, and gives its size.
    pub(super) fn finish(mut self, folder: &Path) -> io::Result<u64> {
        let mut digests: Vec<_> = self.places.keys().copied().collect();
        digests.sort_unstable_by(|one, other| one.as_bytes().cmp(other.as_bytes()));
        for digest in &digests {
            let (offset, length) = self.places[digest];
            self.out.write_all(&Entry { digest: *digest, offset, length }.encode())?;
        }
        let start_of =
            |bucket| self.end + (digests.partition_point(|it| bucket_of(*it) < bucket) * ENTRY_BYTES) as u64;
        let table: Vec<u8> = (0..=BUCKETS).flat_map(|bucket| start_of(bucket).to_le_bytes()).collect();
        let file = self.out.into_inner()?;
        file.as_file().write_all_at(&table, 0)?;
        file.persist(folder.join(format!("{}.{ENDING}", files::random_name())))?;
        Ok(start_of(BUCKETS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents() -> impl Iterator<Item = Vec<u8>> {
        (0..300_u32).map(|number| number.to_le_bytes().repeat(number as usize * 10))
    }

    fn packed() -> (tempfile::TempDir, Packs, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let mut new = NewPack::begin(NamedTempFile::new_in(&folder).unwrap()).unwrap();
        contents().chain(contents()).for_each(|bytes| new.add(Digest::of(&bytes), &bytes).unwrap());
        let size = new.finish(folder.path()).unwrap();
        let packs = Packs::new(folder.path().to_owned());
        let path = packs.paths().unwrap().remove(0);
        assert_eq!(path.metadata().unwrap().len(), size);
        (folder, packs, path)
    }

    fn read(packs: &Packs, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut found = Vec::new();
        packs.open(Digest::of(bytes)).unwrap()?.0.read_to_end(&mut found).unwrap();
        Some(found)
    }

    #[test]
    fn what_is_kept_reads_back_and_the_rest_is_gone() {
        let (_folder, packs, path) = packed();
        assert!(
            contents().all(|bytes| read(&packs, &bytes) == Some(bytes)) && read(&packs, b"other").is_none()
        );
        let is_wanted = |digest: Digest| digest.as_bytes()[31] < 50;
        keep_only(&path, is_wanted).unwrap();
        for bytes in contents() {
            assert_eq!(read(&packs, &bytes), is_wanted(Digest::of(&bytes)).then_some(bytes));
        }
        keep_only(&path, |_| false).unwrap();
        assert!(!path.exists());
    }

    #[test]
    fn after_any_damage_what_is_left_is_sound() {
        for step in 0..40 {
            let (_folder, packs, path) = packed();
            let file = File::options().write(true).open(&path).unwrap();
            let size = file.metadata().unwrap().len();
            let at = [step * 800, size * step / 40, size - step * 350][step as usize % 3];
            if step % 4 == 0 { file.set_len(at) } else { file.write_all_at(&[0xfe; 900], at) }.unwrap();
            drop_the_damaged(&path).unwrap();
            assert!(
                contents().all(|bytes| read(&packs, &bytes).is_none_or(|found| found == bytes)),
                "at {at}"
            );
        }
    }
}
