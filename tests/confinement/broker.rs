//! The calls that the portable tier's supervisor makes for a program: its loopback, and changes of metadata.

use std::{
    collections::BTreeMap,
    fs,
    net::{SocketAddr, TcpListener, UdpSocket},
    os::linux::net::SocketAddrExt,
    os::unix::{
        self,
        fs::{MetadataExt, PermissionsExt},
        net::UnixListener,
    },
};

use rustix::net::{self, AddressFamily, SocketType};
use serde_json::{Value, json};

use super::matrix::read_report;
use crate::support::{Fixture, Run, in_each_tier, kernel_abi, lists, note, text, tier_works, wait_until};

/// The tier, the Landlock ABI, and the mode of the probe that starts terrarium, if any.
fn in_each_setting(test: impl Fn(Fixture, &str)) {
    let newest = kernel_abi();
    let mut settings = vec![("namespaces", newest, ""), ("auto", newest, "as-in-docker")];
    // These are the first with no rule for ports, with none for Unix sockets, and with all of them.
    let mut abis = vec![newest.min(2), newest.min(6), newest];
    abis.dedup();
    settings.extend(abis.into_iter().map(|abi| ("portable", abi, "")));
    for (tier, abi, launcher) in settings {
        let f = Fixture::new().ordinary_user().tier(tier).abi(abi).with_probe();
        if tier != "namespaces" || tier_works(&f, tier) {
            test(f, launcher);
        }
    }
}

/// Runs the probe with `words` in a sandbox, and gives the result and the probe's report.
fn run_probe(f: &Fixture, launcher: &str, flags: &str, words: &str) -> (Value, BTreeMap<String, i32>) {
    let launcher = if launcher.is_empty() { String::new() } else { format!("./probe {launcher}") };
    let command = format!("{launcher} {} run --json {flags} -- ./probe {words}", f.binary().display());
    let result = f.program("bash").args(["-c", &command]).finish().passed();
    (result, read_report(&f.cli("logs last").code(0).stdout))
}

/// The attempts that did not end as their names say, apart from those that `is_excused` picks.
fn surprises(report: &BTreeMap<String, i32>, is_excused: impl Fn(&str) -> bool) -> Vec<(&String, &i32)> {
    report
        .iter()
        .filter(|(name, error)| name.starts_with("may-") != (**error == 0) && !is_excused(name))
        .collect()
}

/// Listeners of the host, which no sandbox may reach. The TCP one would share its port with another.
fn hosts_listeners(f: &Fixture) -> (TcpListener, [UnixListener; 2], String) {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::sockopt::set_socket_reuseport(&socket, true).unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
    net::listen(&socket, 1000).unwrap();
    let (tcp, path) = (TcpListener::from(socket), f.absolute("../outside/socket"));
    let unix = UnixListener::bind(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
    tcp.set_nonblocking(true).unwrap();
    unix.set_nonblocking(true).unwrap();
    let words = format!("sockets {} {path}", tcp.local_addr().unwrap().port());
    let named = UnixListener::bind_addr(&unix::net::SocketAddr::from_abstract_name(&path).unwrap()).unwrap();
    (tcp, [unix, named], words)
}

#[test]
fn a_sandbox_talks_to_itself_and_to_nothing_of_the_hosts() {
    let f = Fixture::new().with_probe();
    let (tcp, unix, words) = hosts_listeners(&f);
    let outside = read_report(&f.sh(&format!("TMPDIR=. ./probe {words}")));
    assert!(
        tcp.accept().is_ok() && unix[0].accept().is_ok() && outside["name-of-another-type"] == 0,
        "{outside:?}"
    );
    let lacks_ipv6 = outside["may-use-ipv6"] != 0;
    if lacks_ipv6 {
        note("this host has no IPv6 loopback, so that is not tested");
    }

    in_each_setting(|f, launcher| {
        let (tcp, unix, words) = hosts_listeners(&f);
        let (result, report) = run_probe(&f, launcher, "", &words);
        assert!(report.keys().eq(outside.keys()), "{report:?}");
        let needs_ipv6 = |name: &str| ["may-use-ipv6", "may-mix-families"].contains(&name);
        assert_eq!(surprises(&report, |name| lacks_ipv6 && needs_ipv6(name)), [], "{}", result["sandbox"]);
        assert!(tcp.accept().is_err() && unix[0].accept().is_err(), "{}", result["sandbox"]);
    });
}

#[test]
fn a_port_that_the_sandbox_has_given_up_is_closed_to_it() {
    for how in ["close", "shutdown", "move"] {
        let f = Fixture::new().tier("portable").with_probe();
        let outside = f.absolute("../outside");
        let policy = f.policy(&format!("[files]\nwrite = [{outside:?}]"));
        std::thread::scope(|scope| {
            let run = scope
                .spawn(|| f.cli(&format!("run --json {policy} -- ./probe give-up-a-port {how} {outside}")));
            wait_until("the port is named", || {
                f.exists("../outside/port") && f.read("../outside/port").ends_with('\n')
            });
            let listener =
                TcpListener::bind(format!("127.0.0.1:{}", f.read("../outside/port").trim())).unwrap();
            f.write("../outside/taken", "");
            run.join().unwrap().passed();
            listener.set_nonblocking(true).unwrap();
            assert!(listener.accept().is_err(), "{how}");
        });
    }
}

#[test]
fn a_socket_that_lingers_does_not_hold_the_supervisor_up() {
    Fixture::new().tier("portable").with_probe().cli("run --json -- ./probe linger").passed();
}

/// Has the probe try UDP under the name `java`, after `launcher`. Gives its report, and whether the host got a datagram.
fn try_udp_as_java(f: &Fixture, launcher: &str) -> (BTreeMap<String, i32>, bool) {
    let host = UdpSocket::bind("127.0.0.1:0").unwrap();
    let words = format!("datagrams {} {}", host.local_addr().unwrap().port(), f.absolute("../outside"));
    std::thread::scope(|scope| {
        let run = scope.spawn(|| f.sh(&format!("cp probe java; {launcher} ./java {words} 2>&1")));
        wait_until("the port is named", || {
            f.exists("../outside/port") && f.read("../outside/port").ends_with('\n')
        });
        host.send_to(b"x", format!("127.0.0.1:{}", f.read("../outside/port").trim())).unwrap();
        f.write("../outside/sent", "");
        let mut output = run.join().unwrap();
        if !launcher.is_empty() {
            output = f.cli("logs last").code(0).stdout.clone();
        }
        host.set_nonblocking(true).unwrap();
        (read_report(&output), host.recv(&mut [0]).is_ok())
    })
}

#[test]
fn java_gets_a_udp_socket_that_neither_sends_nor_hears() {
    let (outside, has_arrived) = try_udp_as_java(&Fixture::new().with_probe(), "");
    let may_fail = |name: &str| name == "send-mapped";
    assert!(has_arrived && outside.iter().all(|(name, error)| *error == 0 || may_fail(name)), "{outside:?}");
    for abi in [2, 9, 10] {
        let f = Fixture::new().tier("portable").abi(abi).with_probe();
        let policy = f.policy(&format!("[files]\nwrite = [{:?}]", f.absolute("../outside")));
        let (report, has_arrived) = try_udp_as_java(&f, &format!("{:?} run {policy} --", f.binary()));
        assert!(report.keys().eq(outside.keys()) && !has_arrived, "{report:?}");
        assert_eq!(surprises(&report, |_| false), [], "ABI {abi}");
    }
}

#[test]
fn metadata_changes_inside_the_write_grants_and_nowhere_else() {
    let f = Fixture::new().with_probe();
    f.write("../outside/file", "x");
    let outside = read_report(&f.sh(&format!("./probe metadata {}", f.absolute("../outside"))));
    let lacks_attributes = outside["may-call/xattr-path"] != 0;
    let is_excused = |name: &str| lacks_attributes && name.contains("xattr");
    assert!(
        outside.iter().all(|(name, error)| *error == 0 || !name.contains('/') || is_excused(name)),
        "{outside:?}"
    );

    in_each_setting(|f, launcher| {
        f.sh("echo x > ../outside/file");
        let stamp =
            || fs::metadata(f.path("../outside/file")).map(|it| (it.mode(), it.ctime(), it.ctime_nsec()));
        let before = stamp().unwrap();
        let folder = f.absolute("../outside");
        let policy = f.policy(&format!("[files]\nread = [{folder:?}]"));
        let (result, report) = run_probe(&f, launcher, &policy, &format!("metadata {folder}"));
        assert!(report.keys().eq(outside.keys()), "{report:?}");
        assert_eq!(surprises(&report, is_excused), [], "{}", result["sandbox"]);
        assert_eq!(stamp().unwrap(), before);
        assert!(lists(&result["sandbox"]["enforced"], "metadata"));
    });
}

#[test]
fn the_network_is_enforced_with_the_proxy_in_use() {
    in_each_tier(|f, _| {
        let policy = f.policy("require = ['network']\n[network]\nallow = ['example.test']");
        let script = "port=${http_proxy##*:}; : > /dev/tcp/127.0.0.1/$port; ./probe loopback";
        f.run_shell(&policy, script).passed();
    });
    // Landlock alone would open the proxy's port at every address.
    let f = Fixture::new().tier("portable");
    let outside = f.absolute("../outside");
    let policy = f.policy(&format!("[files]\nwrite = [{outside:?}]\n[network]\nallow = ['example.test']"));
    let script = format!(
        "port=${{http_proxy##*:}}; echo $port > {outside}/port; until test -e {outside}/taken; do sleep 0.01; done
         : > /dev/tcp/127.0.0.2/$port"
    );
    std::thread::scope(|scope| {
        let run = scope.spawn(|| f.run_shell(&policy, &script));
        wait_until("the port is named", || {
            f.exists("../outside/port") && f.read("../outside/port").ends_with('\n')
        });
        let _listener = TcpListener::bind(format!("127.0.0.2:{}", f.read("../outside/port").trim())).unwrap();
        f.write("../outside/taken", "");
        run.join().unwrap().says("Connection refused").ended("failed", "child-failed");
    });
}

#[test]
fn where_no_listener_can_be_had_there_is_no_loopback_and_the_receipt_says_so() {
    let f = Fixture::new().tier("portable").with_probe();
    let outcome = f.without_a_broker("run --json -- ./probe loopback");
    let sandbox = &outcome.says("no loopback").says("host = true").ended("failed", "child-failed")["sandbox"];
    assert!(sandbox["brokered"] == false && lists(&sandbox["unenforced"], "metadata"), "{sandbox}");
    f.without_a_broker(&format!("run --json {} -- true", f.policy("require = ['metadata']")))
        .refused(4)
        .says("metadata");
    assert_eq!(f.run_shell("", "true").passed()["sandbox"]["brokered"], true);
}

#[test]
fn a_nested_run_does_not_reach_the_sockets_of_the_run_around_it() {
    let f = Fixture::new().tier("portable").with_probe();
    f.run_shell("", "terrarium run --json --out /dev/null -- chmod +x state.txt").passed();
    let inner: Value = serde_json::from_str(&f.cli("logs last").stdout).unwrap();
    assert_eq!(inner["sandbox"]["brokered"], json!(false));
    f.run_shell(
        "",
        "terrarium run --out /dev/null -- ./probe sockets 1 absent > /dev/null; terrarium logs last",
    )
    .passed();
    let report = read_report(&f.cli("logs last").stdout);
    assert!(report["may-use-ipv4"] != 0 && report["may-use-a-path"] != 0, "{report:?}");
}

#[test]
fn tmpdir_is_short_however_deep_the_store_is_and_goes_with_its_step() {
    let mut f = Fixture::new().tier("portable");
    f.set_env("TERRARIUM_HOME", f.path(&format!("../{}", "deep/".repeat(30))));
    f.run_shell("", "chmod 777 $TMPDIR; test $(stat -c %a $TMPDIR/..) = 700; chmod 777 $TMPDIR/..")
        .ended("failed", "child-failed");
    f.cli("logs last").says("not permitted");
    f.run_shell("", "mkdir -p $TMPDIR/closed/inner; chmod 0 $TMPDIR/closed $TMPDIR; echo $TMPDIR").passed();
    let folder = f.cli("logs last").stdout.trim().to_owned();
    assert!(folder.len() < 50 && !fs::exists(&folder).unwrap(), "{folder}");

    let mut run = f.command("run -- bash -c").arg("echo tmpdir=$TMPDIR; sleep 60").background();
    wait_until("the child has begun", || f.cli("logs last").stdout.starts_with("tmpdir="));
    let folder = f.cli("logs last").stdout.trim().trim_start_matches("tmpdir=").to_owned();
    run.signal(rustix::process::Signal::KILL);
    wait_until("the run is signed", || f.cli("show last --json").json()["reason"] == "orphaned");
    assert!(!fs::exists(&folder).unwrap(), "{folder}");
}

#[test]
fn what_the_portable_tier_lacks_is_named_with_the_cure() {
    let f = Fixture::new().tier("portable").with_probe();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("echo 'listen EADDRINUSE {}'; false", listener.local_addr().unwrap());
    let cases = [
        ("./probe udp", "no UDP"),
        ("./probe target", "System V"),
        ("mktemp -p /tmp", "$TMPDIR"),
        (&taken, "port 0"),
    ];
    for (script, finding) in cases {
        let hint = text(&f.run_shell("", script).ended("failed", "child-failed")["hints"][0]).to_owned();
        assert!(
            [finding, "portable tier", "namespaces tier"].iter().all(|part| hint.contains(part)),
            "{hint}"
        );
    }
}

#[test]
fn an_archive_with_other_owners_can_be_unpacked() {
    in_each_tier(|f, _| {
        f.sh("tar --owner 1234 --group 1234 -cf others.tar state.txt");
        f.run_shell("", "tar -xf others.tar -C $TMPDIR; test -e $TMPDIR/state.txt").passed();
    });
}
