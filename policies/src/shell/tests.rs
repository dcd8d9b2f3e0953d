use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn shell(text: &str) -> Command {
    Command::Shell(text.to_owned())
}

fn scripts(command: &Command) -> Vec<String> {
    let items = read_command(command).unwrap().items;
    let mut paths = Vec::new();
    crate::add_new(&mut paths, super::scripts(&items, "").into_iter().map(|script| script.path));
    paths
}

#[test]
fn simple_commands_are_found_behind_wrappers() {
    for (text, expected) in [
        ("A=1 env -u B C=2 time nice -n 5 timeout -k 1 10s cargo 'test' 2>&1 >log", "cargo test"),
        ("if ! exec command pytest -q; then (make a | tee b); fi", "pytest -q/make a/tee b"),
        ("bash -eo pipefail -c 'cd a && npm test'", "cd a/npm test"),
        ("x=\"$(go test)\"; y=`ls`", "go test/ls"),
        ("for x in a b; do mypy $x; done # ruff", "mypy $x"),
        ("uv run --with x pytest", "uv run --with x pytest/pytest"),
        ("command -v make; cat <<E\nmake\nE", "cat"),
    ] {
        let found: Vec<_> = simple_commands(&shell(text)).iter().map(|words| words.join(" ")).collect();
        assert_eq!(found.join("/"), expected, "{text}");
    }
}

#[test]
fn scripts_are_what_runs_and_never_data() {
    for (text, expected) in [
        ("./check.sh data; tools/t; ./check.sh", "check.sh tools/t"),
        (
            "sh -e a.sh x; bash -eo pipefail b.sh; /bin/bash < c.sh; . ./d.sh; source e.sh",
            "a.sh b.sh c.sh d.sh e.sh",
        ),
        ("python3.12 -u -W error a.py b.py; python -Wignore c.py; python - x < d.py", "a.py c.py d.py"),
        ("node -r x t.js; perl -Ilib t.pl; deno run -A t.ts; npx tsx u.ts", "t.js t.pl t.ts u.ts"),
        ("uv run python x.py; uv run y.py; make -f x.mk; make -C d --file=y.mk", "x.py y.py x.mk d/y.mk"),
        ("cd a && ./t; (cd b; sh ../u); ./v; cd ..; ./w", "a/t a/u a/v w"),
        ("pushd a; ./t; popd; ./u; bash -c 'cd b; ./v'; ./w", "a/t u b/v w"),
        ("timeout 5 \"$PWD/a b\"; test \"$(./t)\" = 1; ./env x", "a b t env"),
        ("grep x src/a.py; cat f; test -f x; python -m pytest t.py; python -c 'a' b; sh -n a.sh", ""),
        ("python -mpytest t.py; node -e 1 a.js; python < /dev/null; $X/t; ../t; cd /tmp; ./t", ""),
        ("python a.py < data.txt", "a.py"),
    ] {
        assert_eq!(scripts(&shell(text)).join(" "), expected, "{text}");
    }
    assert_eq!(scripts(&Command::Argv(vec!["sh".into(), "./t.sh".into()])), ["t.sh"]);
}

#[test]
fn a_flaw_hides_no_later_command() {
    for flawed in ["echo it's", "fi", "a )", "a b (c", "echo \"$(a", "cat <<E", "x=`fi`", "[[ a", "echo ${a"]
    {
        assert_eq!(scripts(&shell(&format!("./before\n{flawed}\n./after"))), ["before", "after"], "{flawed}");
    }
    assert_eq!(super::command_ends("a\nb\necho it's\nfi"), Err("a quote is not closed"));
    assert_eq!(super::command_ends("[[ $o =~ status=(ok|done) ]]; b"), Ok(vec![28]));
}

#[test]
fn only_a_certain_exit_ends_the_script() {
    for (text, exits) in [
        ("exit 0", true),
        ("a && b\nexec java -jar \"$0\"", true),
        ("a || exit", false),
        ("a ||\n exit", false),
        ("if a; then exit; fi", false),
        ("(exit\n)", false),
        ("exec >log", false),
        ("exec \"$@\"", false),
    ] {
        let reading = read_text(&format!("{text}\n)\n"), false).unwrap();
        assert_eq!(reading.exits, exits, "{text}");
    }
}

#[test]
fn a_here_document_is_code_only_for_a_shell() {
    for (text, expected) in [
        ("bash <<E\n./a\nE\ncat <<E\n./b\nE", "a"),
        ("cat <<'E' | sh -s x\n./a\nE", "a"),
        ("cat <<E\n./a $(./b) \\$(./c)\nE\ncat <<'E'\n$(./d)\nE", "b"),
    ] {
        assert_eq!(scripts(&shell(text)).join(" "), expected, "{text}");
    }
}

#[test]
fn what_is_too_deep_is_an_error() {
    let deep = format!("{}a{}", "$(".repeat(70), " b)".repeat(70));
    for text in [format!("`{deep}`"), format!("cat <<E\n{deep}\nE"), "env ".repeat(20) + "a", deep] {
        assert!(read_text(&text, false).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_only_paths_in_the_tree(text in r#"([ \n;&|()<>'"`\\$#={}é]|if|fi|case|esac|for|in|do|\[\[|sh -c|cd|a){0,30}"#) {
        let command = shell(&text);
        prop_assert!(scripts(&command).iter().all(|path| !path.starts_with(['/', '.'])));
    }
}
