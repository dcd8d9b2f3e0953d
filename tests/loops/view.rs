//! How a loop reads on a terminal.

use super::project::*;

#[test]
fn a_step_is_shown_as_accepted_or_rejected_after_its_rechecks() {
    let f = project();
    with_worker(&f, "a", "touch a", "proof: test -e a");
    with_worker(&f, "b", "touch b; if test $TERRARIUM_TICK = 2; then rm a; fi", "proof: test -e b");
    let steps = "steps:\n- {name: a, task: a.md}\n- {name: b, task: b.md, needs: a}";
    markdown(&f, "loop", &format!("proof: |\n  test -e a\n  test -e b\n{steps}"));
    f.cli("loop run loop.md --out ../done.json")
        .code(0)
        .says("the proof of a, with the changes of b")
        .says("→ b: rejected: it breaks the proof of the accepted step `a`")
        .says("→ b: accepted")
        .says("`test -e a ↵ test -e b` passed")
        .says("receipt   ../done.json")
        .never_says("passed: the proof passed");
}

#[test]
fn a_draft_and_the_fate_of_an_item_are_shown() {
    let worker = r#"echo line >> count; if test $TERRARIUM_TICK = 3; then handoff '"status":"done"'; fi"#;
    let f = contract(
        worker,
        "backlog: TODO.md\ncheck: test $(wc -l < count) -gt 1\nproof: 'false'\nmax_ticks: 3",
    );
    f.write("TODO.md", "- [ ] one\n- [ ] two\n");
    f.cli("loop run loop.md")
        .code(1)
        .says("→ kept as a draft")
        .says("→ stays open, because it printed no handoff line")
        .says("→ ticked off")
        .says("`terrarium loop resume loop.md --max-ticks 13`");
}

#[test]
fn a_watch_counts_its_looks() {
    let f = project();
    markdown(&f, "loop", "proof: 'true'\nevery: 1s");
    f.cli("loop run loop.md").code(0).says("looks     1").never_says("ticks ").never_says("last tick");
}

#[test]
fn work_that_was_applied_is_not_offered_again() {
    let f = contract("echo fixed > state.txt", FIXED);
    f.cli("loop run loop.md").code(0).says("checkout  untouched").says("terrarium apply");
    f.cli("apply last").code(0);
    for command in ["loop resume loop.md", "loop status loop.md"] {
        f.cli(command).code(0).never_says("untouched").never_says("terrarium apply");
    }
}
