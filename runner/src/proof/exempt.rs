//! The `exempt` key: the tests that may fail, vanish or change.

use std::collections::BTreeSet;

use regex::RegexSet;

use crate::{Error, Result};

/// Each entry is an id, or a glob in which `*` stands for any text. It may leave out what comes before a `::`.
///
/// Ids often hold brackets and question marks, so these stand only for themselves.
#[derive(Debug, Default)]
pub(crate) struct Exempt {
    ids: BTreeSet<String>,
    globs: Option<RegexSet>,
}

impl Exempt {
    pub(crate) fn new(entries: &[String]) -> Result<Self> {
        let as_regex = |glob: &String| {
            let parts: Vec<_> = glob.split('*').map(regex::escape).collect();
            format!("(?s)(?:^|::){}$", parts.join(".*"))
        };
        let globs: Vec<_> = entries.iter().filter(|entry| entry.contains('*')).map(as_regex).collect();
        let too_many = |_| Error::input("`exempt` has too many globs").hint("write fewer and wider ones");
        let globs = if globs.is_empty() { None } else { Some(RegexSet::new(globs).map_err(too_many)?) };
        Ok(Self { ids: entries.iter().cloned().collect(), globs })
    }

    pub(crate) fn covers(&self, id: &str) -> bool {
        let tails = id.match_indices("::").map(|(at, _)| &id[at + 2..]);
        let is_named = [id].into_iter().chain(tails).any(|text| self.ids.contains(text));
        is_named || self.globs.as_ref().is_some_and(|globs| globs.is_match(id))
    }
}

#[cfg(test)]
mod tests {
    use super::Exempt;

    #[test]
    fn an_entry_matches_a_whole_id_or_what_follows_a_separator() {
        let exempt = Exempt::new(&["net::*".into(), "test_a[1-2]".into(), "*.Old.*".into()]).unwrap();
        for id in ["src/lib.rs::net::dials", "t/a.py::test_a[1-2]", "tests.Old.test_b"] {
            assert!(exempt.covers(id), "{id}");
        }
        for id in ["src/lib.rs::subnet::dials", "t/a.py::test_a1", "t/a.py::my_test_a[1-2]", "tests.Older.t"]
        {
            assert!(!exempt.covers(id), "{id}");
        }
    }
}
