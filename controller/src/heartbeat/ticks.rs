//! How `loop tick` tells the heartbeat that started it whether its loop has ended.
//!
//! An exit status cannot: any command may exit 0, and a script may hide that of a tick.

use std::{collections::BTreeMap, fs::File, io::Write, path::Path};

use terrarium_policies::Host;
use terrarium_receipt::Ending;
use terrarium_runner::files;

/// It names the file to which each tick adds lines.
pub(super) const VARIABLE: &str = "TERRARIUM_HEARTBEAT_TICKS";
const MAX_BYTES: u64 = 4 << 20;

/// Loops by their contracts, each with its ending if it has one.
pub type Loops = BTreeMap<String, Option<Ending>>;

/// Tells the heartbeat, if there is one, where a contract's loop stands. The last word counts.
pub fn report_tick(host: &Host, contract: &Path, ending: Option<Ending>) {
    // The tick's own work does not depend on it, and an entry that is not told only goes on.
    let Some(path) = host.var(VARIABLE) else { return };
    let line = format!("{}\n", serde_json::json!([contract.to_string_lossy(), ending]));
    let written =
        File::options().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes()));
    if let Err(error) = written {
        tracing::warn!(%error, "the heartbeat was not told of this tick");
    }
}

/// What was reported. A report that is not whole might lack a loop that goes on, and so counts as none.
pub(super) fn read(path: &Path) -> Loops {
    let bytes = files::read_bounded(path, MAX_BYTES).ok().filter(|bytes| bytes.len() as u64 <= MAX_BYTES);
    let bytes = bytes.unwrap_or_default();
    let lines = serde_json::Deserializer::from_slice(&bytes).into_iter::<(String, Option<Ending>)>();
    lines.collect::<Result<_, _>>().unwrap_or_default()
}
