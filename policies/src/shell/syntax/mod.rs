//! Enough of bash's grammar to find where commands begin and end. Nothing is expanded or run.

mod words;

use std::{mem, ops::Range};

/// Why text cannot be a whole script.
pub(super) type Flaw = &'static str;

const MAX_DEPTH: usize = 64;

/// A simple command. Quotes are removed from its words, and expansions stay as they were typed.
#[derive(Clone, Debug, Default)]
pub(super) struct Simple {
    pub(crate) words: Vec<String>,
    /// The file after `<`.
    pub(crate) stdin: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Item {
    Command(Simple),
    EnterSubshell,
    LeaveSubshell,
}

#[derive(Debug, Default)]
pub(super) struct Script {
    /// What it runs, up to any flaw.
    pub(crate) items: Vec<Item>,
    /// The end of each top-level foreground command that has another command after it.
    pub(crate) joints: Vec<usize>,
    pub(crate) flaw: Option<Flaw>,
}

pub(super) fn parse(text: &str) -> Script {
    parse_at(text.as_bytes(), 0)
}

fn parse_at(text: &[u8], depth: usize) -> Script {
    let mut parser = Parser { text, at: 0, depth, heredocs: Vec::new(), script: Script::default() };
    parser.script.flaw = parser.list(false).err();
    parser.script
}

struct Heredoc {
    delimiter: String,
    strips_tabs: bool,
    quoted: bool,
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    /// Those whose text begins after the next newline.
    heredocs: Vec<Heredoc>,
    script: Script,
}

fn is_operator(byte: u8) -> bool {
    b"\n;&|()<>".contains(&byte)
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn slice(&self, range: Range<usize>) -> &'a [u8] {
        self.text.get(range).unwrap_or_default()
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn next(&mut self, or: Flaw) -> Result<u8, Flaw> {
        let byte = self.peek().ok_or(or)?;
        self.at += 1;
        Ok(byte)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// Takes `word` if it stands alone and unquoted.
    fn keyword(&mut self, word: &str) -> bool {
        let after = self.rest().get(word.len()..).unwrap_or_default();
        let ends = |byte: &u8| is_operator(*byte) || b" \t".contains(byte);
        (after.first().is_none_or(ends) || after.starts_with(b"\\\n")) && self.eat(word)
    }

    fn rest_of_line(&mut self) -> &'a [u8] {
        let start = self.at;
        self.at += memchr::memchr(b'\n', self.rest()).unwrap_or(self.rest().len());
        self.slice(start..self.at)
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.peek() == Some(b'#') {
            self.rest_of_line();
        }
    }

    fn skip_lines(&mut self) -> Result<(), Flaw> {
        self.skip_blanks();
        while self.eat("\n") {
            self.skip_heredocs()?;
            self.skip_blanks();
        }
        Ok(())
    }

    fn skip_heredocs(&mut self) -> Result<(), Flaw> {
        for heredoc in mem::take(&mut self.heredocs) {
            let mut continued = false;
            loop {
                self.peek().ok_or("a here-document has no closing line")?;
                let mut line = self.rest_of_line();
                self.eat("\n");
                while let (true, [b'\t', tail @ ..]) = (heredoc.strips_tabs, line) {
                    line = tail;
                }
                if !continued && line == heredoc.delimiter.as_bytes() {
                    break;
                }
                let backslashes = line.iter().rev().take_while(|byte| **byte == b'\\').count();
                continued = !heredoc.quoted && backslashes % 2 == 1;
            }
        }
        Ok(())
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Result<(), Flaw>) -> Result<(), Flaw> {
        if self.depth >= MAX_DEPTH {
            return Err("it is nested too deeply");
        }
        self.depth += 1;
        parse(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn flush(&mut self, command: &mut Simple) {
        let command = mem::take(command);
        if !command.words.is_empty() {
            self.script.items.push(Item::Command(command));
        }
    }

    /// Reads commands up to the end of the text or, in a subshell, through its `)`.
    fn list(&mut self, subshell: bool) -> Result<(), Flaw> {
        // The words that close the open compound commands.
        let mut open = Vec::new();
        let mut command = Simple::default();
        // Where the last token ends, if a command may end with it.
        let mut end = None;
        let mut joint = None;
        loop {
            self.skip_blanks();
            let Some(byte) = self.peek() else {
                self.flush(&mut command);
                return match (subshell, open.is_empty(), self.heredocs.is_empty()) {
                    (true, ..) => Err("a `(` is not closed"),
                    (_, false, _) => Err("an `if`, a loop, a `case` or a `{` is not closed"),
                    (.., false) => Err("a here-document has no closing line"),
                    _ => Ok(()),
                };
            };
            if byte != b'\n' {
                self.script.joints.extend(joint.take());
            }
            if self.redirection(&mut command)? {
                end = Some(self.at);
            } else if self.eat(";;&") || self.eat(";;") || self.eat(";&") {
                self.flush(&mut command);
                self.case_pattern()?;
            } else if self.eat(";") || self.eat("\n") {
                self.flush(&mut command);
                joint = joint.or(end.take().filter(|_| !subshell && open.is_empty()));
                if byte == b'\n' {
                    self.skip_heredocs()?;
                }
            } else if self.eat("&") || self.eat("|") {
                self.flush(&mut command);
                end = None;
            } else if self.eat(")") {
                self.flush(&mut command);
                return if subshell && open.is_empty() { Ok(()) } else { Err("a `)` closes nothing") };
            } else if byte == b'(' && !command.words.is_empty() {
                if !self.empty_parentheses() {
                    return Err("a `(` stands among the words of a command");
                }
                (command, end) = (Simple::default(), None);
            } else if byte == b'(' {
                self.parentheses(false)?;
                end = Some(self.at);
            } else if command.words.is_empty()
                && let Some(may_end) = self.reserved(&mut open)?
            {
                end = may_end.then_some(self.at);
            } else {
                command.words.push(self.word()?);
                end = Some(self.at);
            }
        }
    }

    /// Takes a reserved word and what belongs to it, and says whether a command may end there.
    fn reserved(&mut self, open: &mut Vec<&'static str>) -> Result<Option<bool>, Flaw> {
        let words =
            "if then elif else fi while until for select do done case esac { } [[ ! function time coproc";
        let Some(word) = words.split(' ').find(|word| self.keyword(word)) else { return Ok(None) };
        match word {
            "fi" | "done" | "esac" | "}" if open.pop() == Some(word) => return Ok(Some(true)),
            "fi" | "done" | "esac" | "}" => return Err("a `fi`, `done`, `esac` or `}` closes nothing"),
            "!" => return Ok(Some(true)),
            "[[" => return self.conditional().map(|()| Some(true)),
            "if" => open.push("fi"),
            "{" => open.push("}"),
            "while" | "until" => open.push("do"),
            "do" => {
                open.pop_if(|closer| *closer == "do");
                open.push("done");
            }
            "for" | "select" => {
                self.loop_header()?;
                if !self.rest().starts_with(b"{") {
                    open.push("do");
                }
            }
            "case" => {
                self.skip_blanks();
                self.word()?;
                self.skip_lines()?;
                self.keyword("in");
                self.case_pattern()?;
                open.push("esac");
            }
            "function" => {
                self.skip_blanks();
                self.word()?;
                self.empty_parentheses();
            }
            "time" => {
                self.skip_blanks();
                self.keyword("-p");
            }
            _ => {}
        }
        Ok(Some(false))
    }

    /// Takes the `()` of a function, if it is next.
    fn empty_parentheses(&mut self) -> bool {
        let start = self.at;
        let found = ["(", ")"].iter().all(|token| {
            self.skip_blanks();
            self.eat(token)
        });
        if !found {
            self.at = start;
        }
        found
    }

    fn loop_header(&mut self) -> Result<(), Flaw> {
        self.skip_blanks();
        if self.peek() == Some(b'(') {
            self.parentheses(false)?;
        } else {
            self.word()?;
        }
        self.skip_lines()?;
        if self.keyword("in") {
            self.skip_blanks();
            while self.peek().is_some_and(|byte| !b";\n".contains(&byte)) {
                self.word()?;
                self.skip_blanks();
            }
        }
        self.eat(";");
        self.skip_lines()
    }

    /// Takes `a | b)`, unless `esac` is next.
    fn case_pattern(&mut self) -> Result<(), Flaw> {
        self.skip_lines()?;
        if self.keyword("esac") {
            self.at -= "esac".len();
            return Ok(());
        }
        self.eat("(");
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(());
            } else if !self.eat("|") {
                self.word()?;
            }
        }
    }

    /// Takes the rest of `[[ … ]]`, in which operators have other meanings.
    fn conditional(&mut self) -> Result<(), Flaw> {
        loop {
            if self.peek() != Some(b'#') {
                self.skip_lines()?;
            }
            if self.keyword("]]") {
                return Ok(());
            } else if is_operator(self.peek().ok_or("a `[[` is not closed")?) {
                self.at += 1;
            } else {
                self.word()?;
            }
        }
    }

    fn redirection(&mut self, command: &mut Simple) -> Result<bool, Flaw> {
        let start = self.at;
        self.at += self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let substitution = matches!(self.rest(), [b'<' | b'>', b'(', ..]);
        let Some(operator) = operators.into_iter().find(|operator| !substitution && self.eat(operator))
        else {
            self.at = start;
            return Ok(false);
        };
        self.skip_blanks();
        let start = self.at;
        let target = self.word()?;
        if operator == "<" {
            command.stdin = Some(target);
        } else if let "<<" | "<<-" = operator {
            let quoted = self.slice(start..self.at) != target.as_bytes();
            self.heredocs.push(Heredoc { delimiter: target, strips_tabs: operator == "<<-", quoted });
        }
        Ok(true)
    }
}
