//! Finding a `loops.yaml`, and the entries that it holds.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jiff::civil::DateTime;
use terrarium_receipt::text;
use terrarium_runner::{Context, Error, ErrorKind, Result, files};

use super::{
    schedule::Schedule,
    syntax::{self, Remark, Written},
};

const NAME: &str = "loops.yaml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub struct LoopsFile {
    pub path: PathBuf,
    pub entries: Vec<Entry>,
    pub(crate) max_concurrent: usize,
    /// What is skipped, ignored or replaced. Each begins `FILE:LINE: `.
    pub warnings: Vec<String>,
}

/// A command, and when to run it. Its texts are as the file has them.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub run: String,
    pub schedule: Option<String>,
    pub cwd: Option<String>,
    /// What is wrong with its schedule.
    pub error: Option<String>,
    pub(super) timing: Option<Schedule>,
}

impl Entry {
    /// Whether its schedule names this time. An interval names every time, as it starts with the watch.
    pub fn is_due(&self, time: DateTime) -> bool {
        match &self.timing {
            Some(Schedule::Cron(cron)) => cron.matches(time),
            other => other.is_some(),
        }
    }

    pub fn is_scheduled(&self) -> bool {
        self.timing.is_some()
    }

    fn of(Written { name, mut values, .. }: Written, warnings: &mut Vec<Remark>) -> Self {
        let mut take = |key| values.remove(key).filter(|(_, value)| !value.trim().is_empty());
        let (run, cwd) = (take("run").unwrap_or_default().1, take("cwd").map(|(_, cwd)| cwd));
        let mut entry = Self { name, run, cwd, schedule: None, error: None, timing: None };
        if let Some((line, schedule)) = take("schedule") {
            let mut warn = |text| warnings.push(Remark { line, text });
            match Schedule::parse(&schedule, &mut warn) {
                Ok(timing) => entry.timing = Some(timing),
                Err(why) => {
                    warn(format!("the schedule of {:?} is skipped: {why}", entry.name));
                    entry.error = Some(why);
                }
            }
            entry.schedule = Some(schedule);
        }
        entry
    }
}

impl LoopsFile {
    /// Reads the one in `folder`, or in the nearest folder above it.
    pub fn find(folder: &Path) -> Result<Self> {
        let found = folder.ancestors().find(|above| above.join(NAME).symlink_metadata().is_ok());
        let found = found.ok_or_else(|| {
            Error::input(format!("there is no {NAME} in {} or above it", folder.display()))
                .hint(syntax::SHAPE)
        })?;
        let checked = if found == folder { Ok(()) } else { refuse_other_owner(found) };
        checked.and_then(|()| Self::read(found.join(NAME))).map_err(|error| error.blame(ErrorKind::Input))
    }

    fn read(path: PathBuf) -> Result<Self> {
        let bytes = files::read_bounded(&path, MAX_BYTES).at("read", &path)?;
        let unfit = |why: String, hint| Error::input(format!("{}: {why}", path.display())).hint(hint);
        if bytes.len() as u64 > MAX_BYTES {
            return Err(unfit("it is larger than 1 MiB".into(), "move long commands into scripts"));
        }
        let text = text::decode(&bytes).map_err(|why| unfit(why.to_string(), "save it as UTF-8"))?;
        let place = |remark: &Remark| format!("{}:{}: {}", path.display(), remark.line, remark.text);
        let syntax::Document { entries, max_concurrent, mut warnings } =
            syntax::parse(&text).map_err(|(remark, hint)| Error::input(place(&remark)).hint(hint))?;
        let entries = entries.into_iter().map(|written| Entry::of(written, &mut warnings)).collect();
        let warnings = warnings.iter().map(place).collect();
        Ok(Self { path, entries, max_concurrent, warnings })
    }

    pub fn entry(&self, name: &str) -> Result<&Entry> {
        self.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
            Error::input(format!("{} has no entry named {name:?}", self.path.display()))
                .hint("`terrarium heartbeat list` shows its entries")
        })
    }

    /// Where an entry's command runs.
    pub(super) fn folder_of(&self, entry: &Entry) -> PathBuf {
        self.path.with_file_name("").join(entry.cwd.as_deref().unwrap_or_default())
    }
}

/// Anyone can leave a file in `/tmp`, and so have commands run by whoever works below it.
fn refuse_other_owner(folder: &Path) -> Result<()> {
    let (me, path) = (rustix::process::geteuid().as_raw(), folder.join(NAME));
    let owners = [path.symlink_metadata().at("read", &path)?.uid(), path.metadata().at("read", &path)?.uid()];
    // A folder's owner can swap the file, but root could anyway.
    if owners == [me; 2] && [me, 0].contains(&folder.metadata().at("read", folder)?.uid()) {
        return Ok(());
    }
    Err(Error::input(format!("{} or its folder belongs to another user", path.display()))
        .hint("its commands would run as you; if you trust them, run this in that folder itself"))
}
