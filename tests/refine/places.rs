//! What a project's own settings and files can make refine write, and what a gate lets it.

use super::*;

fn both() -> Fixture {
    project(&[idea("adr", "Decide"), idea("inbox", "Mend")])
}

#[test]
fn bad_settings_are_refused_with_their_line() {
    let f = both();
    for (line, why) in [
        ("validator = []", "unknown field"),
        ("agent = 'claude'", "--agent"),
        ("max_suggestions = 6", "from 1 to 5"),
        ("max_files = -1", "-1"),
        ("validators = ['']", "no command"),
        ("model = '--yolo'", "model"),
        ("adrs = '../outside'", "plain path"),
        ("adrs = '/tmp'", "plain path"),
        ("adrs = ''", "plain path"),
        ("prds = 'a/.git/hooks'", "plain path"),
        ("prds = '.claude/commands'", "plain path"),
        ("inbox = 'docs/Agents.md'", "instructions"),
        ("inbox = 'CLAUDE.local.md'", "instructions"),
        ("inbox = 'build.rs'", ".md"),
    ] {
        f.write(SETTINGS, format!("# settings\n{line}\n"));
        f.cli("refine --json").refused(2).says("refine.toml:2: ").says(why);
    }
    f.cli("refine on").code(2);
    f.cli("refine off").code(0);
    f.assert_nothing_ran();
}

#[test]
fn the_places_can_be_moved_and_no_file_is_replaced() {
    let f = project(&[idea("adr", "Decide"), idea("prd", "Build"), idea("inbox", "Mend")]);
    f.write(SETTINGS, "\u{feff}adrs = './docs/ideas/'\r\nprds = 'docs/ideas'\r\ninbox = 'IDEAS.md'\r\n");
    f.write("docs/ideas/adr-decide.md", "mine\n");
    let report = scan(&f);
    assert_eq!(each(&report["written"], "path"), ["docs/ideas/prd-build.md", "IDEAS.md"]);
    assert_eq!(f.read("docs/ideas/adr-decide.md"), "mine\n");

    let edited = f.read("IDEAS.md") + "A note of mine";
    f.write("IDEAS.md", &edited);
    agent(&f, "", &[idea("inbox", "More")]);
    assert_eq!(scan(&f)["waiting"], 3);
    assert!(f.read("IDEAS.md").starts_with(&format!("{edited}\n- [ ] More")));
}

#[test]
fn a_link_or_a_strangers_file_stops_the_scan_before_it_starts() {
    for setup in [
        "ln -s ../outside ai-suggestions",
        "mkdir ai-suggestions; ln -s .. ai-suggestions/adrs",
        "mkdir ai-suggestions; ln -s ../AGENTS.md ai-suggestions/inbox.md",
        "mkdir ai-suggestions; touch AGENTS.md; ln AGENTS.md ai-suggestions/inbox.md",
        "mkdir ai-suggestions; mkfifo ai-suggestions/inbox.md",
        "mkdir ai-suggestions; echo mine > ai-suggestions/inbox.md",
    ] {
        let f = both();
        f.sh(setup);
        let before = everything(&f);
        f.cli("refine --json").refused(2).says("cannot go to");
        assert_eq!(everything(&f), before, "{setup}");
        f.assert_nothing_ran();
    }
}

#[test]
fn the_gate_has_its_say() {
    let f = both();
    f.cli("gate arm").code(0);
    f.cli("refine --json").refused(2).says("armed");
    f.assert_nothing_ran();

    let lock = |scope: &str| {
        f.cli("gate off --yes").code(0);
        f.task(&format!("proof: grep -q fixed state.txt\nscope: [{scope}]"));
        f.cli("gate lock task.md --yes").code(0);
    };
    lock("state.txt");
    let runs = f.runs().len();
    f.cli("refine --json").refused(1).says("scope");
    assert!(f.runs().len() == runs && !f.exists("ai-suggestions"));

    lock(INBOX);
    f.write(SETTINGS, "validators = ['true']");
    assert_eq!(each(&scan(&f)["written"], "path"), [INBOX]);
    assert!(!f.exists("ai-suggestions/adrs"));
}
