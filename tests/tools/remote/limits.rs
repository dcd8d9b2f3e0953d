//! What an order cannot get from its worker, and what a worker does not learn of its coordinator.

use std::net::TcpListener;

use super::*;

#[test]
fn the_workers_policy_caps_an_order() {
    let Some(mut site) = Site::new() else { return };
    let mut worker = site.known("a");
    worker.write("../private/file", "the worker's own");
    site.write("../common/file", "shared");
    site.fixture.set_env("MY_TOKEN", "coordinators-secret");
    worker.fixture.set_env("MY_TOKEN", "workers-secret");
    let (private, shared) = (worker.absolute("../private"), site.absolute("../common"));
    worker
        .policy(&format!("[files]\nread = [{shared:?}]\n[env]\npass = [\"WHO\"]\n[limits]\nprocesses = 99"));
    worker.start(&site.server.url(), 1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = site.policy(&format!(
        "[files]\nread = [{private:?}, \"{shared}/file\"]\nwrite = [{shared:?}]\n[network]\nhost = true\n\
         [env]\npass = [\"WHO\", \"MY_TOKEN\"]\n[limits]\nprocesses = 5000"
    ));
    let script = format!(
        "cat {shared}/file; test \"$WHO,$MY_TOKEN\" = a,\n\
         if cat {private}/file || echo >> {shared}/file || echo > /dev/tcp/127.0.0.1/{}; then exit 1; fi",
        listener.local_addr().unwrap().port()
    );
    let outcome = site.run_shell(&format!("{policy} --remote {}", site.server.url()), &script);
    let result = outcome.says("withholds this: pass the variable MY_TOKEN").passed();
    assert_eq!(result["policy"]["limits"]["processes"], 99);
    assert!(!site.server.holds("coordinators-secret") && !site.server.holds("workers-secret"));

    let policy = site.policy("[env]\nset = { MY_TOKEN = \"coordinators-secret\" }");
    site.run_shell(&format!("{policy} --remote {}", site.server.url()), "true").refused(2).says("no secret");
}

#[test]
fn a_path_in_the_workers_home_may_be_named_in_either_way() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.known("a");
    worker.write("../home/cache/file", "cached");
    worker.policy("[files]\nread = ['~/cache']");
    worker.start(&site.server.url(), 1);
    let cache = worker.absolute("../home/cache");
    for named in [&cache, "~/cache"] {
        let policy = site.policy(&format!("[files]\nread = [{named:?}]"));
        site.run_shell(&format!("{policy} --remote {}", site.server.url()), &format!("cat {cache}/file"))
            .passed();
    }
}

#[test]
fn a_file_that_an_order_names_is_not_opened_for_it() {
    let Some(site) = Site::new() else { return };
    let worker = site.worker("a");
    worker.write_executable("../private/tool", "#!/bin/sh\necho the-workers-own\n");
    let (tool, remote) = (worker.absolute("../private/tool"), format!("--remote {}", site.server.url()));
    site.write("task.md", "# Look\n");
    let agent =
        |line: String| site.command(&format!("run task.md --json {remote} --agent")).arg(line).finish();
    for outcome in [
        site.cli(&format!("run --json {remote} -- {tool}")),
        agent(format!("cat {tool}")),
        agent(tool.clone()),
        site.run(&format!("run: exit 0\nproof: [{tool}]")),
    ] {
        let result = outcome.never_says("the-workers-own").json();
        assert!(result["verdict"] != "passed" && signer(&result["receipt"]) == key_id(&worker), "{outcome}");
    }
}

#[test]
fn the_worker_has_the_agent_and_its_key() {
    let Some(site) = Site::new() else { return };
    let mut worker = site.known("a");
    worker.write_executable(
        "../bin/mine",
        "#!/bin/sh\ntest \"$GIVEN\" = workers-own-key && echo \"$1\" > state.txt; echo $GIVEN >&2\n\
         printf '{\"text\":\"TERRARIUM_RESULT={\\\\\"nonce\\\\\":\\\\\"%s\\\\\",\\\\\"summary\\\\\":\\\\\"ok\\\\\"}\"}\\n' $TERRARIUM_NONCE\n",
    );
    let preset = format!(
        "program = {:?}\nmodel_args = [\"{{model}}\"]\nenv = {{ GIVEN = \"{{token}}\" }}\n\
         [[credential]]\nvariable = \"MY_KEY\"\nheld = true\n[[event]]\nwhen = {{}}\nanswer = \"{{/text}}\"\n",
        worker.absolute("../bin/mine")
    );
    worker.write("../home/.config/terrarium/agents/mine.toml", preset);
    worker.fixture.set_env("MY_KEY", "workers-own-key");
    worker.start(&site.server.url(), 1);
    let outcome = site.run("agent: mine\nmodel: fixed\nproof: grep fixed state.txt");
    assert_eq!(outcome.never_says("workers-own-key").passed()["agent"]["preset"], "mine");
    assert!(!site.server.holds("workers-own-key"));
    site.run("agent: unknown").says("no agent preset").ended("error", "could-not-start");
}
