//! A worker judges the tests as the coordinator would.

use super::*;
use crate::support::{REPAIR, SUITE};

#[test]
fn a_worker_holds_the_tests_to_the_orders_terms() {
    let Some(Site { fixture, server }) = Site::new() else { return };
    let site = Site { fixture: fixture.with_red_suite(), server };
    site.write("tests/unseen.sh", "true\n");
    let _worker = site.worker("a");
    let keys = format!("{SUITE}\nexpect: progress\nhidden: tests/unseen.sh");
    let result = site.run(&format!("run: test ! -e tests/unseen.sh; {REPAIR}\n{keys}")).passed();
    assert_eq!(result["tests"]["fixed"][0], "t::fixed");
    site.run(&format!("run: touch code; echo true > tests/fixed.sh\n{keys}"))
        .ended("inconclusive", "test-changed");
    site.cli("logs --trial originals last").code(0).says("grep -q fixed");
}
