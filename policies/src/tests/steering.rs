use globset::GlobBuilder;
use terrarium_receipt::record::Command;

use super::Machine;
use crate::{PolicyError, ProofFiles, Tools, steering_entry};

fn project(files: &[(&str, impl AsRef<[u8]>)]) -> Machine {
    let machine = Machine::new();
    files.iter().for_each(|(path, text)| machine.write(&format!("project/{path}"), text));
    machine
}

fn proof_files(files: &[(&str, impl AsRef<[u8]>)], proof: &str) -> Result<ProofFiles, PolicyError> {
    Tools::proof_files(&Command::Shell(proof.to_owned()), &project(files).at("project"))
}

/// Asserts that each path or `path#key` of `steers` is covered, and that none of `free` is.
#[track_caller]
fn check(files: &[(&str, &str)], proof: &[&str], steers: &str, free: &str) {
    let entries = proof_files(files, &proof.join("\n")).unwrap().steering;
    let split = |entry: &'_ str| {
        let (glob, key) = steering_entry::split(entry);
        (glob.to_owned(), key.map(str::to_owned))
    };
    let compile = |(glob, key): (String, _)| {
        (GlobBuilder::new(&glob).literal_separator(true).build().unwrap().compile_matcher(), key)
    };
    let globs: Vec<_> = entries.iter().map(|entry| compile(split(entry))).collect();
    let covered = |target: &str| {
        let (path, wanted) = split(target);
        let mut globs = globs.iter().filter(|(_, key)| key.is_none() || *key == wanted);
        globs.any(|(glob, _)| std::path::Path::new(&path).ancestors().any(|above| glob.is_match(above)))
    };
    for target in steers.split_whitespace() {
        assert!(covered(target), "{target} is free under {entries:#?}");
    }
    for target in free.split_whitespace() {
        assert!(!covered(target), "{target} is covered by {entries:#?}");
    }
}

#[test]
fn python_runners_cannot_be_shadowed() {
    let shadows = "unittest.py unittest/__main__.py argparse.py difflib/__init__.py re.pyc org.py \
                   signal.abi3.so gettext/__init__.abi3.so src/sitecustomize.py .python-version";
    check(
        &[],
        &["python3 -m unittest"],
        shadows,
        "calc.py pkg/__init__.py pkg/types.py __init__.py conftest.py",
    );
    let config =
        "a/conftest.py pytest.ini pluggy.py _pytest/__init__.py pyproject.toml#tool.pytest tox.ini#pytest";
    for proof in [
        "pytest -q",
        ".venv/bin/python3.12 -I -m pytest",
        "uv run pytest",
        "python -m coverage run -m pytest",
    ] {
        check(&[], &[proof], config, "pyproject.toml#project.dependencies src/a.py html/index.html");
    }
    check(
        &[("src/a.py", "")],
        &["PYTHONPATH=src timeout 9 python -munittest"],
        "src/unittest.py",
        "src/a.py",
    );
    check(&[("ci/check.py", "")], &["python3 ci/check.py"], "ci/check.py ci/json.py", "ci/helper.py");
    check(&[("app/__main__.py", "")], &["python3 -m app"], "runpy.py", "app/__main__.py");
}

#[test]
fn cargo_keeps_its_harness_and_may_gain_dependencies() {
    let steers =
        ".cargo/config rust-toolchain build.rs Cargo.toml#lib a/Cargo.toml#test Cargo.toml#package.autotests";
    check(
        &[],
        &["env A=1 cargo test"],
        steers,
        "Cargo.toml#dependencies Cargo.lock src/build.rs clippy.toml",
    );
    check(&[], &["cargo clippy"], "clippy.toml", "");
    check(&[], &["grep -q cargo notes"], "", ".cargo/config");
    check(&[], &["go test ./..."], "go.work pkg/go.mod", "go.mod go.sum pkg/a.go");
}

#[test]
fn package_scripts_are_followed_into_workspaces() {
    let files = [
        (
            "package.json",
            r#"{"workspaces":["p/*"],"scripts":{"pretest":"tsc","test":"npm run unit -ws","x":"ava"}}"#,
        ),
        (
            "p/a/package.json",
            r#"{"scripts":{"unit":"jest -c 'my.js' && node run-tests.js && node cli.js && npm t"}}"#,
        ),
        ("p/a/my.js", ""),
        ("p/a/run-tests.js", ""),
        ("p/a/cli.js", ""),
    ];
    let steers =
        "p/a/package.json#scripts .npmrc tsconfig.json p/a/jest.config.ts p/a/my.js p/a/run-tests.js";
    check(&files, &["npm test"], steers, "package.json#dependencies p/a/cli.js ava.config.js");
}

#[test]
fn make_goals_and_their_scripts_are_followed() {
    let makefile = "PY ?= python3\n-include local.cfg\nall:\n\tcargo build\n\
                    check: unit prog\n\t@./run.sh # all of them\nunit:\n\t$(PY) -m pytest\n\
                    prog: a.c\n\tcc -o prog a.c\n.PHONY: unit\n";
    let files = [("sub/Makefile", makefile), ("sub/run.sh", "# it's here\n./run.sh; sh -ec 'go test'\n")];
    let steers =
        "sub/GNUmakefile sub/Makefile.sh x.mk sub/local.cfg sub/check sub/run.sh sub/pytest.py sub/go.work";
    check(&files, &["make -C sub check"], steers, "sub/a.c sub/prog sub/unit .cargo/config");
    check(&files, &["cd sub", "make"], ".cargo/config", "conftest.py");
}

#[test]
fn files_that_refer_to_themselves_end() {
    let makefile = "A = $(A)$(A)$(A)$(A)$(A)$(A)$(A)$(A)\ninclude Makefile\nt: t\n\t$(MAKE) t $(A)\n";
    check(
        &[("Makefile", makefile), ("package.json", r#"{"scripts":{"test":"npm test"}}"#)],
        &["make", "npm test", "", "python -m", "sh"],
        "t",
        "a.c",
    );
}

#[test]
#[expect(deprecated)]
fn the_infallible_function_covers_everything_where_it_cannot_read() {
    let steering = |manifest: &str| {
        let machine = project(&[("package.json", manifest)]);
        Tools::steering(&[vec!["npm".to_owned(), "test".to_owned()]], &machine.at("project"))
    };
    let entries = steering(r#"{"scripts":{"test":"go test"}}"#);
    assert!(entries.contains(&"go.work".to_owned()) && !entries.contains(&"**".to_owned()));
    assert_eq!(steering(r#"{"workspaces":["{a/b,c}"]}"#), ["**"]);
}

#[test]
fn how_a_file_was_saved_does_not_change_what_is_protected() {
    let files = [
        ("check", "#!/bin/sh\n# René\nif true; then\n  make \\\n    test\nfi\n"),
        ("Makefile", "include rules.cfg\n# René\n"),
        ("rules.cfg", "test:\n\tnpm \\\n\ttest\n# René\n"),
        ("package.json", "{\"author\": \"René\",\n\"scripts\": {\"test\": \"./inner\"}}\n"),
        ("inner", "#!/bin/sh\n# René\npnpm -r unit\n"),
        ("pnpm-workspace.yaml", "packages:\n  - p/* # René\n"),
        ("p/a/package.json", "{\"author\": \"René\",\n\"scripts\": {\"unit\": \"python3 test.py\"}}\n"),
        ("p/a/test.py", "# René\nimport pytest\n"),
    ];
    check(&files, &["./check"], "rules.cfg inner p/a/test.py conftest.py", "a.c");
    let clean = proof_files(&files, "./check").unwrap();
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.chars().map(|c| u8::try_from(c).unwrap()).collect(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("{text}{}\n", " ".repeat(1 << 20)).into(),
    ];
    for (number, save) in savers.iter().enumerate() {
        let saved = files.map(|(path, text)| (path, save(text)));
        assert_eq!(proof_files(&saved, "./check").unwrap(), clean, "way {number}");
    }
}

#[test]
fn what_cannot_be_followed_is_an_error_that_names_the_file() {
    let utf16: Vec<u8> = "\u{feff}\nmake\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let huge = "# ".to_owned() + &"a".repeat(32 << 20);
    let deep = format!("{}a{}", "$(a ".repeat(70), ")".repeat(70));
    let chain: String = (0..70).map(|n| format!("V{n} = $(V{})\n", n + 1)).collect();
    let doubling = format!("A := {}\n{}", "a".repeat(1000), "A := $(A)$(A)\n".repeat(40));
    let goals: String = (0..70).map(|n| format!("t{n}:\n\tmake t{}\n", n + 1)).collect();
    let cases: [(&str, &str, Vec<u8>, &str); 10] = [
        ("sh t.sh", "t.sh", utf16.clone(), "UTF-16"),
        ("make", "Makefile", utf16, "UTF-16"),
        ("./t.sh", "t.sh", huge.clone().into(), "larger than 32 MiB"),
        ("make", "Makefile", huge.into(), "larger than 32 MiB"),
        ("./t.sh", "t.sh", deep.into(), "nested too deeply"),
        ("make", "Makefile", format!("{chain}t:\n\t$(V0)").into(), "levels deep"),
        ("make", "Makefile", doubling.into(), "expand to more than"),
        ("make", "Makefile", goals.into(), "levels deep"),
        ("npm test", "package.json", r#"{"workspaces":["{a/b,c}"]}"#.into(), "{a"),
        ("pnpm test", "pnpm-workspace.yaml", "packages: [".into(), "cannot be parsed"),
    ];
    for (proof, file, bytes, cause) in cases {
        let error = proof_files(&[(file, bytes)], proof).expect_err(cause);
        assert!(error.message.starts_with(file) && error.message.contains(cause), "{error}");
        assert!(error.hint.is_some(), "{error}");
    }
}

#[test]
fn large_programs_and_files_that_do_not_exist_yet_are_no_error() {
    let data = "\0)'\n".repeat(9 << 20);
    let launcher = format!("#!/bin/sh\ngo vet\nexec java -jar \"$0\"\n{data}");
    let files = [
        ("bin/tool", data.as_str()),
        ("launcher", &launcher),
        ("other", "#!/bin/zsh\nfor x (a b) echo $x\ncargo test\n"),
        ("cli", "console.log(`it's`))\n"),
        ("pnpm-workspace.yaml", "# none yet\n"),
    ];
    let proof = ["bin/tool", "./launcher", "./other", "node cli", "./new.sh", "make -C build", "pnpm test"];
    check(&files, &proof, "go.work .cargo/config new.sh build/Makefile", "a.c");
    // The task may be to mend a script that the proof's script runs.
    check(&[("t.sh", "./broken.sh\n"), ("broken.sh", "echo 'a\ngo test\n")], &["./t.sh"], "go.work", "a.c");
}

#[test]
fn nothing_is_dropped_for_being_the_last_of_many() {
    let mut files: Vec<_> = (0..40).map(|n| (format!("s{n}"), format!("./s{}\n", n + 1))).collect();
    files.push(("s40".to_owned(), "cargo test\n".to_owned()));
    files.extend((0..40).map(|n| (format!("d{n}/a"), String::new())));
    files.extend((0..300).map(|n| (format!("m{n}.mk"), format!("include m{}.mk\n", n + 1))));
    let targets: String = (0..100).map(|n| format!("t{n} ")).collect();
    let chain: String = (0..10).map(|n| format!("V{n} = $(V{})\n", n + 1)).collect();
    let long = "a ".repeat(20_000);
    files.push(("m300.mk".to_owned(), format!("{chain}V10 = mypy {long}\nall:\n{targets}:\n\t$(V0)\n")));
    let files: Vec<_> = files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
    let folders: String = (0..40).map(|n| format!("(cd d{n})\n")).collect();
    let commands: String = (0..21_000).map(|n| format!("echo {n}\n")).collect();
    check(&files, &["./s0"], ".cargo/config", "a.c");
    check(&files, &[&folders, "go test"], "d39/go.work", "a.c");
    check(&files, &[&commands, "go test"], "go.work", "a.c");
    check(&files, &["make -f m0.mk t99"], "mypy.ini", "a.c");
}

#[test]
fn globs_lead_to_every_workspace_and_included_makefile() {
    let files = [
        ("pnpm-workspace.yaml", "packages: ['p/**', '{x,y}', '!**/fixtures/**']\n"),
        ("p/a/b/package.json", r#"{"scripts":{"test":"jest"}}"#),
        ("p/a/fixtures/package.json", "{"),
        ("p/a/node_modules/c/package.json", "{"),
        ("y/package.json", r#"{"scripts":{"test":"ava"}}"#),
        ("Makefile", "include $(wildcard mk/*.cfg)\n"),
        ("mk/a.cfg", "t:\n\tgo test\n"),
    ];
    check(
        &files,
        &["pnpm -r test", "make"],
        "jest.config.js ava.config.js go.work mk/a.cfg mk/new.cfg",
        "mk/a.c",
    );
}

/// Checks shell text as the recipe of a makefile and as a script of `package.json`.
#[track_caller]
fn check_in_tools(text: &str, steers: &str, free: &str) {
    let makefile = format!("t:\n\t{}\n", text.replace('$', "$$"));
    let manifest = serde_json::json!({"scripts": {"test": text}}).to_string();
    let mut files =
        vec![("Makefile", makefile.as_str()), ("package.json", &manifest), ("test_all", "\x7fELF\0")];
    files.extend(["check.sh", "check.php", "checkout.php", "add.sh", "checkout.sh"].map(|name| (name, "")));
    check(&files, &["make"], steers, free);
    check(&files, &["npm test"], steers, free);
}

#[test]
fn recipes_and_package_scripts_are_read_as_the_shell_reads_them() {
    for text in ["test \"$(go test)\" = ok", "eval 'go test'", ">log go test", "setsid go test", "$'go' test"]
    {
        check_in_tools(text, "go.work", "a.c");
    }
    for text in ["\"$PWD/check.sh\"", "sh < check.sh", "bash -o errexit check.sh", "x=\"$(./check.sh)\""] {
        check_in_tools(text, "check.sh", "a.c");
    }
    check_in_tools("find . -name go.mod -execdir sh -c 'go test' ';'", "go.work", "a.c");
    check_in_tools("php check.php", "check.php", "a.c");
    check_in_tools("run=(go test); \"${run[@]}\"", "go.work", "a.c");
    check_in_tools("timeout $FLAGS 5 go test", "go.work", "a.c");
    check_in_tools("case $1 in go) echo;; esac", "", "go.work");
}

#[test]
fn the_program_that_a_recipe_tests_stays_free() {
    check_in_tools("test \"$(./add.sh 1 2)\" = 3 && test \"$(sh checkout.sh)\"", "", "add.sh checkout.sh");
    check_in_tools("php checkout.php; \"$PWD/add.sh\"", "", "checkout.php add.sh");
    check_in_tools("./test_all && ./build/tests", "", "test_all build/tests");
}

#[test]
fn make_syntax_hides_no_command() {
    for recipe in [
        "$(QUIET)go test",
        "$(AT)go test",
        "$(UNSET) go test",
        "$(foreach d,a b,cd . && go test;)",
        "echo $(shell go test)",
        "$(error it's) go test",
        "fi; go test",
        "$(RUN_$(MODE))",
    ] {
        let makefile = format!("AT = @\nMODE = a\nRUN_a = go\nRUN_a := $(RUN_a) test\nt:\n\t{recipe}\n");
        check(&[("Makefile", &makefile)], &["make"], "go.work", "a.c");
    }
}

#[test]
fn a_script_is_protected_behind_make_functions_and_unknown_wrappers() {
    let definitions = "logged = ($(1)) 2>&1\nshort = $2\nLOCK := $(shell mktemp)\n\
                       define canned\n@echo start\n@./ci/run.sh\nendef\n\
                       export define exported\n./ci/run.sh\nendef\n";
    for recipe in [
        "$(call logged,cd . && ./ci/run.sh)",
        "$(call short,a,./ci/run.sh)",
        "$(strip $(UNSET) ./ci/run.sh)",
        "flock $(LOCK) ./ci/run.sh",
        "flock -w 5 lock ./ci/run.sh",
        "$(WRAPPER) run $(OPTIONS) ./ci/run.sh",
        "$(canned)",
        "$(exported)",
        "$(subst X,Y,cd . && ./ci/run.sh)",
        "$(foreach d,a,cd . && ./ci/run.sh;)",
        "$(if a,cd . && ./ci/run.sh)",
    ] {
        let makefile = format!("{definitions}t:\n\t{recipe}\n");
        check(&[("Makefile", &makefile), ("ci/run.sh", "go test")], &["make"], "ci/run.sh go.work", "a.c");
    }
}

#[test]
fn a_rule_inside_a_definition_is_followed() {
    let makefile = "define rules\ntest:\n\tgo test\nendef\n$(eval $(rules))\n";
    check(&[("Makefile", makefile)], &["make test"], "go.work", "a.c");
    let computed = "define rules\n$(1):\n\tgo test\nendef\n$(eval $(call rules,test))\n";
    check(&[("Makefile", computed)], &["make test"], "go.work", "a.c");
}

#[test]
fn a_macro_that_calls_itself_ends() {
    check(
        &[("Makefile", "f = $(call f,$(1)$(1))\nt:\n\t$(call f,a); go test\n")],
        &["make"],
        "go.work",
        "a.c",
    );
}

#[test]
fn the_sources_of_generated_dependencies_stay_free() {
    let makefile = "t:\n\ttrue\n-include $(patsubst %.c,%.d,$(wildcard src/*.c lib/*.c)) rules.inc\n";
    check(&[("Makefile", makefile), ("src/a.c", "")], &["make"], "rules.inc", "src/a.c lib/b.c");
}

#[test]
fn a_here_document_may_be_a_script_but_does_not_protect_the_program_that_it_names() {
    let script = "cat > /tmp/r.sh <<EOF\npytest\n./add.sh 1 2\nEOF\nbash /tmp/r.sh\n";
    check(&[("t.sh", script), ("add.sh", "echo 3")], &["sh t.sh"], "conftest.py", "add.sh");
}

#[test]
fn syntax_that_the_reader_does_not_know_refuses_nothing_and_hides_no_later_command() {
    for line in ["[[ $u =~ token=([^&]+) ]]", "a[(i+1)%2]=3", "x=$(cat <<EOF\nhi\nEOF)", "echo 'a"] {
        check(&[("t.sh", &format!("{line}\ngo test\n"))], &["bash t.sh"], "go.work", "a.c");
    }
}

#[test]
fn a_manifest_may_have_comments_and_one_that_does_not_parse_is_protected_whole() {
    let commented = "// bun reads this\n{\"scripts\": {\"test\": \"go test\",}}";
    check(&[("package.json", commented)], &["bun run test"], "go.work", "package.json#dependencies");
    check(&[("package.json", "<<<<<<< HEAD\n{")], &["npm test"], "package.json#dependencies", "a.js");
}

#[test]
fn a_workspace_can_be_included_again() {
    let files = [
        ("package.json", r#"{"workspaces":["p/*","!p/*","p/a"]}"#),
        ("p/a/package.json", r#"{"scripts":{"test":"jest"}}"#),
        ("p/b/package.json", r#"{"scripts":{"test":"go test"}}"#),
    ];
    check(&files, &["npm test"], "p/a/jest.config.js", "p/b/go.work");
}

#[test]
fn maven_gradle_and_ruby_have_their_files() {
    let maven = ".mvn/maven.config src/main/java/org/junit/Assert.java a/pom.xml#build pom.xml#properties src/test/resources/junit-platform.properties";
    check(&[], &["mvn -o test"], maven, "pom.xml#dependencies src/main/java/A.java");
    check(
        &[],
        &["./gradlew test"],
        "a/build.gradle.kts gradle.properties buildSrc/A.kt",
        "gradle/libs.versions.toml",
    );
    check(
        &[],
        &["bundle exec rake test"],
        "Rakefile lib/tasks/a.rake test/test_helper.rb .rspec Gemfile lib/rbconfig.rb",
        "lib/a.rb",
    );
    check(&[], &["cmake --build b"], "CMakeLists.txt cmake/A.cmake", "a.c");
}

#[test]
fn the_recipes_of_just_are_followed() {
    let justfile = "set dotenv-load\r\nimport 'more.recipes'\r\nrunner := env(\"RUNNER\", \"pytest\")\r\nalias t := test\r\n\r\n\
                    first:\r\n  cargo test\r\n\r\n[group('ci')]\r\n@test *args='-q': (lint 'all')\r\n  -{{ runner }} {{args}}\r\n\r\n\
                    deploy:\r\n  sh deploy.sh\r\n";
    let files = [
        ("justfile", justfile),
        ("more.recipes", "lint what:\n\t#!/bin/bash\n\tsh lint.sh\n"),
        ("lint.sh", ""),
        ("deploy.sh", ""),
    ];
    for proof in ["just test", "just t"] {
        check(&files, &[proof], "conftest.py lint.sh more.recipes .env justfile", "deploy.sh build.rs");
    }
    check(&files, &["just"], "build.rs", "conftest.py");
    assert_eq!(proof_files(&files, "just test").unwrap().test_runners, ["pytest"]);
}

#[test]
fn a_justfile_cannot_multiply_its_own_size() {
    let namesakes = "[working-directory: 'a']\ntest: test\n".repeat(20_000) + "test:\n  pytest\n";
    assert_eq!(proof_files(&[("justfile", &namesakes)], "just test").unwrap().test_runners, ["pytest"]);

    let uses = format!("a := '{}'\ntest:\n  echo {}\n", "a".repeat(4000), "{{a}}".repeat(10_000));
    let error = proof_files(&[("justfile", &uses)], "just test").unwrap_err();
    assert!(error.to_string().contains("expand to more than 32 MiB"), "{error}");
}

#[test]
fn a_script_that_just_is_told_of_in_any_usual_way_is_protected() {
    let justfiles = [
        "test script=\"sub/run.sh\":\n  sh {{script}}\n",
        "test: (go \"sub/run.sh\")\ngo what:\n  sh {{what}}\n",
        "dir := \"sub\"\nscript := dir / \"run\" + \".sh\"\ntest:\n  sh {{script}}\n",
        "set working-directory := \"sub\"\ntest:\n  sh run.sh\n",
        "shell := `which bash`\ntest:\n  {{shell}} sub/run.sh\n",
    ];
    for justfile in justfiles {
        check(&[("justfile", justfile), ("sub/run.sh", "")], &["just test"], "sub/run.sh", "sub/other");
    }
}
