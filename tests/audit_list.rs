//! The architecture page lists the files that decide `passed`, with their sizes. This keeps it true.

use crate::invariants::sources;

/// The lines of Rust at `path`, without unit tests.
fn lines(path: &str) -> usize {
    let files = sources(path.trim_end_matches('/'));
    let code = files.iter().map(|(_, text)| text.split("#[cfg(test)]\nmod tests {").next().unwrap());
    code.map(|code| code.lines().count()).sum()
}

#[test]
fn each_listed_file_exists_and_is_within_a_tenth_of_its_stated_size() {
    let page = include_str!("../docs/architecture.md");
    let section = page.split("\n## ").find(|section| section.starts_with("What decides `passed`")).unwrap();
    let rows: Vec<Vec<_>> = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').collect())
        .collect();
    assert!(rows.len() > 10, "the tables were not found");
    for row in rows {
        // The first path is whole, and any others are beside it.
        let mut names = row[1].split('`').skip(1).step_by(2);
        let first = names.next().unwrap();
        let (folder, _) = first.trim_end_matches('/').rsplit_once('/').unwrap();
        let found = lines(first) + names.map(|name| lines(&format!("{folder}/{name}"))).sum::<usize>();
        let stated: usize = row[2].trim().replace(',', "").parse().unwrap();
        assert!(stated.abs_diff(found) <= found / 10, "docs/architecture.md: {} has {found} lines", row[1]);
    }
}
