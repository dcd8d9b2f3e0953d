use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::json;
use terrarium_runner::{
    Context, Error, Result,
    files::{self, Durability},
};

use super::out_file::OutFile;
use crate::{
    exit::Exit,
    output::{self, text},
    report::{self, FIRST_LINES},
    session::Session,
};

/// Write a run, a loop or a batch as one HTML page that needs no network
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium report last\n  terrarium report loop.md --out loop.html\n  \
terrarium report receipt.json --key ci.pub")]
pub(crate) struct Args {
    /// The id of a run, a loop or a batch, the beginning of one, `last`, a contract, or a receipt file
    #[arg(default_value = "last")]
    run: String,
    /// Where to write the page; `-` prints it
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// For a receipt file, trust this public key, and not the local ones (repeatable)
    #[arg(long, value_name = "PEM")]
    key: Vec<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        self.destination(session)?;
        let page = report::make(session, &self.run, &self.key)?;
        // The user may have put something there meanwhile.
        let out = self.destination(session)?;
        match &out {
            OutFile::Stdout => output::print(&page.html)?,
            OutFile::Nowhere => {}
            OutFile::File(path) => {
                files::replace(path, page.html.as_bytes(), 0o666, Durability::Process).at("write", path)?;
            }
        }
        let path = self.out.to_string_lossy();
        if session.json {
            output::document(&json!({ "report": path, "state": page.state, "verified": page.is_trusted }))?;
        } else if !matches!(out, OutFile::Stdout) {
            output::print(format!("{}: {}\n", text::line(&path), page.state))?;
        }
        if page.is_trusted {
            return Ok(Exit::Success);
        }
        output::tell("a receipt cannot be trusted; the page says which, and why\n");
        Ok(Exit::Untrusted)
    }

    fn destination(&self, session: &Session) -> Result<OutFile> {
        let path = &self.out;
        let there =
            path.symlink_metadata().ok().filter(|_| !matches!(path.to_str(), Some("-" | "/dev/null")));
        let out = match there {
            Some(there) if there.is_file() && holds_report(path) => OutFile::File(path.clone()),
            Some(there) if !there.is_file() || there.len() > 0 => {
                return Err(Error::input(format!(
                    "--out {}: something other than a report is there, and it will not be replaced",
                    path.display()
                ))
                .hint("move it away, or name another file with --out"));
            }
            _ => OutFile::check(path, session.json)?,
        };
        out.check_gate(None, &session.host)?;
        Ok(out)
    }
}

fn holds_report(path: &Path) -> bool {
    let mut start = [0; FIRST_LINES.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == FIRST_LINES.as_bytes()
}
