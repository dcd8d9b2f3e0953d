//! Policy files: what they grant, what they require, and who may choose them.

use std::net::TcpListener;

use crate::support::{Fixture, in_each_tier, kernel_abi, lists};

#[test]
fn a_bad_policy_file_never_becomes_the_default() {
    let f = Fixture::new();
    f.write("../outside/empty.toml", "");
    f.write("../outside/typo.toml", "extends = 'default'\n[files]\nraed = []\n");
    for (file, word) in
        [("absent.toml", "absent.toml"), ("empty.toml", "empty.toml"), ("typo.toml", "typo.toml:3")]
    {
        f.run_shell(&format!("--policy ../outside/{file}"), "true").refused(2).says(word);
    }
    f.run_shell("--policy strcit", "true").refused(2).says("strict");
    f.assert_nothing_ran();
}

#[test]
fn a_grant_that_covers_the_store_is_refused() {
    let f = Fixture::new();
    f.cli("key export").code(0);
    f.sh("ln -s ../store ../outside/alias");
    for access in ["read", "write"] {
        for folder in ["../", "../store", "../outside/alias"] {
            let policy = f.policy(&format!("[files]\n{access} = [{:?}]", f.absolute(folder)));
            f.run_shell(&policy, "true").refused(2).says("store");
        }
    }
    f.assert_nothing_ran();
}

#[test]
fn what_is_required_and_cannot_be_enforced_refuses_the_run() {
    in_each_tier(|f, tier| {
        let f = f.abi(kernel_abi().min(5));
        for policy in [f.policy("require = ['signals']"), "--policy strict".to_owned()] {
            let run = f.run_shell(&policy, "true");
            if tier == "portable" {
                run.refused(4).says("signals");
                f.assert_nothing_ran();
            } else {
                assert!(lists(&run.passed()["policy"]["require"], "signals"));
            }
        }
    });
}

#[test]
fn a_project_cannot_widen_its_own_sandbox_without_approval() {
    let f = Fixture::new();
    f.write("../outside/data", "x");
    let grant = format!("extends = 'default'\n[files]\nread = [{:?}]\n", f.absolute("../outside"));
    f.write("parent.toml", &grant);
    f.write("wide.toml", "extends = 'parent.toml'\n");
    let task = format!("run: cat {}\npolicy: wide.toml", f.absolute("../outside/data"));
    f.run_task(&task).refused(2).says("policy allow");
    f.assert_nothing_ran();

    f.cli("policy allow wide.toml").code(0);
    f.run_task(&task).passed();
    f.cli("run task.md --json --policy default").ended("failed", "child-failed");

    f.write("parent.toml", format!("{grant}[network]\nhost = true\n"));
    f.run_task(&task).refused(2).says("policy allow");
}

#[test]
fn a_project_may_narrow_its_sandbox_but_the_child_may_not_edit_the_policy() {
    let f = Fixture::new();
    f.write("narrow.toml", "extends = 'default'\n[limits]\nprocesses = 64\n");
    assert_eq!(f.run_task("run: exit 0\npolicy: narrow.toml").passed()["policy"]["limits"]["processes"], 64);
    f.run_task("run: echo >> narrow.toml\npolicy: narrow.toml").ended("failed", "protected-path");
}

#[test]
fn a_write_grant_reaches_the_real_folder() {
    in_each_tier(|f, _| {
        let outside = f.absolute("../outside");
        f.run_shell(
            &f.policy(&format!("[files]\nwrite = [{outside:?}]")),
            &format!("echo x > {outside}/made"),
        )
        .passed();
        assert_eq!(f.read("../outside/made"), "x\n");
    });
}

#[test]
fn the_host_network_is_open_only_when_granted() {
    in_each_tier(|f, _| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
        f.run_shell("", &connect).ended("failed", "child-failed");
        let result = f.run_shell(&f.policy("[network]\nhost = true"), &connect).passed();
        assert_eq!(result["policy"]["grants"]["hostNetwork"], true);
    });
}

#[test]
fn variables_are_passed_by_name_and_no_value_reaches_the_receipt() {
    let mut f = Fixture::new();
    f.set_env("PASSED", "value-one");
    f.set_env("UNNAMED", "value-two");
    let policy = f.policy("[env]\npass = ['PASSED']\nset = { GIVEN = 'value-three' }");
    let result = f.run_shell(&policy, "env").passed();
    assert!(lists(&result["policy"]["grants"]["env"], "PASSED") && !result.to_string().contains("value-"));
    f.cli("logs last").says("PASSED=value-one").says("GIVEN=value-three").never_says("value-two");
}

#[test]
fn the_built_in_policies_are_listed_and_shown() {
    let f = Fixture::new();
    f.cli("policy list").code(0).says("default").says("strict").says("readonly");
    f.cli("policy show strict").code(0).says("metadata");
}
