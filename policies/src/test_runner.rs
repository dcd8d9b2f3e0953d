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

#[cfg(test)]
mod tests {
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
