//! Keys that are not trusted, blobs that were altered, and orders that come again.

use rustix::process::Signal;
use serde_json::json;
use terrarium_receipt::{Digest, RunResult, sign};

use super::{server::*, *};

#[test]
fn an_untrusted_worker_is_given_nothing() {
    let Some(site) = Site::new() else { return };
    let mut stranger = site.stranger("x");
    trust(&stranger, &site, "orders");
    stranger.start(&site.server.url(), 1);
    site.run(FIX).refused(4).says("is not trusted here");
    site.assert_nothing_ran();

    // The trusted one is busy, so the stranger is sure to be delivered the second order.
    let worker = site.worker("a");
    let first = site.hold("a", "true", "");
    let mut second = site.begin("run task.md");
    second.wait_for_line("was turned away");
    site.release("a");
    for run in [first, second] {
        assert_eq!(signer(&run.finish().passed()["receipt"]), key_id(&worker));
    }
    stranger.assert_nothing_ran();
}

#[test]
fn trust_that_is_taken_away_counts_for_a_run_that_is_under_way() {
    let Some(site) = Site::new() else { return };
    let first = site.worker("a");
    let mut run = site.hold("a", "true", "");
    site.cli(&format!("key untrust {}", key_id(&first))).code(0);
    ["a", "b"].into_iter().for_each(|name| site.release(name));
    run.wait_for_line("was turned away");
    let second = site.worker("b");
    assert_eq!(signer(&run.finish().says("an answer was refused").passed()["receipt"]), key_id(&second));
}

#[test]
fn an_order_from_an_untrusted_key_is_not_run() {
    let Some(site) = Site::new() else { return };
    let (mut worker, other) = (site.stranger("x"), Fixture::new());
    trust(&worker, &other, "orders");
    trust(&worker, &site, "receipts");
    trust(&site, &worker, "receipts");
    worker.start(&site.server.url(), 1);
    site.run(FIX).refused(4).says("takes no orders from");

    let _busy = site.worker("a");
    let _run = site.hold("a", "true", "");
    let (subject, order) = site.server.first(ORDERS);
    site.server.publish(&subject.replace(&key_id(&site), &key_id(&other)), &order);
    worker.wait_for("refused");
    worker.assert_nothing_ran();
}

#[test]
fn an_answer_must_be_a_trusted_workers_receipt_for_that_very_order() {
    let Some(site) = Site::new() else { return };
    let (worker, stranger) = (site.worker("a"), site.stranger("x"));
    stranger.cli("key export").code(0);
    let run = site.hold("a", "true", "--out ../receipt.json");
    site.release("a");
    let mut genuine = run.finish().passed();
    genuine.as_object_mut().unwrap().remove("receipt");
    fs::remove_file(site.path("../desk/go-a")).unwrap();

    let other = json!(Digest::of("other"));
    for (field, value, why) in [
        ("/task/title", json!("Another"), "another task"),
        ("/input/tree", other.clone(), "another tree"),
        ("/outputTree", other, "do not lead"),
        ("/policy/limits/processes", json!(1_000_000), "processes limit"),
    ] {
        let run = site.hold("a", "true", "--out ../receipt.json");
        let subject = site.server.first(ORDERS).0.replace("orders", "runs") + ".answer";
        let publish = |result: &Value, by: &Fixture| {
            let result: RunResult = serde_json::from_value(result.clone()).unwrap();
            site.server.publish(&subject, sign(&result, &key(by)).unwrap().as_bytes());
        };
        let mut forged = genuine.clone();
        forged["runId"] = json!(subject.rsplit('.').nth(1));
        // The first has the nonce of another run, and the second a key that is not trusted.
        publish(&forged, &worker);
        forged["nonce"] = json!(site.began("a").last());
        publish(&forged, &stranger);
        *forged.pointer_mut(field).unwrap() = value;
        publish(&forged, &worker);
        run.finish().says("an answer was refused").says(why).ended("error", "refused");
    }
}

#[test]
fn an_altered_input_is_refused_and_a_lost_one_is_sent_again() {
    let Some(site) = Site::new() else { return };
    let mut first = site.worker("a");
    site.run(FIX).passed();
    first.signal(Signal::TERM);
    first.finish();
    let second = site.worker("b");
    site.server.alter("broken\n", Some("fixed!\n"));
    site.run("run: grep fixed state.txt").says("was altered").ended("error", "refused");
    second.assert_nothing_ran();
    site.server.alter("broken\n", None);
    site.run("run: grep broken state.txt").passed();
}

#[test]
fn an_altered_change_or_log_is_refused_and_a_lost_one_is_sent_again() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.worker("a");
    for (n, (blob, new)) in
        [("file", Some("evil!\n")), ("said", Some("evil!\n")), ("file", None)].iter().enumerate()
    {
        let mut run = site.hold("a", &format!("echo said{n}; echo file{n} > state.txt"), "");
        let id = site.server.first(ORDERS).0.rsplit('.').next().unwrap().to_owned();
        run.signal(Signal::STOP);
        site.release("a");
        worker.wait_for(&format!("{id} passed"));
        site.server.alter(&format!("{blob}{n}\n"), *new);
        run.signal(Signal::CONT);
        let outcome = run.finish();
        let result = if new.is_some() {
            outcome.says("was altered").ended("error", "refused")
        } else {
            outcome.passed()
        };
        assert_eq!(result["changes"] == json!([]), new.is_some());
        fs::remove_file(site.path("../desk/go-a")).unwrap();
    }
    assert_eq!(site.began("a").len(), 3);
}

#[test]
fn a_replayed_order_is_run_by_no_worker() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.worker("a");
    let run = site.hold("a", "true", "");
    let (subject, order) = site.server.first(ORDERS);
    site.release("a");
    run.finish().passed();
    site.server.publish(&subject, &order);
    worker.wait_for("is a replay");
    worker.signal(Signal::TERM);
    worker.finish();

    let mut other = site.worker("b");
    site.server.publish(&subject, &order);
    other.wait_for("is a replay");
    let renamed = format!("{}.ter_01900000-0000-7000-8000-000000000000", subject.rsplit_once('.').unwrap().0);
    site.server.publish(&renamed, &order);
    other.wait_for("another run");
    other.assert_nothing_ran();
    assert_eq!((site.began("a").len(), site.runs().len()), (1, 1));
}
