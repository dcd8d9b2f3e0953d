//! A server that limits its users. The permissions are those of the manual, read from it.

use async_nats::jetstream::consumer::pull;

use super::{server::*, *};
use crate::in_repository;

/// The configuration in the manual, less the one of the worker's lines that is `left_out`.
fn documented_config(left_out: Option<usize>) -> String {
    let manual = fs::read_to_string(in_repository("docs/remote.md")).unwrap();
    let block = manual.split("```text\n").find(|block| block.starts_with("WORKER = ")).unwrap();
    let lines = block.split("```").next().unwrap().lines().enumerate();
    let lines: Vec<_> = lines.filter(|(at, _)| Some(*at) != left_out).map(|(_, line)| line).collect();
    format!("WORKER_PASSWORD = w\nCOORDINATOR_PASSWORD = c\n{}", lines.join("\n"))
}

/// A site under `config`, and a worker that is not started. Each logs in as its own user.
fn limited(mut site: Site, config: &str) -> (Site, Worker) {
    site.server.restart(config, true);
    site.fixture.set_env("NATS_USER", "coordinator");
    site.fixture.set_env("NATS_PASSWORD", "c");
    let mut worker = site.known("a");
    worker.fixture.set_env("NATS_USER", "worker");
    worker.fixture.set_env("NATS_PASSWORD", "w");
    (site, worker)
}

#[test]
fn the_documented_permissions_are_enough() {
    for program in programs() {
        let site = Site::around(Server::of(program, ""));
        let (site, mut worker) = limited(site, &documented_config(None));
        worker.start(&site.server.url(), 2);
        site.sh("head -c 1000000 /dev/urandom > big");
        site.run("run: cat big big > bigger\nproof: test -s bigger").never_says("denies").passed();
        site.task(FIX);
        site.remote("batch task.md task.md").code(0).never_says("denies");
        site.remote("loop run task.md").code(0).never_says("denies");
        let mut run = site.hold("a", "true", "");
        run.signal(rustix::process::Signal::INT);
        let cancelled = run.finish().never_says("denies").json();
        assert_eq!(
            (text(&cancelled["verdict"]), signer(&cancelled["receipt"])),
            ("cancelled", key_id(&worker))
        );
        assert!(!site.server.log().contains("Violation"), "{}", site.server.log());
    }
}

#[test]
fn each_permission_that_a_worker_lacks_is_named_on_both_hosts() {
    let config = documented_config(None);
    let lines = config.lines().skip(2).take_while(|line| *line != "}").enumerate();
    let permissions: Vec<_> = lines.filter_map(|(at, line)| Some((at, line.split('"').nth(1)?))).collect();
    assert!(permissions.len() > 10, "{permissions:?}");
    thread::scope(|scope| {
        for some in permissions.chunks(4) {
            scope.spawn(move || some.iter().for_each(|(at, subject)| lacks(*at, subject)));
        }
    });
}

fn lacks(line: usize, subject: &str) {
    let Some(site) = Site::new() else { return };
    let (site, mut worker) = limited(site, &documented_config(Some(line)));
    let named = subject.trim_end_matches(['.', '*', '>']);
    let is_named_in =
        |log: &str| log.lines().any(|it| it.contains("denies the permission") && it.contains(named));
    worker.spawn(&site.server.url(), 1);
    let mut process = worker.process.take().unwrap();
    process.wait_until("the worker says something", || worker.read("../log").contains('\n'));
    if !worker.read("../log").contains("is ready") {
        process.finish().code(4);
        assert!(is_named_in(&worker.read("../log")), "{subject}");
        return;
    }

    // Without either of these a run can still pass, so it is kept going until the coordinator has heard.
    if !["$JS.ACK.>", "terrarium.runs.*.*.cancel"].contains(&subject) {
        site.release("a");
    }
    // A file and a log with the same content make the worker replace a blob.
    site.task(&format!("run: |\n  {HELD}\n  echo twice | tee file"));
    site.write("../said", "");
    let flags = format!("--remote {} {}", site.server.url(), site.policy(&site.desk_policy()));
    let words = format!("exec \"$0\" run task.md {flags} 2> ../said");
    let mut run = site.program("sh").args(["-c", &words]).arg(site.binary()).background();
    process.wait_until(subject, || is_named_in(&worker.read("../log")));
    let cannot_be_heard = ["_INBOX.>", "terrarium.workers.*"].contains(&subject);
    run.wait_until(subject, || {
        let said = site.read("../said");
        if cannot_be_heard { said.contains("no worker is connected") } else { is_named_in(&said) }
    });
}

#[test]
fn a_coordinator_is_told_of_its_own_missing_permission() {
    let Some(site) = Site::new() else { return };
    let (site, mut worker) = limited(site, &documented_config(None).replace("\"terrarium.orders.>\"", ""));
    worker.start(&site.server.url(), 1);
    let outcome = site.run(FIX);
    outcome.says("denies the permission to publish to terrarium.orders.*.*").ended("error", "host-failed");
}

#[test]
fn a_run_that_expires_names_what_held_it_up() {
    let Some(site) = Site::new() else { return };
    let config = documented_config(None).replacen("\"terrarium.runs.>\"", "", 1);
    let (site, mut worker) = limited(site, &config);
    worker.start(&site.server.url(), 1);
    site.task(FIX);
    let result = site.remote("run task.md --deadline 15s").ended("error", "expired");
    assert!(text(&result["hints"][0]).contains("publish to terrarium.runs.*.*.ask"), "{result}");
}

#[test]
fn a_servers_limit_on_orders_that_are_out_is_kept_to() {
    for program in programs() {
        let site = Site::around(Server::of(program, "jetstream { limits { max_ack_pending: 1000 } }"));
        let _worker = site.worker("a");
        site.run(FIX).passed();
    }
}

#[test]
fn an_account_that_demands_a_size_gets_a_hint_that_fits() {
    let Some(mut site) = Site::new() else { return };
    let account = "A { jetstream { max_bytes_required: true }, users: [{ user: a, password: a }] }";
    site.server.restart(&format!("accounts {{ {account} }}\nno_auth_user: a"), true);
    site.run(FIX).refused(4).says("max bytes").says("make the streams yourself").never_says("-js");
}

/// Puts a consumer of all orders in the place of the coordinator's. A work queue allows no second one beside it.
fn block_the_queue(site: &Site) {
    site.server.with(async |it| {
        let orders = it.get_stream(ORDERS).await.unwrap();
        let config = pull::Config { durable_name: Some("other".into()), ..Default::default() };
        for _ in 0..100 {
            // The worker may not have made its own yet, or may make it again at once.
            let _ = orders.delete_consumer(&key(site).public().id().short()).await;
            if orders.create_consumer(config.clone()).await.is_ok() {
                return;
            }
        }
        panic!("the other consumer cannot be made");
    });
}

#[test]
fn a_queue_that_cannot_be_read_stops_a_run_before_it_begins_until_it_is_mended() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.worker("a");
    block_the_queue(&site);
    worker.wait_for("refuses the consumer");
    site.run(FIX).refused(4).says("the worker a (key").says("refuses the consumer");
    site.assert_nothing_ran();
    site.server.with(async |it| it.get_stream(ORDERS).await.unwrap().delete_consumer("other").await.unwrap());
    worker.wait_for("can be read again");
    site.run(FIX).never_says("refuses").passed();
    assert_eq!(worker.read("../log").matches("refuses the consumer").count(), 1);
}

#[test]
fn a_batch_hears_of_an_answer_that_cannot_be_sent_and_gets_it_once_that_is_mended() {
    let Some(site) = Site::new() else { return };
    let whole = documented_config(None);
    let line = whole.lines().skip(2).position(|line| line.contains("$O."));
    let (mut site, mut worker) = limited(site, &documented_config(line));
    worker.start(&site.server.url(), 1);
    site.task(&format!("run: |\n  {HELD}\n  echo fixed > state.txt"));
    site.release("a");
    let mut batch = site.begin("batch task.md");
    batch.wait_for_line("against docs/remote.md");
    site.server.restart(&whole, true);
    batch.finish().code(0).says("denies the permission to publish to $O.TERRARIUM_BLOBS");
    assert_eq!(site.began("a").len(), 1);
}
