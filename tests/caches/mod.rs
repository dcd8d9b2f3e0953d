//! A cache saves time, and changes no verdict.

mod carried;
mod dates;
mod setup;
mod upkeep;

use serde_json::Value;

use crate::support::{Fixture, in_each_tier};

/// Runs `test` in each tier, on a project that ignores `deps`, where copies can be kept.
fn with_kept_copies(test: impl Fn(Fixture)) {
    in_each_tier(|mut f, _| {
        f.set_env("TERRARIUM_WORKSPACE", "auto");
        f.write(".gitignore", "deps\nnode_modules\n");
        f.write("deps.lock", "one\n");
        f.write("src/code.txt", "code\n");
        if crate::workspaces::can_reuse(&f) {
            test(f);
        }
    });
}

/// The run that filled the cache which took the place of the setup before `step`, if one did.
fn setup_from<'a>(result: &'a Value, step: &str) -> Option<&'a Value> {
    let caches = result[step]["caches"].as_array()?;
    caches.iter().find(|cache| cache["kind"] == "setup").map(|cache| &cache["filledBy"])
}
