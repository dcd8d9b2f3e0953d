use terrarium_receipt::record::{Protection, SandboxRecord};

use super::Machine;
use crate::{Policy, PolicyError, Stage};

const FULL: &str = r#"
require = "metadata"
[files]
read = ["~/datasets", "../common"]
write = "~/out"
[network]
allow = ["api.example.com", "*.example.org:8443"]
[env]
pass = ["CI"]
set = { RUST_LOG = "a \"value\"\n" }
[limits]
memory = "16GiB"
processes = 512
[setup.network]
host = true
[proof.env]
set = { CI = "no" }
"#;

impl Machine {
    fn load(&self, spec: &str) -> Result<Policy, PolicyError> {
        Policy::load(spec, &self.root.join("project"), &self.host)
    }

    fn policy(&self, text: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
        self.write("project/p.toml", text);
        self.load("p.toml")
    }
}

#[test]
fn the_built_ins_need_no_approval() {
    let machine = Machine::new();
    for name in Policy::BUILT_IN {
        let policy = machine.load(name).unwrap();
        let limits = policy.limits;
        assert_eq!(
            [limits.memory, limits.processes, limits.disk, limits.output],
            [8 << 30, 2048, 32 << 30, 16 << 20]
        );
        assert!(policy.beyond_default().is_empty() && !Policy::describe(name).is_empty());
        assert_eq!(policy.read_only, *name == "readonly");
    }
    assert_eq!(machine.load("strict").unwrap().require, Protection::ALL);
}

#[test]
fn a_phase_gets_the_common_grants_and_its_own() {
    let machine = Machine::new();
    let policy = machine.policy(FULL).unwrap();
    let [setup, child, proof] = [Stage::Setup, Stage::Child, Stage::Proof].map(|stage| policy.grants(stage));
    assert_eq!(child.read, [machine.at("home/datasets"), machine.at("common")]);
    assert!(setup.host_network && !child.host_network && !proof.host_network);
    assert_eq!((child.pass, proof.pass, &*proof.set["CI"]), (vec!["CI".to_owned()], vec![], "no"));
    let record = policy.record(&machine.host);
    assert_eq!((&*record.grants.write[0], record.grants.env.join(" ")), ("~/out", "CI RUST_LOG".to_owned()));
    assert!(!serde_json::to_string(&record).unwrap().contains("value"));
}

#[test]
fn lists_add_up_and_limits_override() {
    let machine = Machine::new();
    machine.write(
        "project/team/base.toml",
        "extends = 'readonly'\nfiles.read = 'data'\nlimits = { disk = 5, memory = 6 }",
    );
    let policy =
        machine.policy("extends = 'team/base.toml'\nfiles.read = 'more'\nlimits.disk = '1kB'").unwrap();
    assert_eq!(
        policy.grants(Stage::Child).read,
        [machine.at("project/team/data"), machine.at("project/more")]
    );
    assert_eq!(policy.files, [machine.at("project/p.toml"), machine.at("project/team/base.toml")]);
    assert_eq!((policy.limits.disk, policy.limits.memory, policy.read_only), (1000, 6, true));
}

#[test]
fn what_is_shown_loads_as_the_same_policy() {
    let machine = Machine::new();
    let policy = machine.policy(FULL).unwrap();
    let again = machine.policy(policy.to_toml(&machine.host)).unwrap();
    assert_eq!(
        (again.sections(), again.record(&machine.host)),
        (policy.sections(), policy.record(&machine.host))
    );
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    let saved =
        machine.policy(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(saved.sections(), policy.sections());
    assert!(Policy::schema()["properties"]["proof"].is_object());
}

#[test]
fn a_bad_policy_is_refused_with_its_line_and_a_fix() {
    let machine = Machine::new();
    for (text, line, says) in [
        ("", 1, "is empty"),
        ("# later\n", 1, "is empty"),
        ("\n[netwrok]\nhost = true", 2, "did you mean `network`?"),
        ("[proof.files]\n\nraed = []", 3, "did you mean `read`?"),
        ("[files]\nrequire = []", 2, "belongs at the top"),
        ("[child.limits]\ndisk = 1", 1, "unknown key `limits`"),
        ("require = [\n'files',\n'metdata']", 3, "did you mean `metadata`?"),
        ("\nrequire = 'metdata'", 2, "did you mean `metadata`?"),
        ("\nextends = 'strcit'", 2, "did you mean `strict`?"),
        ("\nextends = 'p.toml'", 2, "leads back"),
        ("[limits]\nmemory = 0", 2, "zero"),
        ("[limits]\nmemory = '0GiB'", 2, "zero"),
        ("[limits]\ndisk = 'lots'", 2, "4GiB"),
        ("[limits]\nprocesses = -1", 2, "whole number"),
        ("[limits]\ndisk = 9007199254740992", 2, "too large"),
        ("[limits]\ndisk = 4GiB", 2, ""),
        ("[env]\npass = [\n'CI',\n'TERRARIUM_SIGNING_KEY']", 4, "cannot be passed"),
        ("[proof.env.set]\nHOME = '/'", 2, "cannot be passed"),
        ("[env]\nset = { 'HOME=/ A' = '' }", 2, "not the name"),
        ("[env]\npass = 'AWS_*'", 2, "not the name"),
        ("[files]\nread = ''", 2, "empty"),
        ("[files]\nread = '~other/x'", 2, "whole path"),
        ("[files]\nread = '$HOME/x'", 2, "not expanded"),
        ("[files]\nread = 3", 2, "a string or a list"),
        ("[network]\nallow = 'https://example.com'", 2, "no scheme"),
        ("network.host = true\nproof.network.host = false", 2, "cannot close"),
    ] {
        let error = machine.policy(text).unwrap_err();
        let all = format!("{} {:?}", error.message, error.hint);
        assert!(all.contains(&format!("p.toml:{line}: ")) && all.contains(says), "{text}: {all}");
    }
}

#[test]
fn only_a_small_regular_file_is_read() {
    let machine = Machine::new();
    machine.fifo("project/fifo");
    machine.write("project/big", vec![b'\n'; (1 << 20) + 1]);
    for (spec, says) in
        [("fifo", "regular file"), (".", "regular file"), ("big", "1 MiB"), ("none", "no policy file")]
    {
        assert!(machine.load(spec).unwrap_err().message.contains(says), "{spec}");
    }
}

#[test]
fn approval_lines_name_every_widening_and_follow_links() {
    let machine = Machine::new();
    let lines =
        machine.policy(FULL).unwrap().beyond_default().join("\n").replace(machine.root.to_str().unwrap(), "");
    let expected = r#"connect to *.example.org:8443
connect to api.example.com
pass the variable CI
read "/common"
read "/home/datasets"
set RUST_LOG="a \"value\"\n"
write "/home/out"
setup: use the host's whole network
proof: set CI="no"
raise the memory limit to 16GiB"#;
    assert_eq!(lines, expected);

    let policy = machine.policy("files.write = 'link/new'").unwrap();
    machine.link("project/link", "home");
    assert!(policy.beyond_default()[0].ends_with(&format!("leads to {:?}", machine.at("home/new"))));
    assert!(machine.policy("require = 'disk'\nlimits.disk = 1").unwrap().beyond_default().is_empty());
}

#[test]
fn a_looser_run_is_named() {
    let machine = Machine::new();
    let policy = machine.policy(FULL).unwrap();
    let mut sandbox = SandboxRecord::default();
    sandbox.enforced = vec![Protection::Metadata];
    let looser = |text: &str, sandbox: &SandboxRecord| {
        policy.looser(&machine.policy(text).unwrap().record(&machine.host), sandbox, &machine.host)
    };
    assert_eq!(looser(FULL, &sandbox), [""; 0]);
    let narrower = "files.read = '~/out/a'\nnetwork.allow = '*.a.example.org:8443'\nlimits.processes = 1";
    assert_eq!(looser(narrower, &sandbox), [""; 0]);
    let wider = "files.write = '~/datasets'\nchild.network.allow = 'a.example.org'\nproof.network.host = true\nenv.pass = 'KEY'";
    let expected = [
        "the run could write \"~/datasets\"",
        "the run could see the variable KEY",
        "the child could connect to a.example.org",
        "the proof could use the host's whole network",
        "the processes limit was 2048, above 512",
        "`metadata` was not enforced",
    ];
    assert_eq!(looser(wider, &SandboxRecord::default()), expected);
}

#[test]
fn a_cap_leaves_only_what_both_policies_grant() {
    let machine = Machine::new();
    machine.write("data/file", "");
    machine.write("scratch/sub/file", "");
    std::os::unix::fs::symlink(machine.at("home"), machine.at("data/link")).unwrap();
    let cap = r#"
        require = "metadata"
        files = { read = ["../data"], write = ["../scratch"] }
        env.pass = ["CI"]
        setup.network.allow = ["*.example.org"]
        limits = { memory = "1GiB", processes = 4000 }"#;
    let asked = r#"
        files.read = ["../data/file", "../data/link", "../data2", "../scratch/sub"]
        files.write = ["../data", "../scratch"]
        network.allow = ["a.example.org", "example.com"]
        proof.network.host = true
        env = { pass = ["CI", "TOKEN"], set = { A = "b" } }
        limits = { memory = "16GiB", processes = 50 }"#;
    let left = r#"
        require = "metadata"
        files = { read = ["../data/file"], write = ["../scratch"] }
        setup.network.allow = ["a.example.org"]
        env = { pass = ["CI"], set = { A = "b" } }
        limits = { memory = "1GiB", processes = 50 }"#;
    let [cap, mut policy, left] = [cap, asked, left].map(|text| machine.policy(text).unwrap());
    let lost = policy.cap(&cap);
    assert_eq!(policy.to_toml(&machine.host), left.to_toml(&machine.host));
    assert!(lost.contains(&"pass the variable TOKEN".to_owned()), "{lost:?}");
    assert_eq!(policy.cap(&cap), [""; 0]);
}
