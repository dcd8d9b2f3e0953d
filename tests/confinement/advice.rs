//! What terrarium says about a denial, before a run and after one.

use serde_json::Value;

use crate::support::{Fixture, in_each_tier, text};

fn hints(f: &Fixture, script: &str) -> String {
    let result = f.run_shell("", script).ended("failed", "child-failed");
    result["hints"].as_array().into_iter().flatten().map(text).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_proposed_policy_makes_the_run_pass() {
    in_each_tier(|mut f, _| {
        f.write("../outside/my data", "x");
        f.write_executable("../outside/tool", "#!/bin/sh\n");
        f.sh("mkdir ../outside/out; ln -s ../outside/tool ../bin/tool");
        f.set_env("PATH", format!("{}:/usr/bin:/bin", f.absolute("../bin")));
        let outside = f.absolute("../outside");
        for script in
            [format!("cat '{outside}/my data'"), format!("touch {outside}/out/new"), "tool; :".into()]
        {
            let hints = hints(&f, &script);
            let (_, snippet) = hints.split_once("`--policy FILE`:").expect(&script);
            f.write("../pasted.toml", snippet);
            f.run_shell("--policy ../pasted.toml", &script).passed();
        }
    });
}

#[test]
fn no_grant_is_proposed_for_the_store_the_home_or_credentials() {
    in_each_tier(|f, _| {
        f.write("../home/.ssh/config", "x");
        f.write("../home/.config/tool/login", "x");
        f.sh("ln -s ../home/.ssh ../outside/innocent");
        let places = "store store/objects home home/.ssh/config home/.config home/.config/tool/login outside/innocent .";
        for place in places.split(' ').map(|place| f.absolute(&format!("../{place}"))) {
            let hints = hints(&f, &format!("echo 'cat: {place}: Permission denied'; false"));
            assert!(!hints.contains("[files]"), "{hints}");
        }
    });
}

#[test]
fn an_ordinary_failure_gets_no_hint() {
    in_each_tier(|f, _| {
        let outside = f.absolute("../outside");
        let assertion = format!("echo 'test_socket failed: expected {outside}'; false");
        let absent = format!("cat {outside}/absent");
        f.write(".gitignore", "build/\n*.log\n");
        f.sh("mkdir build empty; touch build/old parser.log");
        let import =
            "for name in build parser; do echo \"cannot import name '$name' from 'app'\"; done; false";
        for script in [
            &*assertion,
            &absent,
            import,
            "cat build/result",
            "cat empty/feature",
            "no-such-program",
            "rm state.txt; cat state.txt",
            "./state.txt",
        ] {
            assert_eq!(hints(&f, script), "", "{script}");
        }
    });
}

#[test]
fn what_the_sandbox_lacks_is_named() {
    in_each_tier(|f, tier| {
        f.write(".gitignore", "data/\n.env\n_version.py\n");
        f.sh("mkdir logs");
        ["data/rows", ".env", "pkg/__init__.py", "pkg/_version.py", "../home/notes"]
            .iter()
            .for_each(|file| f.write(file, "x"));
        let mut cases = vec![
            ("cat data/rows".to_owned(), "\"data\"]"),
            ("cat $PWD/data/rows".into(), "\"data\"]"),
            ("cat .env".into(), "no `carry`"),
            ("cat ~/notes".into(), "private HOME"),
            (
                "echo 'curl: (6) Could not resolve host: example.com'; false".into(),
                "allow = [\"example.com\"]",
            ),
            ("echo 'connect: Network is unreachable'; false".into(), "host = true"),
            ("echo \"No module named 'pkg._version'\"; false".into(), "\"pkg/_version.py\"]"),
            ("touch logs/today".into(), "touch logs/.gitkeep"),
        ];
        if tier == "portable" {
            let python = "echo '  sl = _multiprocessing.SemLock('; echo 'PermissionError: [Errno 13] Permission denied'";
            cases.push((format!("{python}; false"), "/dev/shm"));
            cases.push(("mktemp /tmp/terrarium.XXXXXX".into(), "$TMPDIR"));
            cases.push((format!("cat {}", f.absolute("state.txt")), "relative path"));
        }
        for (script, expected) in cases {
            let hints = hints(&f, &script);
            assert!(hints.contains(expected), "{script}: {hints}");
        }
    });
}

#[test]
fn why_agrees_with_the_sandbox() {
    in_each_tier(|f, _| {
        f.write(".gitignore", "data/\nnode_modules/\n");
        f.write("package.json", "{}");
        let beside = ["../outside/r", "../outside/w", "../outside/closed", "../home/notes", "../store/note"];
        f.cli("key show").code(0);
        let inside = ["state.txt", "data/rows", "node_modules/m"];
        beside.iter().chain(&inside).for_each(|file| f.write(file, "x"));
        let [r, w, ..] = beside.map(|path| f.absolute(path));
        let policy = f.policy(&format!("[files]\nread = [{r:?}]\nwrite = [{w:?}]"));
        let paths = beside.map(|path| f.absolute(path));
        for path in paths.iter().map(String::as_str).chain(inside).chain(["/dev/null"]) {
            let why = f.cli(&format!("policy why {path} --json {policy}")).code(0).json();
            let can = |script: String| Value::from(f.run_shell(&policy, &script).status.success());
            assert_eq!(why["readable"], can(format!("cat {path}")), "{why}");
            assert_eq!(why["writable"], can(format!("test -e {path}; echo >> {path}")), "{why}");
        }
    });
}

#[test]
fn why_names_the_rule_or_the_line_to_add() {
    let f = Fixture::new();
    let outside = f.absolute("../outside");
    f.write("p.toml", format!("extends = 'default'\n[proof.files]\nread = [{outside:?}]\n"));
    f.task("run: exit 0\npolicy: p.toml");
    f.cli("policy why ../outside --task task.md").code(0).says(&format!("read = [{outside:?}]"));
    f.cli("policy why ../outside --task task.md --phase proof").says("p.toml opens").says("policy allow");
    f.cli("policy why /usr/bin/env").says("system opens").never_says("[files]");
    f.cli("policy why ../home").says("private HOME").never_says("[files]");
    f.cli("policy why ../store").says("signing key").never_says("[files]");
}

#[test]
fn allowing_a_contract_covers_its_steps_and_a_bad_step_approves_nothing() {
    let f = Fixture::new();
    f.write(
        "plan/loop.md",
        "---\nproof: exit 0\ncarry: first\nsteps:\n  - {name: a, task: a.md}\n---\n# Plan\n",
    );
    f.cli("policy allow plan/loop.md --json").refused(2).says("a.md");
    f.write("plan/a.md", "---\nrun: exit 0\ncarry: second\n---\n");
    f.cli("run plan/a.md --json").refused(2);
    let approved = f.cli("policy allow plan/loop.md --json").code(0).json()["approved"].take();
    let lines: Vec<_> =
        approved.as_array().unwrap().iter().map(|it| (text(&it["line"]), it["new"] == true)).collect();
    assert_eq!(lines, [("carry first", true), ("carry second", true)]);
    f.cli("run plan/a.md --json").passed();
}

#[test]
fn allowing_a_folder_covers_a_one_off_command() {
    let f = Fixture::new();
    f.cli("policy allow .").code(0).says("nothing beyond");
    f.write(".gitignore", ".venv\n");
    f.write("pyproject.toml", "");
    f.write_executable("../outside/bin/python3", "");
    f.write(".venv/pyvenv.cfg", format!("home = {}\n", f.absolute("../outside/bin")));
    f.run_shell("", "true").refused(2).says("policy allow .");
    f.cli("policy allow .").code(0).says(&f.absolute("../outside"));
    f.run_shell("", "true").passed();
}

#[test]
fn policies_are_listed_and_shown_as_json() {
    let f = Fixture::new();
    assert_eq!(f.cli("policy list --json").code(0).json()[0]["name"], "default");
    assert_eq!(f.cli("policy show readonly --json").code(0).json()["readOnly"], true);
    f.cli("policy show absent.toml --json").refused(2);
}

#[test]
fn a_failed_download_gets_the_registry_of_the_users_own_settings() {
    let mut f = Fixture::new();
    let script =
        "echo \"npm error request to https://usual.test/a failed: cache mode is 'only-if-cached'\"; false";
    assert!(hints(&f, script).contains(r#"allow = ["usual.test"]"#));

    f.write(
        "../home/.npmrc",
        "//mirror.test/:_authToken=private\r\nregistry = https://mirror.test:8443/npm/\r\n",
    );
    let found = hints(&f, script);
    assert!(found.contains(r#"allow = ["mirror.test:8443"]"#) && !found.contains("private"), "{found}");
    f.write("../pasted.toml", found.split_once("`--policy FILE`:").unwrap().1);
    f.run_shell("--policy ../pasted.toml", "test $npm_config_registry = https://mirror.test:8443/npm/")
        .passed();

    for address in ["https://name:private@other.test/", "https://other.test/private7Xk2/me/"] {
        f.set_env("NPM_CONFIG_REGISTRY", address);
        let found = hints(&f, script);
        assert!(found.contains(r#"allow = ["other.test"]"#) && !found.contains("private"), "{found}");
    }
}

#[test]
fn a_registrys_second_host_is_taken_from_what_was_downloaded_before() {
    let f = Fixture::new();
    f.write("uv.lock", "source = { registry = \"https://index.test/simple\" }\r\nsdist = { url = \"https://files.test/a\" }\r\n");
    let found = hints(&f, "echo 'uv: not found because the network was disabled'; false");
    assert!(found.contains(r#"allow = ["index.test", "files.test"]"#), "{found}");

    f.write("Cargo.toml", "");
    f.write(
        "../home/.cargo/registry/index/crates-index.test-1949cf8c/config.json",
        r#"{"dl": "https://dl.test/a"}"#,
    );
    let found = hints(&f, "echo \"cargo: as a reminder, you're using offline mode\"; false");
    assert!(found.contains(r#"allow = ["crates-index.test", "dl.test"]"#), "{found}");
}

#[test]
fn what_stops_bundler_tox_and_chromium_is_named() {
    for (said, advice) in [
        ("Could not reach host gems.test. Check your network connection", r#"allow = ["gems.test"]"#),
        (
            "py: install_package> pip\nInstalling build dependencies\nfailure in name resolution",
            "package=wheel",
        ),
        ("No usable sandbox!", "--no-sandbox"),
    ] {
        let found = hints(&Fixture::new(), &format!("echo '{said}'; false"));
        assert!(found.contains(advice), "{found}");
    }
}

#[test]
fn a_host_that_the_proxy_refused_is_proposed() {
    let f = Fixture::new();
    let policy = f.policy("[network]\nallow = ['index.test']");
    let script = r"exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}
        printf 'CONNECT files.test:443 HTTP/1.1\r\nHost: files.test:443\r\n\r\n' >&3; head -1 <&3; false";
    f.run_shell(&policy, script).says(r#"allow = ["files.test"]"#).ended("failed", "child-failed");
}

#[test]
fn an_editable_install_in_a_venv_elsewhere_is_named_in_the_portable_tier() {
    let mut f = Fixture::new().tier("portable");
    f.write("../venv/pyvenv.cfg", "");
    f.write_executable("../venv/bin/python3", "#!/bin/sh\necho \"No module named 'pkg'\"; exit 1\n");
    f.set_env("PATH", format!("{}:/usr/bin:/bin", f.absolute("../venv/bin")));
    f.write("pyproject.toml", "");
    assert_eq!(hints(&f, "test -z \"$PYTHONPATH\" || exit 0; python3"), "");
    f.write("../venv/lib/python3.12/site-packages/pkg.pth", f.absolute("../project"));
    assert!(hints(&f, "python3").contains("editable install"));
}
