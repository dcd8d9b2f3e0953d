//! A first task for a project.

use std::path::Path;

use super::pattern::find;
use super::preset::{Preset, StarterRule, presets};
use super::{Starter, Tools};
use crate::disk;

const FOUND: &str = "{found}";

impl Tools {
    /// A proof, a scope and what to protect, for the first toolchain that the project shows.
    /// Each path or glob matches something that exists.
    pub fn starter(source: &Path) -> Option<Starter> {
        let applies = |rule: &&StarterRule| first_match(rule, source).is_some();
        let existing = |patterns: &[String]| {
            patterns.iter().filter(|it| !find(source, it).is_empty()).cloned().collect()
        };
        let has_a_faint_sign =
            |rule: &&StarterRule| rule.or_else_when.iter().any(|pattern| !find(source, pattern).is_empty());
        let starter_of = |preset: Preset, fits: &dyn Fn(&&StarterRule) -> bool| {
            let rule = preset.starter.iter().find(fits)?;
            let best = rule.better.iter().find(applies).unwrap_or(rule);
            Some(Starter {
                proof: best.proof.replace(FOUND, &first_match(best, source).unwrap_or_default()),
                scope: existing(&rule.scope),
                protect: existing(&rule.protect),
                junit: rule.junit.clone(),
                exit_status_only: rule.exit_status_only,
                toolchain: preset.name,
            })
        };
        let found = presets().find_map(|preset| starter_of(preset, &applies));
        found.or_else(|| presets().find_map(|preset| starter_of(preset, &has_a_faint_sign)))
    }
}

/// The name of the first path by which `rule` applies. One that is to stand in the proof must be a plain word.
fn first_match(rule: &StarterRule, source: &Path) -> Option<String> {
    let holds = |file: &Path, wanted: &String| {
        disk::text(file).is_some_and(|text| format!("\n{text}").contains(wanted))
    };
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let files = rule.when.iter().flat_map(|pattern| find(source, pattern));
    files
        .filter(|file| rule.holding.as_ref().is_none_or(|wanted| holds(file, wanted)))
        .filter_map(|file| Some(file.file_name()?.to_str()?.to_owned()))
        .find(|name| !rule.proof.contains(FOUND) || is_plain(name))
}
