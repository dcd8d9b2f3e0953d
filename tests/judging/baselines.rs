//! A baseline is used again only for the same input and terms, and only as it was signed.

use super::judge;
use crate::support::{Fixture, REPAIR};

/// Whether a run that fixes the suite had to run the baseline itself.
#[track_caller]
fn runs_a_baseline(f: &Fixture) -> bool {
    let result = judge(f, REPAIR, "expect: progress\ncarry: [cache]").passed();
    assert_eq!(result["baseline"].is_null(), result["tests"]["baselineFrom"].is_string(), "{result}");
    !result["baseline"].is_null()
}

#[test]
fn a_baseline_is_used_again_until_what_it_rests_on_changes() {
    let mut f = Fixture::new().with_red_suite();
    f.write(".gitignore", "report.xml\nreceipt.json\ncache\n");
    f.write("cache/library", "one\n");
    f.agent_task("", "expect: progress\nproof: 'true'\ncarry: [cache]");
    f.cli("policy allow task.md").code(0);
    assert!(runs_a_baseline(&f));
    assert!(!runs_a_baseline(&f));

    let changes = [
        "echo more > notes.txt",
        "echo two > cache/library",
        r#"sed -i 's/"payload":"eyJ/"payload":"fyJ/' ../store/cache/*/baselines/*"#,
    ];
    for change in changes {
        f.sh(change);
        assert!(runs_a_baseline(&f), "{change}");
        assert!(!runs_a_baseline(&f), "{change}");
    }
    f.set_env("TZ", "Pacific/Auckland");
    assert!(runs_a_baseline(&f));
}
