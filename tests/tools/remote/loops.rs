//! Loops and batches whose children run on workers.

use super::*;

#[test]
fn a_loop_stays_remote_without_the_flag() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.task("run: echo $WHO >> marks\nproof: test $(grep -c a marks) -ge 1");
    site.remote("loop run task.md --reprove --apply").code(0);
    assert_eq!(site.read("marks"), "a\n");
    site.cli("verify receipt.json").code(0);

    site.write("ticks.md", "---\nrun: cp $DESK/state state.txt\nproof: grep fixed state.txt\n---\n# Copy\n");
    site.write("../desk/state", "one");
    site.remote("loop tick ticks.md").code(75);
    site.write("../desk/state", "two");
    site.cli("loop tick ticks.md").code(75);
    site.cli("loop stop ticks.md");
    site.write("../desk/state", "fixed");
    site.cli("loop resume ticks.md").code(0);
    assert_eq!(worker.runs().len(), 4);
}

#[test]
fn reprove_rejects_a_pass_that_holds_only_on_the_worker() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    site.task("run: echo fixed > state.txt\nproof: test \"$WHO\" = a");
    site.remote("loop run task.md --reprove --max-ticks 1 --apply").code(1).says("but not here");
    assert_eq!(
        (site.read("state.txt").as_str(), &worker.runs()[0]["verdict"]),
        ("broken\n", &"passed".into())
    );
}

#[test]
fn a_batch_joins_and_cancels_the_rest() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.known("a");
    worker.start(&site.server.url(), 2);
    let wait = "until [ -e $DESK/began-a ]; do sleep .05; done";
    for (name, child) in [("held", HELD), ("good", wait), ("bad", "exit 1")] {
        site.write(&format!("{name}.md"), format!("---\nrun: |\n  {child}\n---\n# {name}\n"));
    }
    site.remote("batch held.md bad.md good.md --join any").code(0);
    assert!(site.runs().iter().any(|run| run["verdict"] == "cancelled"));
    site.remote("batch good.md bad.md").code(1);
    site.remote("batch good.md bad.md good.md --join quorum=2").code(0);
}
