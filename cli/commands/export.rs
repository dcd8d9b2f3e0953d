use std::{
    io::BufWriter,
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_runner::{
    Context, Error, ErrorKind, Result,
    archive::{Contents, export},
};

use crate::{
    exit::Exit,
    output::{self, text},
    session::Session,
};

/// Write a run or a loop, with its changes and logs, to a file for `import`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium export last --out night.tar")]
pub(crate) struct Args {
    /// The id of a run or a loop, the beginning of one, `last`, or a receipt file
    run: String,
    /// The file to write, which must not exist yet
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let out = &self.out;
        if out.symlink_metadata().is_ok() {
            return Err(Error::input(format!(
                "--out {}: something is there, and it will not be replaced",
                out.display()
            ))
            .hint("move it away, or name another file"));
        }
        let store = session.store()?;
        let ended = session.find_ended(&store, &self.run)?;
        let id = ended.receipt.result().run_id;
        if ended.stored.is_none() {
            return Err(Error::input(format!("this store does not have the changes and logs of {id}"))
                .hint("export it on the machine that made it"));
        }
        let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let unfinished = tempfile::NamedTempFile::new_in(folder).at("write in", folder);
        let mut unfinished = unfinished.map_err(|error| error.blame(ErrorKind::Input))?;
        let contents = export(&store, &session.host, id, BufWriter::new(&mut unfinished))?;
        unfinished.persist_noclobber(out).at("write", out)?;
        show(session, "exported", &contents, out)
    }
}

/// Says what the archive in `file` holds.
pub(super) fn show(session: &Session, done: &str, contents: &Contents, file: &Path) -> Result<Exit> {
    let Contents { run_id, runs, logs, files, .. } = contents;
    if session.json {
        let mut document = json!(contents);
        document["file"] = json!(file.to_string_lossy());
        output::document(&document)?;
    } else if !session.quiet {
        let file = text::line(&file.to_string_lossy());
        output::print(format!(
            "{done}: {run_id} in {file} (runs: {runs}, logs: {logs}, versions of files: {files})\n"
        ))?;
    }
    Ok(Exit::Success)
}
