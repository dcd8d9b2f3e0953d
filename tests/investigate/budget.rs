//! Triage, and ceilings that hold against children who would go on for ever.

use rustix::process::Signal;
use serde_json::json;

use super::{SOUND, ask, each, project};
use crate::{
    agents::stand_in::with_agent,
    support::{Fixture, Run, text, wait_until},
};

const ENDLESS: &str =
    r#"report "{\"claim\":\"$TERRARIUM_RUN_ID in $TERRARIUM_MAX_TURNS\",\"impact\":\"high\"}""#;

#[test]
fn each_tier_stops_at_its_ceilings() {
    for (flags, tier, [children, rounds, turns, minutes, research]) in [
        ("", "quick", [1, 1, 8, 3, 0]),
        ("--uncertainty medium", "quick", [1, 1, 8, 3, 0]),
        ("--impact high", "standard", [2, 2, 12, 8, 3]),
        ("--impact high --reversibility hard", "high-risk", [4, 4, 20, 20, 8]),
    ] {
        let f = project(ENDLESS);
        let report = ask(&f, &format!("--json {flags}")).code(0).json();
        let ceilings = json!({
            "children": children, "rounds": rounds, "turns": turns, "wallMs": minutes * 60_000, "researchCalls": research,
        });
        assert_eq!((text(&report["tier"]), &report["budget"]["ceilings"]), (tier, &ceilings));
        assert_eq!((text(&report["stopReason"]), f.runs().len()), ("budget", children + rounds));
        assert!(
            each(&report["ledger"], "claim").iter().all(|claim| claim.ends_with(&format!(" in {turns}")))
        );
    }
}

#[test]
fn raising_a_ceiling_needs_a_reason_which_is_recorded() {
    let f = project(ENDLESS);
    for flag in ["--children 2", "--rounds 2", "--max-turns 9", "--max-time 4m", "--research-calls 1"] {
        ask(&f, &format!("--json {flag}")).refused(2).says("--reason");
    }
    f.command("investigate why --json --rounds 2 --reason").arg(" ").finish().refused(2);
    f.assert_nothing_ran();
    assert_eq!(ask(&f, "--json --rounds 0").code(0).json()["rounds"], 1);
    let report = ask(&f, "--json --rounds 3 --reason outage").code(0).json();
    assert_eq!(
        (&report["budget"]["raised"], text(&report["budget"]["reason"])),
        (&json!(["--rounds"]), "outage")
    );
    assert_eq!(report["rounds"], 4);
}

#[test]
fn two_rounds_that_add_nothing_end_it() {
    let f = project(r#"report '{"claim":"The same again","impact":"high"}'"#);
    let report = ask(&f, "--json --rounds 9 --reason test").code(0).json();
    assert_eq!((text(&report["stopReason"]), &report["rounds"]), ("no-progress", &json!(3)));
}

#[test]
fn a_child_or_a_command_that_takes_too_long_is_stopped() {
    let report = ask(&project(&format!("sleep 600; report {SOUND}")), "--json --max-time 1s").code(1).json();
    assert_eq!((text(&report["stopReason"]), each(&report["runs"], "verdict")), ("budget", vec!["timeout"]));
    let f = project(r#"report '{"claim":"a","source":"$ sleep 600","confidence":"high","impact":"high"}'"#);
    let report = ask(&f, "--json --max-time 5s").code(0).json();
    assert_eq!((text(&report["stopReason"]), each(&report["ledger"], "status")), ("budget", vec!["open"]));
}

#[test]
fn an_agent_that_takes_too_many_turns_is_not_read() {
    let (f, _api) = with_agent(Fixture::new(), "pi", "replay", 200);
    let report = ask(&f, "--json --agent pi --max-turns 2 --rounds 0").code(1).json();
    assert!(text(&report["runs"][0]["unread"]).contains("`turns` limit of 2"), "{report}");
}

#[test]
fn a_signal_ends_it_with_a_report() {
    let f = project("sleep 600");
    let mut running = f.command("investigate why --json").background();
    wait_until("the child starts", || !f.runs().is_empty());
    running.signal(Signal::INT);
    assert_eq!(running.finish().code(130).json()["stopReason"], "cancelled");
}
