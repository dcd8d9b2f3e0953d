//! Three servers on loopback, of which the leader is killed.

use std::collections::HashSet;

use super::{server::*, *};
use crate::support::wait_until;

const TASKS: usize = 30;

/// The name of the server that leads `stream`, once it has three copies that are up to date.
fn leader_of(server: &Server, stream: &str) -> String {
    let mut leader = None;
    wait_until("the stream has a leader and two followers", || {
        leader = server.with(async |it| {
            let cluster = it.get_stream(stream).await.ok()?.cached_info().cluster.clone()?;
            let followers = cluster.replicas.iter().filter(|replica| replica.current).count();
            cluster.leader.filter(|_| followers == 2)
        });
        leader.is_some()
    });
    leader.unwrap()
}

/// Kills the server that `leader` names in the middle of a batch.
fn a_batch_outlives(leader: impl Fn(&Server) -> String) {
    for program in programs() {
        let mut others = Server::cluster(&program);
        let urls = others.iter().map(Server::url).collect::<Vec<_>>().join(",");
        let mut site = Site::around(others.remove(0));
        let mut workers = ["a", "b"].map(|name| site.known(name));
        workers.iter_mut().for_each(|worker| worker.start(&urls, 1));

        // Each worker is held at its fifth task, so that the leader is lost while both are busy.
        let child =
            format!("echo >> $DESK/count-$WHO; if [ $(wc -l < $DESK/count-$WHO) = 5 ]; then {HELD}; fi");
        let mut words = format!("batch -j 6 --json --remote {urls} {}", site.policy(&site.desk_policy()));
        for n in 0..TASKS {
            let front = format!("run: |\n  {child}\n  echo {n} > out\nproof: grep -x {n} out");
            site.write(&format!("{n}.md"), format!("---\n{front}\n---\n# Task {n}\n"));
            words += &format!(" {n}.md");
        }
        let mut batch = site.command(&words).background();
        batch.wait_until("both are held", || ["a", "b"].iter().all(|name| site.began(name).len() == 1));
        let leader = leader(&site.server);
        others.iter_mut().chain([&mut site.server]).find(|server| server.name() == leader).unwrap().stop();
        ["a", "b"].into_iter().for_each(|name| site.release(name));
        batch.finish().code(0);

        let runs = site.cli("events --json --limit 1000").code(0).json();
        let receipts: Vec<_> =
            runs["events"].as_array().unwrap().iter().map(|it| text(&it["receipt"])).collect();
        let read = |path: &&str| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
        let tasks: HashSet<_> =
            receipts.iter().map(|path| read(path)["taskFingerprint"].to_string()).collect();
        assert_eq!((receipts.len(), tasks.len()), (TASKS, TASKS));
        site.command("verify").args(receipts).finish().code(0);

        // The two servers that are left take a new command too.
        site.task(FIX);
        site.cli(&format!("run task.md --json --remote {urls}")).passed();
    }
}

#[test]
fn a_batch_outlives_the_leader_of_the_orders() {
    a_batch_outlives(|server| leader_of(server, ORDERS));
}

#[test]
fn a_batch_outlives_the_leader_of_the_blobs() {
    a_batch_outlives(|server| leader_of(server, "OBJ_TERRARIUM_BLOBS"));
}

#[test]
fn a_batch_outlives_the_leader_of_the_cluster() {
    a_batch_outlives(|server| {
        // The streams must have all their copies first.
        leader_of(server, ORDERS);
        text(&server.monitor("jsz")["meta_cluster"]["leader"]).to_owned()
    });
}
