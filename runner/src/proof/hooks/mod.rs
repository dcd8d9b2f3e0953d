//! The hooks that make a test runner write a [report](super::report), however the proof starts it.
//!
//! They get in through variables that each toolchain reads. Python and Node load the scripts in
//! `runner/hooks`. cargo and go start each test program through terrarium's own binary, under the
//! names in [`run_if_asked`].

mod doctest;
mod go;
mod libtest;
mod plant;
mod program;
mod selection;
mod start;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::Path,
};

pub(crate) use libtest::has_own_cargo_runner;
pub(crate) use plant::Planting;
pub(crate) use selection::Selection;

/// The folder for reports. A runner takes it out of its environment, so that the runners which its tests
/// start record nothing.
const REPORTS: &str = "TERRARIUM_TEST_REPORTS";
/// The root of the tree, from which the paths in a report begin.
const ROOT: &str = "TERRARIUM_TEST_ROOT";
/// The program that a runner calls as it begins, which plants the canary if there is one.
const PLANT: &str = "TERRARIUM_TEST_PLANT";
/// If this is set, a runner goes on after a failure.
const THOROUGH: &str = "TERRARIUM_TEST_THOROUGH";

const LIBTEST_PROGRAM: &str = "terrarium-libtest";
const DOCTEST_PROGRAM: &str = "terrarium-rustdoc";
const GO_PROGRAM: &str = "terrarium-go-test";
const PLANT_PROGRAM: &str = "terrarium-plant";
const START_PROGRAM: &str = "terrarium-start";

const SCRIPTS: &[(&str, &str)] = &[
    ("report-file.cjs", include_str!("../../../hooks/report-file.cjs")),
    ("report-jest.cjs", include_str!("../../../hooks/report-jest.cjs")),
    ("report-mocha.cjs", include_str!("../../../hooks/report-mocha.cjs")),
    ("report-node.cjs", include_str!("../../../hooks/report-node.cjs")),
    ("report-vitest.cjs", include_str!("../../../hooks/report-vitest.cjs")),
    ("report.cjs", include_str!("../../../hooks/report.cjs")),
    ("sitecustomize.py", include_str!("../../../hooks/sitecustomize.py")),
    ("terrarium_report.py", include_str!("../../../hooks/terrarium_report.py")),
];
/// The folder of the stand-ins for these programs, which are described in `start.rs`.
const STAND_IN_FOLDER: &str = "bin";
const STAND_INS: [&str; 6] = ["cargo", "go", "node", "pytest", "python", "python3"];
const STAND_IN: &str = "#!/bin/sh\nexec \"${0%/*}/../terrarium-start\" \"${0##*/}\" \"$@\"\n";
/// bash reads this before the proof. With it, the project's venv has the hook whatever `PYTHONPATH` is.
const PRELUDE: &str = r#"unset BASH_ENV
for terrarium_site in {.venv,venv}/lib/python*/site-packages; do
  if [[ -d $terrarium_site && -w $terrarium_site ]]; then
    printf '%s\nimport terrarium_report\n' "${BASH_SOURCE%/*}" >"$terrarium_site/terrarium_report.pth"
  fi
done
unset terrarium_site
"#;

/// Becomes one of the hooks, and never returns, if this process was started under the name of one.
pub(crate) fn run_if_asked() {
    let mut arguments = std::env::args_os();
    let path = arguments.next().unwrap_or_default();
    let path = Path::new(&path);
    let main = match path.file_name().and_then(OsStr::to_str) {
        Some(LIBTEST_PROGRAM) => libtest::main,
        Some(DOCTEST_PROGRAM) => doctest::main,
        Some(GO_PROGRAM) => go::main,
        Some(PLANT_PROGRAM) => plant::main,
        Some(START_PROGRAM) => start::main,
        _ => return,
    };
    program::exit_with(main(path, arguments.collect()))
}

/// The hooks of one proof. Its paths are as the sandbox sees them.
pub(crate) struct Hooks<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) reports: &'a Path,
    pub(crate) workspace: &'a Path,
    /// terrarium's binary, unless it has been deleted since it started.
    pub(crate) binary: Option<&'a Path>,
    /// Whether the verdict rests on the ledger. Only then is anything changed that the proof could notice.
    pub(crate) is_thorough: bool,
    /// Whether the proof is shell text, and not a program with its arguments.
    pub(crate) is_shell: bool,
    /// Whether cargo may start its test programs through the hook.
    pub(crate) wraps_cargo: bool,
    /// Whether node may read the hook, which it may not under its own permission model.
    pub(crate) loads_into_node: bool,
    pub(crate) canaries: &'a Canaries,
}

/// What is to be planted in a proof, and the only tests that it need run.
#[derive(Default)]
pub(crate) struct Canaries {
    pub(crate) plantings: Vec<Planting>,
    pub(crate) selection: Option<Selection>,
}

impl Hooks<'_> {
    /// Writes the hooks into `place`, which is the host's path of their folder, and sets their variables.
    ///
    /// `is_installed` says whether the proof can find a program by its name.
    pub(crate) fn install(
        &self,
        place: &Path,
        env: &mut BTreeMap<OsString, OsString>,
        is_installed: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        for (name, text) in SCRIPTS {
            fs::write(place.join(name), text)?;
        }
        env.insert(REPORTS.into(), self.reports.into());
        env.insert(ROOT.into(), self.workspace.into());
        for name in ["PYTHONPATH"].into_iter().chain(self.loads_into_node.then_some("NODE_OPTIONS")) {
            let value = with_hook(name, env.get(OsStr::new(name)).map(OsString::as_os_str), self.folder);
            env.insert(name.into(), value);
        }
        let Some(binary) = self.binary else { return Ok(()) };
        for name in [LIBTEST_PROGRAM, DOCTEST_PROGRAM, GO_PROGRAM, PLANT_PROGRAM, START_PROGRAM] {
            symlink(binary, place.join(name))?;
        }
        let flags =
            with_hook("GOFLAGS", env.get(OsStr::new("GOFLAGS")).map(OsString::as_os_str), self.folder);
        env.insert("GOFLAGS".into(), flags);
        if self.wraps_cargo {
            for name in libtest::runner_variables() {
                env.entry(name.into()).or_insert_with(|| one_word(self.folder, LIBTEST_PROGRAM));
            }
            env.entry("RUSTDOC".into()).or_insert_with(|| self.folder.join(DOCTEST_PROGRAM).into());
        }
        if has_space(self.folder) {
            put_first_on_path(env, self.folder);
        }
        if self.is_thorough { self.install_thorough(place, env, is_installed) } else { Ok(()) }
    }

    fn install_thorough(
        &self,
        place: &Path,
        env: &mut BTreeMap<OsString, OsString>,
        is_installed: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        env.insert(THOROUGH.into(), "1".into());
        // Every run has the planting program, so that its variable does not give the canary's run away.
        env.insert(PLANT.into(), self.folder.join(PLANT_PROGRAM).into());
        fs::write(place.join(plant::PLAN), serde_json::to_vec(&self.canaries.plantings)?)?;
        fs::write(place.join(selection::FILE), serde_json::to_vec(&self.canaries.selection)?)?;

        let stand_ins = place.join(STAND_IN_FOLDER);
        fs::create_dir(&stand_ins)?;
        for name in STAND_INS.into_iter().filter(|name| is_installed(name)) {
            let mut file =
                File::options().write(true).create_new(true).mode(0o755).open(stand_ins.join(name))?;
            file.write_all(STAND_IN.as_bytes())?;
        }
        put_first_on_path(env, &self.folder.join(STAND_IN_FOLDER));
        if self.is_shell {
            fs::write(place.join("prelude.sh"), PRELUDE)?;
            env.entry("BASH_ENV".into()).or_insert_with(|| self.folder.join("prelude.sh").into());
        }
        Ok(())
    }
}

/// The `value` of a toolchain's variable, with the hook in `folder` added if it is not there yet.
fn with_hook(variable: &str, value: Option<&OsStr>, folder: &Path) -> OsString {
    let (mut hook, separator) = match variable {
        "PYTHONPATH" => (OsString::from(folder), ":"),
        "NODE_OPTIONS" => {
            let script =
                folder.join("report.cjs").to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
            (format!("--require \"{script}\"").into(), " ")
        }
        _ => ([OsStr::new("-exec="), &one_word(folder, GO_PROGRAM)].into_iter().collect(), " "),
    };
    let Some(value) = value.filter(|value| !value.is_empty()) else { return hook };
    if memchr::memmem::find(value.as_encoded_bytes(), hook.as_encoded_bytes()).is_some() {
        return value.to_owned();
    }
    // Of two `-exec` flags the later counts, so the user's own stays in force.
    hook.push(separator);
    hook.push(value);
    hook
}

/// How to name a hook where spaces would split it. If its path has one, its folder is on `PATH`.
fn one_word(folder: &Path, program: &str) -> OsString {
    if has_space(folder) { program.into() } else { folder.join(program).into() }
}

fn has_space(path: &Path) -> bool {
    path.to_string_lossy().contains(char::is_whitespace)
}

fn put_first_on_path(env: &mut BTreeMap<OsString, OsString>, folder: &Path) {
    let path = env.entry("PATH".into()).or_default();
    *path = [folder.as_os_str(), OsStr::new(":"), path].into_iter().collect();
}
