use std::process::{self, Stdio};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn shell(text: &str) -> Command {
    Command::Shell(text.to_owned())
}

/// The exit status and stdout of real bash, in a folder of its own.
fn run(argv: &[String]) -> (i32, String) {
    let home = tempfile::tempdir().unwrap();
    let output = process::Command::new(&argv[0])
        .args(&argv[1..])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", home.path())
        .current_dir(home.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// Scripts in which every top-level command exits 0.
const PASSING: &[&str] = &[
    "echo a; echo b # c; 'd\n# \"e\necho f#g $# ${#HOSTTYPE} é;",
    "false || echo a\n! false\ntrue &&\n  # why\n\n  echo b |\n cat",
    "echo a \\\n  b\necho c\\\nd \\\n\necho e\\;f",
    "echo 'a\nb; c' \"d\ne \\\" $(echo \"f)\"; echo g)\" $'h\\'\ni' `echo j;\necho k`",
    "cat <<EOF\nit's; a\n) fi\nEOF\necho b",
    "cat <<'A' | cat - /dev/null; cat <<-\"B\" && echo c\n$x \\\nA\n\tb\n\tB\ncat <<<'d'",
    "cat <<EOF\na\\\nEOF\nb\nEOF",
    "cat <<EOF &&\na\nEOF\necho b",
    "cat <<EOF; x=$(echo b\necho c)\na\nEOF\necho $x",
    "x=$(cat <<EOF\n)'\nEOF\n)\necho \"$x\"",
    "if false\nthen echo a\nelif ! true; then :\nelse\n false && true\n echo fi\nfi >&1",
    "for x in if do done\ndo echo $x; done\nfor ((i = 0; i < 2; i++)); do echo $i; done\nfor x do :; done",
    "for x in a b; { echo $x; }\nwhile false; do :; done\nuntil false; true\ndo :\ndone",
    "printf 'a\\nb\\n' | while read -r x; do echo $x; done\nwhile read -r x; do echo $x; done < <(echo c)",
    "case a in\n # it's\n b|c) echo no;;\n (a) echo a ;&\n if) echo b ;;&\n *) echo c\nesac\ncase a in esac",
    "echo $(case a in a) echo b;; esac) \"$(case a in (a) echo c; esac)\"",
    "f()\n{\n ! true\n echo a\n}\nfunction g\n{ f; }\nfunction h() ( g )\nh",
    "mkdir d; cd d\nx=1\nexport y=2\necho ${PWD##*/} $x $y",
    "false &\n{ echo a; } & wait $!\nsleep 20 >/dev/null &\nserver=$!\nkill $server",
    "cat\nread -r x || echo none\necho after",
    "((x = 1 << 2))\necho $((x << 1)) $[1<<2] $(( (1 + 2) * (3) ))\n((echo a); echo b)",
    "[[ a =~ ^(a|b)$ &&\n ( a < b ) ]]\n[[ 'a]]' != ']]' ]]",
    "a=(1 # it's\n '2)'\n)\ndeclare -A m=([k]=v)\na+=(3)\necho ${a[@]} ${m[k]} ${z:-'}' ;a} \"${z:-\"b\"}\"",
    "!(false)\nshopt -s extglob\ntouch a b\necho !(a|c) @(a)",
    "echo a &>/dev/null; echo b 2>&1 >|f; exec 3<f; cat <&3 |& cat; >g",
    "time { echo a; }\ntime -p if true; then echo b; fi\necho { } [[ !",
    "trap 'echo bye' EXIT\n\necho $LINENO",
    "(echo a\n! true\necho b)\n{ echo c\n}",
];

#[test]
fn a_passing_proof_does_what_plain_bash_does() {
    for text in PASSING {
        let plain = run(&argv(&shell(text)));
        assert_eq!(plain.0, 0, "{text}");
        assert_eq!(run(&proof_argv(&shell(text))), plain, "{text}");
    }
}

#[test]
fn a_failure_after_any_construct_is_still_seen() {
    for text in PASSING {
        let proof = shell(&format!("{text}\n(exit 9) && true\ntrue"));
        assert_eq!(run(&proof_argv(&proof)).0, 9, "{text}");
    }
}

#[test]
fn the_first_failing_command_gives_the_status() {
    for (text, status) in [
        ("false", 1),
        ("! true", 1),
        ("false && true", 1),
        ("false | cat", 1),
        ("false && true # why", 1),
        ("true; (exit 7) && true", 7),
        ("set +e; (exit 3)", 3),
        ("if true; then ! true; fi", 1),
        ("{ false && true; }", 1),
        ("! [[ a ]]", 1),
        ("! cat <<EOF >/dev/null\na\nEOF", 1),
        ("trap true EXIT; ! true", 1),
        ("no-such-program && true", 127),
    ] {
        let separators: &[_] = if text.contains(['#', '\n']) { &["\n"] } else { &["\n", "; ", ";\n\n"] };
        assert_eq!(run(&proof_argv(&shell(text))).0, status, "{text}");
        for separator in separators {
            let text = format!("{text}{separator}echo after");
            assert_eq!(run(&proof_argv(&shell(&text))), (status, String::new()), "{text}");
        }
    }
}

#[test]
fn a_syntax_error_fails() {
    let deep = "$(".repeat(100_000);
    for text in
        ["echo 'a", "if true; then", "true\nfi", "true &&", "(true", "true )", "true;;", "; true", &deep]
            .into_iter()
            .chain(["cat <<EOF\na\n  EOF\nfalse", "cat <<EOF"])
    {
        assert_eq!(run(&proof_argv(&shell(text))).0, 2, "{text}");
    }
}

#[test]
fn an_argv_is_never_given_to_a_shell() {
    let words = vec!["echo".to_owned(), "a; $b".to_owned(), String::new()];
    assert_eq!(argv(&Command::Argv(words.clone())), words);
    assert_eq!(proof_argv(&Command::Argv(words.clone())), words);
}

#[test]
fn only_space_and_comments_are_blank() {
    assert!(["", " \n\t", "# a\n  #b", "\\\n"].map(shell).iter().all(is_blank));
    assert!(!["# a\ntrue", ":", "'#'"].map(shell).iter().any(is_blank));
    assert!(is_blank(&Command::Argv(Vec::new())));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn checks_are_only_ever_added(text in r#"([ \n;&|()<>'"`\\$#={}é]|if|fi|case|esac|for|in|do|\[\[|sh -c|cd|a){0,30}"#) {
        let command = shell(&text);
        let checked = proof_argv(&command).pop().unwrap();
        prop_assert!(checked.replace(CHECK, "") == text || checked.ends_with("exit 2"));
    }
}
