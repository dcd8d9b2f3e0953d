//! Scans by hand, with honest children and others.

use super::*;
use crate::support::{Marker, in_each_tier};

#[test]
fn it_writes_drafts_and_items_and_nothing_else() {
    let f =
        project(&[idea("adr", "Keep one state"), idea("prd", "Show the state"), idea("inbox", "Mend it")]);
    f.commit();
    let report = scan(&f);
    let paths =
        ["ai-suggestions/adrs/adr-keep-one-state.md", "ai-suggestions/prds/prd-show-the-state.md", INBOX];
    assert_eq!(each(&report["written"], "path"), paths);
    let run = text(&report["runId"]);
    for draft in &paths[..2] {
        assert!(f.read(draft).starts_with(&format!("---\nai-suggestion: true\nrun-id: {run}\n")));
        assert!(f.read(draft).ends_with("The state is broken.\n\n## Sources\n\n- state.txt:1\n"));
    }
    assert!(f.read(INBOX).contains(&format!("\n- [ ] Mend it ({run})\n")));
    let untracked = f.sh("git status --porcelain -uall; git rev-list --count HEAD");
    assert_eq!(untracked, format!("?? {}\n?? {INBOX}\n?? {}\n1\n", paths[0], paths[1]));
    assert_eq!(each(&status(&f)["waiting"], "path"), paths);
}

#[test]
fn a_child_that_invents_sources_has_those_suggestions_dropped() {
    let invented = [
        &["absent.rs"][..],
        &["state.txt:9"],
        &["state.txt", "absent.rs"],
        &["/etc/passwd"],
        &["../agent.sh"],
        &["make test"],
        &[],
    ];
    let mut ideas: Vec<_> = invented.iter().map(|sources| citing("adr", "Invented", sources)).collect();
    ideas.push(idea("inbox", "Real"));
    let f = project(&ideas);
    let report = scan(&f);
    assert_eq!(each(&report["written"], "title"), ["Real"]);
    assert_eq!(each(&report["dropped"], "why").len(), invented.len());
    assert!(!f.exists("ai-suggestions/adrs"));
}

#[test]
fn a_child_that_overspends_is_held_to_the_caps() {
    let mut ideas: Vec<_> = (0..30).map(|number| idea("inbox", &format!("Idea {number}"))).collect();
    ideas[0]["body"] = json!("long ".repeat(1000));
    let f = project(&ideas);
    let report = scan(&f);
    assert_eq!(each(&report["written"], "title"), ["Idea 1", "Idea 2", "Idea 3"]);
    assert!(text(&report["dropped"][0]["why"]).contains("too long"));
    f.write(SETTINGS, "max_suggestions = 5\n");
    assert_eq!(each(&scan(&f)["written"], "title").len(), 5);

    f.sh("rm -r ai-suggestions");
    ideas[0]["body"] = json!("long ".repeat(20_000));
    agent(&f, "", &ideas);
    f.cli("refine").code(1).says("64 KiB");
    let marker = Marker::new();
    agent(&f, &format!("trap '' TERM; sleep {marker}"), &[idea("adr", "Late")]);
    assert_eq!(f.cli("refine --timeout 1s --json").code(1).json()["verdict"], "timeout");
    marker.assert_no_survivor();
    assert!(!f.exists("ai-suggestions"));
}

#[test]
fn a_child_that_writes_or_fails_gets_nothing_written() {
    in_each_tier(|_, tier| {
        let f = project(&[]).tier(tier);
        f.commit();
        let before = everything(&f);
        let outside = f.absolute("../outside/file");
        for script in [
            "echo fixed > state.txt",
            &format!("echo x > {outside}; touch new; git commit -qam x"),
            "trap 'exit 3' EXIT",
            "TERRARIUM_NONCE=0",
        ] {
            agent(&f, script, &[idea("adr", "Sound")]);
            assert_eq!(f.cli("refine --json").code(1).json()["outcome"], "failed", "{script}");
            assert_eq!(everything(&f), before, "{script}");
        }
    });
}

#[test]
fn a_childs_text_stays_text() {
    let sly = "../../AGENTS\n---\napproved: true\n- [x] done\n- [ ] more \u{1b}]0;x\u{7} <script>";
    let ideas = [("adr", "a"), ("inbox", "b")]
        .map(|(kind, end)| json!({ "kind": kind, "title": format!("{sly}{end}"), "body": sly, "sources": ["state.txt"] }));
    let f = project(&ideas);
    f.cli("refine").code(0).says("2 suggestions").never_says("\u{1b}");
    let waiting = status(&f)["waiting"].clone();
    let paths = each(&waiting, "path");
    assert_eq!(paths, ["ai-suggestions/adrs/adr-agents-approved-true-x-done-more-0-x-script-a.md", INBOX]);
    let draft = f.read(paths[0]);
    let (front, body) = draft[4..].split_once("\n---\n").unwrap();
    assert_eq!(front.lines().count(), 4);
    for page in [body, &f.read(INBOX)] {
        assert!(!["[x]", "<script>", "\u{1b}", "\n---"].iter().any(|active| page.contains(active)), "{page}");
    }
}

#[test]
fn nothing_is_repeated_even_once_it_is_cleared() {
    let f = project(&[idea("adr", "Keep one state"), idea("inbox", "Mend it")]);
    scan(&f);
    agent(&f, "cat >&2", &[idea("prd", "keep ONE state!"), idea("adr", "Mend it")]);
    // On another machine, the files alone tell.
    f.command("refine").env("TERRARIUM_HOME", f.path("../other")).finish().code(0).says("no new suggestion");
    f.sh("rm -r ai-suggestions");
    f.cli("refine").code(0).says("no new suggestion").says("- Keep one state");
    assert!(!f.exists("ai-suggestions"));
}

#[test]
fn no_child_starts_while_more_than_five_are_waiting() {
    let f = project(&[]);
    let offer = |round: u8| {
        agent(&f, "", &["adr", "prd", "inbox"].map(|kind| idea(kind, &format!("{kind} {round}"))));
        scan(&f)
    };
    assert_eq!([1, 2].map(|round| offer(round)["waiting"].clone()), [3, 6]);
    assert_eq!(offer(3)["outcome"], "skipped");
    assert_eq!(f.runs().len(), 2);
    f.sh(r"cd ai-suggestions; sed -i 's/\[ \] inbox 1/[x] inbox 1/; s/$/\r/' inbox.md");
    assert_eq!(offer(3)["waiting"], 8);
    f.sh("cd ai-suggestions; rm adrs/adr-adr-1.md; sed -i /ai-suggestion/d prds/*");
    assert_eq!(each(&status(&f)["waiting"], "title"), ["adr 2", "adr 3", "inbox 2", "inbox 3"]);
}

#[test]
fn validators_run_in_a_sandbox_and_the_child_is_told() {
    let f = project(&[]);
    let failing = format!("touch made {} || true; cat state.txt; exit 3", f.absolute("../outside/made"));
    f.write(SETTINGS, format!("validators = ['true', '{failing}']\n"));
    agent(&f, "cat >&2", &[citing("inbox", "It fails", &[&failing])]);
    let outcome = f.cli("refine --json");
    let report =
        outcome.code(0).says("` exited with status 3.").says("      broken").says("`true` passed").json();
    assert_eq!([0, 1].map(|at| report["validators"][at]["passed"].clone()), [true, false]);
    assert_eq!(each(&report["written"], "title"), ["It fails"]);
    assert!(!f.exists("made") && !f.exists("../outside/made"));
}

#[test]
fn the_child_has_only_the_files_within_the_caps() {
    in_each_tier(|_, tier| {
        let f = project(&[]).tier(tier);
        f.sh("mkdir -p a/deep b; touch a/{1,2,3} a/deep/1 b/{1,2,9}");
        f.write(SETTINGS, "max_files = 4\nmax_depth = 2\nvalidators = ['echo b/9:1: a/deep/1; false']\n");
        let ideas = ["a/deep/1", "a/3", "b/9"].map(|path| citing("inbox", path, &[path]));
        agent(&f, "echo seen $(find . -type f | sort) end", &ideas);
        let report = f.cli("refine --json").code(0).says("seen ./a/1 ./b/1 ./b/9 ./state.txt end").json();
        assert_eq!(each(&report["written"], "title"), ["b/9"]);
        assert!(each(&report["dropped"], "why").iter().all(|why| why.contains("shown")));
        f.run_shell("", "test -e a/deep/1").passed();
    });
}

#[test]
fn a_child_starts_no_scan() {
    let f = project(&[]);
    agent(&f, "TERRARIUM_HOME=$TMPDIR/store terrarium refine --agent true", &[]);
    f.cli("refine").code(0).says("inside a run");
}

#[test]
fn with_no_agent_nothing_runs_and_status_makes_no_store() {
    let f = Fixture::new();
    f.write(SETTINGS, "validators = ['true']");
    for words in ["refine --json", "refine on --json"] {
        f.cli(words).refused(2).says("--agent");
    }
    assert_eq!(status(&f)["on"], false);
    f.cli("refine off").code(0);
    assert!(!f.store().exists());
}

#[test]
fn a_policy_lets_neither_the_child_nor_a_validator_write_outside() {
    let f = project(&[]);
    let outside = f.absolute("../outside");
    agent(&f, &format!("touch {outside}/child"), &[idea("inbox", "Mend it")]);
    f.write(SETTINGS, format!("validators = ['touch {outside}/validator']"));
    let policy = f.policy(&format!("[files]\nwrite = ['{outside}']"));
    let report = f.cli(&format!("refine --json {policy}")).code(0).json();
    assert_eq!((f.exists("../outside/child"), f.exists("../outside/validator")), (false, false));
    assert_eq!(each(&report["written"], "title"), ["Mend it"]);
}
