//! Checks a receipt with no store and no runner: `verify RECEIPT PUBLIC_KEY TASK`.
//!
//! It exits 0 if the task passed its proof, 1 if it did not, and 3 if that cannot be known.

use std::{env, error::Error, fs, path::PathBuf, process::ExitCode};

use terrarium_receipt::{Authentic, Digest, Expect, PublicKey, VerifiedReceipt, text};

fn main() -> ExitCode {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [receipt, key, task] = paths.as_slice() else {
        eprintln!("usage: verify RECEIPT PUBLIC_KEY TASK");
        return ExitCode::from(2);
    };
    let read = |path: &PathBuf| fs::read(path).map_err(|error| format!("{}: {error}", path.display()));
    match (|| verify(&read(receipt)?, &read(key)?, &read(task)?))() {
        Ok(receipt) => {
            println!("{} {}", receipt.result().run_id, receipt.result().verdict);
            ExitCode::from(if receipt.passed() { 0 } else { 1 })
        }
        Err(error) => {
            // The message may quote the receipt, which anyone could have written.
            eprintln!("not trusted: {}", error.to_string().escape_debug());
            ExitCode::from(3)
        }
    }
}

fn verify(receipt: &[u8], key: &[u8], task: &[u8]) -> Result<VerifiedReceipt, Box<dyn Error>> {
    let key = PublicKey::from_pem(&text::decode(key)?)?;
    let mut expect = Expect::default();
    expect.task_fingerprint = Some(Digest::of(text::decode(task)?.as_bytes()));
    expect.require_proof = true;
    let checked = Authentic::open(receipt, &[key])?.correlate(&expect);
    Ok(checked.verified().map_err(|check| format!("{}: {}", check.name, check.detail))?)
}
