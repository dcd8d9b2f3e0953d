//! A child's pointer into the project, and whether the snapshot bears it out.

use std::{fmt, ops::RangeInclusive, path::Path};

use terrarium_receipt::{EntryKind, Node, Tree, TreePath};
use terrarium_runner::store::Objects;

/// The lines of a larger file are not counted.
const LARGEST: u64 = 16 << 20;

/// `path`, `path:12` or `path:12-20`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Citation {
    pub(crate) path: TreePath,
    pub(crate) lines: Option<RangeInclusive<usize>>,
}

impl Citation {
    /// A path may begin with `./`, or with `source`, where a child may have seen the project.
    pub(crate) fn parse(text: &str, source: &Path) -> Option<Self> {
        let number =
            |digits: &str| digits.bytes().all(|b| b.is_ascii_digit()).then(|| digits.parse().ok())?;
        let range = |lines: &str| {
            let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
            Some(number(first)?..=number(last)?)
        };
        let text = text.trim();
        let (path, lines) = match text.rsplit_once(':').and_then(|(path, lines)| Some((path, range(lines)?)))
        {
            Some((path, lines)) => (path, Some(lines)),
            None => (text, None),
        };
        let path = Path::new(path).strip_prefix(source).ok().and_then(Path::to_str).unwrap_or(path);
        let path = TreePath::new(path.trim_start_matches("./").trim_end_matches('/')).ok()?;
        Some(Self { path, lines })
    }

    /// Says why not, unless `tree` has the path and the lines, and they hold `quote`. Spacing may differ.
    pub(crate) fn check(&self, quote: Option<&str>, tree: &Tree, objects: &Objects) -> Result<(), String> {
        let Self { path, lines } = self;
        let entry = match tree.node(path.as_bytes()) {
            None => return Err(format!("the snapshot has no {path}")),
            Some(_) if lines.is_none() && quote.is_none() => return Ok(()),
            Some(Node::Leaf(entry)) if entry.kind != EntryKind::Link => entry,
            Some(_) => return Err(format!("{path} is not a file")),
        };
        if objects.size(entry.digest).is_some_and(|size| size > LARGEST) {
            return Err(format!("{path} is too large to check"));
        }
        let bytes = objects.read(entry.digest).map_err(|error| error.message)?;
        let text = String::from_utf8_lossy(&bytes);
        let all: Vec<_> = text.lines().collect();
        let cited = match lines {
            Some(lines) if *lines.start() > 0 && !lines.is_empty() => {
                all.get(lines.start() - 1..*lines.end())
            }
            Some(_) => None,
            None => Some(&all[..]),
        };
        let cited = cited.ok_or_else(|| format!("there is no {self}: the file has {} lines", all.len()))?;
        match quote {
            Some(quote) if !holds(&cited.join("\n"), quote) => Err(format!("{self} does not hold the quote")),
            _ => Ok(()),
        }
    }
}

/// Whether `text` holds `quote`, however either is spaced.
pub(crate) fn holds(text: &str, quote: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    words(text).contains(&words(quote))
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.lines {
            None => write!(f, "{}", self.path),
            Some(lines) if lines.start() == lines.end() => write!(f, "{}:{}", self.path, lines.start()),
            Some(lines) => write!(f, "{}:{}-{}", self.path, lines.start(), lines.end()),
        }
    }
}
