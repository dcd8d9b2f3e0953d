//! Folders of receipts, and the reports.

use crate::support::{Fixture, text};

#[test]
fn a_folder_is_searched_in_order_and_reported() {
    let f = Fixture::new();
    f.cli("run --out ../pass.json -- true").code(0);
    f.cli("run --out ../fail.json -- false").code(1);
    let names: Vec<_> = (0..100).map(|n| format!("all/{}/{n:02}.json", n / 10)).collect();
    names.iter().for_each(|name| f.write(name, f.read("../pass.json")));
    f.write("all/README", "not a receipt");
    assert_eq!(f.cli("verify all").code(0).stdout.lines().count(), 101);
    f.write(&names[40], f.read("../fail.json"));
    f.cli("verify all").code(1);
    f.write(&names[7], "{}");
    f.cli("verify all --junit r.xml --markdown r.md")
        .code(3)
        .says("98 accepted, 1 did not pass, 1 not trusted");

    let report = f.cli("verify all --json").code(3).json();
    let receipts = report["receipts"].as_array().unwrap();
    assert!(receipts.iter().map(|receipt| text(&receipt["path"])).eq(&names));
    assert!((0..100).all(|n| receipts[n]["passed"] == (n != 7 && n != 40)));
    let (xml, markdown) = (f.read("r.xml"), f.read("r.md"));
    assert!(xml.contains(r#"tests="100" failures="1" errors="1""#), "{xml}");
    assert_eq!(["<testcase ", "<failure ", "<error "].map(|tag| xml.matches(tag).count()), [100, 1, 1]);
    assert!(markdown.lines().nth(4).unwrap().starts_with("| untrusted | `all/0/07.json`"), "{markdown}");
}

#[test]
fn a_stores_runs_are_a_folder_and_an_empty_one_is_no_pass() {
    let f = Fixture::new();
    for _ in 0..4 {
        f.cli("run -- echo log").code(0);
    }
    f.cli("verify ../store/runs --junit r.xml").code(0).says("4 accepted");
    f.cli("verify ../store/runs ../outside --json --junit r.xml").refused(2).says("no receipt in");
    assert!(f.read("r.xml").contains(r#"tests="1" failures="0" errors="1""#));
}

#[test]
fn a_report_replaces_no_receipt_or_task() {
    let f = Fixture::new();
    f.run_task("run: exit 0").passed();
    for report in ["receipt.json", "task.md", "../outside", "missing/r.md"] {
        f.cli(&format!("verify receipt.json --task task.md --json --markdown {report}")).refused(2);
    }
    f.cli("verify receipt.json --task task.md").code(0);
}
