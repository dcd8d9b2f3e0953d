//! The HTML report, read as text. `tools/report.rs` opens it in a browser.

mod groups;
mod runs;

use crate::support::Fixture;

struct Page(String);

impl Page {
    #[track_caller]
    fn of(f: &Fixture, words: &str, code: i32) -> Self {
        Self(f.cli(&format!("report {words} --out -")).code(code).stdout.clone())
    }

    /// The words of one part, without their markup.
    #[track_caller]
    fn between(&self, start: &str, end: &str) -> String {
        let rest = self.0.split_once(start).unwrap_or_else(|| panic!("no {start} in {}", self.0)).1;
        let pieces = rest.split_once(end).unwrap().0.split('<');
        let words =
            pieces.flat_map(|piece| piece.split_once('>').map_or(piece, |it| it.1).split_whitespace());
        words.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn answers(&self, start: &str) -> &Self {
        let found = self.between("<h1>", "</header>");
        assert!(found.starts_with(start), "expected {start:?} in {found:?}");
        self
    }

    #[track_caller]
    fn shows(&self, section: &str, words: &str) -> &Self {
        let found = self.between(&format!("<section id=\"{section}\">"), "</section>");
        assert!(found.contains(words), "expected {words:?} in {found:?}");
        self
    }

    #[track_caller]
    fn lacks(&self, words: &str) -> &Self {
        assert!(!self.0.contains(words), "unexpected {words:?} in {}", self.0);
        self
    }
}

/// Edits the readable header of a stored receipt, which then contradicts what was signed.
fn spoil(f: &Fixture, run: &str) {
    let path = format!("../store/runs/{run}/receipt.json");
    let mut receipt: serde_json::Value = serde_json::from_str(&f.read(&path)).unwrap();
    receipt["verdict"] = if receipt["verdict"] == "passed" { "failed" } else { "passed" }.into();
    std::fs::remove_file(f.path(&path)).unwrap();
    f.write(&path, receipt.to_string());
}
