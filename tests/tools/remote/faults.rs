//! Workers and servers that are killed, stopped or slow.

use std::collections::HashSet;

use rustix::process::Signal;

use super::{server::*, *};
use crate::support::{changed_paths, wait_until};

#[test]
fn two_hundred_tasks_give_two_hundred_results_though_a_worker_and_the_server_are_killed() {
    let Some(mut site) = Site::new() else { return };
    let mut workers = ["a", "b", "c"].map(|name| site.worker(name));
    // Each worker is held at its tenth task, so that the faults come while all are busy.
    let child = format!("echo >> $DESK/count-$WHO; if [ $(wc -l < $DESK/count-$WHO) = 10 ]; then {HELD}; fi");
    let tasks = (0..200).map(|n| {
        let task =
            format!("---\nrun: |\n  {child}\n  echo {n} > out\nproof: grep -x {n} out\n---\n# Task {n}\n");
        site.write(&format!("{n}.md"), task);
        format!("{n}.md")
    });
    let mut batch = site.begin(&format!("batch {}", tasks.collect::<Vec<_>>().join(" ")));
    batch.wait_until("all are held", || ["a", "b", "c"].iter().all(|name| site.began(name).len() == 1));
    workers[0].signal(Signal::KILL);
    site.release("b");
    batch.wait_until("one is under way", || site.read("../desk/count-b").len() > 20);
    site.server.stop();
    site.release("c");
    workers[2].wait_for("out of reach");
    site.server.restart("", true);
    batch.finish().code(0);

    let feed = site.cli("events --json --limit 1000").code(0).json();
    let events = feed["events"].as_array().unwrap();
    let receipts: Vec<_> = events.iter().map(|event| text(&event["receipt"])).collect();
    let read = |path: &&str| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let tasks: HashSet<_> = receipts.iter().map(|path| read(path)["taskFingerprint"].to_string()).collect();
    assert_eq!((events.len(), tasks.len()), (200, 200));
    site.command("verify").args(receipts).finish().code(0);
    let signers: HashSet<_> = events.iter().map(|event| signer(&event["receipt"])).collect();
    assert_eq!(signers, workers.iter().map(|worker| key_id(worker)).collect());
}

#[test]
fn a_server_that_comes_back_empty_is_given_everything_again() {
    let Some(mut site) = Site::new() else { return };
    let mut first = site.worker("a");
    let run = site.hold("a", "cat state.txt", "");
    first.signal(Signal::KILL);
    site.server.stop();
    fs::remove_dir_all(site.server.folder.path().join("data")).unwrap();
    site.server.restart("", true);
    site.release("b");
    let _second = site.worker("b");
    run.finish().passed();
    for name in [ORDERS, ANSWERS, "OBJ_TERRARIUM_BLOBS"] {
        let age =
            site.server.with(async |it| it.get_stream(name).await.unwrap().cached_info().config.max_age);
        assert_eq!(age.as_secs(), 3 * 24 * 60 * 60, "{name}");
    }
}

#[test]
fn a_lost_order_keeps_its_nonce_and_a_late_receipt_is_only_recorded() {
    let Some(site) = Site::new() else { return };
    let mut slow = site.worker("a");
    let run = site.hold("a", "echo $WHO > state.txt", "");
    slow.signal(Signal::STOP);
    ["a", "b"].into_iter().for_each(|name| site.release(name));
    let other = site.worker("b");
    let result = run.finish().says("run again").passed();
    let (id, nonce) = (text(&result["runId"]), text(&result["nonce"]));
    assert_eq!([site.began("a"), site.began("b")], [[nonce], [nonce]]);
    assert_eq!(signer(&result["receipt"]), key_id(&other));

    slow.signal(Signal::CONT);
    site.server.first(ANSWERS);
    site.run("run: exit 0").passed();
    let late = format!("../store/runs/{id}/late-{}.receipt", key(&slow).public().id().short());
    assert!(site.exists(&late));
    for command in ["verify", "apply"] {
        site.cli(&format!("{command} {late}")).code(3).says("did not take it");
    }
    site.cli("gc").code(0);
    site.cli(&format!("show {id}")).says("late-");
    site.cli(&format!("diff {late}")).code(0).says("+a\n");
    site.cli(&format!("run --json --from {late} -- grep -x a state.txt")).passed();
    site.cli(&format!("apply {id}")).code(0);
    assert_eq!(site.read("state.txt"), "b\n");
    assert_eq!(site.cli("events --json").json()["events"].as_array().unwrap().len(), 3);
}

#[test]
fn a_task_can_ask_for_one_delivery() {
    let Some(site) = Site::new() else { return };
    let mut first = site.worker("a");
    let run = site.hold("a", "true\nat_most_once: true", "");
    site.release("b");
    let second = site.worker("b");
    first.signal(Signal::KILL);
    run.finish().ended("error", "worker-lost");
    second.assert_nothing_ran();
}

#[test]
fn the_deadline_retires_the_nonce_and_frees_the_worker() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    site.task(&format!("run: |\n  {HELD}"));
    let result = site.remote("run task.md --deadline 4s").ended("error", "expired");
    assert_eq!(signer(&result["receipt"]), key_id(&site));
    site.run(FIX).passed();
    assert_eq!(site.cli(&format!("show {} --json", text(&result["runId"]))).json()["reason"], "expired");
}

#[test]
fn an_answer_in_time_counts_though_the_coordinator_slept_past_the_deadline() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.worker("a");
    let mut run = site.hold("a", "true", "--deadline 12s");
    run.signal(Signal::STOP);
    site.release("a");
    worker.wait_for("passed");
    std::thread::sleep(std::time::Duration::from_secs(12));
    run.signal(Signal::CONT);
    run.finish().passed();
}

#[test]
fn a_cancel_reaches_the_worker_and_keeps_its_changes() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    let mut run = site.hold("a", "true", "");
    // This one is still in the queue.
    let queued = site.remote("run task.md --detach").code(0).json();
    site.cli(&format!("cancel {}", text(&queued["runId"]))).code(0);
    assert_eq!(site.cli(&format!("wait {} --json", text(&queued["runId"]))).json()["verdict"], "cancelled");
    run.signal(Signal::INT);
    let result = run.finish().code(130).json();
    assert_eq!((text(&result["verdict"]), changed_paths(&result)), ("cancelled", vec!["draft.txt"]));
    assert_eq!(signer(&result["receipt"]), key_id(&worker));

    let id = site.remote("run task.md --detach").code(0).json()["runId"].clone();
    wait_until("the child has begun", || site.began("a").len() == 2);
    site.cli(&format!("cancel {}", text(&id))).code(0);
    assert_eq!(site.cli(&format!("wait {} --json", text(&id))).json()["verdict"], "cancelled");
    site.cli(&format!("diff {}", text(&id))).code(0).says("+draft");
    assert_eq!(worker.runs().len(), 2);
}

#[test]
fn the_next_command_frees_a_worker_whose_coordinator_was_killed() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    site.hold("a", "true", "").signal(Signal::KILL);
    site.run(FIX).passed();
}

#[test]
fn sigterm_drains_a_worker_and_sigint_gives_its_order_back() {
    let Some(site) = Site::new() else { return };
    let mut first = site.worker("a");
    let run = site.hold("a", "true", "");
    first.signal(Signal::INT);
    first.finish().code(130);
    let mut second = site.worker("b");
    wait_until("the order is run again", || site.began("b").len() == 1);
    second.signal(Signal::TERM);
    second.wait_for("no more orders");
    site.release("b");
    assert_eq!(signer(&run.finish().passed()["receipt"]), key_id(&second));
    second.finish().code(0);
}

#[test]
fn a_worker_that_is_restarted_on_its_store_runs_the_order_again() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.worker("a");
    let run = site.hold("a", "true", "");
    for (signal, starts) in [(Signal::KILL, 2), (Signal::INT, 3)] {
        worker.signal(signal);
        worker.finish();
        worker.start(&site.server.url(), 1);
        wait_until("the order is run again", || site.began("a").len() == starts);
    }
    site.release("a");
    assert_eq!(changed_paths(&run.finish().passed()), ["draft.txt"]);
}

#[test]
fn a_cancel_leaves_the_leases_of_other_orders_alone() {
    let Some(site) = Site::new() else { return };
    let _worker = site.worker("a");
    let _run = site.hold("a", "true", "");
    let mut queued = site.begin("run task.md");
    let queue = || {
        let name = key(&site).public().id().short();
        site.server.with(async |it| it.get_stream(ORDERS).await.unwrap().consumer_info(name).await.unwrap())
    };
    queued.wait_until("it is queued", || queue().num_pending == 1);
    queued.signal(Signal::INT);
    queued.finish().code(130);
    assert_eq!(queue().num_ack_pending, 1);
}

#[test]
fn an_order_that_the_queue_has_passed_over_is_offered_anew() {
    let Some(site) = Site::new() else { return };
    let mut first = site.worker("a");
    let run = site.hold("a", "true", "");
    first.signal(Signal::KILL);
    // With this, the queue keeps the order and never delivers it again.
    let queue = key(&site).public().id().short();
    site.server.with(async |it| {
        it.client()
            .request(format!("$JS.ACK.{ORDERS}.{queue}.1.1.1.0.0"), "-NAK {\"delay\":3600000000000}".into())
            .await
            .unwrap()
    });
    site.release("b");
    let _second = site.worker("b");
    run.finish().passed();
}
