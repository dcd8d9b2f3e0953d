//! `forward`: a port of the host's loopback on the sandbox's own.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use serde_json::json;

use crate::support::{Fixture, in_each_tier, lists, text};

/// Starts a server that sends back the first line of each client, and gives its port.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut line = String::new();
            let _ =
                BufReader::new(&client).read_line(&mut line).and_then(|_| client.write_all(line.as_bytes()));
        }
    });
    port
}

fn ask(port: u16) -> String {
    format!("exec 3<>/dev/tcp/127.0.0.1/{port} && echo hello >&3 && grep -x hello <&3")
}

#[test]
fn only_the_named_port_is_forwarded_and_only_to_its_phase() {
    in_each_tier(|f, _| {
        let (open, closed) = (echo_server(), echo_server());
        let policy = f.policy(&format!("[proof.network]\nforward = [{open}]"));
        let run = |child: &str, proof: &str| {
            f.task(&format!("run: {child:?}\nproof: {proof:?}"));
            f.cli(&format!("run task.md --json {policy}"))
        };
        let result = run("true", &ask(open)).passed();
        assert_eq!(result["policy"]["proof"]["forward"], json!([open]));
        assert!(lists(&result["sandbox"]["enforced"], "network"), "{result}");
        f.cli("verify last --policy default").code(3).says(&format!("port {open}"));
        f.cli(&format!("verify last {policy}")).code(0);
        run("true", &ask(closed)).ended("failed", "proof-failed");
        run(&ask(open), "true").ended("failed", "child-failed");
    });
}

#[test]
fn the_hint_for_a_refused_port_makes_the_run_pass() {
    in_each_tier(|f, _| {
        let script = ask(echo_server());
        let result = f.run_shell("", &script).ended("failed", "child-failed");
        let hints: Vec<_> = result["hints"].as_array().unwrap().iter().map(text).collect();
        f.write("../pasted.toml", hints.concat().split_once("`--policy FILE`:").unwrap().1);
        f.run_shell("--policy ../pasted.toml", &script).passed();
    });
}

#[test]
fn a_projects_own_policy_needs_approval_for_each_port() {
    let f = Fixture::new();
    let task = "run: exit 0\npolicy: own.toml";
    f.write("own.toml", "[network]\nforward = [5432]\n");
    f.run_task(task).refused(2).says("port 5432");
    f.cli("policy allow task.md").code(0);
    f.run_task(task).passed();
    f.cli("policy show own.toml").says("forward = [5432]");
    f.write("own.toml", "[network]\nforward = [5432, 22]\n");
    f.run_task(task).refused(2).says("port 22");
    for bad in ["0", "65536", "'5432'", "-1"] {
        f.write("own.toml", format!("[network]\nforward = [{bad}]\n"));
        f.run_task(task).refused(2).says("own.toml:2").says("from 1 to 65535");
    }
}
