//! `--prompt`: a task file's terms with another body.

use std::path::Path;

use terrarium_receipt::{record::Command, text};

use super::{Contract, Kind, MAX_BYTES, Parsed, Task, assemble, file, markdown, parse_parts};
use crate::{Error, Result};

impl Task {
    /// Reads a file, and puts `prompt` in place of its body. The fingerprint covers the front matter and the prompt.
    ///
    /// A `## Stop gate` that is only prose would go with the body, so it is refused unless there is a `--proof`.
    pub fn read_with_prompt(path: &Path, prompt: &str, has_proof_flag: bool) -> Result<Self> {
        Ok(read(path, prompt, Kind::Task, has_proof_flag)?.task)
    }
}

impl Contract {
    /// As [`Task::read_with_prompt`].
    pub fn read_with_prompt(path: &Path, prompt: &str, has_proof_flag: bool) -> Result<Self> {
        read(path, prompt, Kind::Contract, has_proof_flag)
    }
}

/// The prompt is never searched for a key or a proof, so it cannot change the terms.
fn read(path: &Path, prompt: &str, kind: Kind, has_proof_flag: bool) -> Result<Contract> {
    let bytes = file::read(path, file::PIPE_WAIT)?;
    let name = path.display().to_string();
    let Parsed { front, keys, gate_in_prose, .. } =
        parse_parts(&bytes, kind).map_err(|fault| fault.in_file(&name))?;
    if let Some(line) = gate_in_prose
        && !has_proof_flag
    {
        return Err(markdown::no_command(line).in_file(&name));
    }
    if keys.lines.is_empty() && keys.proof.is_none() {
        return Err(Error::input(format!(
            "{name}: it has no front matter, so --prompt would leave nothing of it"
        ))
        .hint("put the terms, such as `proof: COMMAND`, between two lines of `---`"));
    }
    let prompt =
        text::decode(prompt.as_bytes()).map_err(|error| Error::input(format!("--prompt: {error}")))?;
    let prompt = prompt.trim();
    if prompt.is_empty() {
        return Err(Error::input("--prompt is empty").hint("describe the work in it, or leave it out"));
    }
    let mut body = format!("{prompt}\n");
    if let Some(Command::Shell(proof)) = keys.proof.as_ref().filter(|_| !keys.lines.contains_key("proof")) {
        // The file had its proof under a heading, and the fingerprint must still cover it.
        let longest_run = proof.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        body += &format!("\n## Proof\n\n{fence}\n{proof}\n{fence}\n");
    }
    let text = format!("---\n{front}---\n{body}");
    if text.len() > MAX_BYTES {
        return Err(Error::input("with --prompt, the task is larger than 1 MiB")
            .hint("keep long material in files of the project, and name them in the prompt"));
    }
    let title = prompt.lines().next().map(|line| line.trim_start_matches('#').to_owned());
    Ok(assemble(text, body, title, keys))
}
