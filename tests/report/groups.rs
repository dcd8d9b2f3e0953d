use super::{Page, spoil};
use crate::support::{Fixture, text};

/// A loop whose first worker is rejected, and whose second is accepted.
fn two_ticks() -> Fixture {
    let f = Fixture::new();
    f.write(
        "loop.md",
        "---\nrun: echo $TERRARIUM_TICK > count\nproof: grep 2 count\nevery: 1ms\n---\n# Count\n",
    );
    f
}

#[test]
fn a_loop_shows_each_step_while_it_goes_and_when_it_has_ended() {
    let f = two_ticks();
    f.cli("loop tick loop.md").code(75);
    Page::of(&f, "loop.md", 0).answers("running Count").shows("steps", "rejected Count the proof");
    let end = f.cli("loop run loop.md --json").code(0).json();
    for name in ["loop.md", "receipt.json", "last", text(&end["loopId"])] {
        let page = Page::of(&f, name, 0);
        page.answers("passed Count").shows("steps", "kept as a draft for the next tick 2 accepted Count");
        page.shows("changes", "+2").shows("output", "stdout 2").shows("verification", "held chain");
    }
    let other = Fixture::new();
    other.write("key.pub", &f.cli("key export").code(0).stdout);
    other.write("closing.json", f.read("receipt.json"));
    let page = Page::of(&other, "closing.json --key key.pub", 0);
    page.answers("passed Count")
        .shows("steps", "rejected a tick its receipt is not at hand 2 accepted Count");

    spoil(&f, text(&end["rejected"][0]));
    Page::of(&f, "loop.md", 3).answers("untrusted").shows("steps", "Steps 1 untrusted Count");
}

#[test]
fn a_step_that_passed_its_own_proof_is_rejected_with_the_loops_reason() {
    let f = Fixture::new();
    f.write("a.md", "---\nrun: echo a > shared\nproof: grep a shared\n---\n# A\n");
    f.write("b.md", "---\nrun: echo b > shared\nproof: grep b shared\n---\n# B\n");
    let steps = "steps: [{name: one, task: a.md}, {name: two, task: b.md, needs: [one]}]";
    f.write("loop.md", format!("---\nproof: grep b shared\nevery: 1ms\n{steps}\n---\n# Both\n"));
    f.cli("loop run loop.md").code(1);
    let page = Page::of(&f, "loop.md", 0);
    page.answers("failed Both").shows("steps", "rejected two it breaks the proof of the accepted step `one`");
}

#[test]
fn a_batch_leads_with_what_failed_and_one_bad_receipt_spoils_it() {
    let f = Fixture::new();
    f.write("pass.md", "---\nrun: 'true'\n---\n# Good\n");
    f.write("fail.md", "---\nrun: 'false'\n---\n# Bad\n");
    let batch = f.cli("batch fail.md pass.md --join any --jobs 1 --json").code(0).json();
    let id = text(&batch["batchId"]);
    Page::of(&f, id, 0).answers("ok A batch of 2 runs 1 of 2 passed").shows("runs", "Runs failed 1 Bad");
    spoil(&f, text(&batch["runs"][0]["runId"]));
    Page::of(&f, id, 3).answers("untrusted").shows("runs", "Runs untrusted 1").lacks("Bad");
}

#[test]
fn a_batch_that_is_still_going_has_no_verdict() {
    let f = Fixture::new();
    f.write("hang.md", "---\nrun: sleep 60\n---\n# Hang\n");
    let id = f.cli("batch hang.md hang.md --jobs 1 --detach").code(0).stdout.trim().to_owned();
    let page = Page::of(&f, &id, 0);
    f.cli(&format!("cancel {id}")).code(0);
    f.cli(&format!("wait {id}"));
    page.answers("running").shows("runs", "queued");
    Page::of(&f, &id, 0).answers("not ok").shows("runs", "cancelled 2");
}

#[test]
fn a_loop_keeps_its_verdict_when_gc_has_dropped_its_logs() {
    let f = two_ticks();
    f.cli("loop run loop.md").code(0);
    f.run_shell("--out /dev/null", "echo these logs are the latest").passed();
    f.cli("gc --max-size 1KiB").code(0);
    let page = Page::of(&f, "loop.md", 0);
    page.answers("passed Count").shows("output", "This log is missing").shows("steps", "accepted Count");
    f.cli("gc --max-size 1KiB --force").code(0);
    Page::of(&f, "receipt.json", 0).answers("passed Count").shows("steps", "its receipt is not at hand");
}
