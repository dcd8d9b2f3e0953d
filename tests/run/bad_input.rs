//! Bad input is exit 2 with its place and the likely fix, and nothing runs.

use crate::support::{Fixture, Run};

#[test]
fn a_fault_in_the_front_matter_is_given_with_its_line() {
    let f = Fixture::new();
    f.run_task("run: exit 0\nprof: exit 0").refused(2).says("task.md:3").says("proof");
    for line in ["timeout: soon", "must_fail_first: maybe", "scope: {a: b}", "scope: ../up", "run: exit 1"] {
        f.run_task(&format!("run: exit 0\n{line}")).refused(2).says("task.md:3");
    }
    let plain = f.cli("run task.md");
    assert!(plain.code(2).stdout.is_empty() && plain.stderr.contains("task.md:3"), "{plain}");
    f.assert_nothing_ran();
}

#[test]
fn a_task_that_makes_no_sense_is_refused_by_a_dry_run_too() {
    let f = Fixture::new();
    let huge = "word ".repeat(8 << 20);
    let deep = format!("---\nrun: {}\n---\n", "[".repeat(50_000));
    let tasks: [&[u8]; 11] = [
        b"",
        b"\xff\xfe\x00binary",
        b"---\nrun: exit 0\n",
        b"---\nrun: []\n---\n",
        b"---\nrun: exit 0\nagent: [cat]\n---\nBoth.\n",
        b"---\nrun: exit 0\nproof: '# only a comment'\n---\n",
        b"---\nrun: exit 0\nproof: exit 0\n---\n## Proof\n```\ntrue\n```\n",
        b"---\nrun: exit 0\nmust_fail_first: true\n---\n",
        b"---\nrun: exit 0\nsource: ../outside\n---\n",
        huge.as_bytes(),
        deep.as_bytes(),
    ];
    for task in tasks {
        println!("{}", task[..task.len().min(80)].escape_ascii());
        f.write("task.md", task);
        f.cli("run task.md --json").refused(2).says("task.md");
        f.cli("run task.md --json --dry-run").refused(2);
    }
    f.assert_nothing_ran();
}

#[test]
fn a_mistyped_command_line_starts_nothing() {
    let f = Fixture::new();
    f.task("run: exit 0");
    for words in
        ["rnu task.md", "run task.md --jsno", "run", "run task.md -- true", "run task.md --tier none"]
    {
        assert!(f.cli(words).code(2).stdout.is_empty());
    }
    f.cli("run task.md --json --timeout soon").refused(2);
    f.cli("run absent.md --json").refused(2).says("absent.md");
    f.cli("run . --json").refused(2);
    f.assert_nothing_ran();
}

#[test]
fn the_root_and_the_home_folder_are_no_source() {
    let f = Fixture::new();
    for source in ["/", "../home", "../absent"] {
        f.cli(&format!("run --json --source {source} -- true")).refused(2);
    }
    f.command("run --json -- true").current_dir(f.home()).finish().refused(2).says("home");
    f.assert_nothing_ran();
}

#[test]
fn a_dry_run_shows_the_command_and_changes_nothing() {
    let f = Fixture::new();
    f.task("run: echo particular");
    f.cli("run task.md --dry-run").code(0).says("echo particular");
    f.assert_nothing_ran();
    f.cli("run task.md").code(0);
    let receipt = f.read("receipt.json");
    f.cli("run task.md --dry-run").code(0);
    assert_eq!(f.read("receipt.json"), receipt);
}
