//! `export` and `import`.

use std::fs;

use super::{loops::with_backlog, project};
use crate::support::{Fixture, text};

const TASK: &str = "run: echo talk; echo fixed > state.txt\nproof: echo checking; sh check.sh";
const BLOCK: usize = 512;

/// A teammate with a clone, who has `../run.tar` and trusts the key of `f`.
fn teammate(f: &Fixture) -> Fixture {
    f.cli("export last --out ../run.tar").code(0);
    let other = Fixture::new();
    other.sh(&format!("rm state.txt; git clone -q {} .; cp {} ..", f.absolute(""), f.absolute("../run.tar")));
    other.write("../ada.pub", &f.cli("key export").stdout);
    other.cli("key trust ../ada.pub").code(0);
    other
}

/// One more entry of a tar archive.
fn entry(name: &str, kind: u8, content: &[u8]) -> Vec<u8> {
    let mut header = [0; BLOCK];
    header[..name.len()].copy_from_slice(name.as_bytes());
    header[124..135].copy_from_slice(format!("{:011o}", content.len()).as_bytes());
    header[148..156].fill(b' ');
    header[156] = kind;
    let sum: u32 = header.iter().copied().map(u32::from).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    [&header, content, &vec![0; content.len().next_multiple_of(BLOCK) - content.len()]].concat()
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = bytes.windows(old.len()).rposition(|window| window == old).expect("the bytes to replace");
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

#[test]
fn a_run_moves_with_its_changes_and_logs() {
    let f = project(TASK);
    f.cli("run task.md").code(0);
    let other = teammate(&f);
    f.cli("export last --out ../run.tar --json").refused(2);
    for _ in 0..2 {
        assert_eq!(other.cli("import ../run.tar --json").code(0).json()["logs"], 2);
    }
    assert_eq!(other.runs().len(), 1);
    other.cli("show last").code(0).says("ada (key");
    other.cli("logs last").says("talk");
    other.cli("logs last --proof").says("checking");
    assert_eq!(other.cli("diff last").stdout, f.cli("diff last").stdout);
    other.cli("gc").code(0);
    other.write("src/later", "");
    other.commit();
    other.cli("apply last --branch work --onto HEAD").code(0);
    other.cli("apply last --merge").code(0);
    assert_eq!(other.read("state.txt"), "fixed\n");
}

#[test]
fn a_loop_moves_with_all_its_runs() {
    let f = with_backlog(&["one", "two"], "proof: test -e src/two\ncheck: echo talk");
    let id = text(&f.cli("loop run task.md --json").code(0).json()["loopId"]).to_owned();
    let other = teammate(&f);
    other.cli("import ../run.tar").code(0);
    assert_eq!(other.runs().len(), f.runs().len());
    other.cli(&format!("report {id} --out ../report.html")).code(0);
    assert!(other.read("../report.html").contains("made two"));
    other.cli(&format!("apply {id} --branch work")).code(0).says("2 commits");
    other.cli(&format!("export {id} --out ../again.tar")).code(0);
    assert_eq!(other.sh("cmp ../run.tar ../again.tar"), "");
}

#[test]
fn a_policy_file_does_not_travel() {
    let f = project(TASK);
    let policy = f.policy("[network]\nhost = true");
    f.cli(&format!("run task.md {policy}")).code(0);
    let other = teammate(&f);
    other.cli("import ../run.tar").code(0);
    other.write("src/later", "");
    other.cli("apply last --merge --json").refused(2).says("--policy");
    other.cli("apply last --merge --policy default").code(0);
}

#[test]
fn a_hostile_file_is_refused_and_leaves_nothing() {
    let f = project(TASK);
    let id = text(&f.cli("run task.md --json").passed()["runId"]).to_owned();
    let other = teammate(&f);
    let whole = fs::read(other.path("../run.tar")).unwrap();
    let open = &whole[..whole.len() - 2 * BLOCK];
    let with = |name: &str, kind: u8, content: &[u8]| [open, &entry(name, kind, content)].concat();
    let unrelated = text(&f.cli("run --json -- true").passed()["runId"]).to_owned();
    let hostile = [
        (replaced(&whole, b"fixed\n\0", b"evils\n\0"), 3),
        (replaced(&whole, b"talk\n\0", b"lies\n\0"), 3),
        (replaced(&whole, b"# Repair", b"# Ruin!!"), 3),
        (replaced(&whole, b"\"passed\"", b"\"failed\""), 3),
        (with("../outside/escaped", b'0', b"x"), 3),
        (with(&format!("runs/{id}/../../keys/signing.pem"), b'0', b"x"), 3),
        (with(&format!("runs/{id}/policy.toml"), b'0', b"[network]\nhost = true"), 3),
        (with(&format!("runs/{id}/child.stdout"), b'2', b""), 3),
        (with(&format!("objects/{}", "0".repeat(64)), b'0', b"x"), 3),
        (with(&format!("runs/{unrelated}/receipt.json"), b'0', f.read("receipt.json").as_bytes()), 3),
        (open[..open.len() - 2 * BLOCK].to_vec(), 2),
        (whole[..BLOCK + 100].to_vec(), 2),
        (open[..open.len() - BLOCK + 2].to_vec(), 2),
        (f.read("receipt.json").into_bytes(), 2),
        (Vec::new(), 2),
    ];
    for (bytes, code) in hostile {
        other.write("../bad.tar", bytes);
        other.cli("import ../bad.tar --json").refused(code);
        assert_eq!(other.sh("cd ../store; find objects runs work ../outside -mindepth 1"), "");
    }
    other.assert_nothing_ran();

    let stranger = Fixture::new();
    stranger.cli(&format!("import {} --json", other.absolute("../run.tar"))).refused(3).says("key trust");
    stranger.assert_nothing_ran();
}

#[test]
fn the_work_of_a_subfolder_lands_in_that_subfolder() {
    let f = project("source: src\nrun: echo new > new.txt\nproof: test -e new.txt");
    f.cli("run task.md").code(0);
    let other = teammate(&f);
    other.cli("import ../run.tar").code(0);
    other.cli("apply last").code(0);
    assert_eq!(other.sh("git status --porcelain"), "?? src/new.txt\n");
    other.cli("import ../run.tar --source tests").code(0);
    other.cli("apply last").code(0);
    assert!(other.exists("tests/new.txt"));
}
