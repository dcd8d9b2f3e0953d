//! Entries that tick loops.

use rustix::process::Signal;
use serde_json::json;

use super::{count, project};
use crate::support::{Fixture, Marker, Run};

/// A contract whose gate holds after so many ticks, and whose budget is three.
fn contract(f: &Fixture, name: &str, ticks: u32) {
    let front = format!("run: echo $TERRARIUM_TICK > n\nproof: grep -qx {ticks} n\nmax_ticks: 3");
    f.write(name, format!("---\n{front}\n---\n# Count\n"));
}

#[test]
fn an_entry_retires_when_all_its_loops_have_ended_whatever_it_exits_with() {
    let f = project(&[("both", "every 20ms", "bash ticks.sh || true"), ("manual", "", "true")]);
    f.write("ticks.sh", "echo >> ../outside/runs; terrarium loop tick a.md; terrarium loop tick b.md");
    contract(&f, "a.md", 1);
    contract(&f, "b.md", 9);
    let loops = json!([
        { "contract": f.absolute("a.md"), "reason": "gate-met" },
        { "contract": f.absolute("b.md"), "reason": "budget" },
    ]);
    let wanted = json!({ "retired": [{ "name": "both", "loops": loops }] });
    assert_eq!(f.cli("heartbeat watch --json").code(0).json(), wanted);
    let (beats, runs) = (count(&f, "../outside/runs"), f.runs().len());
    assert!(beats >= 3);

    // A watch that is started again learns the same from one run, and starts no worker.
    assert_eq!(f.cli("heartbeat watch --json").code(0).json(), wanted);
    assert_eq!((count(&f, "../outside/runs"), f.runs().len()), (beats + 1, runs));
}

#[test]
fn neither_an_exit_status_nor_a_failed_tick_retires_an_entry() {
    let note = "echo >> ../outside/$LOOP_NAME";
    let f = project(&[
        ("plain", "every 20ms", note),
        ("broken", "every 20ms", &format!("terrarium loop tick bad.md; {note}; exit 1")),
        ("half", "every 20ms", &format!("terrarium loop tick none.md; terrarium loop tick a.md && {note}")),
    ]);
    f.write("bad.md", "---\nprof: x\n---\n");
    contract(&f, "a.md", 1);
    let mut watch = f.command("heartbeat watch --json").background();
    watch.wait_until("each has run often", || {
        ["plain", "broken", "half"].iter().all(|name| count(&f, &format!("../outside/{name}")) > 2)
    });
    watch.signal(Signal::TERM);
    assert_eq!(watch.finish().code(143).json(), json!({ "retired": [] }));
}

#[test]
fn with_no_schedule_there_is_nothing_to_watch() {
    let f = project(&[("manual", "", "touch ran")]);
    f.cli("heartbeat watch").code(0).says("nothing to watch");
    assert!(!f.exists("ran"));
}

#[test]
fn stopping_a_watch_in_a_tick_does_not_end_the_loop_but_loop_stop_does() {
    let (f, marker) = (project(&[("both", "every 20ms", "bash ticks.sh")]), Marker::new());
    f.write("ticks.sh", "terrarium loop tick a.md; terrarium loop tick b.md");
    contract(&f, "a.md", 9);
    let run = format!("test $TERRARIUM_TICK != 1 || sleep {marker}; echo done > n");
    f.write("b.md", format!("---\nrun: {run}\nproof: grep -qx done n\n---\n# Wait\n"));
    f.cli("loop tick a.md").code(75);
    f.cli("loop stop a.md").code(0);
    let mut watch = f.command("heartbeat watch --json").background();
    watch.wait_until("the worker runs", || marker.sleepers() == 1);
    watch.signal(Signal::TERM);
    assert_eq!(watch.finish().code(143).json(), json!({ "retired": [] }));
    assert_eq!(f.cli("loop status b.md --json").json()["state"], "running");
    let loops = f.cli("heartbeat watch --json").code(0).json()["retired"][0]["loops"].clone();
    assert_eq!([&loops[0]["reason"], &loops[1]["reason"]], ["stopped", "gate-met"]);
}
