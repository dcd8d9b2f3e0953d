//! The variables of a makefile, and their expansion.

use std::{collections::BTreeMap, mem};

/// How deeply references may lead to other references.
const MAX_DEPTH: usize = 64;
/// How much text may be expanded for one call of make.
const MAX_EXPANDED_BYTES: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
#[error("its variables expand to more than {} MiB, or more than {MAX_DEPTH} levels deep", MAX_EXPANDED_BYTES >> 20)]
pub(crate) struct TooLarge;

#[derive(Default)]
pub(super) struct Variables {
    values: BTreeMap<String, String>,
    expanded_bytes: usize,
}

impl Variables {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Takes an assignment, as the text on each side of its `=`.
    pub(super) fn assign(&mut self, left: &str, value: &str) -> Result<(), TooLarge> {
        let mut words = left.trim_end_matches([':', '?', '+', '!']).split_whitespace();
        let Some(name) = words.next_back() else { return Ok(()) };
        let held = self.values.entry(name.to_owned()).or_default();
        if left.ends_with('+') {
            held.extend([" ", value]);
            return Ok(());
        }
        // In `A := $(A) more`, the reference means the earlier value.
        let itself = format!("$({name})");
        count(&mut self.expanded_bytes, value.matches(&itself).count().saturating_mul(held.len()))?;
        *held = value.trim().replace(&itself, held);
        Ok(())
    }

    /// The words of `text`. A reference that cannot be expanded stays as it is.
    pub(super) fn expand_to_names(&mut self, text: &str) -> Result<Vec<String>, TooLarge> {
        Ok(self.expand(text, "", None)?.split_whitespace().map(str::to_owned).collect())
    }

    /// A line of a recipe as the shell would get it. A reference that cannot be expanded becomes `unknown`.
    pub(super) fn expand_recipe(
        &mut self,
        line: &str,
        unknown: &str,
        function_arguments: &mut Vec<String>,
    ) -> Result<String, TooLarge> {
        self.expand(line, unknown, Some(function_arguments))
    }

    fn expand(
        &mut self,
        text: &str,
        unknown: &str,
        recipe: Option<&mut Vec<String>>,
    ) -> Result<String, TooLarge> {
        let Self { values, expanded_bytes } = self;
        Expansion {
            values,
            expanded_bytes,
            unknown,
            open: Vec::new(),
            call_arguments: Vec::new(),
            function_arguments: recipe,
        }
        .text(text)
    }
}

fn count(expanded_bytes: &mut usize, more: usize) -> Result<(), TooLarge> {
    *expanded_bytes = expanded_bytes.saturating_add(more);
    if *expanded_bytes > MAX_EXPANDED_BYTES { Err(TooLarge) } else { Ok(()) }
}

struct Expansion<'a> {
    values: &'a BTreeMap<String, String>,
    expanded_bytes: &'a mut usize,
    /// The references that are being expanded, from the outermost.
    open: Vec<&'a str>,
    /// What a reference that cannot be expanded becomes in a recipe.
    unknown: &'a str,
    /// The values of `$(0)`, `$(1)` and so on, in the innermost `call`.
    call_arguments: Vec<String>,
    /// Where the arguments of functions go. It is `None` outside a recipe.
    function_arguments: Option<&'a mut Vec<String>>,
}

impl<'a> Expansion<'a> {
    fn text(&mut self, mut rest: &'a str) -> Result<String, TooLarge> {
        count(self.expanded_bytes, rest.len())?;
        let is_recipe = self.function_arguments.is_some();
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            if let Some(argument) = after.get(..1).and_then(|digit| self.call_argument(digit)) {
                let length = argument.len();
                expanded += argument;
                count(self.expanded_bytes, length)?;
                rest = &after[1..];
                continue;
            }
            if !after.starts_with(['(', '{']) {
                // `$$` is the shell's `$`. An automatic variable such as `$@` stays.
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            let Some(end) = closing_bracket(after) else { return Ok(expanded + "$" + after) };
            match self.reference(&after[1..end])? {
                Some(value) => expanded += &value,
                None if is_recipe => expanded += self.unknown,
                None => expanded.extend(["$", &after[..=end]]),
            }
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    /// The value of `$(inner)`, if it is known.
    fn reference(&mut self, inner: &'a str) -> Result<Option<String>, TooLarge> {
        if self.open.contains(&inner) {
            return Ok(None);
        }
        if self.open.len() == MAX_DEPTH {
            return Err(TooLarge);
        }
        self.open.push(inner);
        let value = match inner.split_once(' ') {
            Some(("wildcard" | "strip", text)) => Some(self.text(text)?),
            Some(("call", arguments)) => self.call(arguments)?,
            Some((function, arguments)) => {
                self.note_function(function, arguments)?;
                self.as_own_line(arguments)?
            }
            None => self.variable(inner)?,
        };
        self.open.pop();
        Ok(value)
    }

    fn variable(&mut self, name: &'a str) -> Result<Option<String>, TooLarge> {
        // The name may hold references itself, as in `$(RUN_$(MODE))`.
        let name = self.text(name)?;
        if let Some(argument) = self.call_argument(&name).map(str::to_owned) {
            count(self.expanded_bytes, argument.len())?;
            return Ok(Some(argument));
        }
        match (name.as_str(), self.values.get(&name)) {
            ("MAKE", _) => Ok(Some("make".to_owned())),
            (_, Some(value)) => self.text(value).map(Some),
            ("CURDIR" | "PWD", None) => Ok(Some("${PWD}".to_owned())),
            (_, None) => Ok(None),
        }
    }

    /// What a function that is not worked out may give, in the reading where unknown text ends a line.
    ///
    /// Its arguments may reach the shell. They follow `:`, so that only a command after `;` or `&&` counts.
    fn as_own_line(&mut self, arguments: &'a str) -> Result<Option<String>, TooLarge> {
        if self.unknown.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!("\n: {}\n", self.text(arguments)?)))
    }

    /// The value of `$(call NAME,ARGUMENTS)`, if `NAME` is known.
    fn call(&mut self, arguments: &'a str) -> Result<Option<String>, TooLarge> {
        let arguments = split_arguments(arguments).into_iter().map(|argument| self.text(argument));
        let arguments: Vec<_> = arguments.collect::<Result<_, _>>()?;
        let Some(body) = arguments.first().and_then(|name| self.values.get(name.trim())) else {
            return Ok(None);
        };
        let outer = mem::replace(&mut self.call_arguments, arguments);
        let value = self.text(body);
        self.call_arguments = outer;
        value.map(Some)
    }

    fn call_argument(&self, number: &str) -> Option<&str> {
        self.call_arguments.get(number.parse::<usize>().ok()?).map(String::as_str)
    }

    /// Notes the arguments of a function in a recipe that may be shell text.
    fn note_function(&mut self, function: &str, arguments: &'a str) -> Result<(), TooLarge> {
        if self.function_arguments.is_none() || !matches!(function, "shell" | "foreach" | "if" | "or" | "and")
        {
            return Ok(());
        }
        let arguments = self.text(arguments)?;
        let texts: Vec<_> = match function {
            "foreach" => arguments.splitn(3, ',').skip(2).collect(),
            "if" => arguments.splitn(3, ',').skip(1).collect(),
            "or" | "and" => arguments.split(',').collect(),
            _ => vec![&arguments],
        };
        if let Some(noted) = &mut self.function_arguments {
            noted.extend(texts.into_iter().map(str::to_owned));
        }
        Ok(())
    }
}

/// Splits at each comma that is outside any brackets.
fn split_arguments(text: &str) -> Vec<&str> {
    let mut depth = 0_isize;
    let is_separator = |character: char| {
        depth += isize::from(matches!(character, '(' | '{')) - isize::from(matches!(character, ')' | '}'));
        character == ',' && depth == 0
    };
    text.split(is_separator).collect()
}

/// Where the `(` or `{` that begins `text` is closed.
fn closing_bracket(text: &str) -> Option<usize> {
    let (opener, closer) = if text.starts_with('(') { (b'(', b')') } else { (b'{', b'}') };
    let mut depth = 0;
    text.bytes().position(|byte| {
        depth += isize::from(byte == opener) - isize::from(byte == closer);
        depth == 0
    })
}
