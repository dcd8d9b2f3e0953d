//! The outline of a Python file: its functions and classes, and the doctests in their docstrings.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock};

use regex::Regex;

use super::mask::{Language, mask};

static HEADER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:async\s+)?(?:def|class)\s+(\w+)").expect("a valid pattern"));
static STRING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^[rRuU]?"+"#).expect("a valid pattern"));

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Python itself allows no deeper indentation.
const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 200;

/// A file, which need not be valid Python.
pub(super) struct Source {
    bytes: Vec<u8>,
    /// The file itself, and then its definitions in the order of the text.
    pub(super) items: Vec<Item>,
}

/// The file, a class or a function.
pub(super) struct Item {
    /// Its name after those of what holds it, with dots between. The file's is empty.
    pub(super) path: String,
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
        let item = |path: String, body: usize, separator: String| {
            let length = STRING.find(&masked[body..]).map_or(0, |string| string.len());
            Item { path, docstring: body..body + length, separator }
        };
        let first = lines.first().map_or(start, |line| line.start);
        let mut items = vec![item(String::new(), first, "\n".to_owned())];
        // The indentation and the name of each definition around the line.
        let mut around: Vec<(usize, &str)> = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            around.retain(|(indent, _)| *indent < line.indent.len());
            let name = HEADER.captures(&masked[line.start..line.end]).and_then(|header| header.get(1));
            let (Some(name), Some(colon)) = (name, line.colon) else { continue };
            if around.len() == DEEPEST || name.len() > LONGEST_NAME {
                continue;
            }
            around.push((line.indent.len(), name.as_str()));
            let path = around.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(".");
            let after_colon = masked[colon + 1..line.end].trim_start();
            match lines.get(index + 1) {
                _ if !after_colon.is_empty() => {
                    items.push(item(path, line.end - after_colon.len(), "; ".to_owned()));
                }
                Some(next) if next.indent.len() > line.indent.len() => {
                    items.push(item(path, next.start, format!("\n{}", &masked[next.indent.clone()])));
                }
                _ => {}
            }
        }
        Self { bytes, items }
    }

    /// The lines of the doctest of `item`: each prompt, and what follows it up to a blank line.
    pub(super) fn examples(&self, item: &Item) -> Vec<&[u8]> {
        let mut examples = Vec::new();
        let mut is_in_example = false;
        for line in self.docstring(item).split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            let has_a_prompt = line.windows(3).any(|three| three == b">>>");
            let is_blank = matches!(line, b"" | b"\"\"\"" | b"'''");
            is_in_example = has_a_prompt || (is_in_example && !is_blank);
            examples.extend(is_in_example.then_some(line));
        }
        examples
    }

    /// This text, with the doctests of `donor` in place of its own.
    ///
    /// If it defines a name more often than the donor does, the later definitions get none.
    pub(super) fn with_doctests_of(&self, donor: &Self) -> Vec<u8> {
        let mut unused: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
        for item in donor.items.iter().rev() {
            unused.entry(&item.path).or_default().push(item);
        }
        let mut text = Vec::new();
        let mut done = 0;
        for ours in &self.items {
            let theirs = unused.get_mut(ours.path.as_str()).and_then(Vec::pop);
            let wanted = theirs.map(|theirs| donor.examples(theirs)).unwrap_or_default();
            if self.examples(ours) == wanted || ours.docstring.start < done {
                continue;
            }
            text.extend(&self.bytes[done..ours.docstring.start]);
            match theirs {
                Some(theirs) if !wanted.is_empty() => text.extend(donor.docstring(theirs)),
                _ => text.extend(b"\"\"\"The examples are left out.\"\"\""),
            }
            if ours.docstring.is_empty() {
                text.extend(ours.separator.as_bytes());
            }
            done = ours.docstring.end;
        }
        text.extend(&self.bytes[done..]);
        text
    }

    fn docstring(&self, item: &Item) -> &[u8] {
        &self.bytes[item.docstring.clone()]
    }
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
        let paths: Vec<_> = Source::read(text.into()).items.into_iter().map(|item| item.path).collect();
        assert_eq!(paths, ["", "A", "A.b", "d"]);
    }

    #[test]
    fn a_doctest_is_replaced_added_or_left_out() {
        let old = "def f():\n    '''>>> f()\n    1'''\n    return 1\n";
        let rows = [
            ("def f():\n    r'>>> 2'\n    return 2\n", "def f():\n    '''>>> f()\n    1'''\n    return 2\n"),
            ("def f():\n\treturn 2", "def f():\n\t'''>>> f()\n    1'''\n\treturn 2"),
            ("def f(): return 2\n", "def f(): '''>>> f()\n    1'''; return 2\n"),
            ("def g():\n    '>>> 2'\n", "def g():\n    \"\"\"The examples are left out.\"\"\"\n"),
        ];
        for (new, wanted) in rows {
            assert_eq!(grafted(new, old), wanted);
        }
        assert_eq!(grafted("#!/bin/python\nimport a\n", "'>>> 1'"), "#!/bin/python\n'>>> 1'\nimport a\n");
    }

    #[test]
    fn prose_is_not_part_of_a_doctest() {
        let old = "def f():\n    '''One.\n\n    >>> f()\n    1\n\n    More.\n    '''\n";
        let new = old.replace("One", "Two").replace("More", "Less");
        assert_eq!(grafted(&new, old), new);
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
