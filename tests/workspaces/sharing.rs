//! Runs that overlap, and runs that are killed.

use std::fs::File;

use rustix::process::Signal;

use super::{Project, assert_used, projects};
use crate::support::{Background, Run, changed_paths, text, wait_until};

/// Starts a run whose child does `work`, and then waits for `../outside/go`.
pub(super) fn waiting(p: &Project, name: &str, work: &str, proof: &str) -> Background {
    let gate = p.f.absolute("../outside");
    let flags = format!("--out {gate}/{name}.json {}", p.f.policy(&format!("[files]\nread = [{gate:?}]")));
    let wait = format!("echo waiting; until test -e {gate}/go; do sleep 0.05; done");
    let child = format!("{work}\n{wait}\ngrep -q first src/lib.txt");
    let mut run = p.command(&flags, &child, proof).background();
    run.wait_for_line("waiting");
    run
}

#[test]
fn runs_share_a_layer_and_keep_their_tree_while_the_project_moves_on() {
    for p in projects() {
        let runs = ["one", "two"].map(|name| {
            let proof = format!("grep -q first src/lib.txt && grep -qx {name} state.txt");
            waiting(&p, name, &format!("grep -q broken state.txt; echo {name} > state.txt"), &proof)
        });
        let (shared, later): (&[&str], &[&str]) = match p.kind {
            "overlay" => (&["layer-0"], &["layer-0", "layer-1"]),
            "kept" => (&["kept-0", "kept-1"], &["kept-0", "kept-1", "kept-2"]),
            _ => (&[], &[]),
        };
        assert_eq!(p.slots(), shared);

        p.f.write("src/lib.txt", "second\n");
        assert_eq!(p.output("cat src/lib.txt state.txt"), "second\nbroken\n");
        assert_eq!(p.slots(), later);
        p.f.write("../home/.config/terrarium/config.toml", "store_size = \"1KiB\"\n");
        p.f.cli("gc").code(0);
        assert_eq!(p.slots(), later, "gc took a workspace that is in use");

        p.f.write("../outside/go", "");
        for run in runs.map(Background::finish) {
            assert_used(&run, p.kind);
            assert_eq!(changed_paths(&run.passed()), ["state.txt"]);
        }
    }
}

#[test]
fn a_killed_runs_work_is_saved_and_no_other_run_takes_its_workspace_first() {
    for p in projects() {
        let work = "echo fixed > state.txt; rm -r src/deep; mkdir src/deep; echo new > src/deep/new.txt";
        let mut run = waiting(&p, "killed", work, "");
        let id = text(&p.f.runs()[0]["runId"]).to_owned();
        // As a supervisor that is slow to die does, this keeps the run from being signed.
        let lingering = File::open(p.f.store().join("runs").join(&id)).unwrap();
        lingering.lock_shared().unwrap();
        run.signal(Signal::KILL);
        assert_used(&run.finish(), p.kind);

        p.f.write("src/lib.txt", "second\n");
        assert_eq!(p.output("cat state.txt; echo other > state.txt"), "broken\n");
        let is_signed = || p.f.runs().iter().any(|run| run["reason"] == "orphaned");
        assert!(!is_signed());
        drop(lingering);
        wait_until("the run is signed", is_signed);

        let result = p.f.cli(&format!("show {id} --json")).json();
        assert_eq!(changed_paths(&result), ["src/deep/inner.txt", "src/deep/new.txt", "state.txt"]);
        p.f.cli(&format!("diff {id}")).code(0).says("+fixed").says("+new").never_says("other");
        if p.kind == "kept" {
            p.run("", "true", "").says("/kept-0/").passed();
        }
    }
}
