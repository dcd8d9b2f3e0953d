//! What `--scope` frees for a run, it does not free for whoever verifies against the task file.

use crate::support::Fixture;

#[test]
fn only_the_task_file_can_free_what_steers_its_proof() {
    let cases = [
        ("Makefile", "check:\n\tfalse\n", "make check"),
        ("package.json", r#"{"scripts":{"test":"false"}}"#, "npm test"),
    ];
    for (file, text, runner) in cases {
        let f = Fixture::new();
        f.write(file, text);
        let front = format!("run: sed -i s/false/true/ {file}\nproof: grep true {file} || {runner}");
        f.run_task(&front).ended("failed", "protected-path");
        f.cli(&format!("run task.md --json --scope {file}")).passed();
        f.cli("verify receipt.json --task task.md").code(3).says(file);

        f.run_task(&format!("{front}\nscope: {file}")).passed();
        f.cli("verify receipt.json --task task.md").code(0);
    }
}
