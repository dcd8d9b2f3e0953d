use super::{Page, spoil};
use crate::support::{Fixture, text};

const REPAIR: &str = "run: echo fixed > state.txt\nproof: grep fixed state.txt | tr a-z A-Z";

#[test]
fn a_run_shows_its_verdict_its_diff_its_proof_and_a_command_that_verifies() {
    let f = Fixture::new().tier("portable");
    let result = f.run_task(REPAIR).passed();
    f.cli("report").code(0).says("report.html: passed");
    let page = Page(f.read("report.html"));
    page.answers("passed Repair the state")
        .shows("changes", "state.txt edited +1 −1 @@ -1,1 +1,1 @@ -broken +fixed");
    page.shows("output", "stdout FIXED").shows("timeline", "proof").shows("verification", "held ticket");
    for (list, word) in [("enforced", "enforced"), ("unenforced", "not enforced")] {
        for name in result["sandbox"][list].as_array().unwrap() {
            page.shows("sandbox", &format!("{word} {}", text(name)));
        }
    }
    let aside = page.between("<aside>", "</aside>");
    assert!(aside.starts_with("This page is not itself proof"));
    f.cli(aside.split_once("terrarium ").unwrap().1).code(0);

    f.run_task("run: 'true'\nproof: echo no | tr a-z A-Z; exit 7").ended("failed", "proof-failed");
    Page::of(&f, "last", 0).answers("failed").shows("output", "Output proof exit 7").shows("output", "NO");
}

#[test]
fn a_receipt_that_does_not_verify_shows_nothing_that_it_says() {
    let f = Fixture::new();
    let result = f.run_task(REPAIR).passed();
    let mut other = Fixture::new();
    f.sh(&format!("{} key export > {}", f.binary().display(), other.absolute("theirs.pub")));
    other.write("theirs.json", f.read("receipt.json"));
    other.set_env("TERRARIUM_HOME", other.path("../no-store"));
    Page::of(&other, "theirs.json", 3).answers("untrusted").lacks("passed").lacks("Repair");
    let page = Page::of(&other, "theirs.json --key theirs.pub", 0);
    page.answers("passed").shows("output", "This log is missing").shows("changes", "Its content is missing");
    assert!(!other.exists("../no-store"));

    spoil(&f, text(&result["runId"]));
    Page::of(&f, "last", 3).answers("untrusted").shows("verification", "failed header").lacks("Repair");
    assert_eq!(f.cli("report --json").code(3).json()["verified"], false);
}

#[test]
fn a_log_or_a_file_is_shown_only_as_it_was_signed() {
    let f = Fixture::new();
    let result = f.run_task(REPAIR).passed();
    let digest = text(&result["changes"][0]["after"]["sha256"]);
    let log = format!("../store/runs/{}/proof.stdout", text(&result["runId"]));
    f.write(&log, "FORGED\n");
    f.write(&format!("../store/objects/{}/{}", &digest[..2], &digest[2..]), "FORGED\n");
    let page = Page::of(&f, "last", 0);
    page.lacks("FORGED")
        .shows("output", "not the log that was signed")
        .shows("changes", "not what was signed");
    std::fs::remove_file(f.path(&log)).unwrap();
    Page::of(&f, "last", 0).shows("output", "This log is missing");
}

#[test]
fn long_output_is_cut_and_a_childs_text_stays_text() {
    let f = Fixture::new();
    let script = r"seq 100000 | tee long; seq 400000 > huge; printf '\0' > binary
        printf '\74img>\342\200\256\n' > $'\74img>\342\200\256'; printf '\74img>\33]0\342\200\217'";
    f.run_shell("", script).passed();
    let page = Page::of(&f, "last", 0);
    page.shows("output", "Cut: the last").shows("output", r"100000 &#60;img&#62;\u{1b}]0\u{200f}");
    page.shows("changes", "long added +100000")
        .shows("changes", "lines not shown")
        .shows("changes", r"\u{202e}");
    page.shows("changes", "larger than 1 MiB").shows("changes", "it is binary");
    page.lacks("<img").lacks("\u{202e}").lacks("\x1b");
    f.run_shell("", "for n in {1..300}; do seq 3000 > $n; done").passed();
    Page::of(&f, "last", 0).shows("changes", "took all the room").shows("changes", "Cut: 96 more changed");
    assert!(page.0.len() < 200_000, "{} bytes", page.0.len());
}

#[test]
fn out_replaces_only_a_report_or_an_empty_file() {
    let f = Fixture::new();
    f.run_task(REPAIR).passed();
    f.write("empty.html", "");
    f.write("index.html", "<!doctype html>\n<p>mine");
    f.sh("ln -s empty.html link.html");
    for _ in 0..2 {
        f.cli("report --out empty.html").code(0);
    }
    for out in ["index.html", "receipt.json", "link.html", ".", "absent/report.html", "-"] {
        f.cli(&format!("report --json --out {out}")).refused(2);
    }
    assert_eq!(f.read("index.html"), "<!doctype html>\n<p>mine");
    for words in ["absent", "loop_0", "batch_0", "task.md", "last --key absent.pub"] {
        f.cli(&format!("report --json {words}")).refused(2);
    }
    assert!(!f.exists("report.html"));
    f.cli("gate arm").code(0);
    f.cli("report --out empty.html").code(2).says("the gate is armed");
}
