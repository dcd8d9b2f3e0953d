//! A first task for a project.

use std::path::Path;

use super::pattern::find;
use super::preset::{Preset, StarterRule, presets};
use super::{Starter, Tools};
use crate::disk;

impl Tools {
    /// A proof, a scope and what to protect, for the first toolchain that the project shows.
    /// Each path or glob matches something that exists.
    pub fn starter(source: &Path) -> Option<Starter> {
        let applies = |rule: &&StarterRule| {
            let mut files = rule.when.iter().flat_map(|pattern| find(source, pattern));
            let holds = |file: &Path, wanted: &String| {
                disk::text(file).is_some_and(|text| format!("\n{text}").contains(wanted))
            };
            files.any(|file| rule.holding.as_ref().is_none_or(|wanted| holds(&file, wanted)))
        };
        let existing = |patterns: &[String]| {
            patterns.iter().filter(|it| !find(source, it).is_empty()).cloned().collect()
        };
        let has_a_faint_sign =
            |rule: &&StarterRule| rule.or_else_when.iter().any(|pattern| !find(source, pattern).is_empty());
        let starter_of = |preset: Preset, fits: &dyn Fn(&&StarterRule) -> bool| {
            let rule = preset.starter.iter().find(fits)?;
            Some(Starter {
                proof: rule.better.iter().find(applies).unwrap_or(rule).proof.clone(),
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
