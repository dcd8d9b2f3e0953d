//! Writing an archive.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{Read, Write},
    path::Path,
};

use tar::{Builder, Header};
use terrarium_policies::Host;
use terrarium_receipt::{Digest, MAX_RECEIPT_BYTES, RunId, RunResult};

use super::{Contents, RECEIPT, TASK, belongs_to, content_of, signed_content};
use crate::{Context, Result, base::files, run::signed_logs, services::verify::Verifier, store::Store};

const WRITING: &str = "write the archive";

/// Writes the archive of the run `id` to `out`. Logs, and the files of a loop's drafts, that `gc` has dropped are left out.
pub fn export(store: &Store, host: &Host, id: RunId, out: impl Write) -> Result<Contents> {
    let _hold = store.hold_objects()?;
    let main = Verifier::stored(store, host, id)?.result().clone();
    let mut others: Vec<RunId> = main.from.into_iter().collect();
    if let Some(record) = &main.closes {
        others.extend(store.ended_runs_of(&record.loop_id)?);
    }
    let mut runs: Vec<RunResult> = Vec::new();
    for other in others {
        if store.run(other)?.is_some_and(|run| run.verdict.is_some()) {
            runs.push(Verifier::stored(store, host, other)?.result().clone());
        }
    }
    runs.retain(|run| belongs_to(&main, run));
    runs.insert(0, main.clone());

    let mut archive = Builder::new(out);
    let mut logs = 0;
    for run in &runs {
        let (id, path) = (run.run_id, store.receipt_path(run.run_id));
        let receipt = files::read_bounded(&path, MAX_RECEIPT_BYTES).at("read", &path)?;
        append(&mut archive, &format!("runs/{id}/{RECEIPT}"), receipt.len() as u64, &receipt[..])?;
        if let Some(text) = store.task_text(id, run.task_fingerprint)? {
            append(&mut archive, &format!("runs/{id}/{TASK}"), text.len() as u64, text.as_bytes())?;
        }
        for (digest, path) in signed_logs(run, store) {
            let name = format!("runs/{id}/{}", path.file_name().unwrap_or_default().display());
            if holds(&path, digest) {
                append_file(&mut archive, &name, &path)?;
                logs += 1;
            }
        }
    }

    let objects = store.objects();
    let mut content: BTreeSet<Digest> =
        runs.iter().flat_map(signed_content).filter(|it| objects.has(*it)).collect();
    content.extend(content_of(main.changes.iter()));
    for digest in &content {
        // This names the cause if the object is missing or damaged.
        objects.copy_to(*digest, &mut std::io::sink())?;
        let (content, _) = objects.open(*digest)?;
        append(&mut archive, &format!("objects/{digest}"), content.limit(), content)?;
    }
    archive.into_inner().and_then(|mut out| out.flush()).cannot(WRITING)?;
    Ok(Contents { run_id: id, runs: runs.len(), logs, files: content.len() })
}

fn holds(path: &Path, digest: Digest) -> bool {
    let found =
        File::open(path).and_then(|mut file| files::copy_hashing(&mut file, &mut std::io::sink(), u64::MAX));
    found.is_ok_and(|found| found == digest)
}

fn append_file(archive: &mut Builder<impl Write>, name: &str, path: &Path) -> Result<()> {
    let file = File::open(path).at("open", path)?;
    let size = file.metadata().at("read", path)?.len();
    append(archive, name, size, file.take(size))
}

fn append(archive: &mut Builder<impl Write>, name: &str, size: u64, content: impl Read) -> Result<()> {
    let mut header = Header::new_ustar();
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, content).cannot(WRITING)
}
