//! Enough of bash's grammar to find where commands begin and end. Nothing is expanded or run.

mod words;

use std::{mem, ops::Range};

/// Why text cannot be a whole script.
pub(crate) type Flaw = &'static str;

const TOO_DEEP: Flaw = "it is nested too deeply";

const MAX_DEPTH: usize = 64;
/// How many times the length of a text may be read again, in going on after its flaws.
const MAX_REREADS: usize = 64;

/// A simple command. Quotes are removed from its words, and expansions stay as they were typed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Simple {
    pub(crate) words: Vec<String>,
    /// The file after `<`.
    pub(crate) stdin: Option<String>,
    /// Whether its output becomes part of a quoted string, as in `test "$(./program)" = 1`.
    pub(crate) is_captured: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Command(Simple),
    /// The `NAME=value` words before a command.
    Assignments(Simple),
    /// Words that may hold a command: an array, a wrapper with its arguments, or what follows `-exec`.
    Candidate(Simple),
    /// The text of a here-document.
    Heredoc(String),
    EnterSubshell,
    LeaveSubshell,
}

/// What a text runs.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub(crate) items: Vec<Item>,
    /// Whether a top-level `exit` or `exec` comes before any flaw.
    pub(crate) exits: bool,
}

/// The text was not read to its end.
#[derive(Debug, thiserror::Error)]
#[error("its shell text is nested too deeply, or has too many syntax errors, to be read")]
pub(crate) struct TooComplex;

pub(super) fn command_ends(text: &str) -> Result<Vec<usize>, Flaw> {
    let mut parser = Parser::new(text.as_bytes(), 0, false);
    parser.list(false)?;
    Ok(parser.command_ends)
}

/// Reads all of `text`. It goes on after a flaw, which therefore hides no later command.
pub(super) fn read(text: &str, is_captured: bool) -> Result<Reading, TooComplex> {
    Parser::new(text.as_bytes(), 0, is_captured).read()
}

struct Heredoc {
    delimiter: String,
    strips_tabs: bool,
    quoted: bool,
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    /// Those whose text begins after the next newline.
    heredocs: Vec<Heredoc>,
    items: Vec<Item>,
    /// The end of each top-level foreground command that has another command after it.
    command_ends: Vec<usize>,
    /// Where the last token outside any parentheses began.
    token_start: usize,
    is_captured: bool,
    /// Whether this is inside `[[ … ]]`, where `name=(` begins a group of a pattern and not an array.
    is_in_conditional: bool,
    has_exited: bool,
    is_too_deep: bool,
}

fn is_operator(byte: u8) -> bool {
    b"\n;&|()<>".contains(&byte)
}

/// Whether the shell reads nothing after this command.
fn ends_the_shell(command: &Simple) -> bool {
    match command.words.as_slice() {
        [program, ..] if program == "exit" => true,
        // `exec "$@"` may have nothing to run, and `exec {log}>file` only opens a file.
        [program, other, ..] if program == "exec" => other != "$@" && !other.starts_with('{'),
        _ => false,
    }
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8], depth: usize, is_captured: bool) -> Self {
        Self { text, depth, is_captured, ..Self::default() }
    }

    fn read(mut self) -> Result<Reading, TooComplex> {
        let mut has_flaw = false;
        let mut reread = 0;
        while self.list(false).is_err() {
            if self.has_exited && !has_flaw {
                // What follows is not for the shell: an archive, or a program in another language.
                break;
            }
            reread += self.at.saturating_sub(self.token_start);
            if self.is_too_deep || reread > MAX_REREADS * self.text.len() {
                return Err(TooComplex);
            }
            has_flaw = true;
            self.skip_flaw();
        }
        let exits = self.has_exited && !has_flaw;
        Ok(Reading { items: self.items, exits })
    }

    /// Goes back into the token that could not be read, to just after its first quote, bracket or space.
    fn skip_flaw(&mut self) {
        self.at = self.token_start;
        let is_plain = |byte: &&u8| !is_operator(**byte) && !b" \t'\"`{}[]".contains(byte);
        self.at += self.rest().iter().take_while(is_plain).count() + 1;
        self.heredocs.clear();
    }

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
            let start = self.at;
            let mut continued = false;
            let body = loop {
                let body = self.slice(start..self.at);
                self.peek().ok_or("a here-document has no closing line")?;
                let mut line = self.rest_of_line();
                self.eat("\n");
                while let (true, [b'\t', tail @ ..]) = (heredoc.strips_tabs, line) {
                    line = tail;
                }
                if !continued && line == heredoc.delimiter.as_bytes() {
                    break body;
                }
                let backslashes = line.iter().rev().take_while(|byte| **byte == b'\\').count();
                continued = !heredoc.quoted && backslashes % 2 == 1;
            };
            if !heredoc.quoted {
                self.substitutions_in(body)?;
            }
            self.items.push(Item::Heredoc(String::from_utf8_lossy(body).into()));
        }
        Ok(())
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Result<(), Flaw>) -> Result<(), Flaw> {
        if self.depth >= MAX_DEPTH {
            self.is_too_deep = true;
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn flush(&mut self, command: &mut Simple) {
        let command = mem::take(command);
        if !command.words.is_empty() {
            self.items.push(Item::Command(Simple { is_captured: self.is_captured, ..command }));
        }
    }

    /// Reads commands up to the end of the text or, in a subshell, through its `)`.
    fn list(&mut self, subshell: bool) -> Result<(), Flaw> {
        let mut command = Simple::default();
        let parsed = self.commands(subshell, &mut command);
        self.flush(&mut command);
        parsed
    }

    /// Does the work of [`Self::list`], and leaves the command that it was reading in `command`.
    fn commands(&mut self, subshell: bool, command: &mut Simple) -> Result<(), Flaw> {
        // The words that close the open compound commands.
        let mut open = Vec::new();
        let mut follows_operator = false;
        // Where the last token ends, if a command may end with it.
        let mut end = None;
        // The end of the last top-level command, until another is known to follow it.
        let mut last_end = None;
        loop {
            self.skip_blanks();
            if !subshell {
                self.token_start = self.at;
            }
            let Some(byte) = self.peek() else {
                return match (subshell, open.is_empty(), self.heredocs.is_empty()) {
                    (true, ..) => Err("a `(` is not closed"),
                    (_, false, _) => Err("an `if`, a loop, a `case` or a `{` is not closed"),
                    (.., false) => Err("a here-document has no closing line"),
                    _ => Ok(()),
                };
            };
            if byte != b'\n' {
                self.command_ends.extend(last_end.take());
            }
            if self.redirection(command)? {
                end = Some(self.at);
            } else if self.eat(";;&") || self.eat(";;") || self.eat(";&") {
                self.flush(command);
                self.case_pattern()?;
            } else if self.eat(";") || self.eat("\n") {
                if let Some(end) = end.take() {
                    if !subshell && open.is_empty() {
                        last_end.get_or_insert(end);
                        self.has_exited |= !follows_operator && ends_the_shell(command);
                    }
                    follows_operator = false;
                }
                self.flush(command);
                if byte == b'\n' {
                    self.skip_heredocs()?;
                }
            } else if self.eat("&") || self.eat("|") {
                self.flush(command);
                end = None;
                follows_operator = true;
            } else if self.eat(")") {
                return if subshell && open.is_empty() { Ok(()) } else { Err("a `)` closes nothing") };
            } else if byte == b'(' && !command.words.is_empty() {
                if !self.empty_parentheses() {
                    return Err("a `(` stands among the words of a command");
                }
                // The words were a function's name.
                *command = Simple::default();
                end = None;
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
            "[[" => {
                let was_in_conditional = mem::replace(&mut self.is_in_conditional, true);
                let parsed = self.conditional();
                self.is_in_conditional = was_in_conditional;
                return parsed.map(|()| Some(true));
            }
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
