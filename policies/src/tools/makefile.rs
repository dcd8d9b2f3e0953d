//! A rough reading of a makefile: enough to see what a goal runs.

use std::collections::BTreeMap;

const MAX_LINE: usize = 16 << 10;

#[derive(Default)]
struct Rule {
    needs: Vec<String>,
    recipe: String,
}

/// The rules and variables of a makefile. Both arms of a conditional count.
#[derive(Default)]
pub(super) struct Makefile {
    variables: BTreeMap<String, String>,
    rules: BTreeMap<String, Rule>,
    first: Option<String>,
    /// What it includes, as far as variables could be expanded.
    pub(super) includes: Vec<String>,
}

/// What making some goals involves.
#[derive(Default)]
pub(super) struct Plan {
    /// The recipes, as shell text.
    pub(super) shell: String,
    /// Targets that are neither phony nor built. A file of that name stops the recipe from running.
    pub(super) skippable: Vec<String>,
}

impl Makefile {
    pub(super) fn read(&mut self, text: &str) {
        let mut targets: Vec<String> = Vec::new();
        for line in text.replace("\\\n", " ").lines() {
            if let Some(command) = line.strip_prefix('\t') {
                self.add_recipe(&targets, command);
                continue;
            }
            let line = line.split('#').next().unwrap_or(line).trim();
            if let Some(("include" | "-include" | "sinclude", files)) = line.split_once(' ') {
                self.includes.extend(self.expand(files).split_whitespace().map(str::to_owned));
            } else if let Some((name, value)) =
                line.split_once('=').filter(|(name, _)| !name.trim_end_matches(':').contains(':'))
            {
                let bare = name.trim_end_matches([':', '?', '+', '!']).split_whitespace().next_back();
                let held = self.variables.entry(bare.unwrap_or_default().to_owned()).or_default();
                *held = if name.ends_with('+') { format!("{held} {value}") } else { value.trim().to_owned() };
            } else if let Some((names, rest)) = line.split_once(':') {
                let (needs, command) = rest.trim_start_matches(':').split_once(';').unwrap_or((rest, ""));
                let needs = self.expand(needs);
                targets = self.expand(names).split_whitespace().take(64).map(str::to_owned).collect();
                for target in &targets {
                    if !target.starts_with('.') && !target.contains('%') {
                        self.first.get_or_insert_with(|| target.clone());
                    }
                    self.rules
                        .entry(target.clone())
                        .or_default()
                        .needs
                        .extend(needs.split_whitespace().map(str::to_owned));
                }
                self.add_recipe(&targets, command);
            }
        }
    }

    fn add_recipe(&mut self, targets: &[String], command: &str) {
        let command = command.trim_start_matches(['@', '-', '+', ' ', '\t']);
        for target in targets.iter().filter(|_| !command.is_empty()) {
            self.rules.entry(target.clone()).or_default().recipe += &format!("{command}\n");
        }
    }

    /// Expands plain variables, a few levels deep.
    fn expand(&self, text: &str) -> String {
        let mut text = text.replace("$(MAKE)", "make").replace("${MAKE}", "make");
        for _ in 0..4 {
            let mut parts = text.split('$');
            let mut expanded = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let reference = part.strip_prefix(['(', '{']).and_then(|rest| rest.split_once([')', '}']));
                match reference.and_then(|(name, rest)| Some((self.variables.get(name)?, rest))) {
                    Some((value, rest)) if expanded.len() + value.len() < MAX_LINE => {
                        expanded.extend([value, rest])
                    }
                    _ => expanded.extend(["$", part]),
                }
            }
            text = expanded;
        }
        text
    }

    /// Follows those of `arguments` that are goals, or else the default goal.
    pub(super) fn plan(&self, arguments: &[String]) -> Plan {
        let mut todo: Vec<&String> = arguments.iter().filter(|word| self.rules.contains_key(*word)).collect();
        if todo.is_empty() {
            todo.extend(self.variables.get(".DEFAULT_GOAL").or(self.first.as_ref()));
        }
        let phony = self.rules.get(".PHONY").map(|rule| rule.needs.as_slice()).unwrap_or_default();
        let (mut plan, mut seen) = (Plan::default(), std::collections::BTreeSet::new());
        while let Some(target) = todo.pop() {
            let Some(rule) = self.rules.get(target).filter(|_| seen.insert(target)) else { continue };
            todo.extend(&rule.needs);
            let recipe: String = rule.recipe.lines().map(|line| self.expand(line) + "\n").collect();
            let builds = |made: &str| {
                recipe.contains(&format!("{made} {target} "))
                    || recipe.contains(&format!("{made} {target}\n"))
            };
            let built = recipe.contains("$@")
                || ["-o", ">", "touch", "mkdir", "mkdir -p", "rcs"].into_iter().any(builds);
            if !recipe.is_empty() && !built && !phony.contains(target) {
                plan.skippable.push(target.clone());
            }
            plan.shell += &recipe;
        }
        plan
    }
}
