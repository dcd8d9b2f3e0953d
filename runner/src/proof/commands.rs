//! What the text of a proof shows about its test runners.

use terrarium_policies::test_runner;
use terrarium_receipt::{TreePath, record::Command};

use crate::spec::shell::simple_commands;

/// Words of the shell by which a proof may go on after one of its commands has failed.
const FORGIVING_WORDS: [&str; 10] = ["!", "if", "while", "until", "set", "trap", "eval", "&", "sh", "bash"];
const TASK_RUNNERS: [&str; 5] = ["make", "just", "npm", "pnpm", "yarn"];

/// A known runner that is a command of the proof itself.
#[derive(Debug)]
pub(crate) struct DecidingRunner {
    pub(crate) name: &'static str,
    /// Whether no script follows it. One may run tests that are meant to fail, and reports do not say which
    /// command they are of.
    pub(crate) is_last: bool,
}

/// The known runners that are commands of the proof itself, and whose failure is sure to fail the proof.
///
/// If such a proof exits 0, each of these runners did.
pub(crate) fn deciding_runners(proof: &Command) -> Vec<DecidingRunner> {
    let text = proof.to_string();
    let mut words = text.split(|c: char| c.is_whitespace() || ";()/".contains(c));
    let may_forgive = text.contains("||") || words.any(|word| FORGIVING_WORDS.contains(&word));
    if may_forgive {
        return Vec::new();
    }
    let mut runners: Vec<DecidingRunner> = Vec::new();
    for words in simple_commands(proof) {
        match test_runner::called_by(&words) {
            Some(name) => runners.push(DecidingRunner { name, is_last: true }),
            None if may_run_tests(&words) => runners.iter_mut().for_each(|runner| runner.is_last = false),
            None => {}
        }
    }
    runners
}

fn may_run_tests(words: &[String]) -> bool {
    let is_a_script =
        |word: &String| word.starts_with("./") || word.ends_with(".sh") || word.ends_with(".py");
    match words {
        [program, ..] if TASK_RUNNERS.contains(&program.as_str()) || is_a_script(program) => true,
        [program, first, ..] => first == "mutants" || (program.contains("python") && is_a_script(first)),
        _ => false,
    }
}

/// Whether the proof is one command, and that is a known runner.
pub(crate) fn is_only_a_runner(proof: &Command) -> bool {
    matches!(&simple_commands(proof)[..], [words] if test_runner::called_by(words).is_some())
}

/// Whether the proof turns on node's permission model, under which node could not load a hook.
pub(crate) fn restricts_node(proof: &Command) -> bool {
    let text = proof.to_string();
    let mut words = text.split(|c: char| c.is_whitespace() || "'\"=".contains(c));
    words.any(|word| matches!(word, "--permission" | "--experimental-permission"))
}

/// The paths that the proof itself gives to `touch`, as it may to make a build tool look at them again.
pub(crate) fn touched_paths(proof: &Command) -> Vec<TreePath> {
    let calls =
        simple_commands(proof).into_iter().filter(|words| words.first().is_some_and(|name| name == "touch"));
    let operands = calls.flat_map(|words| words.into_iter().skip(1));
    operands.filter_map(|word| TreePath::new(word.trim_start_matches("./")).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(text: &str) -> Command {
        Command::Shell(text.to_owned())
    }

    #[test]
    fn only_the_flag_itself_restricts_node() {
        assert!(restricts_node(&shell("NODE_OPTIONS='--permission' node a.js")));
        assert!(!restricts_node(&shell("node --test test/file-permissions.test.js")));
    }

    #[test]
    fn a_runner_decides_only_where_its_failure_cannot_be_forgiven() {
        let cases: [(&str, &[&str]); 11] = [
            ("cd web && npx jest 2>&1 | tee log", &["jest"]),
            ("cargo test\nuv run pytest", &["cargo", "pytest"]),
            ("make build && pytest && ruff check", &["pytest"]),
            ("pytest && ./must-fail.sh", &["pytest, then a script"]),
            ("npm test", &[]),
            ("pytest || true", &[]),
            ("! go test ./broken", &[]),
            ("if pytest; then echo good; fi", &[]),
            ("(set +e; pytest; true)", &[]),
            ("/bin/sh -c 'pytest; true'", &[]),
            ("pytest & wait", &[]),
        ];
        for (proof, runners) in cases {
            let show =
                |it: &DecidingRunner| it.name.to_owned() + if it.is_last { "" } else { ", then a script" };
            assert_eq!(
                deciding_runners(&shell(proof)).iter().map(show).collect::<Vec<_>>(),
                runners,
                "{proof}"
            );
        }
    }
}
