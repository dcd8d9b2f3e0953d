//! The user's account, as a sandbox is to see it.

use std::{fs, path::Path, process::Command, sync::OnceLock};

use rustix::process::{getegid, geteuid};

pub(crate) const PASSWD: &str = "/etc/passwd";

/// The user's name. One that only a directory service knows is asked of `id`.
pub(crate) fn user_name() -> Option<&'static str> {
    static NAME: OnceLock<Option<String>> = OnceLock::new();
    let find = || {
        let text = fs::read_to_string(PASSWD).unwrap_or_default();
        let listed = text.lines().find(|line| is_own(line)).and_then(|line| line.split(':').next());
        listed.map(str::to_owned).or_else(ask_the_system)
    };
    NAME.get_or_init(find).as_deref()
}

fn ask_the_system() -> Option<String> {
    let answer = Command::new("/usr/bin/id").arg("-un").env_clear().output().ok()?;
    let name = String::from_utf8(answer.stdout).ok().filter(|_| answer.status.success())?;
    Some(name.trim().to_owned())
}

/// The host's list of users, in which the user is found and has `home`. There is none if the host has no such file.
pub(crate) fn passwd_with_home(home: &Path) -> Option<String> {
    fs::symlink_metadata(PASSWD).ok().filter(fs::Metadata::is_file)?;
    let text = fs::read_to_string(PASSWD).ok()?;
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let own = format!("{}:x:{user}:{group}::{}:/bin/bash", user_name()?, home.display());
    let lines = [own.as_str()].into_iter().chain(text.lines().filter(|line| !is_own(line)));
    Some(lines.flat_map(|line| [line, "\n"]).collect())
}

fn is_own(line: &str) -> bool {
    line.split(':').nth(2).and_then(|id| id.parse().ok()) == Some(geteuid().as_raw())
}
