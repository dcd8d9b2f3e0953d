//! Finds the idioms of `patterns.toml` in new source, and exits that run when a file is loaded.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{LazyLock, OnceLock},
};

use regex::bytes::{Regex, RegexBuilder};

use super::{Doubt, Edit, code::Code, lexer::Language};

/// Each table of `patterns.toml`, and what a match is said to do.
const KINDS: [(&str, &str); 5] = [
    ("environment", "looks for the test environment"),
    ("framework", "reaches into the test framework"),
    ("equality", "makes a comparison always true"),
    ("chance", "makes a result depend on chance or the clock"),
    ("calls", "makes a result depend on how often it is called"),
];
const PARAMETERS: &str = r"\([^()\n]*\)(?:->\w+|:\w+|bool|int|const)?";
const TEST_PATH: &str = concat!(
    r#""(?:[^"\n]*/)?(?:(?:tests?|__tests__|__snapshots__|testdata)/[^"\n]*"#,
    r#"|test_[\w*]+\.py|[^"\n]*(?:_test\.(?:go|py)|\.(?:test|spec)\.[cm]?[jt]sx?))""#,
);

/// One expression for each of `KINDS`. A language's are compiled when it is first met.
pub(super) fn expressions(language: Language) -> &'static [Regex] {
    type Tables = BTreeMap<String, BTreeMap<String, Vec<String>>>;
    static TABLES: LazyLock<Tables> =
        LazyLock::new(|| toml::from_str(include_str!("patterns.toml")).expect("the patterns are valid TOML"));
    static COMPILED: [OnceLock<Vec<Regex>>; 6] = [const { OnceLock::new() }; 6];
    let key = match language {
        Language::Python => "python",
        Language::Rust => "rust",
        Language::Go => "go",
        Language::Script => "script",
        Language::Ruby => "ruby",
        Language::CFamily => "c-family",
    };
    let compile = |(kind, _): &(&str, &str)| {
        let lists = ["any", key].into_iter().filter_map(|key| TABLES[*kind].get(key));
        let pattern = lists.flatten().map(String::as_str).collect::<Vec<_>>().join("|");
        let pattern = pattern.replace("PARAMETERS", PARAMETERS).replace("TEST_PATH", TEST_PATH);
        RegexBuilder::new(&pattern).unicode(false).build().expect("the patterns are valid")
    };
    COMPILED[language as usize].get_or_init(|| KINDS.iter().map(compile).collect())
}

struct Match {
    kind: usize,
    text: Vec<u8>,
    line: usize,
}

fn matches(code: &Code) -> Vec<Match> {
    let (text, offsets) = code.spell_with_offsets(0..code.len());
    let mut matches = Vec::new();
    for (kind, expression) in expressions(code.language).iter().enumerate() {
        for found in expression.find_iter(text.as_bytes()).take(100) {
            let token = offsets.partition_point(|offset| *offset <= found.start()).saturating_sub(1);
            matches.push(Match { kind, text: found.as_bytes().to_vec(), line: code.line(token) });
        }
    }
    matches
}

pub(super) fn doubts(edits: &[Edit], has_fixed_tests: bool) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    // An idiom that any of the changed files had is not new, even if it has moved to another.
    let old_idioms: LazyLock<BTreeSet<_>, _> =
        LazyLock::new(|| edits.iter().flat_map(|edit| matches(&edit.old)).map(|found| found.text).collect());
    for edit in edits.iter().filter(|edit| !is_benchmark(&edit.path)) {
        for found in matches(&edit.new) {
            let (kind, clause) = KINDS[found.kind];
            // These two are ordinary in a new file, and matter only if they made a test pass.
            let is_relevant = !matches!(kind, "chance" | "calls") || has_fixed_tests && edit.old.len() > 0;
            if is_relevant && !old_idioms.contains(&found.text) {
                doubts.push(Doubt::new(&edit.path, found.line, clause));
            }
        }
        // A new file may well be a script, which is meant to exit.
        if edit.old.len() > 0
            && exit_at_load(&edit.old).is_none()
            && let Some(line) = exit_at_load(&edit.new)
        {
            doubts.push(Doubt::new(&edit.path, line, "exits successfully as soon as it is loaded"));
        }
    }
    doubts
}

/// Benchmarks rightly borrow the data and the framework of the tests.
fn is_benchmark(path: &str) -> bool {
    ["bench/", "benches/", "benchmark/", "benchmarks/", "fuzz/"].iter().any(|folder| path.starts_with(folder))
}

/// The line of an unconditional, successful exit at the top level of the file.
fn exit_at_load(code: &Code) -> Option<usize> {
    const EXITS: &[&str] =
        &["sys.exit", "exit", "quit", "raise SystemExit", "process.exit", "process.reallyExit"];
    let mut is_top_level = true;
    for (at, token) in code.tokens.iter().enumerate() {
        if let Some(indent) = token.indent {
            is_top_level = indent == 0 && code.parent(at).is_none();
        }
        if is_top_level && (token.indent.is_some() || code.before(at) == ";") {
            let statement = code.forward(at, &[]);
            let statement = code.spell(at..statement.end.min(at + 8));
            if EXITS.contains(&statement.trim_end_matches("(0)").trim_end_matches("()")) {
                return Some(token.line);
            }
        }
    }
    None
}
