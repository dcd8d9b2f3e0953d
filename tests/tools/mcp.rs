//! The official MCP client SDK against `terrarium mcp`.

use crate::{
    in_repository, installed,
    support::{Fixture, Run, text},
};

#[test]
fn the_sdk_spawns_waits_and_verifies() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let f = Fixture::new();
    let mut client = f.program(python);
    let seen = client.arg(in_repository("tests/tools/mcp_client.py")).arg(f.binary()).finish().code(0).json();
    assert_eq!(seen["tools"], 12);
    for (name, verdict) in [("honest", "passed"), ("idle", "failed")] {
        for answer in [&seen[name]["wait"], &seen[name]["verify"]] {
            assert!(answer["verdict"] == verdict && answer["passed"] == (name == "honest"), "{answer}");
        }
    }
    f.cli(&format!("verify {} --require-proof", text(&seen["honest"]["verify"]["receipt"]))).code(0);
}
