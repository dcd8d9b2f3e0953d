//! Every listener here is the test's own, on loopback, and names go to a fake resolver.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{IpAddr, TcpStream},
    sync::atomic::{AtomicBool, Ordering},
};

use super::*;

const KEY: &str = "the-real-test-key";

/// Answers each request with `status`, and with the request's own head as the body.
fn echo_server(status: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n");
            let body = format!("{head}\nkey arrived: {}", head.contains(KEY));
            let _ = write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    port
}

fn gateway(rules: &[String], api: Option<Api>, vars: &[(&str, String)]) -> (Gateway, Arc<AtomicBool>) {
    let host =
        Host { home: None, vars: vars.iter().map(|(name, value)| (name.into(), value.into())).collect() };
    let mut dialler = dial::Dialler::new(&host);
    dialler.resolver = |name| match name {
        "local.test" | "a.wild.test" => Ok(vec![[127, 0, 0, 1].into()]),
        "behind.test" => Err(std::io::Error::other("only the upstream proxy knows it")),
        other => panic!("{other} must not be looked up"),
    };
    let allowed = Allowed {
        hosts: rules.iter().map(|rule| rule.parse().unwrap()).collect(),
        api,
        forwarded: Vec::new(),
    };
    let (gave_up, listener) = (Arc::new(AtomicBool::new(false)), TcpListener::bind("127.0.0.1:0").unwrap());
    let seen = gave_up.clone();
    (
        Gateway::with_dialler(
            listener,
            allowed,
            dialler,
            Box::new(move || seen.store(true, Ordering::SeqCst)),
        )
        .unwrap(),
        gave_up,
    )
}

fn api(base: &str) -> Api {
    Api::new(Upstream::new(base, KEY).unwrap(), "token")
}

fn ask(gateway: &Gateway, line: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", gateway.port())).unwrap();
    let mut answer = String::new();
    if line.starts_with("CONNECT") {
        write!(stream, "{line} HTTP/1.1\r\n\r\n").unwrap();
        let head = BufReader::with_capacity(1, &stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        answer = head.collect();
        if !answer.contains(" 200 ") {
            return answer;
        }
    }
    let line = if answer.is_empty() { line } else { "GET /inside" };
    write!(stream, "{line} HTTP/1.1\r\nhost: lie.test\r\nconnection: close\r\n{headers}\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn only_allowed_hosts_and_ports_are_reached() {
    let (port, other) = (echo_server("200 OK"), echo_server("200 OK"));
    let rules = ["local.test", "*.wild.test", "127.0.0.1"].map(|host| format!("{host}:{port}"));
    let (gateway, _) = gateway(&rules, None, &[]);

    let answer = ask(&gateway, &format!("GET http://local.test:{port}/a?b"), "");
    assert!(
        answer.contains("GET /a?b HTTP/1.1") && answer.contains(&format!("host: local.test:{port}")),
        "{answer}"
    );
    assert!(ask(&gateway, &format!("CONNECT a.wild.test:{port}"), "").contains("GET /inside"));
    let refused =
        [format!("local.test:{other}"), format!("notlocal.test:{port}"), format!("wild.test:{port}")];
    for target in &refused {
        assert!(ask(&gateway, &format!("CONNECT {target}"), "").contains(" 403 "), "{target}");
        assert!(ask(&gateway, &format!("GET http://{target}/"), "").contains(" 403 "), "{target}");
    }
    let traffic = gateway.stop();
    assert_eq!(traffic.reached, [format!("a.wild.test:{port}"), format!("local.test:{port}")].into());
    assert_eq!(traffic.refused, refused.into());
}

#[test]
fn an_allowed_name_at_an_inner_address_is_refused_unless_that_is_named() {
    let port = echo_server("200 OK");
    let (gateway, _) = gateway(&[format!("local.test:{port}")], None, &[]);
    assert!(
        ask(&gateway, &format!("GET http://local.test:{port}/"), "")
            .contains("it is at 127.0.0.1, which is not public")
    );

    // These are only classified. Nothing connects to them.
    let is_public = |text: &str| addresses::is_public(text.parse::<IpAddr>().unwrap());
    for inner in [
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ] {
        assert!(!is_public(inner), "{inner}");
    }
    assert!(is_public("203.0.113.1") && is_public("2001:db8::1"));
}

#[test]
fn the_users_own_proxy_is_honoured_and_the_allow_list_still_holds() {
    let upstream = [("HTTP_PROXY", format!("http://user:word@127.0.0.1:{}", echo_server("200 OK")))];
    let (gateway, _) = gateway(&["behind.test".to_owned()], None, &upstream);
    let answer = ask(&gateway, "GET http://behind.test/x", "proxy-authorization: the child's\r\n");
    assert!(answer.contains("GET http://behind.test/x") && answer.contains("Basic dXNlcjp3b3Jk"), "{answer}");
    assert!(ask(&gateway, "GET http://other.test/", "").contains(" 403 "));
}

#[test]
fn the_token_becomes_the_key_on_the_way_out_and_the_key_never_comes_back() {
    let api = api(&format!("http://local.test:{}/v1/", echo_server("200 OK")));
    let (gateway, gave_up) = gateway(&[], Some(api), &[]);
    let own = format!("127.0.0.1:{}", gateway.port());
    for (line, header) in [
        ("POST /messages".to_owned(), "x-api-key: token"),
        (format!("POST http://{own}/messages"), "authorization: Bearer token"),
        (format!("CONNECT {own}"), "x-api-key: token"),
    ] {
        let answer = ask(&gateway, &line, &format!("{header}\r\n"));
        assert!(
            answer.contains(" /v1/") && answer.contains("key arrived: true") && !answer.contains(KEY),
            "{answer}"
        );
    }
    assert!(ask(&gateway, "POST /messages", "x-api-key: guess\r\nx-other: token\r\n").contains(" 401 "));
    assert!(ask(&gateway, "GET /%2E%2e/admin", "x-api-key: token\r\n").contains(" 400 "));
    assert!(!gave_up.load(Ordering::SeqCst));

    let port = gateway.port();
    assert!(!gateway.stop().key_was_rejected);
    // A process that another test starts holds a copy of every descriptor until it has executed its program.
    let is_free = |_| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        TcpListener::bind(("127.0.0.1", port)).is_ok()
    };
    assert!((0..250).any(is_free), "the port is still open");
}

#[test]
fn a_rejected_key_ends_the_run() {
    let api = api(&format!("http://127.0.0.1:{}", echo_server("401 Unauthorized")));
    let (gateway, gave_up) = gateway(&[], Some(api), &[]);
    assert!(ask(&gateway, "POST /messages", "x-api-key: token\r\n").contains(" 401 "));
    assert!(gateway.stop().key_was_rejected && gave_up.load(Ordering::SeqCst));
}

#[test]
fn the_users_proxy_gets_no_trace_and_no_port_that_was_not_judged() {
    let upstream = format!("http://me:word@127.0.0.1:{}", echo_server("200 OK"));
    let (gateway, _) = gateway(&["behind.test".to_owned()], None, &[("http_proxy", upstream)]);
    for (line, status) in [
        ("GET http://behind.test/", " 200 "),
        ("GET http://behind.test:80/", " 200 "),
        ("GET http://behind.test:65558/", " 400 "),
        ("GET http://behind.test:22x/", " 400 "),
        ("TRACE http://behind.test/", " 400 "),
    ] {
        assert!(ask(&gateway, line, "").contains(status), "{line}");
    }
}

#[test]
fn tunnels_to_the_gateway_do_not_nest() {
    let (gateway, _) = gateway(&[], Some(api("http://local.test")), &[]);
    let mut stream = TcpStream::connect(("127.0.0.1", gateway.port())).unwrap();
    for status in [" 200 ", " 400 "] {
        write!(stream, "CONNECT 127.0.0.1:{} HTTP/1.1\r\n\r\n", gateway.port()).unwrap();
        let lines = BufReader::with_capacity(1, &stream).lines().map_while(Result::ok);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        assert!(head.contains(status), "{head}");
    }
}
