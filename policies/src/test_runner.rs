//! The test runners from which terrarium can get a result for each test.

use crate::shell::{program_name, values};

/// The known runner that a simple command starts, if it starts one.
pub fn called_by(words: &[String]) -> Option<&'static str> {
    let (program, arguments) = words.split_first()?;
    let mut operands = arguments.iter().map(String::as_str).filter(|word| !word.starts_with(['-', '+']));
    match (program_name(program), operands.next(), operands.next()) {
        ("pytest" | "py.test", ..) => Some("pytest"),
        ("python" | "pypy" | "coverage", ..) => match values(arguments, "-m").first().copied() {
            Some("pytest") => Some("pytest"),
            Some("unittest") => Some("unittest"),
            _ => None,
        },
        ("cargo", Some("test" | "t"), _) => Some("cargo"),
        ("cargo", Some("nextest"), Some("run" | "r")) => Some("nextest"),
        ("go", Some("test"), _) | ("gotestsum", ..) => Some("go"),
        ("jest" | "jest.js", ..) | ("react-scripts", Some("test"), _) => Some("jest"),
        ("vitest", ..) => Some("vitest"),
        ("mocha" | "_mocha", ..) => Some("mocha"),
        ("node" | "tsx", ..) if arguments.iter().any(|word| word == "--test") => Some("node"),
        _ => None,
    }
}

/// The first of `commands` that follows one which runs tests, unless it only prints or tidies up.
pub(crate) fn command_after_the_tests(commands: &[Vec<String>]) -> Option<String> {
    const DECIDE_NOTHING: &str = "tee cat tail head echo printf exit true rm kill cd popd";
    let is_among = |names: &str, words: &[String]| {
        words.first().is_none_or(|program| names.split(' ').any(|name| name == program_name(program)))
    };
    let runs_tests = |words: &[String]| {
        called_by(words).is_some()
            || (is_among("make just npm pnpm yarn", words) && words.iter().any(|word| word == "test"))
    };
    let deciding: Vec<_> = commands.iter().filter(|words| !is_among(DECIDE_NOTHING, words)).collect();
    // A launcher, such as `uv run`, is listed before the command that it starts.
    let pair = deciding.windows(2).find(|pair| runs_tests(pair[0]) && !pair[0].ends_with(pair[1]))?;
    Some(pair[1].join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_after_the_tests_is_noticed() {
        let cases = [
            ("pytest && ruff check", Some("ruff check")),
            ("make test\nmake lint", Some("make lint")),
            ("cargo test; echo next; npm test", Some("npm test")),
            ("ruff check && uv run pytest | tee log", None),
            ("pnpm exec jest test", None),
        ];
        for (text, later) in cases {
            let commands =
                crate::shell::simple_commands(&terrarium_receipt::record::Command::Shell(text.to_owned()));
            assert_eq!(super::command_after_the_tests(&commands).as_deref(), later, "{text}");
        }
    }

    #[test]
    fn a_runner_is_known_by_its_program_and_its_first_words() {
        let cases = [
            (".venv/bin/python3.12 -W error -m pytest -q", Some("pytest")),
            ("python3 -m unittest discover", Some("unittest")),
            ("python3 check.py", None),
            ("cargo +nightly --offline test --lib", Some("cargo")),
            ("cargo nextest run", Some("nextest")),
            ("cargo nextest list", None),
            ("cargo build --bin test", None),
            ("go test ./...", Some("go")),
            ("go vet ./...", None),
            ("node --test", Some("node")),
            ("node test.js", None),
            ("node_modules/.bin/vitest run", Some("vitest")),
            ("npm test", None),
        ];
        for (text, runner) in cases {
            let words: Vec<String> = text.split(' ').map(str::to_owned).collect();
            assert_eq!(super::called_by(&words), runner, "{text}");
        }
    }
}
