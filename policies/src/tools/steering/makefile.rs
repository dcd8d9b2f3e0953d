//! A rough reading of a makefile: enough to see what a goal runs.

mod variables;

use std::collections::{BTreeMap, BTreeSet, btree_map};

pub(super) use variables::TooLarge;
use variables::Variables;

#[derive(Default)]
struct Rule {
    needs: Vec<String>,
    recipe: Vec<String>,
}

/// The rules and variables of a makefile. Both arms of a conditional count.
#[derive(Default)]
pub(super) struct Makefile {
    variables: Variables,
    rules: Vec<Rule>,
    /// For each target, the places of its rules in `rules`.
    targets: BTreeMap<String, Vec<usize>>,
    first_target: Option<String>,
    /// The first target inside a `define`, which may be the default goal or stand for a computed one.
    first_defined_target: Option<String>,
}

/// What making some goals involves.
#[derive(Default)]
pub(super) struct Plan {
    /// The lines of the recipes, as shell text.
    pub(super) lines: Vec<String>,
    /// What the recipes pass to functions such as `shell` and `foreach`, which may be shell text.
    pub(super) function_arguments: Vec<String>,
    /// Targets that are neither phony nor built. A file of that name stops the recipe from running.
    pub(super) skippable: Vec<String>,
}

impl Plan {
    /// Adds a line of a recipe. A reference that cannot be expanded may be empty, or may be a wrapper that
    /// runs the rest of the line, so the line is added with each reading.
    fn add_line(&mut self, line: &str, variables: &mut Variables) -> Result<(), TooLarge> {
        let mut readings = Vec::new();
        for unknown in ["", "\n"] {
            readings.push(variables.expand_recipe(line, unknown, &mut self.function_arguments)?);
        }
        readings.dedup();
        for reading in readings {
            // A variable from `define` has several lines, and each may have make's prefixes.
            let lines = reading.lines().map(|line| line.trim_start_matches(['@', '-', '+', ' ', '\t']));
            self.lines.push(lines.collect::<Vec<_>>().join("\n"));
        }
        Ok(())
    }
}

impl Makefile {
    /// Adds the text of one file, and gives the names of those that it includes.
    pub(super) fn read(&mut self, text: &str) -> Result<Vec<String>, TooLarge> {
        let mut includes = Vec::new();
        let text = text.replace("\\\n", " ");
        let mut lines = text.lines();
        while let Some(whole_line) = lines.next() {
            if let Some(command) = whole_line.strip_prefix('\t') {
                self.add_to_recipe(command);
                continue;
            }
            let line = without_comment(whole_line);
            let line = line.trim();
            if let Some(("include" | "-include" | "sinclude", files)) = line.split_once([' ', '\t']) {
                includes.extend(without_function_arguments(self.variables.expand_to_names(files)?));
            } else if let Some(name) = defined_name(line) {
                let body: Vec<_> =
                    lines.by_ref().take_while(|line| without_comment(line).trim() != "endef").collect();
                self.variables.assign(name, &body.join("\n"))?;
                self.read_definition(&body)?;
            } else if let Some((left, value)) = line.split_once('=')
                && !left.trim_end_matches(':').contains(':')
            {
                self.variables.assign(left, value)?;
            } else if let Some((targets, rest)) = line.split_once(':') {
                let needs = rest.trim_start_matches(':').split(';').next().unwrap_or_default();
                let target = self.add_rule(targets, needs)?;
                self.first_target = self.first_target.take().or(target);
                // A `#` in a recipe is the shell's, also in one that follows a `;`.
                if let Some((_, command)) = whole_line.split_once(';')
                    && rest.contains(';')
                {
                    self.add_to_recipe(command);
                }
            }
        }
        Ok(includes)
    }

    /// The body of a `define` may hold rules, which `$(eval …)` then adds. So those count as rules too.
    fn read_definition(&mut self, body: &[&str]) -> Result<(), TooLarge> {
        let mut is_in_rule = false;
        for line in body {
            if let Some(command) = line.strip_prefix('\t') {
                if is_in_rule {
                    self.add_to_recipe(command);
                }
            } else if let Some((targets, needs)) = line.split_once(':') {
                let target = self.add_rule(targets, needs)?;
                self.first_defined_target = self.first_defined_target.take().or(target);
                is_in_rule = true;
            }
        }
        Ok(())
    }

    /// Adds a rule, and gives the first of its targets that could be a default goal.
    fn add_rule(&mut self, targets: &str, needs: &str) -> Result<Option<String>, TooLarge> {
        let mut first = None;
        for target in self.variables.expand_to_names(targets)? {
            if !target.starts_with('.') && !target.contains('%') {
                first.get_or_insert_with(|| target.clone());
            }
            self.targets.entry(target).or_default().push(self.rules.len());
        }
        let needs = self.variables.expand_to_names(needs)?;
        self.rules.push(Rule { needs, recipe: Vec::new() });
        Ok(first)
    }

    fn add_to_recipe(&mut self, command: &str) {
        if let Some(rule) = self.rules.last_mut()
            && !command.trim().is_empty()
        {
            rule.recipe.push(command.to_owned());
        }
    }

    /// Follows those of `arguments` that are goals, or else the default goal.
    pub(super) fn plan(self, arguments: &[String]) -> Result<Plan, TooLarge> {
        let Self { mut variables, rules, targets, first_target, first_defined_target } = self;
        let places = |target: &str| targets.get(target).into_iter().flatten().copied();
        let phony: BTreeSet<_> = places(".PHONY").flat_map(|place| &rules[place].needs).collect();
        let default_goal = variables.get(".DEFAULT_GOAL").map(str::to_owned).or(first_target);
        let mut pending: Vec<_> = arguments.iter().filter(|word| targets.contains_key(*word)).collect();
        if pending.is_empty() {
            pending.extend(default_goal.iter().chain(&first_defined_target));
        }

        let mut plan = Plan::default();
        let mut seen = BTreeSet::new();
        // Several targets may share a rule, whose recipe is expanded only once.
        let mut recipes = BTreeMap::new();
        while let Some(target) = pending.pop() {
            let is_new = seen.insert(target);
            if !is_new {
                continue;
            }
            for place in places(target) {
                if let btree_map::Entry::Vacant(slot) = recipes.entry(place) {
                    pending.extend(&rules[place].needs);
                    let start = plan.lines.len();
                    for line in &rules[place].recipe {
                        plan.add_line(line, &mut variables)?;
                    }
                    slot.insert(start..plan.lines.len());
                }
            }
            let recipe: Vec<_> =
                places(target).flat_map(|place| &plan.lines[recipes[&place].clone()]).collect();
            let is_built = recipe.iter().any(|line| builds(line, target));
            if !recipe.is_empty() && !is_built && !phony.contains(target) {
                plan.skippable.push(target.clone());
            }
        }
        Ok(plan)
    }
}

/// The variable whose `define` begins on this line, if one does.
fn defined_name(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace().skip_while(|word| ["export", "override"].contains(word));
    if words.next() != Some("define") {
        return None;
    }
    words.next().map(|name| name.trim_end_matches('='))
}

/// Drops the words that are only arguments of a function which could not be expanded, such as the sources in
/// `$(patsubst %.c,%.d,$(wildcard src/*.c lib/*.c))`. Those that look like makefiles stay.
fn without_function_arguments(mut words: Vec<String>) -> Vec<String> {
    let mut open_brackets = 0_usize;
    words.retain(|word| {
        let is_argument = open_brackets > 0;
        open_brackets += word.matches(['(', '{']).count();
        open_brackets = open_brackets.saturating_sub(word.matches([')', '}']).count());
        !is_argument || word.ends_with(".mk") || word.ends_with(".d") || word.ends_with(".d)")
    });
    words
}

/// Whether a line of a recipe seems to write `target`.
fn builds(line: &str, target: &str) -> bool {
    let line = format!("{line} ");
    let writes = |how: &&str| line.contains(&format!("{how} {target} "));
    line.contains("$@") || ["-o", ">", "touch", "mkdir", "mkdir -p", "rcs"].iter().any(writes)
}

/// The line up to its first `#`. A `\#` is a plain `#`.
fn without_comment(line: &str) -> String {
    let mut kept = String::new();
    for part in line.split('#') {
        let Some(before) = part.strip_suffix('\\') else { return kept + part };
        kept.extend([before, "#"]);
    }
    kept
}
