//! State that cannot be trusted blocks, and never reads as off.

use super::*;

#[track_caller]
fn blocks_until_it_is_off(f: &Fixture) {
    assert_eq!(f.cli("gate status --json").code(3).json()["state"], "damaged");
    for words in ["gate check", "gate arm", "gate lock gate.md --yes"] {
        f.cli(&format!("{words} --json")).refused(3).says("damaged");
    }
    stop(f).code(2).says("gate off");
    assert_eq!(f.cli("gate off --yes --json").code(0).json()["state"], "off");
    silent(&write(f, "anything"));
}

#[track_caller]
fn denies_every_call(f: &Fixture) {
    write(f, "state.txt").code(2).says("damaged");
    call(f, "Read", json!({ "file_path": "state.txt" })).code(2);
    f.run_shell("", "true").refused(3);
}

#[test]
fn a_lock_that_no_trusted_key_signed() {
    let f = driving("");
    f.sh("rm ../store/keys/signing.pem");
    denies_every_call(&f);
    blocks_until_it_is_off(&f);
}

#[test]
fn a_database_from_before_the_gate() {
    let f = project(TERMS);
    f.cli("gate status").code(0);
    f.sh("mkdir ../old; cp ../store/store.db* ../old");
    f.cli("gate lock gate.md --yes").code(0);
    f.sh("rm ../store/store.db*");
    write(&f, "state.txt").code(2).says("damaged");
    f.sh("cp ../old/* ../store");
    denies_every_call(&f);
    blocks_until_it_is_off(&f);
}

#[test]
fn a_closing_receipt_that_is_gone() {
    let f = driving("");
    f.write("state.txt", "fixed\n");
    let passed = f.cli("gate check --json").passed();
    std::fs::remove_file(crate::support::text(&passed["receipt"])).unwrap();
    blocks_until_it_is_off(&f);
}

#[test]
fn a_database_that_cannot_be_read_denies() {
    let f = driving("");
    f.sh("rm -f ../store/store.db-*; echo nonsense > ../store/store.db");
    write(&f, "state.txt").code(2);
    stop(&f).code(2);
}
