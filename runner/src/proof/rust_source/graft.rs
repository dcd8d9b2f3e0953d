//! Puts the tests of one version of a file into the code of another.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use terrarium_receipt::Digest;

use super::{Doc, Item, Kind, Source};

/// What becomes of the donor's tests in a module that the code does not have.
#[derive(Clone, Copy)]
pub(in crate::proof) enum Orphans<'a> {
    Drop,
    /// The module is added with only its tests. So are the declarations with these indices.
    Keep(&'a BTreeSet<usize>),
}

/// The order of edits that begin at one offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    InnerDoc,
    NewItem,
    OuterDoc,
    Replacement,
}

struct Graft<'a> {
    code: &'a Source,
    donor: &'a Source,
    code_by_key: BTreeMap<Digest, &'a Item>,
    /// The indices of the members of each of the donor's items.
    donor_members: Vec<Vec<usize>>,
    orphans: Orphans<'a>,
    edits: Vec<(Range<usize>, Place, String)>,
    /// The keys of the tests in `code` that stay or have been replaced.
    settled: BTreeSet<Digest>,
}

impl Source {
    /// This text, with the inline tests and doctests of `donor` in place of its own.
    pub(in crate::proof) fn with_tests_of(&self, donor: &Self, orphans: Orphans) -> String {
        let mut donor_members = vec![Vec::new(); donor.items.len()];
        for (index, item) in donor.items.iter().enumerate() {
            if let Some(parent) = item.parent {
                donor_members[parent].push(index);
            }
        }
        let mut graft = Graft {
            code: self,
            donor,
            code_by_key: self.items.iter().map(|item| (item.key, item)).collect(),
            donor_members,
            orphans,
            edits: Vec::new(),
            settled: BTreeSet::new(),
        };
        graft.add_members(0);
        graft.remove_other_tests();
        graft.replace_docs();
        graft.finish()
    }

    /// Whether `item` is or holds a function with a test attribute.
    fn runs_tests(&self, item: &Item) -> bool {
        let first = self.items.partition_point(|other| other.range.start < item.range.start);
        let mut within = self.items[first..].iter().take_while(|other| other.range.start < item.range.end);
        within.any(|other| other.kind == Kind::TestFunction)
    }
}

impl Graft<'_> {
    /// Brings over the tests within the donor's item at `index`.
    fn add_members(&mut self, index: usize) {
        let container = self.code_by_key.get(&self.donor.items[index].key);
        let end = container.and_then(|container| container.body.as_ref()).map(|body| body.end);
        let mut unplaced = String::new();
        for member in self.donor_members[index].clone() {
            let theirs = &self.donor.items[member];
            let Some(&ours) = self.code_by_key.get(&theirs.key) else {
                unplaced.push_str(&self.tests_only(member));
                continue;
            };
            // Staying ahead of what followed them keeps macros in scope.
            self.insert(ours.range.start, &std::mem::take(&mut unplaced));
            if theirs.is_test || ours.is_test {
                self.replace(ours, theirs);
            } else {
                self.add_members(member);
            }
        }
        if let Some(end) = end {
            self.insert(end, &unplaced);
        }
    }

    fn insert(&mut self, offset: usize, items: &str) {
        if !items.is_empty() {
            self.edits.push((offset..offset, Place::NewItem, format!("\n{items}")));
        }
    }

    fn replace(&mut self, ours: &Item, theirs: &Item) {
        self.settled.insert(ours.key);
        // A helper or an import that only lost its `cfg(test)` may now be needed by the code.
        let is_promoted = !ours.is_test
            && !self.donor.runs_tests(theirs)
            && self.code.bare_tokens(ours) == self.donor.bare_tokens(theirs);
        if !is_promoted {
            let text = self.donor.slice(&theirs.range).to_owned();
            self.edits.push((ours.range.clone(), Place::Replacement, text));
        }
    }

    /// What is added for an item of the donor that the code does not have.
    fn tests_only(&self, index: usize) -> String {
        let item = &self.donor.items[index];
        if item.is_test {
            return format!("{}\n", self.donor.slice(&item.range));
        }
        let Orphans::Keep(declarations) = self.orphans else { return String::new() };
        let ending = match item.kind {
            Kind::Declaration if declarations.contains(&index) => ";".to_owned(),
            Kind::InlineModule => {
                let tests: String =
                    self.donor_members[index].iter().map(|member| self.tests_only(*member)).collect();
                if tests.is_empty() {
                    return tests;
                }
                format!(" {{\n{tests}}}")
            }
            _ => return String::new(),
        };
        let kept =
            item.attributes.iter().filter(|attribute| matches!(&*attribute.name, "cfg" | "path" | "allow"));
        let attributes: String =
            kept.map(|attribute| format!("{}\n", self.donor.slice(&attribute.range))).collect();
        // The name is taken from the tokens, which keep an `r#`.
        let name = self.donor.bare_tokens(item).split(' ').nth(1).unwrap_or_default();
        format!("{attributes}mod {name}{ending}\n")
    }

    fn remove_other_tests(&mut self) {
        for test in self.code.tests().filter(|test| !self.settled.contains(&test.key)) {
            self.edits.push((test.range.clone(), Place::Replacement, String::new()));
        }
    }

    fn replace_docs(&mut self) {
        let donor_by_key: BTreeMap<_, _> = self.donor.items.iter().map(|item| (item.key, item)).collect();
        let none = Doc::default();
        for ours in self.code.items.iter().filter(|item| item.is_code()) {
            let theirs = donor_by_key.get(&ours.key);
            if self.settled.contains(&ours.key) {
                continue;
            }
            self.replace_doc(&ours.outer_doc, theirs.map_or(&none, |item| &item.outer_doc), Place::OuterDoc);
            if ours.body.is_some() {
                self.replace_doc(
                    &ours.inner_doc,
                    theirs.map_or(&none, |item| &item.inner_doc),
                    Place::InnerDoc,
                );
            }
        }
    }

    fn replace_doc(&mut self, ours: &Doc, theirs: &Doc, place: Place) {
        if ours.examples == theirs.examples {
            return;
        }
        let mut text: String =
            theirs.ranges.iter().map(|range| format!("{}\n", self.donor.slice(range))).collect();
        if text.is_empty() {
            // Some doc must stay, for `deny(missing_docs)`.
            let marker = if place == Place::InnerDoc { "//!" } else { "///" };
            text = format!("{marker} The examples are left out.\n");
        }
        self.edits.push((ours.position..ours.position, place, text));
        for range in &ours.ranges {
            self.edits.push((range.clone(), Place::Replacement, String::new()));
        }
    }

    fn finish(mut self) -> String {
        self.edits.sort_by_key(|(range, place, _)| (range.start, *place));
        let mut text = String::new();
        let mut done = 0;
        for (range, _, replacement) in &self.edits {
            // An edit within an item that was replaced whole has nothing to apply to.
            if range.start >= done {
                text.push_str(self.code.slice(&(done..range.start)));
                text.push_str(replacement);
                done = range.end;
            }
        }
        text + self.code.slice(&(done..self.code.text.len()))
    }
}
