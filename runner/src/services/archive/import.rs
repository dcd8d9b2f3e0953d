//! Reading an archive. It may be hostile, so no name in it is used as a path, and the store is changed only once
//! all of it has been checked.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use tar::{Archive, Entry, EntryType};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, MAX_RECEIPT_BYTES, RunId, VerifiedReceipt};

use super::{Contents, RECEIPT, TASK, belongs_to, content_of, signed_content};
use crate::{
    Context, Error, ErrorKind, Result,
    base::files::{self, Durability},
    run::signed_logs,
    services::verify::Verifier,
    store::Store,
};

/// A task file has at most 1 MiB, but may grow when it is decoded.
const LARGEST_TASK: u64 = 4 << 20;

/// The folder that `apply` is to write an imported run's work to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// The run's own source below this top of a repository. A run that the store has already keeps its folder.
    InProject(PathBuf),
    /// This very folder.
    Named(PathBuf),
}

/// Verifies the archive in `file` with the store's keys, and adds its runs to the store.
///
/// Importing twice is harmless. No run is resumed, applied or consumed.
pub fn import(store: &Store, host: &Host, file: &Path, destination: &Destination) -> Result<Contents> {
    let metadata = fs::metadata(file).at("read", file).map_err(|error| error.blame(ErrorKind::Input))?;
    if !metadata.is_file() {
        return Err(Error::input(format!("{} is not a file", file.display())));
    }
    let opened = File::open(file).at("open", file).map_err(|error| error.blame(ErrorKind::Input))?;
    let _hold = store.hold_objects()?;
    let staging = store.temporary_folder()?;
    let mut intake = Intake {
        store,
        verifier: Verifier::local(store, host)?,
        file,
        staging: staging.path(),
        runs: Vec::new(),
        signed_content: HashSet::new(),
        objects: BTreeMap::new(),
        logs: BTreeMap::new(),
    };
    let mut archive = Archive::new(BufReader::new(opened));
    // As raw entries, the extensions of tar are not read into memory, but refused like any other kind.
    for entry in archive.entries().map_err(|error| intake.damaged(&error))?.raw(true) {
        let mut entry = entry.map_err(|error| intake.damaged(&error))?;
        if entry.raw_file_position().saturating_add(entry.size()) > metadata.len() {
            return Err(intake.damaged(&"it is cut short"));
        }
        intake.take(&mut entry)?;
    }
    intake.store_all(destination)
}

struct Run {
    receipt: VerifiedReceipt,
    task: String,
}

/// What has been checked so far. Each file waits in `staging`, under a name of our own.
struct Intake<'a> {
    store: &'a Store,
    verifier: Verifier<'a>,
    file: &'a Path,
    staging: &'a Path,
    /// The archive's own run comes first.
    runs: Vec<Run>,
    signed_content: HashSet<Digest>,
    objects: BTreeMap<Digest, PathBuf>,
    /// For the place of each log in the store, the file that waits.
    logs: BTreeMap<PathBuf, PathBuf>,
}

impl Intake<'_> {
    fn take(&mut self, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let parts: Vec<&str> = name.split('/').collect();
        let is_a_file = entry.header().entry_type() == EntryType::Regular;
        match parts[..] {
            ["runs", id, RECEIPT] if is_a_file => self.take_receipt(id, entry),
            _ if self.runs.is_empty() => Err(self.damaged(&"it does not begin with a receipt")),
            ["runs", id, part] if is_a_file => self.take_part_of_a_run(&name, id, part, entry),
            ["objects", digest] if is_a_file => {
                let signed = digest.parse().ok().filter(|digest| self.signed_content.contains(digest));
                let digest = signed.ok_or_else(|| self.unsigned(&name))?;
                let waiting = self.stage(&name, digest, entry)?;
                self.objects.insert(digest, waiting);
                Ok(())
            }
            _ => Err(self.unsigned(&name)),
        }
    }

    fn take_receipt(&mut self, id: &str, entry: &mut impl Read) -> Result<()> {
        let bytes = self.read(entry, MAX_RECEIPT_BYTES)?;
        let receipt = self.verifier.bytes(&bytes)?.or_error(self.file).map_err(|error| {
            error.hint("if another machine signed it, run `terrarium key export` there, and `terrarium key trust` here, which believes all that it signs")
        })?;
        let result = receipt.result();
        let is_new = self.runs.iter().all(|run| run.receipt.result().run_id != result.run_id);
        let belongs = self.runs.first().is_none_or(|main| belongs_to(main.receipt.result(), result));
        if result.run_id.to_string() != id || !is_new || !belongs {
            return Err(
                self.untrusted(&format!("the receipt of {} does not belong where it is", result.run_id))
            );
        }
        if self.store.run(result.run_id)?.is_some() {
            let path = self.store.receipt_path(result.run_id);
            if self.verifier.file(&path)?.or_error(&path)?.digest() != receipt.digest() {
                return Err(self.untrusted(&format!("this store has another receipt of {}", result.run_id)));
            }
        }
        let waiting = self.waiting_receipt(result.run_id);
        fs::write(&waiting, &bytes).at("write", &waiting)?;
        self.signed_content.extend(signed_content(result));
        self.runs.push(Run { receipt, task: String::new() });
        Ok(())
    }

    /// Takes the task file or a log of the run whose receipt came last.
    fn take_part_of_a_run(&mut self, name: &str, id: &str, part: &str, entry: &mut impl Read) -> Result<()> {
        let result = self.runs.last().map(|run| run.receipt.result());
        let result =
            result.filter(|result| result.run_id.to_string() == id).ok_or_else(|| self.unsigned(name))?;
        if part == TASK {
            let text = String::from_utf8(self.read(entry, LARGEST_TASK)?).ok();
            let text = text.filter(|text| Digest::of(text) == result.task_fingerprint);
            let text = text.ok_or_else(|| self.altered(name))?;
            if let Some(run) = self.runs.last_mut() {
                run.task = text;
            }
            return Ok(());
        }
        let log = signed_logs(result, self.store).into_iter().find(|(_, place)| place.ends_with(part));
        let (digest, place) = log.filter(|_| !part.is_empty()).ok_or_else(|| self.unsigned(name))?;
        let waiting = self.stage(name, digest, entry)?;
        self.logs.insert(place, waiting);
        Ok(())
    }

    /// Writes an entry to a file that waits, if it has the signed `digest`.
    fn stage(&self, name: &str, digest: Digest, entry: &mut impl Read) -> Result<PathBuf> {
        let waiting = self.staging.join(digest.to_string());
        let mut file = File::create(&waiting).at("write", &waiting)?;
        if files::copy_hashing(entry, &mut file, u64::MAX).at("write", &waiting)? != digest {
            return Err(self.altered(name));
        }
        Ok(waiting)
    }

    fn read(&self, entry: &mut impl Read, most: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        entry.take(most + 1).read_to_end(&mut bytes).map_err(|error| self.damaged(&error))?;
        Ok(bytes)
    }

    fn waiting_receipt(&self, id: RunId) -> PathBuf {
        self.staging.join(id.to_string())
    }

    /// A run is listed only once its files are there, and the archive's own run is listed last.
    fn store_all(self, destination: &Destination) -> Result<Contents> {
        let Some(main) = self.runs.first().map(|run| run.receipt.result()) else {
            return Err(self.damaged(&"it is empty"));
        };
        if !content_of(main.changes.iter()).all(|digest| self.objects.contains_key(&digest)) {
            return Err(self.damaged(&"it lacks a changed file, as if it were cut short"));
        }
        let objects = self.store.objects();
        for waiting in self.objects.values() {
            objects.put_path(waiting)?;
        }
        objects.sync(&self.objects.keys().copied().collect::<Vec<_>>())?;

        let source = match (destination, &main.input.folder) {
            (Destination::InProject(top), Some(folder)) => top.join(files::path(folder.as_bytes())),
            (Destination::InProject(source) | Destination::Named(source), _) => source.clone(),
        };
        let (own, others) = self.runs.split_at(1);
        for Run { receipt, task } in others.iter().chain(own) {
            let id = receipt.result().run_id;
            let folder = self.store.run_folder(id);
            files::make_private(&folder).at("make", &folder)?;
            for (place, waiting) in self.logs.iter().filter(|(place, _)| place.starts_with(&folder)) {
                fs::copy(waiting, place).at("write", place)?;
            }
            if self.store.run(id)?.is_none() {
                let (waiting, place) = (self.waiting_receipt(id), self.store.receipt_path(id));
                let text = fs::read(&waiting).at("read", &waiting)?;
                files::replace(&place, &text, 0o600, Durability::Power).at("write", &place)?;
            }
            self.store.add_imported_run(receipt.result(), &source, task)?;
            if let Destination::Named(source) = destination {
                self.store.move_run(id, source)?;
            }
        }
        Ok(Contents {
            run_id: main.run_id,
            runs: self.runs.len(),
            logs: self.logs.len(),
            files: self.objects.len(),
        })
    }

    fn damaged(&self, why: &dyn std::fmt::Display) -> Error {
        Error::input(format!("{} is not a whole archive of a run: {why}", self.file.display()))
            .hint("`terrarium export RUN --out FILE` writes one; unpack it first if it has been compressed")
    }

    fn untrusted(&self, why: &str) -> Error {
        Error::untrusted(format!("{} cannot be trusted: {why}", self.file.display()))
    }

    fn unsigned(&self, name: &str) -> Error {
        self.untrusted(&format!("it holds {name:?}, which no receipt in it signs"))
    }

    fn altered(&self, name: &str) -> Error {
        self.untrusted(&format!("its {name:?} is not what the receipt signs"))
    }
}
