//! Logging in, TLS, and what the user is told when something is missing.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;

use super::*;

/// The server of `config` admits a worker and a coordinator with this login in the URL and these variables.
#[track_caller]
fn admits(site: &mut Site, config: &str, login: &str, variables: &[(&str, &str)]) {
    site.server.restart(config, true);
    let (mut worker, runs) = (site.known("a"), site.runs().len());
    site.run(FIX).refused(4).says("cannot connect").says("NATS_");
    assert_eq!(site.runs().len(), runs);
    variables.iter().for_each(|(name, value)| worker.fixture.set_env(name, value));
    let url = site.server.url().replace("//", &format!("//{login}"));
    worker.start(&url, 1);
    for command in ["run", "loop run --new"] {
        let mut command = site.command(&format!("{command} task.md --json --remote {url}"));
        command.envs(variables.iter().copied()).finish().code(0).never_says("sesame");
    }
    for side in [&site.fixture, &worker.fixture] {
        side.program("grep").args(["-r", "sesame", ".."]).finish().code(1);
    }
}

#[test]
fn a_password_or_a_token_logs_in_and_is_never_shown() {
    let Some(mut site) = Site::new() else { return };
    let user = "authorization { user: me, password: \"sesame/@\" }";
    admits(&mut site, user, "me:sesame%2F%40@", &[]);
    admits(&mut site, user, "", &[("NATS_USER", "me"), ("NATS_PASSWORD", "sesame/@")]);
    let token = "authorization { token: sesame }";
    admits(&mut site, token, "sesame@", &[]);
    admits(&mut site, token, "", &[("NATS_TOKEN", "sesame")]);
    let port = site.server.port;
    for (url, code) in
        [(format!("nats://me:sesame@127.0.0.1:{port}"), 4), (format!("me:sesame@127.0.0.1:{port}"), 2)]
    {
        for command in ["run task.md", "batch task.md", "loop run task.md --new"] {
            site.cli(&format!("{command} --remote {url}")).code(code).never_says("sesame");
        }
    }
}

/// An NKey: base 32 of a prefix, a key and their CRC-16.
fn nkey(prefix: &[u8], key: &[u8]) -> String {
    let mut bytes = [prefix, key].concat();
    let shift = |crc: u16, _| (crc << 1) ^ ((crc >> 15) * 0x1021);
    let crc = bytes.iter().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(*byte) << 8), shift));
    bytes.extend(crc.to_le_bytes());
    let bit = |at: usize| bytes.get(at / 8).map_or(0, |byte| usize::from(byte >> (7 - at % 8)) & 1);
    let digit = |at| b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[(at..at + 5).fold(0, |sum, at| sum * 2 + bit(at))];
    (0..bytes.len() * 8).step_by(5).map(|at| char::from(digit(at))).collect()
}

#[test]
fn an_nkey_logs_in() {
    let Some(mut site) = Site::new() else { return };
    let public = SigningKey::from_bytes(&[7; 32]).verifying_key();
    site.write("../seed", nkey(&[0x95, 0], &[7; 32]));
    let config = format!("authorization {{ users: [{{ nkey: {} }}] }}", nkey(&[0xa0], public.as_bytes()));
    let seed = site.absolute("../seed");
    admits(&mut site, &config, "", &[("NATS_NKEY", &seed)]);
}

#[test]
fn a_credentials_file_logs_in() {
    let Some(mut site) = Site::new() else { return };
    let [operator, system, account, user] = [(0x70, 1), (0, 2), (0, 3), (0xa0, 4)].map(|(prefix, seed)| {
        let key = SigningKey::from_bytes(&[seed; 32]);
        (nkey(&[prefix], key.verifying_key().as_bytes()), key)
    });
    let jwt = |(issuer, key): &(String, SigningKey), subject: &str, mut claims: Value| {
        claims["version"] = json!(2);
        let parts = [
            json!({"typ": "JWT", "alg": "ed25519-nkey"}),
            json!({"iss": issuer, "sub": subject, "nats": claims}),
        ];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()).to_bytes()))
    };
    let unlimited = |names: &str| names.split(' ').map(|name| (name, -1)).collect::<Value>();
    let limits =
        unlimited("subs data payload conn imports exports mem_storage disk_storage streams consumer");
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {}",
        jwt(&operator, &operator.0, json!({"type": "operator"})),
        system.0,
        json!({
            &system.0: jwt(&operator, &system.0, json!({"type": "account"})),
            &account.0: jwt(&operator, &account.0, json!({"type": "account", "limits": limits})),
        })
    );
    let token = jwt(&account, &user.0, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    site.write(
        "../creds",
        block("NATS USER JWT", token) + &block("USER NKEY SEED", nkey(&[0x95, 0], &[4; 32])),
    );
    let creds = site.absolute("../creds");
    admits(&mut site, &config, "", &[("NATS_CREDS", &creds)]);
}

#[test]
fn tls_works_one_way_and_both_ways() {
    let (Some(mut site), Some(tools)) = (Site::new(), crate::fixture_with("openssl")) else { return };
    tools.sh("new() { n=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
              -subj /CN=$n -keyout $n.key -out $n.pem \"$@\"; }; new ca; new other
              for n in server client; do new $n -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
              -addext subjectAltName=IP:127.0.0.1; done");
    let [ca, other, cert, key, server_cert, server_key] =
        ["ca.pem", "other.pem", "client.pem", "client.key", "server.pem", "server.key"]
            .map(|it| tools.absolute(it));
    let tls = format!("cert_file: {server_cert:?}, key_file: {server_key:?}, timeout: 30");
    let run = format!("run task.md --json --remote {}", site.server.url());
    let with_only = |site: &Site, ca: &str| site.command(&run).env("NATS_CA", ca).finish();
    site.task(FIX);
    // A server with no TLS is not talked to in the clear.
    with_only(&site, &ca).refused(4).says("cannot connect");
    admits(&mut site, &format!("tls {{ {tls} }}"), "", &[("NATS_CA", &ca)]);
    with_only(&site, &other).refused(4).says("NATS_CA");
    let mutual = format!("tls {{ {tls}, ca_file: {ca:?}, verify: true }}");
    admits(&mut site, &mutual, "", &[("NATS_CA", &ca), ("NATS_CERT", &cert), ("NATS_KEY", &key)]);
    with_only(&site, &ca).refused(4).says("NATS_CERT");
}

#[test]
fn what_is_missing_is_named_and_nothing_is_stored() {
    let Some(mut site) = Site::new() else { return };
    site.task(FIX);
    let lacks = |site: &Site, what: &str| {
        for command in ["run", "run --detach", "batch", "loop run", "loop tick"] {
            site.remote(&format!("{command} task.md")).refused(4).says(what);
        }
        site.assert_nothing_ran();
        assert_eq!(site.cli("loop list --json").json(), json!([]));
    };
    lacks(&site, "no worker is connected");
    site.server.restart("", false);
    lacks(&site, "JetStream");
    site.server.stop();
    lacks(&site, "cannot connect");
}
