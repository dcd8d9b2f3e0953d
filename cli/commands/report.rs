use std::path::{Path, PathBuf};

use serde_json::json;
use terrarium_runner::{
    Context, Error, Result,
    files::{self, Durability},
};

use super::out_file::OutFile;
use crate::{
    exit::Exit,
    output::{self, text},
    report::{self, FIRST_LINE_OF_MARKDOWN, FIRST_LINES},
    session::Session,
};

/// Write a run, a loop or a batch as one HTML page, or as a pull request's body
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium report last\n  terrarium report loop.md --out loop.html\n  \
terrarium report receipt.json --key ci.pub\n  terrarium report last --markdown body.md")]
pub(crate) struct Args {
    /// The id of a run, a loop or a batch, the beginning of one, `last`, a contract, or a receipt file
    #[arg(default_value = "last")]
    run: String,
    /// Where to write the page; `-` prints it
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// Write the body of a pull request to this file, and no page; `-` prints it
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    markdown: Option<PathBuf>,
    /// For a receipt file, trust the public keys in this file or folder, and not the local ones (repeatable)
    #[arg(long, value_name = "KEYS")]
    key: Vec<PathBuf>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        self.destination(session)?;
        let make = if self.markdown.is_some() { report::make_markdown } else { report::make };
        let page = make(session, &self.run, &self.key)?;
        // The user may have put something there meanwhile.
        let out = self.destination(session)?;
        match &out {
            OutFile::Stdout => output::print(&page.text)?,
            OutFile::Nowhere => {}
            OutFile::File(path) => {
                files::replace(path, page.text.as_bytes(), 0o666, Durability::Process).at("write", path)?;
            }
        }
        let path = self.path().to_string_lossy();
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

    fn path(&self) -> &Path {
        self.markdown.as_ref().unwrap_or(&self.out)
    }

    fn destination(&self, session: &Session) -> Result<OutFile> {
        let path = self.path();
        let there =
            path.symlink_metadata().ok().filter(|_| !matches!(path.to_str(), Some("-" | "/dev/null")));
        let out = match there {
            Some(there) if there.is_file() && holds_report(path) => OutFile::File(path.to_owned()),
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
    let start = files::read_bounded(path, FIRST_LINES.len() as u64).unwrap_or_default();
    [FIRST_LINES, FIRST_LINE_OF_MARKDOWN].iter().any(|mark| start.starts_with(mark.as_bytes()))
}
