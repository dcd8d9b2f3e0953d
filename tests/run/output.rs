//! What `run` prints, and where it puts the receipt.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Fixture, Run, text};

#[test]
fn stdout_is_one_result_line_and_the_childs_output_goes_to_stderr() {
    let f = Fixture::new();
    f.task("run: seq 4242 4242");
    let run = f.cli("run task.md");
    let line = run.code(0).stdout.strip_prefix("TERRARIUM_RESULT=").expect("a result line");
    assert!(line.lines().count() == 1 && run.stderr.lines().any(|line| line.ends_with("4242")), "{run}");

    let line: Value = serde_json::from_str(line).unwrap();
    let header: Value = serde_json::from_str(&f.read("receipt.json")).unwrap();
    for name in ["runId", "taskFingerprint", "nonce", "verdict", "summary"] {
        assert_eq!(text(&line[name]), text(&header[name]));
    }
    assert!(f.path(text(&line["receipt"])).is_file());
    assert!(!f.cli("run task.md --quiet").code(0).stderr.contains("4242"));
}

#[test]
fn the_child_gets_the_identifiers_that_are_signed() {
    let f = Fixture::new();
    let first =
        f.run_task("run: echo $TERRARIUM_RUN_ID $TERRARIUM_TASK_FINGERPRINT $TERRARIUM_NONCE").passed();
    let [id, fingerprint, nonce] = ["runId", "taskFingerprint", "nonce"].map(|name| text(&first[name]));
    assert_eq!(f.cli("logs last").stdout, format!("{id} {fingerprint} {nonce}\n"));
    assert!(
        id.starts_with("ter_") && nonce.len() >= 32 && f.sh("sha256sum task.md").starts_with(fingerprint)
    );
    assert!(Path::new(text(&first["receipt"])).starts_with(f.store()));

    f.write("task.md", format!("\u{feff}{}", f.read("task.md").replace('\n', "\r\n")));
    let second = f.cli("run task.md --json").passed();
    assert!(second["taskFingerprint"] == fingerprint && second["runId"] != id && second["nonce"] != nonce);
}

#[test]
fn arguments_reach_the_child_and_the_receipt_unchanged() {
    let f = Fixture::new();
    let argv = ["printf", "<%s>", "", "two words", "$HOME", "*", "a\nb", "--json", "'\"\\", "é: #"];
    assert_eq!(f.command("run --json --").args(argv).finish().passed()["task"]["run"], json!(argv));
    assert_eq!(f.cli("logs last").stdout, format!("<{}>", argv[2..].join("><")));
}

#[test]
fn out_replaces_only_an_empty_file_or_a_receipt() {
    let f = Fixture::new();
    f.write("package.json", "{}");
    for out in ["state.txt", "package.json", "../outside"] {
        f.cli(&format!("run --json --out {out} -- true")).refused(2);
    }
    assert_eq!([f.read("state.txt"), f.read("package.json")], ["broken\n", "{}"]);
    f.assert_nothing_ran();

    f.write("out.json", "");
    for _ in 0..2 {
        let result = f.cli("run --json --out out.json -- test ! -e out.json").passed();
        assert_eq!(result["input"]["receiptPath"], "out.json");
        f.cli(&format!("verify out.json --run-id {}", text(&result["runId"]))).code(0);
    }
    assert!(!f.exists("receipt.json"));
}

#[test]
fn out_dash_prints_the_receipt() {
    let f = Fixture::new();
    f.write("printed.json", &f.cli("run --out - -- echo noise").code(0).stdout);
    assert_eq!(f.cli("verify printed.json --json").code(0).json()["ok"], true);
    assert!(!f.exists("receipt.json") && !f.exists("-"));
}

#[test]
fn redirected_stdout_is_explained_when_it_is_taken_for_the_receipt() {
    let f = Fixture::new();
    let run = f.cli("run -- true");
    f.write("r.json", &run.code(0).stdout);
    let line: Value = serde_json::from_str(run.stdout.trim_start_matches("TERRARIUM_RESULT=")).unwrap();
    f.cli("verify r.json").code(3).says(text(&line["receipt"]));
}
