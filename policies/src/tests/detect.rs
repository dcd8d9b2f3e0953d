use std::path::Path;

use super::Machine;
use crate::Tools;

impl Machine {
    fn tools(&self) -> Tools {
        Tools::detect(&self.root.join("project"), &self.host)
    }

    /// The grants that lie in this machine, sorted.
    fn readable(&self) -> Vec<String> {
        let shown = |path: &Path| Some(path.strip_prefix(&self.root).ok()?.display().to_string());
        let mut paths: Vec<_> = self.tools().read.iter().filter_map(|read| shown(&read.path)).collect();
        paths.sort();
        paths
    }
}

#[test]
fn the_system_grants_leave_out_secrets_and_the_source() {
    let host = Machine::new().host;
    let covers =
        |tools: &Tools, path: &str| tools.read.iter().any(|read| Path::new(path).starts_with(&read.path));
    let tools = Tools::detect(Path::new("/usr/share"), &host);
    for path in ["/usr/bin/env", "/bin/sh", "/etc/passwd"] {
        assert!(covers(&tools, path), "{path}");
    }
    for path in ["/usr/share", "/etc/shadow", "/etc/ssl/private", "/etc/pip.conf", "/etc/npmrc"] {
        assert!(!covers(&tools, path), "{path}");
    }
    assert!(tools.read.iter().all(|read| read.path.exists()));
}

#[test]
fn rust_is_found_from_path_and_its_credentials_are_not_granted() {
    let mut machine = Machine::new();
    machine.install(&[
        "me/.cargo/bin/cargo",
        "me/.cargo/registry/x",
        "me/.cargo/credentials.toml",
        "me/.rustup/toolchains/x",
    ]);
    machine.set("PATH", &["me/.cargo/bin"]);
    let tools = machine.tools();
    assert_eq!((tools.names, tools.carry), (vec!["rust".to_owned()], vec![]));
    assert_eq!(tools.env["CARGO_HOME"], machine.at("me/.cargo"));
    assert_eq!(tools.env["RUSTUP_HOME"], machine.at("me/.rustup"));
    assert_eq!(tools.offline_env["CARGO_NET_OFFLINE"], "true");
    assert_eq!(machine.readable(), ["me/.cargo/bin", "me/.cargo/registry", "me/.rustup/toolchains"]);
    for (config, granted) in [
        ("[registry]\nglobal-credential-providers = ['cargo:token']", true),
        ("index = 'ssh://git@example.com/index'", true),
        ("[registry]\ntoken = 'made-up'", false),
        ("registries = { a = { \"token\"='made-up' } }", false),
        ("index = 'sparse+https://me:made-up@example.com/'", false),
        ("[http]\nextraHeader = Authorization: made-up", false),
    ] {
        machine.write("me/.cargo/config.toml", config);
        assert_eq!(machine.readable().contains(&"me/.cargo/config.toml".to_owned()), granted, "{config}");
    }
}

#[test]
fn version_managers_are_granted_in_part() {
    let mut machine = Machine::new();
    machine.install(&[
        "home/.pyenv/shims/python3",
        "home/.pyenv/versions/3/x",
        "home/.local/share/pipx/venvs/a/x",
    ]);
    machine.install(&[
        "nvm/v22/bin/node",
        "nvm/v22/lib/node_modules/x",
        "nvm/v22/etc/npmrc",
        "home/.local/share/other",
    ]);
    machine.install(&["sdk/bin/go", "sdk/src/runtime/x", "home/go/pkg/mod/x"]);
    machine.link("home/.local/bin/go", "sdk/bin/go");
    machine.set("PATH", &["home/.pyenv/shims", "nvm/v22/bin", "home/.local/bin"]);
    let expected = "home/.local/bin home/.local/share/pipx/venvs home/.pyenv/shims home/.pyenv/versions \
                    home/go/pkg/mod nvm/v22/bin nvm/v22/lib/node_modules sdk";
    assert_eq!(machine.readable().join(" "), expected);
    assert_eq!(machine.host.which("node"), Some(machine.at("nvm/v22/bin/node")));
}

#[test]
fn neither_the_home_folder_nor_the_project_is_granted() {
    let mut machine = Machine::new();
    machine.install(&[
        "home/bin/python3",
        "home/lib/x",
        "home/src/runtime/x",
        "home/scripts/x",
        "project/go.mod",
    ]);
    machine.install(&["project/.venv/bin/node", "private/bin/x"]);
    machine.link("project/bin", "private/bin");
    machine.link("alias", "project");
    machine.link("other/bin", "home");
    machine.link("loop/bin", "loop/bin");
    machine.set("GOROOT", &["home"]);
    let path = [
        "home",
        "home/bin",
        "home/scripts",
        "project/.venv/bin",
        "project/bin",
        "alias/bin",
        "other/bin",
        "loop/bin",
    ];
    machine.set("PATH", &path);
    assert_eq!(machine.readable(), ["home/bin"]);
}

#[test]
fn only_what_the_project_shows_is_carried() {
    let machine = Machine::new();
    let carried =
        || Vec::from_iter(machine.tools().carry.into_iter().map(|carry| (carry.path, carry.rebuild)));
    machine.install(&["project/target/x", "project/venv/notes"]);
    assert_eq!(carried(), []);
    machine.install(&["project/Cargo.toml", "project/package.json"]);
    machine.fifo("project/.venv/pyvenv.cfg");
    assert_eq!(
        carried(),
        [("target".into(), true), ("**/node_modules".into(), false), (".venv".into(), false)]
    );
}

#[test]
fn an_unknown_base_interpreter_needs_approval() {
    let machine = Machine::new();
    machine.install(&["home/.pyenv/versions/3/bin/python", "odd/bin/python", "odd/lib/x"]);
    let made_by = |home: &str| {
        machine.write("project/.venv/pyvenv.cfg", format!("home = {}\n", machine.at(home).display()))
    };
    made_by("home/.pyenv/versions/3/bin");
    assert!(machine.tools().outside.is_empty());
    made_by("home/.pyenv/versions/../../../odd/bin");
    assert_eq!(machine.tools().outside, [machine.at("odd/bin"), machine.at("odd/lib")]);
    assert_eq!(machine.readable(), ["home/.pyenv/versions"]);
}

#[test]
fn a_starter_names_only_what_exists() {
    for (files, proof, scope, protect) in [
        (&["Cargo.toml", "Makefile", "src/lib.rs", "tests/a.rs"][..], "cargo test", "src", "tests"),
        (&["calc.py", "test_calc.py"], "python3 -m unittest", "", "test_*.py"),
        (&["pyproject.toml", ".venv/bin/pytest", "src/a.py"], ".venv/bin/python -m pytest", "src", ""),
        (&["go.mod", "a_test.go"], "go test ./...", "", "*_test.go"),
        (&["Makefile", "tests/a.c"], "make check", "", "tests"),
        (&["Makefile", "tools/test_layout.py"], "make check", "", ""),
        (&["pom.xml", "mvnw", "tools/test_layout.py"], "./mvnw --batch-mode --offline test", "", ""),
        (
            &["setup.py", ".tox/py31;id/x", ".tox/py27/x", ".tox/py39/x"],
            "tox -e py39 -x testenv.package=wheel",
            "",
            "",
        ),
    ] {
        let machine = Machine::new();
        assert_eq!(Tools::starter(&machine.at("project")), None);
        files.iter().for_each(|file| machine.write(&format!("project/{file}"), "check:\n"));
        let starter = Tools::starter(&machine.at("project")).unwrap();
        assert_eq!(
            [starter.proof, starter.scope.join(" "), starter.protect.join(" ")],
            [proof, scope, protect]
        );
    }
}

#[test]
fn mavens_settings_are_shown_only_without_a_secret() {
    for (settings, is_shown) in [
        ("<mirror><url>https://mirror.test/maven</url></mirror>", true),
        ("<server><password>private</password></server>", false),
        ("<!-- <password>private</password> -->", false),
        ("<properties><deploy.token>private</deploy.token></properties>", false),
        ("<mirror><url>https://name:private@mirror.test</url></mirror>", false),
    ] {
        let machine = Machine::new();
        machine.install(&["project/pom.xml", "home/.m2/repository/x"]);
        machine.write("home/.m2/settings.xml", settings);
        assert_eq!(machine.readable().contains(&"home/.m2/settings.xml".to_owned()), is_shown, "{settings}");
    }
}
