//! Words, with their quotes and expansions.

use std::mem;

use super::{Flaw, Item, Parser, Simple, TOO_DEEP, TooComplex, is_operator};

const OPEN_QUOTE: Flaw = "a quote is not closed";

impl<'a> Parser<'a> {
    /// Takes one word, and gives it without its quotes.
    pub(super) fn word(&mut self) -> Result<String, Flaw> {
        let begin = self.at;
        let mut word = Vec::new();
        loop {
            let start = self.at;
            match (self.slice(begin..start).last(), self.rest()) {
                (_, [b'<' | b'>', b'(', ..]) => {
                    self.at += 1;
                    self.parentheses(true)?;
                }
                (Some(b'='), [b'(', ..]) if !self.is_in_conditional => self.deeper(Self::array)?,
                (Some(b'?' | b'*' | b'+' | b'@' | b'!'), [b'(', ..]) => {
                    self.at += 1;
                    self.skip_through(b')')?;
                }
                (_, [] | [b' ' | b'\t', ..]) => break,
                (_, [byte, ..]) if is_operator(*byte) => break,
                _ => {
                    self.part(&mut word)?;
                    continue;
                }
            }
            word.extend(self.slice(start..self.at));
        }
        if self.at == begin { Err("a word is missing") } else { Ok(String::from_utf8_lossy(&word).into()) }
    }

    /// Takes one character, escape, quoted string or expansion.
    fn part(&mut self, word: &mut Vec<u8>) -> Result<(), Flaw> {
        if self.eat("\\\n") {
        } else if self.eat("\\") {
            word.push(self.next("").unwrap_or(b'\\'));
        } else if self.eat("'") {
            while !self.eat("'") {
                word.push(self.next(OPEN_QUOTE)?);
            }
        } else if self.eat("$'") {
            word.extend(self.escaped_through("'")?);
        } else if self.eat("\"") {
            let was_captured = mem::replace(&mut self.is_captured, true);
            let parsed = self.rest_of_string(word);
            self.is_captured = was_captured;
            parsed?;
        } else {
            self.expansion_or_byte(word)?;
        }
        Ok(())
    }

    /// Takes a double-quoted string, from after its opening quote.
    fn rest_of_string(&mut self, word: &mut Vec<u8>) -> Result<(), Flaw> {
        while !self.eat("\"") {
            if let [b'\\', b'"' | b'\\' | b'$' | b'`' | b'\n', ..] = self.rest() {
                self.part(word)?;
            } else {
                self.expansion_or_byte(word)?;
            }
        }
        Ok(())
    }

    /// Reads the commands that the text of a here-document substitutes.
    pub(super) fn substitutions_in(&mut self, body: &'a [u8]) -> Result<(), Flaw> {
        let mut inner = Parser::new(body, self.depth, self.is_captured);
        while let Some(byte) = inner.peek() {
            if byte == b'\\' {
                inner.at += 2;
            } else if inner.expansion_or_byte(&mut Vec::new()).is_err() {
                // Bash also stops expanding here, but goes on with the script.
                break;
            }
        }
        self.items.append(&mut inner.items);
        self.is_too_deep |= inner.is_too_deep;
        if self.is_too_deep { Err(TOO_DEEP) } else { Ok(()) }
    }

    /// Reads the text between backquotes. Bash finds a flaw in it only when it runs it.
    fn backquoted(&mut self, text: &[u8]) -> Result<(), Flaw> {
        match Parser::new(text, self.depth, self.is_captured).read() {
            Ok(reading) => self.items.extend(reading.items),
            Err(TooComplex) => {
                self.is_too_deep = true;
                return Err(TOO_DEEP);
            }
        }
        Ok(())
    }

    fn expansion_or_byte(&mut self, word: &mut Vec<u8>) -> Result<(), Flaw> {
        let start = self.at;
        if self.rest().starts_with(b"$(") {
            self.at += 1;
            self.parentheses(true)?;
        } else if self.eat("${") {
            self.skip_through(b'}')?;
        } else if self.eat("$[") {
            self.skip_through(b']')?;
        } else if self.eat("`") {
            let inner = self.escaped_through("`")?;
            self.in_subshell(|parser| parser.backquoted(&inner))?;
        } else if !self.eat("$$") {
            self.next(OPEN_QUOTE)?;
        }
        word.extend(self.slice(start..self.at));
        Ok(())
    }

    /// Takes text through a `quote` that no backslash escapes.
    fn escaped_through(&mut self, quote: &str) -> Result<Vec<u8>, Flaw> {
        let mut text = Vec::new();
        while !self.eat(quote) {
            if self.eat("\\") && !self.rest().starts_with(quote.as_bytes()) {
                text.push(b'\\');
            }
            text.push(self.next(OPEN_QUOTE)?);
        }
        Ok(text)
    }

    /// Takes text that holds no commands of its own, through the bracket that closes it.
    fn skip_through(&mut self, closer: u8) -> Result<(), Flaw> {
        self.deeper(|parser| {
            loop {
                match (parser.peek().ok_or("a bracket is not closed")?, closer) {
                    (byte, _) if byte == closer => return parser.next("").map(drop),
                    (b'(', b')') | (b'[', b']') => {
                        parser.at += 1;
                        parser.skip_through(closer)?;
                    }
                    _ => parser.part(&mut Vec::new())?,
                }
            }
        })
    }

    fn array(&mut self) -> Result<(), Flaw> {
        self.eat("(");
        self.skip_lines()?;
        let mut words = Vec::new();
        while !self.eat(")") {
            words.push(self.word()?);
            self.skip_lines()?;
        }
        self.items.push(Item::Candidate(Simple { words, stdin: None, is_captured: self.is_captured }));
        Ok(())
    }

    /// Takes `( commands )` or `(( arithmetic ))`.
    pub(super) fn parentheses(&mut self, substitution: bool) -> Result<(), Flaw> {
        self.eat("(");
        // `((a); b)` is two subshells: in arithmetic, the inner pair closes just before the outer.
        let mut level = 0_isize;
        let mut from_inner_close = self.rest().iter().skip_while(|byte| {
            level += isize::from(**byte == b'(') - isize::from(**byte == b')');
            level > 0
        });
        if self.peek() == Some(b'(') && from_inner_close.nth(1) == Some(&b')') {
            return self.skip_through(b')');
        }
        // A newline inside a substitution does not begin the here-documents of the line around it.
        let outer = if substitution { mem::take(&mut self.heredocs) } else { Vec::new() };
        self.in_subshell(|parser| parser.list(true))?;
        self.heredocs.splice(..0, outer);
        Ok(())
    }

    fn in_subshell(&mut self, parse: impl FnOnce(&mut Self) -> Result<(), Flaw>) -> Result<(), Flaw> {
        self.items.push(Item::EnterSubshell);
        let parsed = self.deeper(parse);
        self.items.push(Item::LeaveSubshell);
        parsed
    }
}
