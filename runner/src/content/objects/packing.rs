//! Storing the files of one snapshot: the first ones each by itself, and if there are many, the rest in a pack.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use terrarium_receipt::Digest;

use super::{Objects, Sink, read_if_small, temp_in};
use crate::{
    base::{
        files,
        typed_error::{TypedContext, TypedResult},
    },
    content::packs::{self, NewPack},
};

/// An ordinary edit makes no pack, so a store has few.
const UNPACKED: u64 = 500;

/// Whoever has one holds the objects, so that no sweep takes what it has found to be there.
pub(crate) struct Packing<'a> {
    objects: &'a Objects,
    count: AtomicU64,
    /// The packs that the store had.
    earlier: OnceLock<Vec<PathBuf>>,
    pack: Mutex<Pack>,
}

enum Pack {
    NotBegun,
    Begun(Box<NewPack>),
    /// A write has failed, so its offsets cannot be trusted.
    Spoilt,
}

impl<'a> Packing<'a> {
    pub(crate) fn new(objects: &'a Objects) -> Self {
        Self { objects, count: AtomicU64::new(0), earlier: OnceLock::new(), pack: Mutex::new(Pack::NotBegun) }
    }

    /// Until this has returned, what was put may not be there.
    pub(crate) fn finish(self) -> TypedResult<()> {
        let Some(packs) = &self.objects.packs else { return Ok(()) };
        let size = match self.pack.into_inner().unwrap_or_else(PoisonError::into_inner) {
            Pack::NotBegun => return Ok(()),
            Pack::Begun(pack) => {
                files::make_private(packs.folder()).and_then(|()| pack.finish(packs.folder()))
            }
            Pack::Spoilt => Err(io::ErrorKind::WriteZero.into()),
        };
        self.objects.count_added(size.at("write in", packs.folder())?);
        Ok(())
    }

    fn add_to_the_pack(&self, digest: Digest, bytes: &[u8]) -> TypedResult<()> {
        let folder = self.objects.folder();
        let mut pack = self.pack.lock().unwrap_or_else(PoisonError::into_inner);
        if let Pack::NotBegun = *pack {
            *pack = Pack::Begun(Box::new(NewPack::begin(temp_in(folder)?).at("write in", folder)?));
        }
        let Pack::Begun(begun) = &mut *pack else { return Ok(()) };
        begun.add(digest, bytes).inspect_err(|_| *pack = Pack::Spoilt).at("write in", folder)
    }
}

impl Sink for Packing<'_> {
    fn put_bytes(&self, bytes: &[u8]) -> TypedResult<Digest> {
        let objects = self.objects;
        let is_among_the_first = self.count.fetch_add(1, Relaxed) < UNPACKED;
        let Some(packs) =
            objects.packs.as_ref().filter(|_| !is_among_the_first && bytes.len() <= super::SMALL)
        else {
            return objects.put_bytes(bytes);
        };
        let digest = Digest::of(bytes);
        objects.claim(digest)?;
        let earlier = self.earlier.get_or_init(|| packs.paths().unwrap_or_default());
        let is_there = objects.size_of_its_file(digest) == Some(bytes.len() as u64)
            || packs::open_among(earlier, digest).is_ok_and(|found| found.is_some());
        if !is_there {
            self.add_to_the_pack(digest, bytes)?;
        }
        Ok(digest)
    }

    fn put_file(&self, file: &mut File, size: u64, name: &Path) -> TypedResult<Digest> {
        match read_if_small(file, size, name)? {
            Some(bytes) => self.put_bytes(&bytes),
            None => self.objects.put_large(file, size, name),
        }
    }
}
