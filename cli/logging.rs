//! The diagnostic log, which `TERRARIUM_LOG` turns on.

use std::{env, io};

use terrarium_runner::{Error, Result};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const VARIABLE: &str = "TERRARIUM_LOG";

/// Sends the events that `TERRARIUM_LOG` selects to standard error. Without it, nothing is logged.
pub(crate) fn start() -> Result<()> {
    let Some(setting) = env::var_os(VARIABLE).filter(|setting| !setting.is_empty()) else {
        return Ok(());
    };
    let filter = parse(&setting.to_string_lossy()).map_err(|why| {
        Error::input(format!("{VARIABLE} is {setting:?}: {why}"))
            .hint("set it to warn, info or debug, or to a list such as terrarium_runner::run=debug,warn")
    })?;
    tracing_subscriber::registry().with(fmt::layer().with_writer(io::stderr)).with(filter).init();
    Ok(())
}

/// Reads a level, which holds for terrarium's own crates, or a list of `target=level`.
fn parse(setting: &str) -> Result<Targets, String> {
    let mut filter = Targets::new();
    for directive in setting.split(',') {
        // Other crates stay silent unless they are named, as their events can hold logins.
        let (target, level) = directive.split_once('=').unwrap_or(("terrarium", directive));
        let level: tracing::level_filters::LevelFilter =
            level.trim().parse().map_err(|_| format!("{level:?} is not a level"))?;
        filter = filter.with_target(target.trim(), level);
    }
    Ok(filter)
}
