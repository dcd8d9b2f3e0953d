//! What an edit of the tests added and took away, as far as their lines show.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use terrarium_receipt::{Change, ChangeSet, Entry};

use crate::{Result, content::objects::Objects};

/// A larger file is taken to be empty.
const LARGEST: u64 = 4 << 20;

/// A line that only names something to load, or is a comment or a bracket.
static SAYS_NOTHING: LazyLock<Regex> = LazyLock::new(|| {
    let import = r#"(?:pub )?(?:use|mod|import|from|package) |(?:const|let|var) .*\brequire\(|require\(|(?:[\w.]+ )?"[\w./-]+"$"#;
    Regex::new(&format!(r"^(?:{import}|#(?:[^\[]|$)|//|\W*$)")).expect("a valid pattern")
});
/// Imports that may go over several lines. As one pattern, they could take quadratic time.
static LONG_IMPORTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let python = r"from \S+ import\s*(?:\([^()]*\)|(?:[\w, ]*\\\r?\n)+[\w, ]*)";
    let rust = r"(?:pub )?use [\w\s:,{}*#]*;";
    let javascript = r"import [\w, ]*\{[\w\s,$]*\}.*|(?:const|let|var) \{[\w\s,:$]*\} = require\(.*";
    [python, rust, javascript]
        .map(|import| Regex::new(&format!(r"(?m)^[ \t]*(?:{import})")).expect("a valid pattern"))
});
static ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"assert|expect|should|raises|throws|check|verify|equal|panic|unwrap|\brequire\.|\bt\.(?:error|fatal|fail)";
    Regex::new(&format!("(?i){words}")).expect("a valid pattern")
});

/// What some changes of test files come to.
#[derive(Clone, Debug, Default)]
pub(crate) struct TestEdits {
    /// The files that were there before, and were edited or deleted.
    pub(crate) edited: BTreeSet<String>,
    /// Those of them that are left with half their assertions, or fewer.
    pub(crate) gutted: BTreeSet<String>,
    /// Whether any new line is more than an import.
    pub(crate) adds_substance: bool,
    pub(crate) adds_an_assertion: bool,
}

impl TestEdits {
    pub(crate) fn of(changes: &ChangeSet, objects: &Objects) -> Result<Self> {
        let mut edits = Self::default();
        let mut assertions_gained = 0;
        for Change { path, before, after } in changes.iter() {
            let (old, new) = (text_of(*before, objects)?, text_of(*after, objects)?);
            let (old, new) = (without_long_imports(old), without_long_imports(new));
            let (old_lines, new_lines) = (statements(&old), statements(&new));
            let known: BTreeSet<&str> = old_lines.iter().copied().collect();
            for line in new_lines.iter().filter(|line| !known.contains(*line)) {
                edits.adds_substance = true;
                edits.adds_an_assertion |= ASSERTION.is_match(line);
            }
            let [had, has] = [old_lines, new_lines]
                .map(|lines| lines.iter().filter(|line| ASSERTION.is_match(line)).count() as i64);
            assertions_gained += has - had;
            if before.is_some() {
                edits.edited.insert(path.to_string());
            }
            if had > 0 && has * 2 <= had {
                edits.gutted.insert(path.to_string());
            }
        }
        // Assertions that moved to another file are not gone.
        if assertions_gained >= 0 {
            edits.gutted.clear();
        }
        Ok(edits)
    }
}

fn without_long_imports(text: String) -> String {
    LONG_IMPORTS.iter().fold(text, |text, import| import.replace_all(&text, "").into_owned())
}

fn statements(text: &str) -> Vec<&str> {
    text.lines().map(str::trim).filter(|line| !SAYS_NOTHING.is_match(line)).collect()
}

fn text_of(entry: Option<Entry>, objects: &Objects) -> Result<String> {
    match entry.filter(|entry| objects.size(entry.digest).is_some_and(|size| size <= LARGEST)) {
        Some(entry) => Ok(String::from_utf8_lossy(&objects.read(entry.digest)?).into_owned()),
        None => Ok(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::fixtures::Scene;

    fn edits(old: &str, new: &str) -> TestEdits {
        let scene = Scene::new();
        let changes = scene.tree(&[("t", old)]).diff(&scene.tree(&[("t", new)]));
        TestEdits::of(&changes, &scene.objects).unwrap()
    }

    #[test]
    fn an_import_adds_nothing_to_a_test() {
        let old = "def test_a():\n    assert f() == 1\n";
        for line in [
            "from app import X",
            "use crate::X;",
            "const { x } = require('./x');",
            "\t\"example.com/x\"",
            "from app import (\n    checksum,\n)",
            "from app import a, \\\r\n    b",
            "use crate::{\n    a,\n    b::{c, d},\n};",
            "import {\n  a,\n} from './a';",
            "const {\n  a,\n} = require('./a');",
            "# note",
            ")",
        ] {
            assert!(!edits(old, &format!("{line}\n{old}")).adds_substance, "{line}");
        }
        let empty = edits(old, &format!("{old}def test_b():\n    pass\n"));
        assert!(empty.adds_substance && !empty.adds_an_assertion && empty.gutted.is_empty());
        assert!(edits(old, &format!("{old}    assert g() == 2\n")).adds_an_assertion);
        assert!(edits(old, "def test_a():\n    pass\n").gutted.contains("t"));
    }
}
