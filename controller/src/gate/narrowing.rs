//! Whether a child's terms, or those of a second lock, lie within what is locked.

use terrarium_policies::{Policy, steering_entry};
use terrarium_receipt::{
    Lock,
    record::{TaskRecord, Tier},
};
use terrarium_runner::{
    Error, ProofTerms, Result, job::Job, rules::Patterns, run::Runner, sandbox::TierChoice,
};

use crate::driver::{Loop, Terms};

fn wider(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what}, and a locked gate can only be narrowed")).hint(
        "keep within what `terrarium gate status` shows; for more, the user must run `terrarium gate off`",
    )
}

/// The locked policy, and the file that holds it.
pub(super) fn policy(runner: &Runner, lock: &Lock, terms: &Terms) -> Result<(String, Policy)> {
    let folder = runner.store.loop_folder(&lock.loop_id);
    let file = terms.contract.policy_file(&folder)?.to_string_lossy().into_owned();
    Ok((file.clone(), Policy::load(&file, &folder, &runner.host)?))
}

pub(super) fn grants(runner: &Runner, locked: &Policy, job: &Job) -> Result<()> {
    match &locked.looser(&job.policy_record(), &job.sandbox_record(job.sandbox), &runner.host)[..] {
        [] => Ok(()),
        lines => Err(wider(format!("the policy is wider than the locked one ({})", lines.join("; ")))),
    }
}

pub(super) fn tier(locked: TierChoice, asked: TierChoice) -> Result<TierChoice> {
    match asked {
        TierChoice::Auto => Ok(locked),
        TierChoice::Only(Tier::Portable) if asked != locked => Err(wider("the portable tier is weaker")),
        _ => Ok(asked),
    }
}

pub(super) fn scope(locked: &TaskRecord, new: &TaskRecord) -> Result<()> {
    let Some(scope) = &new.scope else {
        return locked.scope.as_ref().map_or(Ok(()), |_| Err(wider("with no `scope` everything may change")));
    };
    let files = locked.steering.iter().map(|entry| steering_entry::split(entry).0);
    let steering = Patterns::new(&files.map(str::to_owned).collect::<Vec<_>>())?;
    for pattern in scope.iter().filter(|pattern| !locked.scope.iter().flatten().any(|old| old == *pattern)) {
        if locked.scope.as_ref().map(|outer| is_within(pattern, outer)).transpose()? == Some(false) {
            return Err(wider(format!("`{pattern}` is not within the locked scope")));
        }
        if steering.covers(pattern.as_bytes()) {
            return Err(wider(format!("naming `{pattern}` in `scope` would free what steers the proof")));
        }
    }
    Ok(())
}

/// Refuses a second lock that holds the work to less than the first.
pub(super) fn relock(runner: &Runner, old: &Loop<'_>, job: &Job, asked: TierChoice) -> Result<()> {
    let (locked, new) = (&old.lock.task, &job.record);
    let policy = policy(runner, &old.lock, &old.terms)?.1;
    let faults = [
        (new.proof != locked.proof, "this is another proof"),
        (new.setup != locked.setup, "this is another `setup` for the proof"),
        (locked.must_fail_first && !new.must_fail_first, "this drops `must_fail_first`"),
        (new.expect < locked.expect, "this expects less of the tests"),
        (new.tests != locked.tests || new.junit != locked.junit, "this finds the tests in another way"),
        (new.exempt.iter().any(|test| !locked.exempt.contains(test)), "this exempts more tests"),
        (closing_repeats(new) < closing_repeats(locked), "this repeats the proof less"),
        (new.outputs != locked.outputs, "these are other `outputs`"),
        (
            job.setting.carried_paths().iter().any(|path| !old.terms.contract.carry.contains(path)),
            "this carries more",
        ),
        (
            policy.require.iter().any(|one| !job.setting.policy.require.contains(one)),
            "the policy requires less",
        ),
        (
            old.terms.tier == TierChoice::Only(Tier::Namespaces) && asked != old.terms.tier,
            "this drops the tier",
        ),
    ];
    if let Some((_, what)) = faults.iter().find(|(is_fault, _)| *is_fault) {
        return Err(wider(what));
    }
    for pattern in &locked.protect {
        if !is_within(pattern, &new.protect)? {
            return Err(wider(format!("`{pattern}` would no longer be protected")));
        }
    }
    tier(old.terms.tier, asked)?;
    scope(locked, new).and_then(|()| grants(runner, &policy, job))
}

/// How many times a lock with these terms has its proof pass.
fn closing_repeats(record: &TaskRecord) -> u32 {
    let mut terms = ProofTerms::of(record);
    terms.close_a_loop();
    terms.recorded_in(TaskRecord::default()).repeat.unwrap_or(1)
}

/// Whether `outer` covers all that `pattern` does. Where two globs cannot be compared, it does not.
fn is_within(pattern: &str, outer: &[String]) -> Result<bool> {
    if outer.iter().any(|other| other == pattern || other == "**") {
        return Ok(true);
    }
    let names: Vec<_> = pattern.split('/').collect();
    let plain: Vec<_> =
        names.iter().copied().take_while(|name| !name.contains(['*', '?', '[', '{', '\\'])).collect();
    // What a glob matches lies below its plain folders, all of which `folder/**` covers.
    let folders =
        outer.iter().filter(|_| plain.len() < names.len()).filter_map(|other| other.strip_suffix("/**"));
    let outer: Vec<_> = outer.iter().cloned().chain(folders.map(str::to_owned)).collect();
    Ok(!plain.is_empty() && Patterns::new(&outer)?.covers(plain.join("/").as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::is_within;

    #[test]
    fn a_pattern_is_within_only_what_covers_all_of_it() {
        let cases = [
            ("src/a.rs", "src", true),
            ("src/**/*.rs", "src", true),
            ("src/*.rs", "src/**", true),
            ("src/a.rs", "src/*.rs", true),
            ("*.rs", "**", true),
            ("src", "src/a.rs", false),
            ("src2", "src", false),
            ("src*", "src", false),
            ("src/*", "src/?", false),
            ("src/**", "src/*.rs", false),
            ("{src,tests}/a", "src", false),
            ("**", "src", false),
        ];
        for (pattern, outer, expected) in cases {
            assert_eq!(is_within(pattern, &[outer.to_owned()]).unwrap(), expected, "{pattern} in {outer}");
        }
    }
}
