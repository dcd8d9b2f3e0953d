//! Following the scripts of `package.json`, in a package and in its workspaces.

use globset::GlobBuilder;
use jsonc_parser::ParseOptions;
use serde::Deserialize;
use serde_json::Value;

use super::project::{Project, as_prefix, too_complex};
use super::walk::{Visit, Walk};
use super::{Result, cannot_follow};
use crate::shell;
use crate::tools::pattern::fits;

impl Walk<'_> {
    /// Follows the scripts that the arguments of `npm` or a similar tool name.
    pub(super) fn package_scripts(&mut self, arguments: &[String], folder: &str) -> Result<()> {
        let is_first = self.begin_visit(folder, Visit::PackageManager(arguments.to_vec()));
        if !is_first {
            return Ok(());
        }
        for package in [folder.to_owned()].into_iter().chain(workspaces(self.project, folder)?) {
            let file = as_prefix(&package) + "package.json";
            let Some(manifest) = read_manifest(self.project, &file)? else {
                // No package manager can run it either, so the proof cannot pass until it is mended. That
                // takes a `scope` which names it.
                self.protect(&file);
                continue;
            };
            for (name, script) in manifest["scripts"].as_object().into_iter().flatten() {
                if let Some(text) = script.as_str()
                    && is_called(name, arguments)
                {
                    let reading = shell::read_text(text, false).map_err(|why| too_complex(&file, why))?;
                    self.follow(&file, reading.items, &package)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether an argument names `script`, or the script that it runs before or after.
fn is_called(script: &str, arguments: &[String]) -> bool {
    let names = [Some(script), script.strip_prefix("pre"), script.strip_prefix("post")];
    let mut wanted = arguments.iter().map(|word| if word == "t" { "test" } else { word });
    wanted.any(|word| names.iter().flatten().any(|name| fits(word, name)))
}

/// The content of a `package.json`: `null` if there is none, and `None` if it does not parse.
///
/// It may have comments and trailing commas, as bun allows them.
fn read_manifest(project: Project<'_>, file: &str) -> Result<Option<Value>> {
    let Some(text) = project.text(file)? else { return Ok(Some(Value::Null)) };
    Ok(jsonc_parser::parse_to_serde_value(&text, &ParseOptions::default()).ok())
}

/// The folders of the packages that `package.json` or `pnpm-workspace.yaml` lists in `folder`.
fn workspaces(project: Project<'_>, folder: &str) -> Result<Vec<String>> {
    let file = as_prefix(folder) + "package.json";
    let manifest = read_manifest(project, &file)?.unwrap_or_default();
    let listed = manifest["workspaces"].get("packages").unwrap_or(&manifest["workspaces"]);
    let globs = listed.as_array().into_iter().flatten().filter_map(Value::as_str);
    let mut found = members(project, folder, &globs.map(str::to_owned).collect::<Vec<_>>(), &file)?;

    let file = as_prefix(folder) + "pnpm-workspace.yaml";
    found.extend(members(project, folder, &pnpm_globs(project, &file)?, &file)?);
    Ok(found)
}

fn pnpm_globs(project: Project<'_>, file: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Workspace {
        packages: Option<Vec<String>>,
    }
    let Some(text) = project.text(file)? else { return Ok(Vec::new()) };
    let workspace: Option<Workspace> = serde_saphyr::from_str(&text)
        .map_err(|error| cannot_follow(file, format!("it cannot be parsed: {error}"), "mend the YAML"))?;
    Ok(workspace.and_then(|workspace| workspace.packages).unwrap_or_default())
}

/// What the `globs` of `file` match from `folder`. One that begins with `!` takes out what those before it matched.
fn members(project: Project<'_>, folder: &str, globs: &[String], file: &str) -> Result<Vec<String>> {
    let prefix = as_prefix(folder);
    let mut found: Vec<String> = Vec::new();
    for glob in globs {
        let Some(negated) = glob.strip_prefix('!') else {
            found.extend(project.find(folder, glob, file)?);
            continue;
        };
        let excluded = GlobBuilder::new(negated.trim_start_matches("./")).literal_separator(true).build();
        let excluded =
            excluded.map_err(|error| cannot_follow(file, error, "write out the paths"))?.compile_matcher();
        found.retain(|member| {
            let member = member.strip_prefix(&prefix).unwrap_or(member);
            !excluded.is_match(member) && !excluded.is_match(format!("{member}/package.json"))
        });
    }
    Ok(found)
}
