//! `show`, `list`, `logs`, `diff` and `key`.

use crate::support::{Fixture, text};

#[test]
fn a_run_is_named_by_its_id_a_prefix_its_receipt_or_last() {
    let f = Fixture::new();
    f.cli("show last --json").refused(2);
    f.cli("run -- false").code(1);
    let result = f.run_task("run: touch made").passed();
    let id = text(&result["runId"]);
    for name in [id, &id[..id.len() - 4], "receipt.json", "last"] {
        assert_eq!(f.cli(&format!("show {name} --json")).code(0).json(), result);
    }
    f.cli("show last").code(0).says("passed").says("made");
    for ambiguous_or_unknown in ["ter_", "ter_ffff"] {
        f.cli(&format!("show {ambiguous_or_unknown} --json")).refused(2);
    }
}

#[test]
fn list_gives_every_run() {
    let f = Fixture::new();
    let results =
        [f.run_task("run: exit 0").passed(), f.run_task("run: exit 1").ended("failed", "child-failed")];
    let runs = f.runs();
    assert_eq!(runs.len(), 2);
    for result in results {
        let run = runs.iter().find(|run| run["runId"] == result["runId"]).unwrap();
        assert_eq!(run["title"], "Repair the state");
        assert!(["verdict", "reason", "startedAt"].iter().all(|name| run[name] == result[name]), "{run}");
    }
    f.cli("list").code(0).says("passed").says("failed");
}

#[test]
fn logs_keep_the_streams_and_the_phases_apart() {
    let f = Fixture::new();
    let result = f.run_task("run: echo a; echo b >&2\nproof: echo c; echo d >&2").passed();
    for (words, streams) in [("logs last", ["a\n", "b\n"]), ("logs last --proof", ["c\n", "d\n"])] {
        let logs = f.cli(words);
        assert_eq!([&logs.code(0).stdout, &logs.stderr], streams);
    }
    assert!(f.sh("echo a | sha256sum").starts_with(text(&result["child"]["stdout"]["sha256"])));
}

#[test]
fn git_applies_a_diff_and_reaches_the_signed_tree() {
    let f = Fixture::new();
    f.sh(r"echo x > doomed; echo x > script; printf 'a\0b' > binary; echo x > becomes-link");
    f.commit();
    let edits = r#"printf 'no line end' > state.txt; rm doomed; chmod +x script; printf '\0\377' >> binary
touch empty; mkdir sub; echo x > 'sub/two words'; echo x > 'é"q'; ln -s state.txt link; ln -sf script becomes-link"#;
    f.run_shell("", edits).passed();
    f.write("../change.patch", &f.cli("diff last").code(0).stdout);
    f.sh("git apply ../change.patch");
    f.cli("verify receipt.json --tree .").code(0);
}

#[test]
fn the_store_is_private_and_its_key_is_made_once() {
    let f = Fixture::new();
    let exported = f.cli("key export").code(0).never_says("PRIVATE").stdout.clone();
    assert!(exported.starts_with("-----BEGIN PUBLIC KEY-----\n"));
    assert_eq!(f.sh("stat -c %a ../store"), "700\n");

    f.cli("run -- true").code(0);
    assert_eq!(f.cli("key export").stdout, exported);
    let envelope: serde_json::Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    f.cli("key show").code(0).says(&text(&envelope["signatures"][0]["keyid"])[..8]).never_says("PRIVATE");
}
