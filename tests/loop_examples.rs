//! The example loops do what the manual says.

use crate::support::{Fixture, Run};

#[test]
fn all_four_meet_their_gates() {
    let f = Fixture::new();
    let mut script = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/loops/run.sh"));
    script
        .env("TERRARIUM", f.binary())
        .finish()
        .code(0)
        .says("$ bash test.sh\nok   minutes_in_hours\nok   hours_in_days\nok   days_in_weeks")
        .says("$ cat report.txt\n3 fruits, 12 in stock")
        .says("- [x] Write pages/usage.md\n- [x] Write pages/options.md")
        .says("All four loops met their gates");
    assert!(!f.store().exists(), "the script has a store of its own");
}
