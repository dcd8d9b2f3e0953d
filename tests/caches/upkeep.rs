//! Caches can be turned off, count against the store's cap, and are not believed once they are damaged.

use super::{setup_from, with_kept_copies};
use crate::support::{Fixture, Run};

const TASK: &str = "setup: mkdir deps; cp deps.lock deps/tool; head -c 600K /dev/zero > deps/large
run: echo fixed > state.txt
proof: grep one deps/tool";
const CONFIG: &str = "../home/.config/terrarium/config.toml";

fn copies_in_the_store(f: &Fixture) -> usize {
    f.sh("find ../store/cache -name large").lines().count()
}

#[test]
fn one_setting_turns_them_off() {
    with_kept_copies(|f| {
        f.write("package.json", "{}");
        f.write("node_modules/large", "");
        f.run_task(TASK).passed();
        f.write(CONFIG, "caches = false\n");
        assert_eq!(setup_from(&f.run_task(TASK).passed(), "proof"), None);
        let with_variable =
            |value: &str| f.command("run task.md --json").env("TERRARIUM_CACHES", value).finish();
        assert!(setup_from(&with_variable("on").passed(), "proof").is_some());
        with_variable("no").refused(2).says("`on` or `off`");
        f.sh("rm -r ../store/cache");
        f.run_task(TASK).passed();
        assert_eq!(f.sh("find ../store/cache -name label -o -path '*/node_modules/*'"), "");
    });
}

#[test]
fn they_count_against_the_cap_and_gc_drops_them() {
    with_kept_copies(|f| {
        f.write(CONFIG, "store_size = '2MiB'\n");
        assert_eq!(setup_from(&f.run_task(TASK).passed(), "proof"), None, "it is over a quarter of the cap");
        f.sh("rm -r ../store/cache");
        f.write(CONFIG, "store_size = '4MiB'\n");
        assert!(setup_from(&f.run_task(TASK).passed(), "proof").is_some());
        for other in 0..4 {
            f.run_task(&TASK.replace("mkdir", &format!("echo {other}; mkdir"))).passed();
        }
        assert_eq!(copies_in_the_store(&f), 2, "one cache fits, and the workspace has its copy");
        f.cli("gc --max-size 1MiB").code(0);
        assert_eq!(copies_in_the_store(&f), 0);
    });
}

#[test]
fn one_that_another_program_has_changed_is_filled_again() {
    with_kept_copies(|f| {
        f.run_task(TASK).passed();
        for damage in ["echo bad > deps/tool", "rm deps/tool", "rm -r deps", "echo > ../../details"] {
            f.sh(&format!("cd ../store/cache/*/shared/*/files/inside; {damage}"));
            let result = f.run_task(TASK).passed();
            assert_eq!(
                (setup_from(&result, "child"), setup_from(&result, "proof")),
                (None, Some(&result["runId"]))
            );
        }
    });
}
