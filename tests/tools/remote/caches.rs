//! A worker's caches, which only the sender's own tree may fill.

use super::*;

const TASK: &str = "setup: mkdir -p deps && cp wanted.txt deps/got\nrun: echo fixed > state.txt\nproof: grep one deps/got && grep fixed state.txt";

fn project() -> Option<Site> {
    let site = Site::new()?;
    site.write(".gitignore", "deps\n");
    site.write("wanted.txt", "one\n");
    Some(site)
}

/// The desk's policy will not do, since a setup that may write outside is always run.
fn run(site: &Site) -> Value {
    site.task(TASK);
    site.cli(&format!("run task.md --json --remote {}", site.server.url())).code(0).json()
}

/// The run that filled the cache which the proof saw.
fn filled_by(result: &Value) -> &Value {
    &result["proof"]["caches"][0]["filledBy"]
}

fn cache_folders(worker: &Worker) -> usize {
    let entries = fs::read_dir(worker.path("../store/cache")).unwrap();
    entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count()
}

#[test]
fn a_worker_keeps_a_setup_until_it_ends() {
    let Some(site) = project() else { return };
    let mut worker = site.worker("a");
    let first = run(&site);
    let second = run(&site);
    assert_eq!(filled_by(&second), &first["runId"], "{second}");

    assert_eq!(cache_folders(&worker), 1);
    worker.signal(rustix::process::Signal::TERM);
    worker.finish();
    worker.cli("gc").code(0);
    assert_eq!(cache_folders(&worker), 0);
}

#[test]
fn a_checkout_whose_gate_is_on_fills_no_cache() {
    let Some(site) = project() else { return };
    let _worker = site.worker("a");
    site.write("gate.md", "---\nproof: grep fixed state.txt\n---\n# Fix it\n");
    site.cli("gate lock gate.md --yes").code(0);
    let result = run(&site);
    assert!(filled_by(&result).is_null(), "{result}");
}
