//! A snapshot of many files is stored in a pack, which serves, heals and shrinks as single objects do.

use crate::support::{Fixture, text};

const EDIT_ALL: &str = "run: sed -i s/^/x/ many/*\nproof: grep -q ^x many/999";

fn with_many_files() -> Fixture {
    let mut f = Fixture::new();
    // A kept copy that is whole would never read the pack.
    f.set_env("TERRARIUM_WORKSPACE", "copy");
    f.sh("mkdir many; for n in $(seq 1200); do printf '%s %8000s\\n' $n . > many/$n; done");
    f
}

fn kib_in_packs(f: &Fixture) -> u64 {
    f.sh("du -sk ../store/packs | cut -f1").trim().parse().unwrap()
}

#[test]
fn the_old_content_of_a_change_is_shown_exported_and_proved_again_from_a_pack() {
    let f = with_many_files();
    f.run_task(EDIT_ALL).passed();
    assert!(kib_in_packs(&f) > 5000);
    assert_eq!(
        f.cli("diff last")
            .code(0)
            .stdout
            .lines()
            .filter(|line| line.starts_with('-') && line.ends_with(" ."))
            .count(),
        1200
    );
    f.cli("verify receipt.json --rerun").code(0);
    f.cli("export last --out ../run.tar").code(0);
    f.cli("apply last").code(0);
    assert!(f.read("many/999").starts_with("x999 "));
}

#[test]
fn a_second_checkout_stores_nothing_again() {
    let f = with_many_files();
    f.run_shell("--out ../receipt.json", "true").passed();
    let before = kib_in_packs(&f);
    f.sh("cp -r . ../outside/twin");
    f.run_shell("--source ../outside/twin --out ../receipt.json", "test -s many/999").passed();
    assert_eq!(kib_in_packs(&f), before);
}

#[test]
fn a_damaged_pack_never_reaches_a_child_and_one_run_heals_it() {
    for damage in
        ["dd if=/dev/zero of=$pack bs=1M seek=1 count=2 conv=notrunc", "truncate -s 2M $pack", "rm $pack"]
    {
        let f = with_many_files();
        let task = format!(
            "run: test $(cat many/* | cksum | tr -d ' ') = {}",
            f.sh("cat many/* | cksum | tr -d ' '")
        );
        f.run_task(&task).passed();
        f.sh(&format!("pack=$(echo ../store/packs/*); {damage}"));
        let result = f.cli("run task.md --json").ended("error", "host-failed");
        assert!(text(&result["detail"]).contains("object") && result["child"].is_null(), "{result}");
        f.cli("run task.md --json").passed();
    }
}

#[test]
fn gc_gives_back_the_space_of_what_no_tree_holds() {
    let f = with_many_files();
    f.run_shell("", "true").passed();
    let before = kib_in_packs(&f);
    f.sh("cd many; ls | awk '$1 % 10' | xargs rm");
    f.run_shell("", "true").passed();
    f.cli("gc --max-size 5MiB").code(0);
    assert!(kib_in_packs(&f) < before / 3, "{} of {before} KiB are left", kib_in_packs(&f));
    f.run_shell("", "test $(cat many/* | wc -l) = 120").passed();
    f.cli("gc --max-size 1KiB").code(0);
    assert_eq!(f.sh("ls ../store/packs"), "");
}
