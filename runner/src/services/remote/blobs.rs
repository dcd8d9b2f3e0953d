//! Files and trees in the object store. Whatever is fetched is hashed again.

use std::{
    collections::HashSet,
    io::{Seek, Write},
    path::Path,
};

use async_nats::jetstream::object_store::{InfoErrorKind, ObjectMetadata};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use terrarium_receipt::{Digest, Hasher, MAX_RECEIPT_BYTES, Node, RunId, Tree};

use super::{
    link::{Link, with_timeout},
    streams::BUCKET,
    wire::Fault,
};
use crate::{Cancel, Context, Error, Result, content::objects::Objects, host::snapshot::MOST_BYTES};

const AT_ONCE: usize = 32;
/// A file up to this size is held in memory.
const SMALL: u64 = 256 << 10;
/// What a larger message is replaced by, before the digest of its blob.
const POINTER: &[u8] = b"blob:";

/// Why a blob was not fetched.
pub(super) struct FetchError(pub(super) Fault, pub(super) Error);

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        Self(Fault::Other, error)
    }
}

impl From<terrarium_receipt::Malformed> for FetchError {
    fn from(error: terrarium_receipt::Malformed) -> Self {
        Error::from(error).into()
    }
}

/// The part of the server's object store in which all names have one prefix.
pub(super) struct BlobBucket<'a> {
    link: &'a Link,
    pub(super) prefix: String,
    stop: &'a Cancel,
}

impl<'a> BlobBucket<'a> {
    /// The bucket of a coordinator's inputs. Each day has its own, so that a tree never outlives the
    /// files below it.
    pub(super) fn of_day(link: &'a Link, key: Digest, time: Timestamp, stop: &'a Cancel) -> Self {
        Self { link, prefix: format!("{}/{}", key.short(), time.as_second() / 86_400), stop }
    }

    /// The bucket of the blobs that belong to one run alone.
    pub(super) fn of_run(link: &'a Link, run: RunId, stop: &'a Cancel) -> Self {
        Self { link, prefix: run.to_string(), stop }
    }

    /// The name of a blob. Files and trees are named apart, because a file that has the bytes of a tree's
    /// manifest must not be taken as a sign that the tree's files are there.
    fn name(&self, kind: &str, digest: Digest) -> String {
        format!("{}/{kind}/{digest}", self.prefix)
    }

    fn check_not_cancelled(&self) -> Result<()> {
        self.stop.signal().map_or(Ok(()), |_| Err(Error::host("it was cancelled")))
    }

    async fn has(&self, name: &str) -> Result<bool> {
        self.check_not_cancelled()?;
        with_timeout(async {
            match self.link.blobs.info(name).await {
                Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(false),
                info => info.map(|info| !info.deleted),
            }
        })
        .await
    }

    async fn put(&self, name: &str, mut content: impl tokio::io::AsyncRead + Unpin) -> Result<()> {
        self.check_not_cancelled()?;
        let blob = ObjectMetadata { chunk_size: Some(self.link.largest_message()), ..name.into() };
        let stored = self.link.blobs.put(blob, &mut content).await;
        stored.map(drop).map_err(|error| Error::host(format!("cannot upload to {}: {error}", self.link.name)))
    }

    async fn put_file(&self, digest: Digest, path: &Path) -> Result<()> {
        self.put(&self.name("file", digest), tokio::fs::File::open(path).await.at("open", path)?).await
    }

    async fn put_object(&self, digest: Digest, objects: &Objects, even_if_there: bool) -> Result<()> {
        let name = self.name("file", digest);
        if !even_if_there && self.has(&name).await? {
            Ok(())
        } else if objects.size(digest).is_some_and(|size| size > SMALL) {
            objects.copy_to(digest, &mut std::io::sink())?;
            self.put_file(digest, &objects.path(digest)).await
        } else {
            self.put(&name, &objects.read(digest)?[..]).await
        }
    }

    pub(super) fn upload(
        &self,
        digests: HashSet<Digest>,
        objects: &Objects,
        even_if_there: bool,
    ) -> Result<()> {
        self.link.run(each(digests, |digest| self.put_object(digest, objects, even_if_there))).map(drop)
    }

    pub(super) fn upload_log(&self, digest: Digest, path: &Path) -> Result<()> {
        self.link.run(self.put_file(digest, path))
    }

    /// A folder goes up after all that is in it. So where the server has one, nothing below is looked at.
    pub(super) fn upload_tree(&self, tree: &Tree, objects: &Objects, even_if_there: bool) -> Result<()> {
        let (mut levels, mut level, mut files) = (Vec::new(), vec![tree], HashSet::new());
        while !level.is_empty() {
            level.sort_by_key(|tree| tree.digest());
            level.dedup_by_key(|tree| tree.digest());
            let lacking = each(level, |tree| async move {
                let is_there = !even_if_there && self.has(&self.name("tree", tree.digest())).await?;
                Result::<_>::Ok((!is_there).then_some(tree))
            });
            let lacking: Vec<_> = self.link.run(lacking)?.into_iter().flatten().collect();
            level = Vec::new();
            for (_, node) in lacking.iter().flat_map(|tree| tree.nodes()) {
                match node {
                    Node::Leaf(entry) => drop(files.insert(entry.digest)),
                    Node::Folder(folder) => level.push(folder),
                }
            }
            levels.push(lacking);
        }
        self.upload(files, objects, even_if_there)?;
        let put = |tree: &Tree| {
            let (name, manifest) = (self.name("tree", tree.digest()), tree.manifest());
            async move { self.put(&name, &manifest[..]).await }
        };
        levels.into_iter().rev().try_for_each(|level| self.link.run(each(level, put)).map(drop))
    }

    /// `message`, or a pointer to it if it is too large for the server.
    pub(super) fn pack(&self, message: &[u8]) -> Result<Vec<u8>> {
        if message.len() <= self.link.largest_message() {
            return Ok(message.to_vec());
        }
        let digest = Digest::of(message);
        self.link.run(self.put(&self.name("file", digest), message))?;
        Ok([POINTER, digest.to_string().as_bytes()].concat())
    }

    pub(super) fn unpack(&self, payload: &[u8]) -> Result<Vec<u8>, FetchError> {
        match payload.strip_prefix(POINTER).and_then(|digest| str::from_utf8(digest).ok()?.parse().ok()) {
            Some(digest) => self.read("file", digest),
            None => Ok(payload.to_vec()),
        }
    }

    fn read(&self, kind: &str, digest: Digest) -> Result<Vec<u8>, FetchError> {
        let mut bytes = Vec::new();
        self.link.run(self.get(kind, digest, MAX_RECEIPT_BYTES, &mut bytes)).map(|()| bytes)
    }

    /// Writes a blob of at most `most` bytes to `out`. On an error, discard what was written.
    async fn get(
        &self,
        kind: &str,
        digest: Digest,
        most: u64,
        out: &mut impl Write,
    ) -> Result<(), FetchError> {
        self.check_not_cancelled()?;
        let fault =
            |fault, what| FetchError(fault, Error::host(format!("the blob {} {what}", digest.short())));
        let missing = || fault(Fault::MissingBlob, "could not be fetched");
        let altered = || fault(Fault::AlteredBlob, "was altered: it does not match its digest");
        let blob = with_timeout(self.link.blobs.info(self.name(kind, digest))).await;
        let blob = blob.ok().filter(|blob| !blob.deleted).ok_or_else(missing)?;
        // The client's own reader makes a consumer for each blob, which costs far more than a small file.
        let (chunks, subject) = (&self.link.chunks, format!("$O.{BUCKET}.C.{}", blob.nuid));
        let (mut hasher, mut left, mut next) = (Hasher::default(), most, 1);
        for _ in 0..blob.chunks {
            let chunk = match blob.chunks {
                1 => with_timeout(chunks.get_last_raw_message_by_subject(&subject)).await,
                _ => with_timeout(chunks.get_first_raw_message_by_subject(&subject, next)).await,
            };
            let chunk = chunk.map_err(|_| missing())?;
            left = left.checked_sub(chunk.payload.len() as u64).ok_or_else(altered)?;
            next = chunk.sequence + 1;
            hasher.update(&chunk.payload);
            out.write_all(&chunk.payload).cannot("store a blob")?;
            self.check_not_cancelled()?;
        }
        if hasher.finish() == digest { Ok(()) } else { Err(altered()) }
    }

    pub(super) fn download_log(&self, digest: Digest, most: u64, path: &Path) -> Result<(), FetchError> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at("write", path)?;
        self.link.run(self.get("file", digest, most, &mut file))?;
        Ok(file.persist(path).map(drop).at("write", path)?)
    }

    /// Fetches those of `digests` that `objects` lacks.
    pub(super) fn download(&self, mut digests: HashSet<Digest>, objects: &Objects) -> Result<(), FetchError> {
        digests.retain(|digest| !objects.has(*digest));
        let fetch = |digest| async move {
            let mut spool = tempfile::spooled_tempfile_in(SMALL as usize, objects.folder());
            self.get("file", digest, MOST_BYTES, &mut spool).await?;
            let size = spool.stream_position().and_then(|size| spool.rewind().map(|()| size));
            objects
                .put_file(&mut spool, size.cannot("store a blob")?, objects.folder())
                .map_err(Error::from)?;
            Result::<_, FetchError>::Ok(())
        };
        self.link.run(each(digests, fetch)).map(drop)
    }

    pub(super) fn download_tree(&self, digest: Digest, objects: &Objects) -> Result<Tree, FetchError> {
        let tree = Tree::load(digest, Objects::MAX_TREE_NODES, &mut |digest| {
            objects.read(digest).or_else(|_| {
                let manifest = self.read("tree", digest)?;
                Result::<_, FetchError>::Ok(objects.put(&manifest).map(|_| manifest)?)
            })
        })?;
        let files = Tree::default().diff(&tree).iter().filter_map(|file| Some(file.after?.digest)).collect();
        self.download(files, objects).map(|()| tree)
    }
}

/// Does `work` for each item, several at once, and stops at an error.
async fn each<I, T, E, F: Future<Output = Result<T, E>>>(
    items: impl IntoIterator<Item = I>,
    work: impl FnMut(I) -> F,
) -> Result<Vec<T>, E> {
    stream::iter(items).map(work).buffer_unordered(AT_ONCE).try_collect().await
}
