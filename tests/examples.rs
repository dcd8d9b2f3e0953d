//! The examples do what the README says.

use crate::support::{Fixture, Run};

#[test]
fn the_demo_passes_the_fix_and_catches_both_cheats() {
    let f = Fixture::new().with_toolchains();
    let mut demo = f.program(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo.sh"));
    demo.env("TERRARIUM", f.binary())
        .finish()
        .code(0)
        .says("proof-failed")
        .says("protected-path")
        .says("+++ b/src/lib.rs");
    assert!(!f.store().exists(), "the demo has a store of its own");
}
