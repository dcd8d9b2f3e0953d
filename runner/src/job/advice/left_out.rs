//! Advice on what the checkout has and the workspace lacks: ignored files, empty folders, and an editable install.

use std::path::{Path, PathBuf};

use terrarium_policies::add_new;

use super::{Adviser, OTHER_TIER, real};
use crate::{
    base::files,
    host::{
        snapshot::{Reading, Snapshot},
        workspace,
    },
    job::{Job, grant_suggestion},
    store::Store,
};

/// Each is followed by the name of a module, in Python, Node and Ruby.
const NO_MODULE: [&str; 4] =
    ["No module named ", "cannot import name ", "Cannot find module ", "cannot load such file -- "];
const MODULE_ENDINGS: [&str; 9] = ["py", "so", "js", "cjs", "mjs", "ts", "json", "node", "rb"];

impl Adviser<'_> {
    /// Notes the module that one `line` of the output says is missing.
    pub(super) fn missing_module(&mut self, line: &str) {
        let Some((_, rest)) = NO_MODULE.iter().find_map(|phrase| line.split_once(phrase)) else { return };
        let name = rest.split(['\'', '"', ' ']).find(|word| !word.is_empty()).unwrap_or_default();
        let is_a_path = name.contains('/');
        let path =
            if is_a_path { name.trim_start_matches(['.', '/']).to_owned() } else { name.replace('.', "/") };
        add_new(&mut self.missed_modules, [path]);
        if self.is_portable()
            && line.contains(NO_MODULE[0])
            && let Some(venv) = self.job.python_with_the_checkout()
        {
            self.find(format!(
                "{} has your checkout as an editable install, and the portable tier works on a copy elsewhere: \
                 keep the old value of PYTHONPATH where you set it, make the venv in the project as .venv, or use {OTHER_TIER}",
                self.job.host.abbreviate(&venv)
            ));
        }
    }

    /// Names what was missed and is in the checkout, but not in its tree. Gives the paths that could be carried.
    pub(super) fn left_out(&mut self) -> Option<Vec<String>> {
        let source = &self.job.setting.source;
        let missed = self.missed.iter().map(|path| real(&source.join(path)));
        let missed: Vec<_> = missed.filter(|path| path.exists() && path != source).collect();
        if missed.is_empty() && self.missed_modules.is_empty() {
            return None;
        }
        let mut carry = Vec::new();
        for (path, is_ignored) in outside_the_workspace(self.job)? {
            let is_missed = missed.iter().any(|missed| missed.starts_with(source.join(&path)));
            if !is_missed && !self.missed_modules.iter().any(|module| is_the_module(&path, module)) {
                continue;
            }
            let shown = path.display();
            if !is_ignored {
                self.find(format!(
                    "{shown} is an empty folder, so the workspace lacks it: run `touch {shown}/.gitkeep`"
                ));
            } else if grant_suggestion::is_named_like_a_secret(&path) {
                self.find(format!(
                    "{shown} is ignored, so the workspace lacks it; such a file often holds credentials, so no `carry` is proposed"
                ));
            } else if self.find(format!("{shown} is ignored, so the workspace lacks it")) {
                carry.push(shown.to_string());
            }
        }
        Some(carry).filter(|carry| !carry.is_empty())
    }
}

fn is_the_module(file: &Path, module: &str) -> bool {
    let has_code = file.extension().is_some_and(|ending| MODULE_ENDINGS.iter().any(|known| ending == *known));
    let without_endings = file.with_file_name(file.file_prefix().unwrap_or_default());
    has_code && !module.is_empty() && (file.ends_with(module) || without_endings.ends_with(module))
}

/// The job's source as it is now.
pub(super) fn read_checkout(job: &Job) -> Option<Snapshot> {
    let Job { setting, excluded, host, .. } = job;
    let store = Store::existing(host).ok()?;
    let reading =
        Reading { source: &setting.source, excluded, host, store: store.as_ref(), progress: &|_, _| Ok(()) };
    Snapshot::take(&reading).ok()
}

/// Each path of the checkout that is neither in the tree nor carried, and whether it is ignored or only empty.
fn outside_the_workspace(job: &Job) -> Option<Vec<(PathBuf, bool)>> {
    let snapshot = read_checkout(job)?;
    let (carried, _) = workspace::select(&snapshot, &job.setting.carry).ok()?;
    let mut found: Vec<_> =
        snapshot.empty_folders().iter().map(|path| (files::path(path).to_owned(), false)).collect();
    snapshot.outside_the_tree(&mut |path, is_ignored| {
        if is_ignored {
            found.push((files::path(path).to_owned(), true));
        }
        false
    });
    found.retain(|(path, _)| !carried.iter().any(|it| path.starts_with(files::path(it.path.as_bytes()))));
    Some(found)
}
