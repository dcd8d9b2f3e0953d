//! Following a call of `just` into its recipes.
//!
//! Any word of the call, or of a recipe's first line, may name a recipe. Expressions are only estimated, so a runner
//! that a function or a condition chooses is missed, as is one that a shell variable names.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::project::too_complex;
use super::walk::{Visit, Walk};
use super::{Result, cannot_follow};
use crate::shell::{self, Item, join, values};

const DEFAULT_NAMES: [&str; 4] = ["justfile", "Justfile", ".justfile", "JUSTFILE"];
const LONGEST_VALUE: usize = 4096;
/// How much text may be expanded for one call of just. A recipe counts once for each folder that it may run in.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Justfile {
    /// In the order of the files. An alias is a recipe that needs the one which it stands for.
    recipes: Vec<Recipe>,
    variables: BTreeMap<String, String>,
    loads_dotenv: bool,
    /// The other folders that a recipe may run in.
    folders: BTreeSet<String>,
    /// How much text has been expanded so far. Beyond the limit, a variable is empty.
    expanded_bytes: Cell<usize>,
}

#[derive(Default)]
struct Recipe {
    name: String,
    /// The rest of its first line, with its parameters and the recipes that it needs.
    header: String,
    lines: Vec<String>,
}

impl Walk<'_> {
    pub(super) fn just(&mut self, arguments: &[String], folder: &str) -> Result<()> {
        if !self.begin_visit(folder, Visit::Just(arguments.to_vec())) {
            return Ok(());
        }
        let Some(top) = self.find_justfile(arguments, folder)? else { return Ok(()) };
        let justfile = self.read_justfiles(&top)?;
        let folder = folder_of(&top);
        if justfile.loads_dotenv {
            self.protect(&join(folder, ".env").unwrap_or_default());
        }
        let recipes = justfile.recipes_for(arguments);
        let others = justfile.folders.iter().filter_map(|other| join(folder, other));
        for folder in others.chain([folder.to_owned()]) {
            self.follow_recipes(&justfile, &recipes, &top, &folder)?;
            // Any argument or default of a recipe may be a script that it runs.
            let of_headers =
                recipes.iter().flat_map(|recipe| recipe.header.split(['"', '\'']).skip(1).step_by(2));
            for word in of_headers.chain(arguments.iter().map(String::as_str)) {
                self.program_named(word, &folder)?;
            }
        }
        Ok(())
    }

    fn follow_recipes(
        &mut self,
        justfile: &Justfile,
        recipes: &[&Recipe],
        top: &str,
        folder: &str,
    ) -> Result<()> {
        let mut items = Vec::new();
        for recipe in recipes {
            let text = justfile.shell_text(recipe);
            let size = recipe.name.len() + recipe.header.len() + text.len();
            let fits = justfile.count(size);
            if !fits {
                let cause = format!("its recipes expand to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
                let fix = "simplify them, or have the proof call the test runner without just";
                return Err(cannot_follow(top, cause, fix));
            }
            items.push(Item::EnterSubshell);
            items.extend(shell::read_text(&text, false).map_err(|why| too_complex(top, why))?.items);
            items.push(Item::LeaveSubshell);
        }
        self.follow(top, items, folder)
    }

    /// The file that the arguments name, or else the nearest one from `folder` upward.
    fn find_justfile(&self, arguments: &[String], mut folder: &str) -> Result<Option<String>> {
        if let Some(named) = values(arguments, "-f --justfile").first() {
            return self.project.file(folder, named);
        }
        loop {
            for name in DEFAULT_NAMES {
                if let Some(file) = self.project.file(folder, name)? {
                    return Ok(Some(file));
                }
            }
            if folder.is_empty() {
                return Ok(None);
            }
            folder = folder_of(folder);
        }
    }

    /// Reads and protects `top`, and the files that it imports or has as modules.
    fn read_justfiles(&mut self, top: &str) -> Result<Justfile> {
        let mut justfile = Justfile::default();
        let (mut pending, mut seen) = (vec![top.to_owned()], BTreeSet::new());
        while let Some(file) = pending.pop() {
            if !seen.insert(file.clone()) || !self.project.is_file(&file)? {
                continue;
            }
            self.protect(&file);
            let named = justfile.read(&self.project.text(&file)?.unwrap_or_default());
            pending.extend(named.iter().filter_map(|name| join(folder_of(&file), name)));
        }
        Ok(justfile)
    }
}

impl Justfile {
    /// Adds what `text` defines, and gives the files that it names.
    fn read(&mut self, text: &str) -> Vec<String> {
        let mut files = Vec::new();
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            if line.starts_with([' ', '\t']) {
                if let Some(recipe) = self.recipes.last_mut() {
                    recipe.lines.push(line.trim().to_owned());
                }
                continue;
            }
            let line = line.strip_prefix("export ").unwrap_or(line);
            let names: Vec<&str> = names_in(line).collect();
            match (&names[..], line.split_once(":=")) {
                _ if !line.starts_with('#') && names.contains(&"working-directory") => {
                    self.folders.insert(quoted_in(line));
                }
                _ if line.starts_with(['#', '[']) => {}
                (["set", setting, ..], _) => self.loads_dotenv |= setting.starts_with("dotenv"),
                (["import", ..], None) if !line.contains(':') => files.push(quoted_in(line)),
                (["mod", name, ..], None) if !line.contains(':') => {
                    files.push(quoted_in(line));
                    files.extend([".just", "/mod.just", "/justfile"].map(|ending| format!("{name}{ending}")));
                }
                (["alias", name, ..], Some((_, target))) => {
                    self.recipes.push(Recipe {
                        name: (*name).to_owned(),
                        header: target.to_owned(),
                        lines: Vec::new(),
                    });
                }
                ([name, ..], Some((_, value))) => {
                    self.variables.insert((*name).to_owned(), self.value_of(value));
                }
                ([name, ..], None) if line.contains(':') => {
                    let header = line.split_once(name).map_or("", |(_, rest)| rest).to_owned();
                    self.recipes.push(Recipe { name: (*name).to_owned(), header, lines: Vec::new() });
                }
                _ => {}
            }
        }
        files
    }

    /// The recipes that a call with `arguments` may run, with those that are needed first.
    fn recipes_for(&self, arguments: &[String]) -> Vec<&Recipe> {
        let mut unvisited = BTreeMap::<&str, Vec<&Recipe>>::new();
        for recipe in &self.recipes {
            unvisited.entry(&recipe.name).or_default().push(recipe);
        }
        let names = arguments.iter().flat_map(|word| names_in(word));
        let mut pending: Vec<&str> = names.filter(|name| unvisited.contains_key(name)).collect();
        if pending.is_empty() {
            let first =
                self.recipes.iter().find(|recipe| !recipe.lines.is_empty() || recipe.header.contains(':'));
            pending.extend(first.map(|recipe| recipe.name.as_str()));
            pending.push("default");
        }
        let mut found = Vec::new();
        while let Some(name) = pending.pop() {
            for recipe in unvisited.remove(name).unwrap_or_default().into_iter().rev() {
                found.push(recipe);
                pending.extend(names_in(&recipe.header));
            }
        }
        found.reverse();
        found
    }

    /// The lines of `recipe` as a shell gets them. A script in another language has none.
    fn shell_text(&self, recipe: &Recipe) -> String {
        if recipe.lines.first().is_some_and(|first| first.starts_with("#!") && !first.contains("sh")) {
            return String::new();
        }
        let lines = recipe.lines.iter().map(|line| line.trim_start_matches(['@', '-']));
        self.expand(&lines.collect::<Vec<_>>().join("\n"))
    }

    /// Replaces each `{{ NAME }}` by that variable's value. What is not known is left out.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split("{{");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for (inside, after) in parts.map(|part| part.split_once("}}").unwrap_or(("", part))) {
            expanded += &self.value_of(inside);
            expanded += after;
        }
        expanded
    }

    /// The likely value of an expression. A command such as `which python3` stands for its last word.
    fn value_of(&self, expression: &str) -> String {
        let of_one = |term: &str| match term.trim() {
            "justfile_directory()" | "justfile_dir()" => ".".to_owned(),
            "just_executable()" => "just".to_owned(),
            command if command.starts_with('`') => {
                command.trim_matches('`').rsplit(' ').next().unwrap_or_default().to_owned()
            }
            name => self.variable(name).unwrap_or_else(|| quoted_in(name)),
        };
        let parts = expression.split(" / ").map(|part| part.split(" + ").map(of_one).collect::<String>());
        // Each line could double a value.
        parts.collect::<Vec<_>>().join("/").chars().take(LONGEST_VALUE).collect()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name)?;
        let fits = self.count(value.len());
        Some(if fits { value.clone() } else { String::new() })
    }

    /// Counts `more` bytes as expanded, and says whether the total is within the limit.
    fn count(&self, more: usize) -> bool {
        self.expanded_bytes.update(|bytes| bytes.saturating_add(more));
        self.expanded_bytes.get() <= MAX_EXPANDED_BYTES
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|name| !name.is_empty())
}

/// The text in quotes. Of an expression with several strings, such as a variable's default, it is the last.
fn quoted_in(text: &str) -> String {
    text.split(['"', '\'']).skip(1).step_by(2).last().unwrap_or_default().to_owned()
}
