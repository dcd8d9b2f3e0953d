//! What this machine can test. It asks the kernel, never the program under test.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::OnceLock,
    thread,
};

use super::{Fixture, Run};

/// The newest ABI that terrarium knows.
const NEWEST_ABI: u8 = 10;

/// Prints past the test runner's capture.
pub(crate) fn note(message: &str) {
    let line = format!("\n*** {}: {message}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Says that a test, or a part of one, is left out. In CI that is a failure.
#[track_caller]
pub(crate) fn cannot_run(why: &str) {
    assert!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "this test cannot run: {why}");
    note(&format!("NOT TESTED, because {why}"));
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The program of `probe.c`, compiled on first use.
pub(crate) fn probe() -> &'static Path {
    static PROBE: OnceLock<PathBuf> = OnceLock::new();
    PROBE.get_or_init(|| {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
        let probe = Path::new(env!("CARGO_TARGET_TMPDIR")).join("probe");
        let draft = probe.with_extension(process::id().to_string());
        fs::create_dir_all(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(sources).args(["-pthread", "support/probe.c", "-o"]).arg(&draft);
        cc.args(["attempts", "loopback", "metadata"].map(|name| format!("confinement/{name}.c")));
        cc.finish().code(0);
        fs::rename(draft, &probe).unwrap();
        probe
    })
}

/// The highest ABI that both the kernel and terrarium have.
pub(crate) fn kernel_abi() -> u8 {
    Command::new(probe()).arg("abi").finish().code(0).stdout.trim().parse::<u8>().unwrap().min(NEWEST_ABI)
}

/// Whether the fixture's user can have `tier`. If not, it says that the test [`cannot_run`].
#[track_caller]
pub(crate) fn tier_works(fixture: &Fixture, tier: &str) -> bool {
    let works = tier == "portable" || fixture.program("./probe").arg("unshare").finish().status.success();
    if !works {
        cannot_run("this host restricts user namespaces");
    }
    works
}

/// Runs `test` in each tier, on a fresh fixture that holds the probe.
#[track_caller]
pub(crate) fn in_each_tier(test: impl Fn(Fixture, &str)) {
    for tier in ["portable", "namespaces"] {
        let fixture = Fixture::new().tier(tier).with_probe();
        if tier_works(&fixture, tier) {
            println!("in the {tier} tier");
            test(fixture, tier);
        }
    }
}
