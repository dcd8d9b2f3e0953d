//! `network.allow`, as curl meets it inside a sandbox.

use serde_json::{Value, json};

use super::island::{FAR, Island};
use crate::support::{Outcome, in_each_tier, lists, text};

/// `get` prints an answer and its status, and `tunnel` the status of the CONNECT too.
const PRELUDE: &str = r#"get() { curl -s -m 20 -w '%{http_code}\n' "$@" || echo "curl exits $?"; }
tunnel() { get --proxytunnel -w '%{http_connect} %{http_code}\n' "$@"; }
"#;

fn on_islands(test: impl Fn(&mut Island, &str)) {
    in_each_tier(|f, tier| Island::new(f).into_iter().for_each(|mut island| test(&mut island, tier)));
}

/// Starts a listener that logs to `../NAME.log`, and gives its `address:port`.
fn listen(island: &mut Island, address: &str, name: &str) -> String {
    island.f.write(&format!("../{name}.log"), "");
    format!("{address}:{}", island.serve("listener.py", &format!("{address} ../{name}.log")))
}

fn run(island: &Island, policy: &str, child: &str, proof: &str) -> Outcome {
    island.f.write("child.sh", format!("{PRELUDE}{child}\necho fixed > state.txt\n"));
    island.f.write("proof.sh", format!("{PRELUDE}{proof}\ngrep -q fixed state.txt\n"));
    island.f.task("run: [bash, child.sh]\nproof: bash proof.sh");
    island.cli(&format!("run task.md --json {}", island.f.policy(policy)))
}

fn allow(table: &str, host: &str) -> String {
    format!("[{table}]\nallow = ['{host}']\n")
}

fn printed(island: &Island, result: &Value, flag: &str) -> String {
    island.f.cli(&format!("logs {} {flag}", text(&result["runId"]))).code(0).stdout.clone()
}

#[test]
fn an_allowed_address_is_reached_and_any_other_is_refused() {
    on_islands(|island, _| {
        for address in [FAR, "127.0.0.1"] {
            let (open, closed) = (listen(island, address, "open"), listen(island, address, "closed"));
            let child = format!("get {open}/a; tunnel {open}/b; get -o /dev/null {closed}; tunnel {closed}");
            let result = run(island, &allow("network", &open), &child, "").passed();
            let expected = "served /a\n200\nserved /b\n200 200\n403\n403 000\ncurl exits 56\n";
            assert_eq!(printed(island, &result, ""), expected);
            assert_eq!(island.f.read("../closed.log"), "");
            assert_eq!(result["child"]["reached"], json!([open]));
            assert_eq!(result["child"]["refused"], json!([closed]));
            island.f.cli("verify receipt.json").code(0);
        }
    });
}

#[test]
fn an_allowed_name_leads_to_loopback_only_if_that_is_allowed_too() {
    on_islands(|island, _| {
        let address = listen(island, "127.0.0.1", "inner");
        let name = address.replace("127.0.0.1", "localhost");
        let child = format!("get {name}/a");
        let result = run(island, &allow("network", &name), &child, "").passed();
        assert!(printed(island, &result, "").ends_with("403\n"));
        assert_eq!(island.f.read("../inner.log"), "");
        let both = format!("[network]\nallow = ['{name}', '{address}']");
        assert_eq!(printed(island, &run(island, &both, &child, "").passed(), ""), "served /a\n200\n");
    });
}

#[test]
fn a_connection_that_skips_the_proxy_fails() {
    on_islands(|island, _| {
        for address in [FAR, "127.0.0.1"] {
            let open = listen(island, address, "open");
            let child = format!("get --noproxy '*' {open}/direct; get {open}/proxied");
            let result = run(island, &allow("network", &open), &child, "").passed();
            assert_eq!(printed(island, &result, ""), "000\ncurl exits 7\nserved /proxied\n200\n");
            assert_eq!(island.f.read("../open.log"), "GET /proxied\n");
        }
    });
}

#[test]
fn the_proof_does_not_get_the_childs_hosts() {
    on_islands(|island, _| {
        let (childs, proofs) = (listen(island, FAR, "childs"), listen(island, FAR, "proofs"));
        let (child, proof) = (format!("get {childs}/child"), format!("get -o /dev/null {childs}/proof"));
        let policy = allow("child.network", &childs);
        let result = run(island, &policy, &child, &proof).passed();
        assert_eq!(printed(island, &result, "--proof"), "000\ncurl exits 7\n");

        let result = run(island, &(policy + &allow("proof.network", &proofs)), &child, &proof).passed();
        assert_eq!(printed(island, &result, "--proof"), "403\n");
        assert_eq!(result["proof"]["refused"], json!([childs]));
        assert_eq!(island.f.read("../childs.log"), "GET /child\n".repeat(2));
    });
}

#[test]
fn the_users_own_proxy_carries_a_tunnel_and_its_password_stays_outside() {
    on_islands(|island, _| {
        let (open, closed) = (listen(island, FAR, "open"), listen(island, FAR, "closed"));
        let upstream = listen(island, "127.0.0.1", "upstream");
        island.f.set_env("HTTPS_PROXY", format!("http://user:hunter2@{upstream}"));
        let child = format!("tunnel {open}/a; tunnel {closed}; env | grep -c hunter2");
        let result = run(island, &allow("network", &open), &child, "").passed();
        assert_eq!(printed(island, &result, ""), "served /a\n200 200\n403 000\ncurl exits 56\n0\n");
        assert_eq!(island.f.read("../upstream.log"), format!("CONNECT {open} Basic dXNlcjpodW50ZXIy\n"));
        assert_eq!(island.f.read("../open.log"), "GET /a\n");
    });
}

#[test]
fn no_other_host_is_reached_on_a_port_that_is_open_inside() {
    on_islands(|island, _| {
        let host = listen(island, FAR, "open");
        let port = host.rsplit(':').next().unwrap();
        let direct = format!("get --noproxy '*' {host}/direct");
        for table in ["network", "child.network", "proof.network"] {
            let policy = format!("{}forward = [{port}]", allow(table, &host));
            let sandbox = &run(island, &policy, &direct, &direct).passed()["sandbox"];
            assert!(lists(&sandbox["enforced"], "network"), "{table}: {sandbox}");
        }
        assert_eq!(island.f.read("../open.log"), "");
        assert!(lists(&run(island, "", "", "").passed()["sandbox"]["enforced"], "network"));
    });
}
