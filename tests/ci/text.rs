//! A child's text stays text, wherever it is shown.

use crate::support::{Fixture, Run};

const WORDS: &str = "MARK\x1b]0;t\x07\u{9b}2J\u{202e}\r\n::error::x\n##[error]y ##vso[z] ]]><b a=\"&\">\u{ffff} \
                     `` ` [l](u) @all \\| [[ATTACHMENT|f]]";

#[track_caller]
fn assert_inert(what: &str, shown: &str) {
    let active = |c: char| (c.is_control() && !"\n\t".contains(c)) || c == '\u{202e}';
    let command =
        |line: &str| line.trim_start().starts_with("::") || line.contains("##[") || line.contains("##vso[");
    assert!(!shown.contains(active) && !shown.lines().any(command), "{what}: {shown:?}");
}

#[test]
fn a_summary_a_file_name_and_a_log_line_steer_nothing() {
    let f = Fixture::new();
    f.write("words", WORDS);
    f.write("summary", serde_json::to_string(WORDS).unwrap().trim_matches('"'));
    let agent = "cat words; echo; cat words >&2; touch \"$(cat words)\"; claim \"$(cat summary)\"";
    let check = |words: &str, marked: bool| {
        let outcome = f.command(words).finish();
        let shown = format!("{}\n{}", outcome.stdout, outcome.stderr);
        assert_inert(words, &shown);
        assert!(!marked || shown.contains("MARK"), "{outcome}");
    };
    f.write("../all/x.txt", "");
    for (number, front) in
        ["proof: cat words", "proof: cat words; exit 1", "scope: [none]"].iter().enumerate()
    {
        f.agent_task(agent, front);
        check(&format!("run task.md --out ../all/{number}.json"), true);
        for words in ["show last", "show last --json", "logs last", "logs last --json"] {
            check(words, true);
        }
    }
    f.write(&format!("../all/{WORDS}.json"), WORDS);
    check("list", false);
    check("list --json", false);
    check("verify ../all/2.json", true);
    check("verify ../all/0.json --tree ../outside", true);
    check("verify ../all --json", true);
    check("verify ../all --junit ../r.xml --markdown ../r.md", true);

    let (xml, markdown) = (f.read("../r.xml"), f.read("../r.md"));
    assert_inert("junit", &xml);
    assert!(
        xml.contains("MARK")
            && !["<b", "]]>", "\"&\"", "\u{ffff}", "[[ATTACHMENT|"].iter().any(|s| xml.contains(s)),
        "{xml}"
    );
    assert_inert("markdown", &markdown);
    assert_eq!(markdown.lines().skip(4).filter(|row| row.contains("MARK")).count(), 4, "{markdown}");
    for row in markdown.lines().skip(4) {
        let outside_code: String = row.split('`').step_by(2).collect();
        assert!(outside_code.chars().all(|c| c.is_ascii_lowercase() || " |()-".contains(c)), "{row}");
        assert!(row.matches('|').count() == 5 && outside_code.matches('|').count() == 5, "{row}");
    }
}
