//! The outline of a Python file: its functions and classes, and the doctests in their docstrings.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::LazyLock,
};

use regex::Regex;
use terrarium_receipt::Digest;

use super::mask::{Language, mask};

static HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:async\s+)?(?:def|class)\s+(\w+)").expect("a valid pattern"));
static STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^[rRuU]?"+"#).expect("a valid pattern"));
static ANY_STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""+"#).expect("a valid pattern"));

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A file, which need not be valid Python.
pub(super) struct Source {
    bytes: Vec<u8>,
    masked: String,
    /// The file itself, and then its definitions in the order of the text.
    pub(super) items: Vec<Item>,
}

/// The file, a class or a function.
pub(super) struct Item {
    /// The file's is empty.
    pub(super) name: String,
    /// The digest of its name and of those of the definitions around it.
    pub(super) path: Digest,
    /// Where the docstring is, or else the empty range at which one would go.
    docstring: Range<usize>,
    /// What parts a new docstring from the first statement.
    separator: String,
}

/// A statement, or the header of a block. Brackets or a backslash may spread it over several lines.
struct Line {
    /// Where its first word is.
    start: usize,
    indent: Range<usize>,
    /// Its first colon outside brackets.
    colon: Option<usize>,
    end: usize,
}

impl Source {
    pub(super) fn read(bytes: Vec<u8>) -> Self {
        let masked = mask(&bytes, Language::Python);
        let start = if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let lines = lines(&masked, start);
        let item = |name: &str, path: Digest, body: usize, separator: String| {
            let length = STRING.find(&masked[body..]).map_or(0, |string| string.len());
            Item { name: name.to_owned(), path, docstring: body..body + length, separator }
        };
        let root = Digest::of("");
        let first = lines.first().map_or(start, |line| line.start);
        let mut items = vec![item("", root, first, "\n".to_owned())];
        // The indentation and the path of each definition around the line.
        let mut around: Vec<(usize, Digest)> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            around.truncate(around.partition_point(|(indent, _)| *indent < line.indent.len()));
            let name = HEADER.captures(&masked[line.start..line.end]).and_then(|header| header.get(1));
            let (Some(name), Some(colon)) = (name.map(|name| name.as_str()), line.colon) else { continue };
            let path = Digest::of(format!("{} {name}", around.last().map_or(root, |(_, path)| *path)));
            around.push((line.indent.len(), path));
            let after_colon = masked[colon + 1..line.end].trim_start();
            match lines.get(index + 1) {
                _ if !after_colon.is_empty() => {
                    items.push(item(name, path, line.end - after_colon.len(), "; ".to_owned()));
                }
                Some(next) if next.indent.len() > line.indent.len() => {
                    items.push(item(name, path, next.start, format!("\n{}", &masked[next.indent.clone()])));
                }
                _ => {}
            }
        }
        Self { bytes, masked, items }
    }

    /// The docstring of `item`, if it has an example.
    pub(super) fn doctest(&self, item: &Item) -> Option<&[u8]> {
        Some(&self.bytes[item.docstring.clone()]).filter(|text| holds(text, ">>>"))
    }

    /// The other strings with examples, which the file may hand to `doctest` as it runs.
    pub(super) fn loose_doctests(&self) -> Vec<&[u8]> {
        let docstring_ends: BTreeSet<usize> = self.items.iter().map(|item| item.docstring.end).collect();
        let strings =
            ANY_STRING.find_iter(&self.masked).filter(|string| !docstring_ends.contains(&string.end()));
        strings.map(|string| &self.bytes[string.range()]).filter(|text| holds(text, ">>>")).collect()
    }

    /// This text, with the doctests of `donor` in place of its own.
    pub(super) fn with_doctests_of(&self, donor: &Self) -> Vec<u8> {
        let mut unused: BTreeMap<Digest, Vec<&[u8]>> = BTreeMap::new();
        for item in &donor.items {
            unused.entry(item.path).or_default().extend(donor.doctest(item));
        }
        // A name may be defined more than once. Those with a doctest are served first, and the last of them first.
        let mut ours: Vec<&Item> = self.items.iter().rev().collect();
        ours.sort_by_key(|item| self.doctest(item).is_none());
        let mut edits = Vec::new();
        for item in ours {
            let wanted = unused.get_mut(&item.path).and_then(Vec::pop);
            if wanted != self.doctest(item) {
                edits.push((item, wanted.unwrap_or(b"\"The examples are left out.\"")));
            }
        }
        edits.sort_by_key(|(item, _)| item.docstring.start);

        let mut text = Vec::new();
        let mut done = 0;
        for (item, docstring) in edits {
            text.extend(self.bytes.get(done..item.docstring.start).unwrap_or_default());
            text.extend(docstring);
            if item.docstring.is_empty() {
                text.extend(item.separator.as_bytes());
            }
            done = item.docstring.end;
        }
        text.extend(&self.bytes[done..]);
        text
    }
}

fn holds(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window == word.as_bytes())
}

/// The lines of masked text from `start` on, without the blank ones.
fn lines(masked: &str, mut start: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut depth = 0_usize;
    let mut colon = None;
    for (at, byte) in masked.bytes().chain([b'\n']).enumerate().skip(start) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b':' if depth == 0 => colon = colon.or(Some(at)),
            b'\n' if depth == 0 && !masked[start..at].trim_end_matches('\r').ends_with('\\') => {
                let first_word = at - masked[start..at].trim_start().len();
                if first_word < at {
                    lines.push(Line { start: first_word, indent: start..first_word, colon, end: at });
                }
                start = at + 1;
                colon = None;
            }
            _ => {}
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grafted(code: &str, donor: &str) -> String {
        let [code, donor] = [code, donor].map(|text| Source::read(text.into()));
        String::from_utf8(code.with_doctests_of(&donor)).unwrap()
    }

    #[test]
    fn a_definition_is_named_with_what_holds_it() {
        let text = "\u{feff}class A(\r\n    B,\r\n):\r\n    # def no():\r\n    async def b(self, c: int = {1: 2}): pass\r\n\
                    if x:\r\n    def d():\r\n        '''\r\ndef no(): pass'''\r\n";
        let items = Source::read(text.into()).items;
        assert_eq!(items.iter().map(|item| &item.name).collect::<Vec<_>>(), ["", "A", "b", "d"]);
        let flat = Source::read("def b(): pass\ndef d(): pass".into()).items;
        assert!(items[2].path != flat[1].path && items[3].path == flat[2].path);
    }

    #[test]
    fn a_doctest_is_replaced_added_or_left_out() {
        let old = "def f():\n    '''>>> f()\n    1'''\n    return 1\n";
        let rows = [
            ("def f():\n    r'>>> 2'\n    return 2\n", "def f():\n    '''>>> f()\n    1'''\n    return 2\n"),
            ("def f():\n\treturn 2", "def f():\n\t'''>>> f()\n    1'''\n\treturn 2"),
            ("def f(): return 2\n", "def f(): '''>>> f()\n    1'''; return 2\n"),
            ("def g():\n    '>>> 2'\n", "def g():\n    \"The examples are left out.\"\n"),
        ];
        for (new, wanted) in rows {
            assert_eq!(grafted(new, old), wanted);
        }
        assert_eq!(grafted("#!/bin/python\nimport a\n", "'>>> 1'"), "#!/bin/python\n'>>> 1'\nimport a\n");
    }

    #[test]
    fn a_name_may_gain_definitions_on_either_side_of_its_doctest() {
        let old = "def f():\n    '>>> 1'\n";
        let new = format!("@overload\ndef f(): ...\n{old}@f.setter\ndef f(): 'Prose.'\n");
        assert_eq!(grafted(&new, old), new);
        assert_eq!(grafted(&new.replace('1', "2"), old), new);
    }

    #[test]
    fn an_example_outside_a_docstring_is_loose() {
        let source = Source::read("r'>>> 1'\n__test__ = {'a': '>>> 2'}\n".into());
        assert_eq!(source.loose_doctests(), [b"'>>> 2'"]);
        let decorated = Source::read("@doc('>>> 3')\ndef f(): pass\n".into());
        assert_eq!(decorated.loose_doctests(), [b"'>>> 3'"]);
    }

    #[test]
    fn no_piece_of_a_file_is_a_panic() {
        let text = "\u{feff}'>>> é'\nclass É(a,\n b): '>>> 1'\n\tdef f(\\\n):\r\n  '''>>> \\";
        for end in 0..=text.len() {
            for start in 0..=end {
                let piece = Source::read(text.as_bytes()[start..end].to_vec());
                assert_eq!(piece.with_doctests_of(&piece), piece.bytes);
                assert!(!piece.with_doctests_of(&Source::read(text.into())).is_empty());
            }
        }
    }
}
