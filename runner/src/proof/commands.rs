//! What the text of a proof shows about its test runners.

use terrarium_policies::test_runner;
use terrarium_receipt::{TreePath, record::Command};

use crate::spec::shell::simple_commands;

/// Words of the shell by which a proof may go on after one of its commands has failed.
const FORGIVING_WORDS: [&str; 10] = ["!", "if", "while", "until", "set", "trap", "eval", "&", "sh", "bash"];
/// Programs that only pass on what a runner prints.
const FILTERS: [&str; 5] = ["tee", "cat", "tail", "head", "grep"];

/// The known runners that are commands of the proof itself, and whose failure is sure to fail the proof.
///
/// If such a proof exits 0, each of these runners did.
pub(crate) fn deciding_runners(proof: &Command) -> Vec<&'static str> {
    let text = proof.to_string();
    let mut words = text.split(|c: char| c.is_whitespace() || ";()/".contains(c));
    let may_forgive = text.contains("||") || words.any(|word| FORGIVING_WORDS.contains(&word));
    if may_forgive {
        return Vec::new();
    }
    simple_commands(proof).iter().filter_map(|words| test_runner::called_by(words)).collect()
}

/// Whether the proof is one command, and that is a known runner.
pub(crate) fn is_only_a_runner(proof: &Command) -> bool {
    matches!(&simple_commands(proof)[..], [words] if test_runner::called_by(words).is_some())
}

/// The paths that the proof itself gives to `touch`, as it may to make a build tool look at them again.
pub(crate) fn touched_paths(proof: &Command) -> Vec<TreePath> {
    let calls =
        simple_commands(proof).into_iter().filter(|words| words.first().is_some_and(|name| name == "touch"));
    let operands = calls.flat_map(|words| words.into_iter().skip(1));
    operands.filter_map(|word| TreePath::new(word.trim_start_matches("./")).ok()).collect()
}

/// Whether another command follows one that seems to run tests.
pub(crate) fn goes_on_after_its_tests(proof: &Command) -> bool {
    let mut commands = simple_commands(proof);
    commands.retain(|words| words.first().is_some_and(|program| !FILTERS.contains(&program.as_str())));
    let runs_tests = |words: &[String]| {
        let is_a_task_runner = ["make", "just", "npm", "pnpm", "yarn"].contains(&words[0].as_str());
        test_runner::called_by(words).is_some()
            || (is_a_task_runner && words.iter().any(|word| word == "test"))
    };
    // A launcher, such as `uv run`, is listed before the command that it starts.
    commands.windows(2).any(|pair| runs_tests(&pair[0]) && !pair[0].ends_with(&pair[1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(text: &str) -> Command {
        Command::Shell(text.to_owned())
    }

    #[test]
    fn a_runner_decides_only_where_its_failure_cannot_be_forgiven() {
        let cases: [(&str, &[&str]); 9] = [
            ("cd web && npx jest 2>&1 | tee log", &["jest"]),
            ("cargo test\nuv run pytest", &["cargo", "pytest"]),
            ("npm test", &[]),
            ("pytest || true", &[]),
            ("! go test ./broken", &[]),
            ("if pytest; then echo good; fi", &[]),
            ("(set +e; pytest; true)", &[]),
            ("/bin/sh -c 'pytest; true'", &[]),
            ("pytest & wait", &[]),
        ];
        for (proof, runners) in cases {
            assert_eq!(deciding_runners(&shell(proof)), runners, "{proof}");
        }
    }

    #[test]
    fn commands_after_the_tests_are_noticed() {
        let cases = [
            ("pytest && ruff check", true),
            ("make test\nmake lint", true),
            ("cargo test && npm test", true),
            ("ruff check && uv run pytest | tee log", false),
            ("pnpm exec jest test", false),
        ];
        for (proof, goes_on) in cases {
            assert_eq!(goes_on_after_its_tests(&shell(proof)), goes_on, "{proof}");
        }
    }
}
