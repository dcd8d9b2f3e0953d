//! The format of the files in `toolchains/`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// What one toolchain needs.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Preset {
    pub(super) name: String,
    /// It applies if one of these is on `PATH`,
    pub(super) programs: Vec<String>,
    /// or one of these is in the project. With no programs it always applies.
    pub(super) markers: Vec<String>,
    /// Variables to copy from the host.
    pub(super) pass: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// Variables in whose values `{NAME}` stands for another variable of the sandbox, such as `HOME`. With the proxy in
    /// use there are also `PROXY_HOST`, `PROXY_PORT` and `PROXY_BYPASS`. A word that names one which is not set is left out.
    pub(super) templates: BTreeMap<String, String>,
    pub(super) offline_env: BTreeMap<String, String>,
    /// Variables that name a read-only download cache, each with the program that fills it. If a
    /// setup with a network names that program, the variable names a private, empty folder instead.
    pub(super) fetch_into: BTreeMap<String, String>,
    /// Files to write in the private home folder, by name.
    pub(super) home_files: BTreeMap<String, String>,
    pub(super) install: Vec<Install>,
    pub(super) carry: Vec<CarryRule>,
    pub(super) starter: Vec<StarterRule>,
}

/// A folder that something is installed in.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Install {
    /// Where to look. A place starts with `/`, `~`, `$VARIABLE` or `@program`. The last is the
    /// parent of the folder that holds that program of `PATH`, before and after following links.
    pub(super) at: Vec<String>,
    /// A place counts only if it holds one of these.
    pub(super) sign: Vec<String>,
    /// What to grant in it, or with none the whole. A name directly in it may hold `*`.
    pub(super) read: Vec<String>,
    /// Files to grant unless they seem to hold a credential.
    pub(super) read_unless_secret: Vec<String>,
    /// For a setting that one of those may have and that no sandbox can obey, the templates that override it.
    pub(super) overrides: BTreeMap<String, BTreeMap<String, String>>,
    /// A variable to set to the place. Only the first place that counts is then used.
    pub(super) export: Option<String>,
    /// Files of the real home folder that the private one needs, unless they seem to hold a credential.
    pub(super) link: Vec<String>,
    /// Whether the private home folder gets a link to the place, which lies in the real one.
    pub(super) link_in_home: bool,
    /// Patterns for parts of it that get a link each instead, so that a program can write beside them.
    pub(super) link_parts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct CarryRule {
    pub(super) path: String,
    /// It applies if one of these is in the project.
    pub(super) when: Vec<String>,
    pub(super) rewrite: Vec<String>,
    pub(super) rebuild: bool,
    /// Templates that make the toolchain find it.
    pub(super) templates: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct StarterRule {
    /// It applies if one of these patterns matches a path of the project,
    pub(super) when: Vec<String>,
    /// or, where no rule of any toolchain applies otherwise, one of these,
    pub(super) or_else_when: Vec<String>,
    /// and that file holds this text.
    pub(super) holding: Option<String>,
    /// `{found}` stands for the name of the path that `when` matched.
    pub(super) proof: String,
    /// The first of these that applies gives the proof instead.
    pub(super) better: Vec<StarterRule>,
    pub(super) scope: Vec<String>,
    pub(super) protect: Vec<String>,
    /// Where the proof writes JUnit XML.
    pub(super) junit: Vec<String>,
    /// Whether the proof gives no result for each test, however the project is set up.
    pub(super) exit_status_only: bool,
}

/// What steers one program that a proof may call.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Runner {
    /// It applies to these programs,
    pub(super) commands: Vec<String>,
    /// if this is among their arguments.
    pub(super) word: Option<String>,
    /// Whether an argument may be another program to run.
    pub(super) wrapper: bool,
    /// Programs whose lists apply too.
    pub(super) also: Vec<String>,
    /// `GLOB` or `GLOB#key`, from the folder that the program runs in.
    pub(super) steering: Vec<String>,
    /// The Python modules that it loads, which a file of the project could shadow.
    pub(super) imports: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Runners {
    runner: Vec<Runner>,
}

const PRESETS: [&str; 11] = [
    include_str!("../../toolchains/system.toml"),
    include_str!("../../toolchains/rust.toml"),
    include_str!("../../toolchains/go.toml"),
    include_str!("../../toolchains/node.toml"),
    include_str!("../../toolchains/python.toml"),
    include_str!("../../toolchains/java.toml"),
    include_str!("../../toolchains/ruby.toml"),
    include_str!("../../toolchains/c.toml"),
    include_str!("../../toolchains/just.toml"),
    include_str!("../../toolchains/git.toml"),
    include_str!("../../toolchains/path.toml"),
];

const RUNNERS: [&str; 7] = [
    include_str!("../../toolchains/steering/rust.toml"),
    include_str!("../../toolchains/steering/go.toml"),
    include_str!("../../toolchains/steering/node.toml"),
    include_str!("../../toolchains/steering/python.toml"),
    include_str!("../../toolchains/steering/java.toml"),
    include_str!("../../toolchains/steering/ruby.toml"),
    include_str!("../../toolchains/steering/c.toml"),
];

pub(super) fn presets() -> impl Iterator<Item = Preset> {
    PRESETS.into_iter().map(embedded)
}

pub(super) fn runners() -> Vec<Runner> {
    RUNNERS.into_iter().flat_map(|text| embedded::<Runners>(text).runner).collect()
}

fn embedded<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("every test of this module parses the embedded presets")
}
