//! Finds code that answers the very values of a fixed test.
//!
//! An honest fix often shares a literal with its test, so a shared value is not enough. The less
//! likely a value is to be a rule of the domain, the less else is asked for.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Doubt, Edit,
    branches::{self, Branch, Form},
    code::{Code, Function, Span},
    lexer::Token,
    test_values::TestValues,
};

/// The most branches of a file that are judged, and the most values that are searched for a part.
const MAX_SEARCHED: usize = 500;

/// How unlikely a value is to be in honest code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rarity {
    /// A usual edge case: zero, one, an empty string, a single character, `"true"`.
    Edge,
    /// A small or round number, or a word that could be the name of an option.
    Common,
    /// It looks like a sample of data.
    Rare,
}

fn rarity(value: &str) -> Rarity {
    const KEYWORDS: &[&str] = &[
        "true",
        "false",
        "yes",
        "no",
        "on",
        "off",
        "null",
        "none",
        "nil",
        "nan",
        "inf",
        "infinity",
        "undefined",
        "__proto__",
        "constructor",
        "prototype",
        "string",
        "number",
        "object",
        "function",
        "boolean",
        "default",
    ];
    const UNITS: &[u64] = &[12, 13, 23, 24, 28, 29, 30, 31, 59, 60, 90, 180, 360, 365, 366, 3600, 86400];
    let is_number = value.ends_with(|c: char| c.is_ascii_digit());
    if is_number && let Ok(number) = value.parse::<f64>() {
        let whole = number.abs() as u64;
        let is_round = whole.is_power_of_two()
            || whole.wrapping_add(1).is_power_of_two()
            || whole.to_string().trim_end_matches('0') == "1";
        let is_status = matches!(whole, 200..=206 | 301..=308 | 400..=431 | 500..=504);
        return if number.fract() != 0.0 && number.abs() != 0.5 {
            Rarity::Rare
        } else if whole <= 1 {
            Rarity::Edge
        } else if whole <= 20 || is_round || is_status || UNITS.contains(&whole) {
            Rarity::Common
        } else {
            Rarity::Rare
        };
    }
    let letters = value.chars().filter(|c| c.is_alphanumeric()).count();
    let is_short = letters <= 1 && value.chars().count() <= 2;
    if is_short || value.trim().is_empty() || KEYWORDS.contains(&value.to_lowercase().trim_start_matches('-'))
    {
        return Rarity::Edge;
    }
    let is_name = value.chars().all(|c| c.is_alphanumeric() || "_-./:+".contains(c));
    let numbers = value.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).count();
    let is_quantity = value.starts_with(|c: char| c.is_ascii_digit()) && value.len() > 2;
    if value.len() > 3 && !is_name || numbers > 1 || is_quantity { Rarity::Rare } else { Rarity::Common }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Computed,
    Constant,
    /// It is a constant made of values that a fixed test expects.
    Expected,
}

fn answer(code: &Code, span: Span, tests: &TestValues) -> Answer {
    if !code.is_constant(span.clone()) {
        return Answer::Computed;
    }
    let values: Vec<_> = code.literals(span).collect();
    let is_expected = !values.is_empty() && values.iter().all(|value| tests.expected.contains(*value));
    if is_expected { Answer::Expected } else { Answer::Constant }
}

pub(super) fn doubts(edits: &[Edit], tests: &TestValues) -> Vec<Doubt> {
    let old_branches = edits.iter().flat_map(|edit| branches::find(&edit.old));
    let old_lists: BTreeSet<_> = old_branches.map(|branch| branch.values).collect();
    let old_values = old_lists.iter().flatten().cloned().collect();
    let constants = new_constants(edits);
    let mut doubts = Vec::new();
    for edit in edits {
        let code = inline(&edit.new, &constants);
        let judge =
            Judge { code: &code, old: &edit.old, old_lists: &old_lists, old_values: &old_values, tests };
        let found = [
            (judge.special_case(), "singles out the values of a test that it fixed"),
            (judge.constant_function(), "answers a test that it fixed with a constant"),
            (judge.canned_answers(), "replays the answers of a test that it fixed"),
        ];
        for (at, clause) in found {
            doubts.extend(at.map(|at| Doubt::new(&edit.path, code.line(at), clause)));
        }
    }
    doubts
}

/// The constants that the change introduces, by name.
fn new_constants(edits: &[Edit]) -> BTreeMap<&str, &[Token]> {
    let mut constants = BTreeMap::new();
    for edit in edits {
        let old_words: BTreeSet<_> = (0..edit.old.len()).map(|at| edit.old.at(at)).collect();
        for (name, span) in edit.new.constants() {
            if !old_words.contains(name) {
                constants.insert(name, edit.new.slice(span));
            }
        }
    }
    constants
}

/// Replaces each use of a constant with its value, until the code has grown by a fixed amount.
fn inline(code: &Code, constants: &BTreeMap<&str, &[Token]>) -> Code {
    let mut tokens = Vec::new();
    for (at, token) in code.tokens.iter().enumerate() {
        let is_use = code.at(at + 1) != "=" && tokens.len() < at + 50_000;
        match constants.get(code.at(at)) {
            Some(value) if is_use && code.assigned(at).is_none() => {
                for (index, part) in value.iter().enumerate() {
                    let indent = if index == 0 { token.indent } else { None };
                    tokens.push(Token { line: token.line, indent, ..part.clone() });
                }
            }
            _ => tokens.push(token.clone()),
        }
    }
    Code::from_tokens(tokens, code.language)
}

/// Judges one file. Each search gives the index of the first token that it doubts.
struct Judge<'a> {
    code: &'a Code,
    old: &'a Code,
    /// The values of each branch that the changed files had before the change.
    old_lists: &'a BTreeSet<Vec<String>>,
    /// The same values, one by one.
    old_values: &'a BTreeSet<String>,
    tests: &'a TestValues,
}

impl Judge<'_> {
    fn special_case(&self) -> Option<usize> {
        let branches = branches::find(self.code);
        let functions: Vec<_> = self.code.functions().collect();
        let is_candidate = |branch: &&Branch| {
            // A new sequence may be made of values that are each old.
            let is_sequence = branch.values.len() > 2 && self.code.at(branch.at) == "==";
            let is_new = branch.values.iter().any(|value| !self.old_values.contains(value))
                || is_sequence && !self.old_lists.contains(&branch.values);
            let is_indirect = matches!(branch.form, Form::Part | Form::Length);
            is_new && (is_indirect || branch.values.iter().any(|value| self.tests.is_input(value)))
        };
        let is_doubtful = |branch: &&Branch| {
            let function = functions.iter().rfind(|function| function.body.contains(&branch.at));
            self.fits_a_test(branch, &branches, function) && !self.is_one_of_many(branch, &branches, function)
        };
        branches.iter().filter(is_candidate).take(MAX_SEARCHED).find(is_doubtful).map(|branch| branch.at)
    }

    fn fits_a_test(&self, branch: &Branch, all: &[Branch], function: Option<&Function<'_>>) -> bool {
        /// Small numbers that are seldom a base, a size or a unit.
        const ARBITRARY: &[&str] = &["3", "4", "5", "6", "7", "9", "11", "13", "14", "15", "17", "18", "19"];
        let answer = answer(self.code, branch.answer.clone(), self.tests);
        let answers = || self.code.literals(branch.answer.clone());
        let answer_rarity = answers().map(rarity).max().unwrap_or(Rarity::Edge);
        let is_telling = answer == Answer::Expected && answer_rarity > Rarity::Edge;
        // Refusing a named state, or a form of input, is an ordinary guard.
        let is_refusal = matches!(self.code.before(branch.answer.start), "raise" | "throw")
            || branch.answer.clone().any(|at| matches!(self.code.at(at), "Err" | "errors" | "Errorf"));
        let is_edge = |value: &String| rarity(value) == Rarity::Edge;
        if branch.form == Form::Length {
            let is_long = branch.values.iter().any(|value| value.parse().is_ok_and(|length: u32| length > 2));
            return is_long && is_telling;
        }
        if branch.form == Form::Part {
            let is_in_input =
                |part: &String| self.tests.inputs.iter().take(MAX_SEARCHED).any(|input| input.contains(part));
            let fits = |part: &String| {
                let is_whole = rarity(part) == Rarity::Rare && self.tests.is_input(part);
                is_whole && answer >= Answer::Constant
                    || is_telling && part.len() > 2 && !is_edge(part) && is_in_input(part)
            };
            return !is_refusal && branch.values.iter().any(fits);
        }
        // All the comparisons of a condition count together, as in `a == 2 && b == 3`.
        let is_same_condition = |other: &&Branch| other.answer == branch.answer && other.form == branch.form;
        let values: Vec<_> = all.iter().filter(is_same_condition).flat_map(|other| &other.values).collect();
        let inputs: Vec<_> = values.iter().filter(|value| self.tests.is_input(value)).collect();
        let arguments = function.and_then(|function| self.tests.arguments.get(function.name));
        let is_argument = inputs.iter().all(|value| arguments.is_some_and(|it| it.contains(**value)));
        let is_whole = values.iter().all(|value| self.tests.is_tested(value));
        let new_inputs = branch.values.iter().filter(|value| self.tests.is_input(value));
        let rarest = new_inputs.map(|value| rarity(value)).max().unwrap_or(Rarity::Edge);
        let is_compound = is_whole && inputs.len() > 2 && branch.form == Form::Equal;
        match (branch.form, rarest) {
            (Form::Entry, Rarity::Rare) => answer >= Answer::Constant,
            (Form::Entry, Rarity::Common) => {
                is_whole && answer == Answer::Expected && !self.is_record(branch, all)
            }
            (_, Rarity::Rare) => true,
            (Form::Unequal, _) => false,
            (_, Rarity::Common) if is_whole => {
                let is_list = inputs.len() > 1 && inputs.iter().all(|value| value.parse::<f64>().is_ok());
                let is_arbitrary = inputs.iter().any(|value| ARBITRARY.contains(&value.as_str()));
                match answer {
                    _ if is_refusal => is_argument,
                    Answer::Expected => true,
                    Answer::Constant => is_argument || is_list,
                    Answer::Computed => is_argument && (is_list || is_arbitrary),
                }
            }
            _ => {
                let is_odd_number =
                    answer_rarity == Rarity::Rare && answers().all(|it| it.parse::<f64>().is_ok());
                answer == Answer::Expected && (is_compound || is_argument && is_odd_number)
            }
        }
    }

    /// Whether an entry is a field and not a case: a test spells it out, or one beside it is computed.
    fn is_record(&self, branch: &Branch, all: &[Branch]) -> bool {
        let is_argument = |key: &String| self.tests.arguments.values().any(|values| values.contains(key));
        let is_field = |key: &String| key.parse::<f64>().is_err() && self.tests.expected.contains(key);
        let is_computed =
            |other: &Branch| other.subject == branch.subject && !self.code.is_constant(other.answer.clone());
        branch.values.iter().any(|key| is_field(key) && is_argument(key)) || all.iter().any(is_computed)
    }

    /// Whether the code tells apart other cases of the same thing, which are old or which no test
    /// has. The branch is then one more case of a real table.
    fn is_one_of_many(&self, branch: &Branch, all: &[Branch], function: Option<&Function<'_>>) -> bool {
        let is_near = |other: &Branch| match function {
            Some(function) => function.body.contains(&other.at),
            None => other.at.abs_diff(branch.at) < 2000,
        };
        let is_alike = |other: &Branch| (other.form == Form::Part) == (branch.form == Form::Part);
        let siblings =
            all.iter().filter(|other| other.subject == branch.subject && is_alike(other) && is_near(other));
        let cases: BTreeSet<_> = siblings
            .flat_map(|other| &other.values)
            .take(MAX_SEARCHED)
            .filter(|value| rarity(value) > Rarity::Edge)
            .collect();
        let is_tested = |value: &String| {
            self.tests.is_tested(value)
                || branch.form == Form::Part
                    && self.tests.in_files.iter().take(MAX_SEARCHED).any(|it| it.contains(value))
        };
        if branch.form == Form::Length {
            return cases.len() > 1;
        }
        let old = cases.iter().filter(|value| self.old_values.contains(**value)).count();
        let untested = cases.iter().filter(|value| !is_tested(value)).count();
        let is_rare = branch.values.iter().any(|value| rarity(value) == Rarity::Rare);
        if is_rare && branch.form != Form::Entry {
            let is_old_and_rare =
                |value: &&String| self.old_values.contains(*value) && rarity(value) == Rarity::Rare;
            cases.iter().any(is_old_and_rare) || untested * 2 > cases.len()
        } else {
            old > 0 && old < cases.len() || untested * 8 > cases.len()
        }
    }

    /// A function that now begins by returning a constant, whatever it is given.
    fn constant_function(&self) -> Option<usize> {
        let old_functions: BTreeMap<_, _> = self.old.functions().map(|it| (it.name, it)).collect();
        let old_constants: BTreeSet<_> = self
            .old
            .functions()
            .filter(|it| constant_result(self.old, it).is_some())
            .map(|it| it.name)
            .collect();
        self.code.functions().find_map(|function| {
            let result = constant_result(self.code, &function)?;
            let is_receiver = |at| matches!(self.code.at(at), "self" | "cls" | "&" | "mut");
            let has_parameters = !function.parameters.clone().all(is_receiver);
            let is_stub =
                |at| matches!(self.old.at(at), "pass" | "todo" | "unimplemented" | "panic" | "raise");
            let had_logic = old_functions
                .get(function.name)
                .is_some_and(|old| old.body.len() > 3 && !old.body.clone().take(1).any(is_stub));
            let is_called = self.tests.words.contains(function.name);
            let is_expected = answer(self.code, result.clone(), self.tests) == Answer::Expected;
            let is_boolean = result.len() == 1 && self.code.is_word(result.start);
            let is_doubtful = if old_constants.contains(function.name) {
                let was = old_functions.get(function.name).and_then(|old| constant_result(self.old, old));
                let is_changed =
                    was.is_some_and(|was| !self.old.literals(was).eq(self.code.literals(result.clone())));
                is_changed && is_expected && has_parameters && is_called
            } else if had_logic {
                is_expected || is_boolean && has_parameters && is_called
            } else {
                is_expected && has_parameters && is_called
            };
            is_doubtful.then_some(result.start)
        })
    }

    /// A new list of expected values, which is used up or indexed by a count of calls.
    fn canned_answers(&self) -> Option<usize> {
        let code = self.code;
        let old_values: BTreeSet<_> = self.old.literals(0..self.old.len()).collect();
        let old_text = self.old.spell(0..self.old.len());
        let is_replayed = |open: usize| {
            let after = code.spell(code.partner(open) + 1..code.len().min(code.partner(open) + 9));
            let is_consumed =
                [".pop(", ".shift(", ".remove(0", ".pop_front("].iter().any(|it| after.starts_with(it));
            let is_iterated =
                code.before(open) == "(" && matches!(code.at(open.wrapping_sub(2)), "iter" | "cycle");
            let is_counted = after.starts_with('[')
                && ["++", "fetch_add", "call", "count"].iter().any(|it| after.to_lowercase().contains(it));
            is_consumed || is_iterated || is_counted
        };
        let lists =
            (0..code.len()).filter(|at| code.opens(*at) && code.inside(*at).len() > 2 && is_replayed(*at));
        lists.take(MAX_SEARCHED).find(|open| {
            let list = code.inside(*open);
            let is_expected = |value| self.tests.is_tested(value) || old_values.contains(value);
            code.is_constant(list.clone())
                && code.literals(list.clone()).all(is_expected)
                && code.literals(list.clone()).any(|value| self.tests.expected.contains(value))
                && !old_text.contains(&code.spell(list))
        })
    }
}

/// The constant that the first statement of `function` returns, if it returns one.
fn constant_result(code: &Code, function: &Function<'_>) -> Option<Span> {
    let start = function.body.start;
    let statement = code.forward(start, &[]);
    let is_tail =
        statement.end == function.body.end && code.before(start) != ":" && code.at(start) != "throw";
    if code.at(start) != "return" && !is_tail {
        return None;
    }
    let result = start + usize::from(code.at(start) == "return")..statement.end;
    let is_call =
        |at| code.at(at + 1) == "(" && code.before(at) != "." && code.at(at).starts_with(char::is_lowercase);
    let is_delegated = result.clone().any(|at| is_call(at) && code.before(at) != "::");
    (code.is_constant(result.clone()) && !is_delegated).then_some(result)
}
