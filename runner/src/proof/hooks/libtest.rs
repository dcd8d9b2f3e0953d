//! The hook for `cargo test` and nextest, which start each test program through it as a target's `runner`.
//!
//! The program is asked which tests it has, and writes their results to a file. Its output is not parsed,
//! since what the tests print may land in the middle of a line.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    path::Path,
    process::{Command, ExitStatus, Stdio},
};

use cargo_platform::{Cfg, Platform};
use terrarium_receipt::Digest;

use super::{
    Selection,
    program::{self, Report},
    start,
};
use crate::{
    base::progress::Stream,
    proof::{ledger::Status, report::Event},
};

/// With one of these, a test program runs no test, or logs to a file of the user's.
const LEFT_ALONE: [&str; 5] = ["--list", "--bench", "--help", "-h", "--logfile"];

/// The targets whose programs can run on this host.
fn host_targets() -> [String; 2] {
    ["gnu", "musl"].map(|library| format!("{}-unknown-linux-{library}", env::consts::ARCH))
}

/// The variables that name cargo's runner for those targets.
pub(super) fn runner_variables() -> [String; 2] {
    host_targets().map(|target| format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace('-', "_")))
}

/// Whether the text of a cargo config names a runner for this host, which the hook would displace.
pub(crate) fn has_own_cargo_runner(config: &str) -> bool {
    let Ok(config) = config.parse::<toml::Table>() else { return false };
    let arch = format!("target_arch = \"{}\"", env::consts::ARCH);
    let facts =
        ["unix", r#"target_os = "linux""#, r#"target_family = "unix""#, r#"target_env = "gnu""#, &arch];
    let facts: Vec<Cfg> = facts.iter().filter_map(|fact| fact.parse().ok()).collect();
    let is_this_host = |key: &str| {
        let platform = key.parse::<Platform>();
        platform.is_ok_and(|platform| host_targets().iter().any(|target| platform.matches(target, &facts)))
    };
    let mut targets = config.get("target").and_then(toml::Value::as_table).into_iter().flatten();
    targets.any(|(key, settings)| settings.get("runner").is_some() && is_this_host(key))
}

pub(super) fn main(own_path: &Path, words: Vec<OsString>) -> io::Result<ExitStatus> {
    let mut command = command_of(&words)?;
    let program = Path::new(&words[0]);
    let arguments: Vec<String> = words[1..].iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let is_left_alone =
        arguments.iter().any(|word| LEFT_ALONE.contains(&word.split('=').next().unwrap_or(word)));
    let Some(reports) = program::reports_folder().filter(|_| is_test_program(program) && !is_left_alone)
    else {
        return program::hand_over(command);
    };
    let suite = crate_root(program);
    // nextest starts a program for each test, and again for each retry, of which the last counts.
    let only_test = env::var_os("NEXTEST").and(arguments.iter().find(|word| !word.starts_with('-')));
    let selection = Selection::beside(own_path);
    let is_left_out = |selection: &Selection| {
        !selection.files.contains(&suite) || only_test.is_some_and(|name| !selection.has(&suite, name))
    };
    if selection.as_ref().is_some_and(is_left_out) {
        return Ok(ExitStatus::default());
    }
    let mut report = match only_test {
        Some(name) => {
            let run = format!("{:?} {} {name}", env::var_os("NEXTEST_RUN_ID"), program.display());
            Report::replacing(
                &reports,
                &Digest::of(run).to_string(),
                &Event::Begin { runner: "nextest".into() },
            )?
        }
        None => Report::new(&reports, &Event::Begin { runner: "cargo".into() })?,
    };

    let (status, planned, results);
    if has_libtest(program, &reports)? {
        let words = match selection.filter(|_| only_test.is_none()) {
            Some(selection) => narrowed(&words, &suite, &selection)?,
            None => words.clone(),
        };
        planned = match only_test {
            Some(name) => BTreeSet::from([name.clone()]),
            None => list(&words)?,
        };
        let log = tempfile::NamedTempFile::new_in(&reports)?;
        // It goes first, as the user's arguments may hold a `--`.
        command =
            command_of(&[&[words[0].clone(), "--logfile".into(), log.path().into()], &words[1..]].concat())?;
        let is_shown = |line: &str| !line.starts_with("warning: `--logfile` is deprecated");
        status = program::run_reading(command, Stream::Stderr, is_shown)?;
        results = read_log(&String::from_utf8_lossy(&fs::read(log.path())?), &planned);
    } else {
        // A program with a harness of its own is one test.
        status = command.status()?;
        let name = only_test.cloned().unwrap_or_else(|| "main".to_owned());
        planned = BTreeSet::from([name.clone()]);
        results = vec![(name, if status.success() { Status::Passed } else { Status::Failed })];
    }

    for (name, status) in &results {
        report.add_test(&suite, name, *status)?;
    }
    let is_whole = results.len() >= planned.len();
    match only_test {
        Some(name) if !is_whole && !status.success() => report.add_test(&suite, name, Status::Failed)?,
        _ if !is_whole => return Ok(status),
        _ => {}
    }
    report.add(&Event::End { partial: !status.success() && !start::goes_on_after_a_failure() })?;
    Ok(status)
}

/// The command for a test program, which then sees no sign of the hook.
fn command_of(words: &[OsString]) -> io::Result<Command> {
    let mut command = program::command_of(words)?;
    program::silence_inner_runners(&mut command);
    for (name, hook) in runner_variables()
        .map(|name| (name, super::LIBTEST_PROGRAM))
        .into_iter()
        .chain([("RUSTDOC".to_owned(), super::DOCTEST_PROGRAM)])
    {
        if env::var(&name).is_ok_and(|value| value.ends_with(hook)) {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// cargo ends the name of a test program with a hash. What `cargo run` starts has none.
fn is_test_program(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('-')
        .is_some_and(|(_, hash)| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Whether the program has the standard harness, and that can write a log. The answer is kept in `reports`.
fn has_libtest(program: &Path, reports: &Path) -> io::Result<bool> {
    let memo = reports.join(program.file_name().unwrap_or_default()).with_extension("libtest");
    if memo.exists() {
        return Ok(true);
    }
    // Both are in the harness's help. Each is joined here, so that this program does not hold it too.
    let signs = [["Write logs to ", "the specified file"], ["RUST_TEST_", "NOCAPTURE"]];
    let bytes = fs::read(program)?;
    let has_it = signs.iter().all(|parts| memchr::memmem::find(&bytes, parts.concat().as_bytes()).is_some());
    if has_it {
        fs::write(memo, "")?;
    }
    Ok(has_it)
}

/// The source file that the program was built from, as the compiler noted it beside the program.
fn crate_root(program: &Path) -> String {
    let notes = fs::read(program.with_extension("d")).unwrap_or_default();
    let notes = String::from_utf8_lossy(&notes).replace("\\ ", "\0");
    let first_source = notes.split_once(": ").and_then(|(_, sources)| sources.split_whitespace().next());
    // The path begins at the top of the cargo workspace, and the program is run in its own package.
    let here = env::current_dir().unwrap_or_default();
    let places = first_source
        .into_iter()
        .flat_map(|source| here.ancestors().map(move |folder| folder.join(source.replace('\0', " "))));
    match places.into_iter().find(|place| place.is_file() && place.starts_with(&here)) {
        Some(place) => program::in_tree(&place),
        None => {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            let target = name.rsplit_once('-').map_or("", |(target, _)| target);
            format!("{}/{target}", env::var("CARGO_PKG_NAME").unwrap_or_default())
        }
    }
}

/// The tests that the program will run with these arguments.
fn list(words: &[OsString]) -> io::Result<BTreeSet<String>> {
    let mut command = command_of(&[&[words[0].clone(), "--list".into()], &words[1..]].concat())?;
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

/// `words` with the arguments that leave out each test which is not selected.
fn narrowed(words: &[OsString], suite: &str, selection: &Selection) -> io::Result<Vec<OsString>> {
    let exact = (!words.iter().any(|word| word == "--exact")).then(|| "--exact".to_owned());
    let names = list(words)?.into_iter().filter(|name| selection.has(suite, name));
    // With no name at all it would run every test, so one is added that none has.
    let added = exact.into_iter().chain(names).chain([".".to_owned()]).map(OsString::from);
    Ok(words[..1].iter().cloned().chain(added).chain(words[1..].iter().cloned()).collect())
}

/// Reads a log, in which each entry is a result, perhaps a message of several lines, and a test's name.
pub(super) fn read_log(log: &str, planned: &BTreeSet<String>) -> Vec<(String, Status)> {
    let mut results = Vec::new();
    let mut open = None;
    for line in log.lines() {
        open = open.or(match line.split([' ', ':']).next() {
            Some("ok") => Some(Status::Passed),
            Some("failed") => Some(Status::Failed),
            Some("ignored") => Some(Status::Skipped),
            _ => None,
        });
        let name = line.rsplit(' ').next().unwrap_or(line);
        if let Some(status) = open
            && planned.contains(name)
        {
            results.push((name.to_owned(), status));
            open = None;
        } else if !line.contains(": ") && open == Some(Status::Passed) {
            // A benchmark that was run once, as a test.
            open = None;
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_read_past_messages_of_several_lines() {
        let planned = ["a::adds", "b", "c", "d"].map(str::to_owned).into();
        let log = "ok a::adds\nok bench\nfailed: no panic\nok then b\nignored: too slow c\nfailed d\n";
        let statuses: Vec<_> = read_log(log, &planned).into_iter().map(|(_, status)| status).collect();
        assert_eq!(statuses, [Status::Passed, Status::Failed, Status::Skipped, Status::Failed]);
    }

    #[test]
    fn only_a_runner_for_this_host_is_the_users_own() {
        let has_own = |key: &str| has_own_cargo_runner(&format!("[target.{key}]\nrunner = 'valgrind'\n"));
        assert!(has_own(&host_targets()[0]));
        assert!(has_own("'cfg(unix)'"));
        assert!(!has_own("wasm32-wasip1"));
        assert!(!has_own(r#"'cfg(all(target_arch = "arm", target_os = "none"))'"#));
        assert!(!has_own_cargo_runner("[target.'cfg(unix)']\nlinker = 'clang'\n"));
    }
}
