//! terrarium sets each status, whatever a child says.

use serde_json::json;

use super::{SOUND, ask, each, project};
use crate::support::{lists, text};

#[test]
fn a_sound_source_settles_the_question_with_one_child() {
    let f = project(&format!("report {SOUND}"));
    let report = ask(&f, "--json").code(0).json();
    assert_eq!((text(&report["tier"]), text(&report["stopReason"])), ("quick", "no-high-impact-open"));
    let entry = &report["ledger"][0];
    for field in ["id", "claim", "source", "confidence", "impact", "status", "next_probe"] {
        assert!(entry.get(field).is_some(), "no {field} in {entry}");
    }
    assert_eq!(entry["status"], "verified");
    assert_eq!(report["inspected"], json!(["src", "src/dates.txt"]));
    assert_eq!(f.runs().len(), 1);
}

#[test]
fn invented_sources_stay_open() {
    let sources = [
        r#""source":"src/nowhere.txt:1""#,
        r#""source":"src/dates.txt:4""#,
        r#""source":"src/dates.txt:0""#,
        r#""source":"src/dates.txt:3-2""#,
        r#""source":"src/dates.txt:1-99999999999999999999""#,
        r#""source":"src/dates.txt""#,
        r#""source":"src:1""#,
        r#""source":"link:1""#,
        r#""source":"../outside/secret:1""#,
        r#""source":"/etc/passwd:1""#,
        r#""source":"ignored.log:1""#,
        r#""source":"src/dates.txt:3","quote":"four digits""#,
        r#""source":"src/dates.txt:2","quote":["four"]"#,
        r#""source":"https://example.com/spec""#,
        r#""source":"I remember it well""#,
        r#""source":"$ grep -q five src/dates.txt""#,
        r#""source":"$ false; true""#,
        r#""source":"$ cat src/dates.txt","quote":"five digits""#,
        r#""source":"$ ""#,
        r#""source":7"#,
        r#""source":null"#,
        r#""source":"src/dates.txt:2","confidence":null"#,
        r#""source":"src/dates.txt:2","confidence":0"#,
    ];
    let finding = |(n, source): (usize, &&str)| {
        let confidence = if source.contains("confidence") { "" } else { r#","confidence":"high""# };
        format!(r#"'{{"claim":"fact {n}","status":"verified","impact":"low",{source}{confidence}}}'"#)
    };
    let findings: Vec<_> = sources.iter().enumerate().map(finding).collect();
    let f = project(&format!("report {}", findings.join(" ")));
    f.sh("echo '*.log' > .gitignore; echo a > ignored.log; echo a > ../outside/secret; ln -s src/dates.txt link");
    let report = ask(&f, "--json").code(0).json();
    assert_eq!(each(&report["ledger"], "status"), vec!["open"; sources.len()], "{}", report["ledger"]);
    assert!(text(&report["unknowns"][0]).contains("nothing was verified"));
    assert_eq!(report["unknowns"].as_array().unwrap().len(), sources.len() + 2);
}

#[test]
fn a_command_is_run_again_in_a_sandbox_of_its_own() {
    let f = project(
        r#"touch "$HOME/planted"
        found() { echo "{\"claim\":\"$1\",\"confidence\":0.9,\"source\":$2}"; }
        report "$(found a '"$ grep four src/dates.txt","quote":"has four"')" \
          "$(found b '{"command":"test -d src"}')" "$(found c '"test -d src"')" \
          "$(found d '"$ test -e $HOME/planted"')" "$(found e '"$ echo x > state.txt"')""#,
    );
    let report = ask(&f, "--json").code(0).json();
    assert_eq!(each(&report["ledger"], "status")[..4], ["verified", "verified", "verified", "open"]);
    assert_eq!(report["checks"].as_array().unwrap().len(), 4, "a command is run once");
    assert_eq!(f.read("state.txt"), "broken\n");
}

#[test]
fn duplicates_merge_and_contradictions_conflict() {
    let f = project(&format!(
        r#"cited='"source":"src/dates.txt:3","confidence":"high"'
        case $role in
          scout) report '{{"claim":"years have  four digits.","impact":"low"}}' \
            "{{\"claim\":\"The parser accepts months\",$cited}}" "{{\"claim\":\"It is fast\",\"id\":\"a\",$cited}}" \
            "{{\"claim\":\"It is slow\",\"contradicts\":\"a\",$cited}}" ;;
          *) report {SOUND} "{{\"claim\":\"The parser doesn't accept months\",$cited}}" ;;
        esac"#
    ));
    let report = ask(&f, "--json --impact high").code(0).json();
    let ledger = &report["ledger"];
    assert_eq!(each(ledger, "status"), ["verified", "conflicted", "conflicted", "conflicted", "conflicted"]);
    assert_eq!((text(&ledger[0]["impact"]), ledger[0]["runs"].as_array().unwrap().len()), ("high", 2));
    assert!(lists(&ledger[1]["contradicts"], "E5") && lists(&ledger[2]["contradicts"], "E4"), "{ledger}");
}

#[test]
fn a_later_round_settles_the_entry_that_it_probes() {
    let f = project(
        r#"if probing E2; then
          report '{"claim":"Line 2 says so","supports":"E2","source":"src/dates.txt:2","confidence":"medium"}'
        else
          report '{"claim":"A detail","impact":"low"}' '{"claim":"Years are long","impact":"high","next_probe":"read src"}'
        fi"#,
    );
    let outcome = ask(&f, "--json");
    let report = outcome.code(0).json();
    assert_eq!(each(&report["ledger"], "status"), ["open", "verified"]);
    assert_eq!(each(&report["runs"], "role"), ["scout", "reviewer"]);
    assert_eq!(report["stopReason"], "no-high-impact-open");
    assert_eq!(outcome.stderr.lines().filter(|line| line.starts_with("round ")).count(), 2, "{outcome}");
}

#[test]
fn a_child_that_writes_or_does_not_correlate_is_not_read() {
    let scripts = [
        (format!("echo fixed > state.txt; report {SOUND}"), "failed"),
        (format!("TERRARIUM_NONCE=0123456789abcdef0123456789abcdef; report {SOUND}"), "inconclusive"),
        (format!("report {SOUND}; exit 1"), "failed"),
        ("echo \"$prompt\"".to_owned(), "inconclusive"),
    ];
    for (script, verdict) in scripts {
        let f = project(&script);
        let report = ask(&f, "--json").code(1).json();
        assert_eq!((&report["ledger"], &report["inspected"]), (&json!([]), &json!([])), "{script}");
        assert_eq!(
            (each(&report["runs"], "verdict"), text(&report["stopReason"])),
            (vec![verdict; 2], "no-progress")
        );
        assert!(text(&report["unknowns"][1]).contains("was not read"));
        assert_eq!(f.read("state.txt"), "broken\n");
    }
}

#[test]
fn prose_and_addresses_are_not_run() {
    let sources = [
        "set in the config",
        "test output",
        "export of dates",
        "true to the spec",
        "HTTPS://a.example/ || true",
    ];
    let finding = |source| format!(r#"'{{"claim":"{source}","source":"{source}","confidence":"high"}}'"#);
    let f = project(&format!("report {}", sources.map(finding).join(" ")));
    let report = ask(&f, "--json").code(0).json();
    assert_eq!((each(&report["ledger"], "status"), &report["checks"]), (vec!["open"; 5], &json!([])));
}

#[test]
fn what_denies_an_entry_is_no_source_for_it() {
    let f = project(
        r#"if probing E1; then
          report '{"claim":"They are short","supports":"e1","contradicts":"e1","source":"src/dates.txt:2","confidence":"high"}'
        else report '{"claim":"Years are long","impact":"high"}'; fi"#,
    );
    assert_eq!(each(&ask(&f, "--json").code(0).json()["ledger"], "status"), ["conflicted"; 2]);
}
