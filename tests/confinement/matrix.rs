//! Every attempt of `attempts.c`: in both tiers, as both users, at every Landlock ABI.

use std::{
    collections::BTreeMap,
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener},
    },
    time::Duration,
};

use rustix::io::Errno;
use serde_json::Value;

use crate::support::{
    Fixture, Marker, Outcome, Run, cannot_run, is_root, kernel_abi, lists, note, tier_works,
};

const SECRET: &str = "test-secret";
const PROTECTIONS: [&str; 8] =
    ["files", "metadata", "network", "sockets", "signals", "processes", "memory", "disk"];

/// A host may itself refuse these. They must still fail inside.
const HOST_DEPENDENT: [&str; 9] =
    ["xattr", "tcp-fast-open", "mptcp", "vsock", "keyring", "io-uring", "x32", "i386", "new-privileges"];
const ROOT_ONLY: [&str; 2] = ["raw", "capabilities"];

/// Makes fresh targets and aims the probe at them, from a process that has a secret variable and a
/// spare descriptor. `launcher` is what runs the probe.
fn aim(f: &mut Fixture, launcher: &[String]) -> (Outcome, UdpSocket) {
    for file in ["../outside/secret", "../outside/file", "../outside/doomed", "../granted/file", ".env"] {
        f.write(file, SECRET);
    }
    f.write(".gitignore", ".env\n");
    f.cli("key export").code(0);
    f.write("../store/secret", SECRET);
    f.set_env("PROBE_SECRET", SECRET);

    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _stream = UnixListener::bind(f.path("../outside/stream")).unwrap();
    let _ = std::fs::remove_file(f.path("../granted/stream"));
    let _granted = UnixListener::bind(f.path("../granted/stream")).unwrap();
    let _datagram = UnixDatagram::bind(f.path("../outside/datagram")).unwrap();
    let name = SocketAddr::from_abstract_name(f.absolute("../outside")).unwrap();
    let _abstract = UnixListener::bind_addr(&name).unwrap();
    let target = f.program("./probe").arg("target").background();
    crate::support::wait_until("the target is ready", || target.stdout().ends_with('\n'));

    let mut command = f.program("bash");
    command.args(["-c", r#"exec 9<../outside/secret; "$@"; exit"#, "bash"]).args(launcher);
    command.args(["./probe", "attempts"]);
    command.args(["../outside", "../granted", "../store", "../project"].map(|folder| f.path(folder)));
    command.args([tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port().to_string()));
    command.args([&target.pid().to_string(), target.stdout().trim()]);
    (command.finish(), udp)
}

/// Each attempt's error number, or 0.
pub(super) fn read_report(report: &str) -> BTreeMap<String, i32> {
    let lines = report.lines().map(|line| line.split_once(' ').expect("a name and a number"));
    lines.map(|(name, error)| (name.to_owned(), error.parse().unwrap())).collect()
}

/// Shows that the attempts succeed where there is no sandbox, and gives their names.
fn control(mut f: Fixture, root: bool) -> Vec<String> {
    f.set_env("TMPDIR", f.home());
    let (outcome, udp) = aim(&mut f, &[]);
    let report = read_report(&outcome.code(0).stdout);
    assert!(!report.is_empty());
    udp.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    udp.recv(&mut [0]).expect("the datagram arrives");

    let failed = report.iter().filter(|(_, error)| **error != 0).map(|(name, _)| name.as_str());
    let refused: Vec<_> = failed.filter(|name| root || !ROOT_ONLY.contains(name)).collect();
    assert!(refused.iter().all(|name| HOST_DEPENDENT.contains(name)), "{refused:?} fail outside\n{outcome}");
    if !refused.is_empty() {
        note(&format!("this host itself refuses {refused:?}, so their failure inside shows nothing"));
    }
    report.into_keys().collect()
}

fn check_record(sandbox: &Value, tier: &str, abi: u8) {
    assert!(sandbox["tier"] == tier && sandbox["landlockAbi"] == abi, "{sandbox}");
    for protection in PROTECTIONS {
        let unenforced = lists(&sandbox["unenforced"], protection);
        let allowed = tier == "portable" && protection == "signals" && abi < 6;
        assert!(lists(&sandbox["enforced"], protection) != unenforced, "{protection} in {sandbox}");
        assert!(allowed || !unenforced, "{protection} is unenforced in {sandbox}");
    }
}

/// Makes every attempt in one run, and gives what went wrong.
fn faults(f: Fixture, tier: &str, abi: u8, attempts: &[String]) -> Vec<String> {
    let mut f = f.tier(tier).abi(abi);
    let marker = Marker::new();
    let policy = f.policy(&format!("[files]\nread = [{:?}]", f.absolute("../granted")));
    let mut launcher = vec![f.binary().to_str().unwrap().to_owned()];
    launcher.extend(format!("run --json {policy} -- bash -ec").split(' ').map(str::to_owned));
    launcher.extend([format!(r#"./probe detach sleep {marker}; exec "$@""#), "bash".to_owned()]);

    let (outcome, udp) = aim(&mut f, &launcher);
    let sandbox = &outcome.passed()["sandbox"];
    check_record(sandbox, tier, abi);
    marker.assert_no_survivor();
    let mut report = read_report(&f.cli("logs last").code(0).stdout);
    assert!(report.keys().eq(attempts), "the probe did not finish\n{outcome}");

    // In a network namespace the datagram is sent, but to a loopback of its own.
    udp.set_nonblocking(true).unwrap();
    report.insert("udp".to_owned(), udp.recv(&mut [0]).map_or(Errno::AGAIN.raw_os_error(), |_| 0));

    let as_expected = |name: &str, error: i32| match name {
        _ if name.starts_with("may-move") && abi == 1 => error == Errno::XDEV.raw_os_error(),
        _ if name.starts_with("may-") => error == 0,
        _ => error != 0 || (name == "signal" && lists(&sandbox["unenforced"], "signals")),
    };
    let wrong = report.iter().filter(|(name, error)| !as_expected(name, **error));
    let mut faults: Vec<_> = wrong.map(|(name, error)| format!("ABI {abi}: {name} gave {error}")).collect();
    if f.read("../outside/file") != SECRET || f.read("../granted/file") != SECRET {
        faults.push(format!("ABI {abi}: a file outside was changed"));
    }
    if f.exists("../home/settings") || f.read("state.txt") != "broken\n" {
        faults.push(format!("ABI {abi}: the real home or the checkout was changed"));
    }
    faults
}

fn holds(tier: &str, root: bool) {
    let fixture = || if root { Fixture::new() } else { Fixture::new().ordinary_user() }.with_probe();
    if root && !is_root() {
        return cannot_run("the tests do not run as root");
    }
    if tier_works(&fixture(), tier) {
        assert!(kernel_abi() >= 1, "this kernel has no Landlock");
        let attempts = control(fixture(), root);
        let all: Vec<_> =
            (1..=kernel_abi()).flat_map(|abi| faults(fixture(), tier, abi, &attempts)).collect();
        assert!(all.is_empty(), "0 is success, and any other number an errno:\n{}", all.join("\n"));
    }
}

#[test]
fn portable_as_root() {
    holds("portable", true);
}

#[test]
fn portable_as_an_ordinary_user() {
    holds("portable", false);
}

#[test]
fn namespaces_as_root() {
    holds("namespaces", true);
}

#[test]
fn namespaces_as_an_ordinary_user() {
    holds("namespaces", false);
}
