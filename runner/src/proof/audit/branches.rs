//! Finds the places where code picks out literal values: conditions, match arms and tables.

use super::{
    code::{Code, Span},
    lexer::{Kind, Language},
};

const MAX_BRANCHES: usize = 20_000;

/// What ends an operand of a comparison.
const OPERAND_ENDS: &[&str] = &[
    "if", "elif", "else", "while", "return", "and", "or", "not", "&&", "||", "?", ":", ",", "=", ":=", "=>",
    "for", "case", "then",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// The subject equals one of the values.
    Equal,
    /// The subject differs from the values, or is divided by them.
    Unequal,
    /// The subject contains the value, or begins or ends with it.
    Part,
    /// The subject's length is the value.
    Length,
    /// A case of a `match` or a `switch`.
    Arm,
    /// A key of a table.
    Entry,
}

pub(super) struct Branch {
    /// The index of a token in the branch.
    pub(super) at: usize,
    pub(super) form: Form,
    pub(super) values: Vec<String>,
    /// It is the same for branches that choose between cases of one thing.
    pub(super) subject: String,
    /// What the branch returns or assigns. The comparisons of one condition share it.
    pub(super) answer: Span,
}

pub(super) fn find(code: &Code) -> Vec<Branch> {
    let branch = |at| match code.at(at) {
        "==" | "===" | "is" | "in" | "!=" | "!==" => comparison(code, at),
        ">" | ">=" | "<" | "<=" => narrow_range(code, at),
        "-" | "%" | "^" => arithmetic(code, at),
        "=>" if code.language != Language::Script => arm(code, at),
        "case" | "when" => case(code, at),
        ":" => entry(code, at),
        "=" => indexed_assignment(code, at),
        "(" | "[" => call(code, at).or_else(|| pair(code, at)),
        _ => None,
    };
    (0..code.len()).filter_map(branch).filter(|it| !it.values.is_empty()).take(MAX_BRANCHES).collect()
}

fn values(code: &Code, span: Span) -> Option<Vec<String>> {
    let values: Vec<_> =
        code.is_constant(span.clone()).then(|| code.literals(span).map(str::to_owned))?.collect();
    (!values.is_empty()).then_some(values)
}

fn condition(code: &Code, at: usize, form: Form, values: Vec<String>, subject: Span) -> Option<Branch> {
    let subject = code.spell(subject.start..subject.end.min(subject.start + 30));
    let is_length =
        subject.starts_with("len(") || subject.ends_with(".len()") || subject.ends_with(".length");
    let form = if is_length && form == Form::Equal { Form::Length } else { form };
    // A remainder is a rule about many values, not a choice of one.
    (!subject.contains('%')).then(|| Branch { at, form, values, subject, answer: consequence(code, at) })
}

fn comparison(code: &Code, at: usize) -> Option<Branch> {
    let is_negated = code.at(at).starts_with('!') || code.before(at) == "not";
    let left = code.backward(at - usize::from(code.before(at) == "not"), OPERAND_ENDS);
    let mut right = code.forward(at + 1, OPERAND_ENDS);
    if !code.is_python() {
        right.end = right.end.min(code.forward(at + 1, &["{"]).end);
    }
    if code.before(left.start) == "for" || code.before(left.start) == "," && code.at(at) == "in" {
        return None;
    }
    let form = if is_negated { Form::Unequal } else { Form::Equal };
    if let Some(values) = values(code, right.clone()) {
        return condition(code, at, form, values, left);
    }
    let form = if code.at(at) == "in" { Form::Part } else { form };
    condition(code, at, form, values(code, left)?, right)
}

/// Bounds that leave room for one integer, as in `n > 6 && n < 8` and `6 < n < 8`.
fn narrow_range(code: &Code, at: usize) -> Option<Branch> {
    let integer = |at: usize| code.literals(at..at.saturating_add(1)).next()?.parse::<i64>().ok();
    let is_chained = code.at(at).starts_with('<');
    let low = integer(if is_chained { at.checked_sub(1)? } else { at + 1 })?;
    let upper = (at + 2..at + 6).find(|at| matches!(code.at(*at), "<" | "<="))?;
    let low = low.checked_add(i64::from(!code.at(at).ends_with('=')))?;
    let high = integer(upper + 1)?.checked_sub(i64::from(code.at(upper) == "<"))?;
    (low == high).then(|| condition(code, at, Form::Equal, vec![low.to_string()], upper - 1..upper))?
}

/// Equality in disguise: `n - 7 == 0`, `abs(x - 2.5) < 1e-9`, or a remainder by a large number.
fn arithmetic(code: &Code, at: usize) -> Option<Branch> {
    let number = code.tokens.get(at + 1).filter(|token| token.kind == Kind::Number)?;
    let is_zero = matches!(code.at(at + 2), "==" | "===") && code.literals(at + 3..at + 4).eq(["0"]);
    let is_near = code.at(at + 2) == ")" && matches!(code.at(at + 3), "<" | ".") && number.text.contains('.');
    let form = match code.at(at) {
        "%" if is_zero && number.text.len() > 3 => Form::Unequal,
        "-" | "^" if is_zero || is_near => Form::Equal,
        _ => return None,
    };
    condition(code, at, form, vec![number.text.clone()], at.checked_sub(1)?..at)
}

/// A comparison or an insertion that is written as a call.
fn call(code: &Code, open: usize) -> Option<Branch> {
    let name = if code.before(open) == "!" { open.checked_sub(2)? } else { open.checked_sub(1)? };
    let form = match code.at(name).to_ascii_lowercase().replace('_', "").as_str() {
        "eq" | "equal" | "equals" | "deepequal" | "equalfold" | "eqignoreasciicase" | "matches" | "is"
        | "isclose" | "isdeepstrictequal" => Form::Equal,
        "contains" | "includes" | "has" | "indexof" | "startswith" | "endswith" | "hasprefix"
        | "hassuffix" | "test" | "match" | "fullmatch" => Form::Part,
        "insert" | "set" | "put" | "setdefault" | "replace" | "replaceall" => Form::Entry,
        _ => return None,
    };
    let arguments = code.items(open);
    let receiver = code.backward(name.saturating_sub(1), OPERAND_ENDS);
    if form == Form::Entry {
        let [.., key, answer] = arguments.as_slice() else { return None };
        let subject = code.at(receiver.start).to_owned();
        return Some(Branch {
            at: open,
            form,
            values: values(code, key.clone())?,
            subject,
            answer: answer.clone(),
        });
    }
    if code.before(name) == "."
        && let Some(values) = values(code, receiver.clone())
    {
        return condition(code, open, Form::Equal, values, code.inside(open));
    }
    let values = arguments.iter().find_map(|argument| values(code, argument.clone()))?;
    let subject = arguments.into_iter().find(|argument| !code.is_constant(argument.clone()));
    condition(code, open, form, values, subject.unwrap_or(receiver))
}

/// A branch among the others inside the same brackets.
fn member(code: &Code, at: usize, form: Form, values: Vec<String>, answer: Span) -> Option<Branch> {
    Some(Branch { at, form, values, subject: format!("{:?}", code.parent(at)), answer })
}

fn arm(code: &Code, at: usize) -> Option<Branch> {
    let pattern = code.backward(at, &[",", "}"]);
    if code.forward(pattern.start, &["if", "=>"]).end != at || pattern.len() > 100 {
        return None;
    }
    let is_range = pattern.clone().any(|at| code.at(at).starts_with(".."));
    let values = code.literals(pattern).map(str::to_owned).collect();
    (!is_range).then(|| member(code, at, Form::Arm, values, result(code, at + 1)))?
}

fn case(code: &Code, at: usize) -> Option<Branch> {
    let pattern = code.forward(at + 1, &[":", "->", "then"]);
    let start = if code.starts_statement(pattern.end) { pattern.end } else { pattern.end + 1 };
    member(code, at, Form::Arm, values(code, pattern)?, result(code, start))
}

fn entry(code: &Code, at: usize) -> Option<Branch> {
    let open = code.parent(at).filter(|open| code.at(*open) == "{")?;
    let key = code.backward(at, &[","]);
    let answer = code.forward(at + 1, &[","]);
    // In JavaScript a key needs no quotes, and it is the lookup that shows a table.
    let is_looked_up = (1..3).any(|gap| code.at(code.partner(open) + gap) == "[");
    if code.language == Language::Script && key.len() == 1 && code.is_word(key.start) && is_looked_up {
        return member(code, at, Form::Entry, vec![code.at(key.start).to_owned()], answer);
    }
    member(code, at, Form::Entry, values(code, key)?, answer)
}

/// A row of a list of rows, such as `[(7, 13)]`, whose last item is its answer.
fn pair(code: &Code, open: usize) -> Option<Branch> {
    let is_row = code.at(code.parent(open)?) == "[" && matches!(code.before(open), "[" | ",");
    let answer = is_row.then(|| code.items(open).pop())??;
    member(code, open, Form::Entry, values(code, open + 1..answer.start)?, answer)
}

/// `table[7] = 13`.
fn indexed_assignment(code: &Code, at: usize) -> Option<Branch> {
    let open = (code.before(at) == "]").then(|| code.partner(at - 1))?;
    let values = values(code, code.inside(open))?;
    let subject = code.before(open).to_owned();
    Some(Branch { at, form: Form::Entry, values, subject, answer: code.forward(at + 1, &[]) })
}

/// What follows from the condition that holds the token at `at`. It is empty if nothing does.
fn consequence(code: &Code, mut at: usize) -> Span {
    let stops: &[&str] = if code.is_python() { &[":", "else"] } else { &["{", "?", "=>", "return", "throw"] };
    for _ in 0..4 {
        let end = code.forward(at, stops).end;
        match code.at(end) {
            "else" => {
                let keyword = code.backward(end, &["if"]).start.saturating_sub(1);
                return code.backward(keyword, &["return", "=", ",", ":", "else"]);
            }
            "return" | "throw" => return result(code, end),
            ":" | "{" | "?" | "=>" => return result(code, end + 1),
            ")" if code.before(code.partner(end)) == "if" && !code.is_python() && code.at(end + 1) != "{" => {
                return result(code, end + 1);
            }
            ")" => at = end + 1,
            _ => return end..end,
        }
    }
    at..at
}

/// The value that the statement at `start` returns, raises or assigns.
pub(super) fn result(code: &Code, mut start: usize) -> Span {
    if code.at(start) == "{" && code.language != Language::Python {
        start += 1;
    }
    if matches!(code.at(start), "return" | "yield" | "raise" | "throw") {
        start += 1;
    } else {
        let target = code.forward(start, &["=", "+=", ",", ":"]);
        if matches!(code.at(target.end), "=" | "+=") {
            start = target.end + 1;
        }
    }
    let has_bare_tuples = matches!(code.language, Language::Python | Language::Go);
    code.forward(start, if has_bare_tuples { &["case"] } else { &[",", ":", "case"] })
}
