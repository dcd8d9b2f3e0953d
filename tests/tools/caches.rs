//! The build caches of Go and cargo save work, and no child reaches a proof through one.

use serde_json::Value;

use crate::{
    fixture_with,
    project::in_both_tiers,
    support::{Fixture, Outcome, Run},
};

const WARMS_UP: &str = "building your own tree";

fn run(f: &Fixture, proof: &str, child: &str) -> Outcome {
    f.command("run --json --proof").args([proof, "--", "bash", "-ec", child]).finish()
}

fn caches(result: &Value) -> Vec<&Value> {
    result["proof"]["caches"].as_array().into_iter().flatten().map(|cache| &cache["kind"]).collect()
}

fn go_module() -> Option<Fixture> {
    let f = fixture_with("go")?;
    f.write("go.mod", "module example.com/calc\n\ngo 1.19\n");
    f.write("calc.go", "package calc\n\nfunc Add(a, b int) int { return a + b }\n");
    f.write("stable/stable.go", "package stable\n\nconst Five = 5\n");
    f.write(
        "calc_test.go",
        r#"package calc

import ("testing"; "example.com/calc/stable")

func TestAdd(t *testing.T) {
	if Add(2, 3) != stable.Five { t.Fatal("the sum is", Add(2, 3)) }
}
"#,
    );
    Some(f)
}

const BREAK_GO: &str = "sed -i 's/a + b/a - b/' calc.go; touch -d 2001-01-01 calc.go";

#[test]
fn go_compiles_only_what_the_child_has_changed() {
    let Some(mut f) = go_module() else { return };
    in_both_tiers(&mut f, |f| {
        let edit = || run(f, "go test -x .", "echo '// Adds.' >> calc.go");
        assert_eq!(caches(&edit().says(WARMS_UP).passed()), ["go"]);
        assert_eq!(caches(&edit().never_says(WARMS_UP).passed()), ["go"]);
        let log = f.cli("logs last --proof").stderr.clone();
        let compiled: Vec<_> = log.lines().filter(|line| line.contains("/compile ")).collect();
        assert!(compiled.iter().any(|line| line.contains("calc.go")), "{log}");
        assert!(compiled.iter().all(|line| !line.contains("stable.go") && !line.contains(" -std ")), "{log}");
    });
}

#[test]
fn what_a_child_or_a_proof_writes_in_gos_cache_is_gone() {
    let Some(mut f) = go_module() else { return };
    // Each result of the broken code is replaced by that of the sound code, under the broken code's own key.
    let poison = format!(
        r#"archives() {{ go list -test -export -f '{{{{.Export}}}}' . | grep .; }}
        sound=($(archives)); {BREAK_GO}; broken=($(archives))
        for at in "${{!sound[@]}}"; do
          good=$(basename "${{sound[at]}}" -d) bad=$(basename "${{broken[at]}}" -d)
          size=$(printf %20d "$(stat -c %s "${{sound[at]}}")")
          grep -rl --include='*-a' "$bad" "$GOCACHE" | xargs sed -i -E "s/$bad +[0-9]+/$good $size/"
        done
        go test -vet=off ."#
    );
    in_both_tiers(&mut f, |f| {
        for child in [&poison, BREAK_GO] {
            let result = run(f, "go test -vet=off .", child).ended("failed", "proof-failed");
            assert_eq!(caches(&result), ["go"]);
            f.cli("logs last --proof").says("the sum is -1");
        }
    });
}

#[test]
fn a_child_gets_no_build_that_could_hold_the_hidden_tests() {
    let Some(f) = go_module() else { return };
    let child = "test -z \"$GOCACHE\" && echo '// Adds.' >> calc.go";
    let result = f.run_task(&format!("run: {child}\nproof: go test .\nhidden: [calc_test.go]")).passed();
    assert!(result["child"]["caches"].is_null() && caches(&result) == ["go"], "{result}");
}

/// A workspace whose `sums` reads a file by the path that it was compiled at, and whose `other` no proof builds first.
fn cargo_workspace() -> Option<Fixture> {
    let mut f = fixture_with("cargo")?;
    f.set_env("CARGO_NET_OFFLINE", "true");
    f.set_env("TERRARIUM_HOME", "");
    f.write(".gitignore", "target\n");
    f.write("Cargo.toml", "[workspace]\nmembers = ['sums', 'stable', 'other']\nresolver = '2'\n");
    let reads_its_terms = r#"pub fn add(a: i8, b: i8) -> i8 { a + b }
        #[test] fn adds() {
            let term = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/term")).unwrap();
            let sum = add(2, term.trim().parse().unwrap());
            assert!(sum == stable::FIVE, "the sum is {sum}");
        }"#;
    for (name, text) in
        [("stable", "pub const FIVE: i8 = 5;"), ("sums", reads_its_terms), ("other", reads_its_terms)]
    {
        let needs = if name == "stable" { "" } else { "stable.path = '../stable'" };
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\n{needs}"
        );
        f.write(&format!("{name}/Cargo.toml"), manifest);
        f.write(&format!("{name}/src/lib.rs"), text);
        f.write(&format!("{name}/term"), "3");
    }
    f.write("stable/build.rs", "fn main() {}");
    f.sh("cargo generate-lockfile");
    Some(f)
}

const BREAK_RUST: &str = "sed -i 's/a + b/a - b/' sums/src/lib.rs; touch -d 2001-01-01 sums/src/lib.rs";

#[test]
fn cargo_compiles_only_what_the_child_has_changed() {
    let Some(mut f) = cargo_workspace() else { return };
    for has_target in [false, true] {
        if has_target {
            f.sh("cargo test");
        }
        in_both_tiers(&mut f, |f| {
            for _ in 0..2 {
                let result = run(f, "cargo test -v -p sums", "echo '// Adds.' >> sums/src/lib.rs").passed();
                let is_at_home = has_target && result["sandbox"]["tier"] == "namespaces";
                assert_eq!(caches(&result).len(), usize::from(!is_at_home));
                f.cli("logs last --proof").says("Compiling sums").says("Fresh stable");
            }
        });
    }
}

#[test]
fn no_build_in_cargos_cache_is_taken_for_one_of_other_sources() {
    let Some(mut f) = cargo_workspace() else { return };
    let proof = "cargo test -p sums && cargo test -p other";
    let poison = format!("cargo test; {BREAK_RUST}; find target -exec touch -d tomorrow {{}} +; cargo test");
    let cases = [
        (poison.as_str(), "the sum is -1"),
        (BREAK_RUST, "the sum is -1"),
        ("echo 4 > sums/term", "the sum is 6"),
        // Only the user has built this one, at the checkout's path.
        ("echo 4 > other/term", "the sum is 6"),
        ("echo 'pub const FIVE: i8 = 6;' > old.rs; ln -sf ../../old.rs stable/src/lib.rs", "the sum is 5"),
    ];
    for has_target in [false, true] {
        if has_target {
            f.sh("cargo test");
        }
        in_both_tiers(&mut f, |f| {
            run(f, proof, "true").passed();
            for (child, symptom) in cases {
                run(f, proof, child).never_says(WARMS_UP).ended("failed", "proof-failed");
                f.cli("logs last --proof").says(symptom);
            }
        });
    }
    f.sh(BREAK_RUST);
    f.set_env("TERRARIUM_TIER", "portable");
    run(&f, proof, "true").says(WARMS_UP).ended("failed", "proof-failed");
}

#[test]
fn go_that_includes_a_file_from_another_folder_gets_no_cache() {
    let Some(f) = go_module() else { return };
    f.write("include/five.h", "#define FIVE 5\n");
    f.write(
        "stable/stable.go",
        "package stable\n\n// #include \"../include/five.h\"\nimport \"C\"\n\nconst Five = C.FIVE\n",
    );
    let result = run(&f, "go test .", "sed -i s/5/6/ include/five.h").ended("failed", "proof-failed");
    assert!(caches(&result).is_empty(), "{result}");
    f.cli("logs last --proof").says("the sum is 5");
}

#[test]
fn cargo_builds_again_what_it_does_not_know_to_have_changed() {
    let Some(mut f) = cargo_workspace() else { return };
    f.write(".gitignore", "target\ndeps\n");
    f.write("five.txt", "5");
    f.write(
        "stable/build.rs",
        r#"fn main() {
        std::fs::copy("../five.txt", std::env::var("OUT_DIR").unwrap() + "/five").unwrap();
    }"#,
    );
    f.write("stable/src/lib.rs", r#"pub const FIVE: i8 = include!(concat!(env!("OUT_DIR"), "/five"));"#);
    let is_caught = |f: &Fixture, task: &str| {
        let result =
            f.run_task(&format!("{task}\nproof: cargo test -p sums")).ended("failed", "proof-failed");
        assert_eq!(caches(&result), ["cargo"]);
        f.cli("logs last --proof").says("the sum is 5");
    };
    in_both_tiers(&mut f, |f| is_caught(f, "run: echo 6 > five.txt"));

    f.write("five.rs", "5");
    f.write("stable/src/lib.rs", r#"pub const FIVE: i8 = include!("../../deps/five");"#);
    let unpacks = "setup: mkdir deps; cp five.rs deps/five; touch -d 2020-01-01 deps/five";
    in_both_tiers(&mut f, |f| is_caught(f, &format!("{unpacks}\nrun: echo 6 > five.rs")));
}

#[test]
fn a_build_script_that_writes_beside_the_sources_is_run_in_every_phase() {
    let Some(mut f) = cargo_workspace() else { return };
    f.write(".gitignore", "target\nmade.rs\n");
    f.write(
        "stable/build.rs",
        r#"fn main() {
        println!("cargo:rerun-if-changed=build.rs");
        std::fs::write("src/made.rs", "pub const FIVE: i8 = 5;").unwrap();
    }"#,
    );
    f.write("stable/src/lib.rs", "mod made; pub use made::FIVE;");
    in_both_tiers(&mut f, |f| {
        drop(run(f, "cargo test -p sums", "echo '// Adds.' >> sums/src/lib.rs").passed())
    });
}

#[test]
fn cgo_that_is_generated_or_behind_a_link_gets_no_cache() {
    for (arrange, setup) in [
        ("ln -s ../bind.in stable/bind.go", "true"),
        ("echo bind.go > .gitignore", "cp bind.in stable/bind.go"),
    ] {
        let Some(f) = go_module() else { return };
        f.write("include/five.h", "#define FIVE 5\n");
        f.write(
            "bind.in",
            "package stable\n\n// #include \"../include/five.h\"\nimport \"C\"\n\nconst Five = C.FIVE\n",
        );
        f.write("stable/stable.go", "package stable\n");
        f.sh(arrange);
        f.run_task(&format!("setup: '{setup}'\nrun: sed -i s/5/6/ include/five.h\nproof: go test ."))
            .ended("failed", "proof-failed");
        f.cli("logs last --proof").says("the sum is 5");
    }
}

#[test]
fn cargo_builds_again_when_an_ignored_file_that_it_may_have_read_changes() {
    let Some(mut f) = cargo_workspace() else { return };
    f.write(".gitignore", "target\nnode_modules\n");
    f.write(
        "stable/build.rs",
        r#"fn main() {
        println!("cargo:rerun-if-changed=build.rs");
        std::fs::copy("../node_modules/five", std::env::var("OUT_DIR").unwrap() + "/five").unwrap();
    }"#,
    );
    f.write("stable/src/lib.rs", r#"pub const FIVE: i8 = include!(concat!(env!("OUT_DIR"), "/five"));"#);
    f.write("five.rs", "5");
    f.write("package.json", "{}");
    in_both_tiers(&mut f, |f| {
        let installs = "setup: mkdir node_modules; cp five.rs node_modules/five\nproof: cargo test --offline";
        f.run_task(&format!("{installs}\nrun: sed -i s/5/6/ five.rs")).ended("failed", "proof-failed");

        let carries = "carry: [node_modules]\nrun: 'true'\nproof: cargo test --offline";
        f.write("node_modules/five", "5");
        assert_eq!(caches(&f.run_task(carries).passed()), ["cargo"]);
        f.write("node_modules/five", "6");
        f.run_task(carries).ended("failed", "proof-failed");
        f.sh("rm -r node_modules");
    });
}
