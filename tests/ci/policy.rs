//! `--policy`: no looser than the verifier allows.

use super::contract_with_a_step;
use crate::support::Fixture;

#[test]
fn a_wider_grant_or_a_missing_protection_is_refused() {
    let f = Fixture::new().tier("portable").abi(5);
    let wide = f.policy("[env]\npass = [\"TOKEN\"]");
    f.run_shell(&wide, "true").passed();
    f.cli(&format!("verify receipt.json {wide}")).code(0);
    f.cli("verify receipt.json --policy default").code(3).says("TOKEN");
    f.run_shell("", "true").passed();
    f.cli(&format!("verify receipt.json {wide}")).code(0);
    f.cli("verify receipt.json --policy strict").code(3).says("was not enforced");
    f.cli("verify receipt.json --policy missing --json").refused(2);
}

#[test]
fn readonly_requires_an_empty_scope() {
    let f = Fixture::new();
    f.run_shell("", "true").passed();
    f.cli("verify receipt.json --policy readonly").code(3).says("could change files");
    f.run_shell("--policy readonly", "true").passed();
    f.cli("verify receipt.json --policy readonly").code(0);
}

#[test]
fn every_step_of_a_loop_counts() {
    let f = contract_with_a_step("policy: ../wide.toml");
    f.write("wide.toml", "[env]\npass = [\"TOKEN\"]\n");
    f.cli("policy allow wide.toml").code(0);
    f.cli("loop run task.md").code(0);
    f.cli("verify receipt.json --policy wide.toml").code(0);
    f.cli("verify receipt.json --policy default").code(3).says("in the step one").says("TOKEN");
}
