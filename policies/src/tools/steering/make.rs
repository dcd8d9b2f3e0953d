//! Following a call of `make` into its makefiles and the recipes of its goals.

use std::collections::BTreeSet;

use super::makefile::{Makefile, TooLarge};
use super::project::too_complex;
use super::walk::{Visit, Walk};
use super::{Result, cannot_follow, entry_for};
use crate::PolicyError;
use crate::shell::{self, Item, join, values};
use crate::tools::pattern::fits;

/// The makefiles that make looks for, in its order.
const DEFAULT_NAMES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

impl Walk<'_> {
    pub(super) fn make(&mut self, arguments: &[String], folder: &str) -> Result<()> {
        let is_first = self.begin_visit(folder, Visit::Make(arguments.to_vec()));
        if !is_first {
            return Ok(());
        }
        let names = self.top_makefiles(arguments, folder)?;
        let Some(top) = names.first().map(|name| join(folder, name).unwrap_or(name.clone())) else {
            return Ok(());
        };
        let makefile = self.read_makefiles(names, folder, &top)?;
        let plan = makefile.plan(arguments).map_err(|why| too_large(&top, why))?;
        for path in plan.skippable.iter().filter_map(|target| join(folder, target)) {
            if !self.project.exists(&path)? {
                self.protect(&path);
            }
        }
        let mut items = Vec::new();
        for (lines, is_captured) in [(&plan.lines, false), (&plan.function_arguments, true)] {
            for line in lines {
                // Each line has a shell of its own.
                items.push(Item::EnterSubshell);
                items
                    .extend(shell::read_text(line, is_captured).map_err(|why| too_complex(&top, why))?.items);
                items.push(Item::LeaveSubshell);
            }
        }
        self.follow(&top, items, folder)
    }

    /// The makefiles that the arguments name, or else the one that make finds.
    fn top_makefiles(&self, arguments: &[String], folder: &str) -> Result<Vec<String>> {
        let named = values(arguments, "-f --file --makefile");
        if !named.is_empty() {
            return Ok(named.into_iter().map(str::to_owned).collect());
        }
        for name in DEFAULT_NAMES {
            if self.project.file(folder, name)?.is_some() {
                return Ok(vec![name.to_owned()]);
            }
        }
        Ok(Vec::new())
    }

    /// Reads and protects these makefiles and all that they include. One may be yet to be generated.
    fn read_makefiles(&mut self, mut names: Vec<String>, folder: &str, top: &str) -> Result<Makefile> {
        let mut makefile = Makefile::default();
        let mut seen = BTreeSet::new();
        while let Some(name) = names.pop() {
            // Generated dependencies are makefile text too.
            if name.ends_with(".d") || name.ends_with(".d)") {
                self.add_entry("**/*.d".to_owned());
            }
            let Some(path) = join(folder, &name) else { continue };
            let is_new = seen.insert(path.clone());
            if !is_new {
                continue;
            }
            let is_glob = name.contains('*');
            let has_entry = DEFAULT_NAMES.iter().chain(&["*.mk", "*.d"]).any(|usual| fits(usual, &name));
            if !has_entry {
                let entry = entry_for(&path);
                self.add_entry(if is_glob { entry.replace("[*]", "*") } else { entry });
            }
            let files = if is_glob { self.project.find(folder, &name, top)? } else { vec![path] };
            for file in files {
                if let Some(text) = self.project.text(&file)? {
                    names.extend(makefile.read(&text).map_err(|why| too_large(&file, why))?);
                }
            }
        }
        Ok(makefile)
    }
}

fn too_large(file: &str, why: TooLarge) -> PolicyError {
    cannot_follow(file, why, "simplify them, or have the proof call the test runner without make")
}
