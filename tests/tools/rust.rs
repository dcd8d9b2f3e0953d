//! Crates whose `target` was built before the run.

use crate::{
    fixture_with,
    project::{Bug, Project, in_both_tiers},
    support::text,
};

/// Building terrarium has put `hex` in cargo's cache.
const MANIFEST: &str = "[package]
name = 'calc'
edition = '2021'

[lib]
doctest = false

[dependencies]
hex = '0.4'
";

const LIBRARY: &str = r#"pub fn add(a: i8, b: i8) -> i8 { a + b }

#[test]
fn adds() {
    let file = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/terms.hex")).unwrap();
    let terms = hex::decode(file).unwrap();
    let sum = add(terms[0] as i8, terms[1] as i8);
    assert!(sum == 5, "the sum is {sum}");
}
"#;

#[test]
fn a_crate_is_built_and_tested_from_the_copy() {
    let Some(mut f) = fixture_with("cargo") else { return };
    f.write(".gitignore", "target\n");
    f.write("Cargo.toml", MANIFEST);
    f.write("src/lib.rs", LIBRARY);
    f.write("terms.hex", "0203");
    f.set_env("CARGO_NET_OFFLINE", "true");
    // If this reached a sandbox, the copy would share the original's binaries.
    f.set_env("CARGO_TARGET_DIR", f.path("target"));
    let mut project = Project { f, proof: "cargo test" };
    project.follows_the_copy(&Bug { file: "src/lib.rs", ..Bug::SIGN });
    // Cargo sees no reason to rebuild for this one.
    project.notices(&Bug { file: "terms.hex", sound: "03", broken: "04", symptom: "the sum is 6" });
    in_both_tiers(&mut project.f, |f| {
        f.run_shell("", "cargo test -v 2>&1 | tee /dev/stderr | grep 'Fresh hex'").passed();
    });
}

/// It borrows the dependencies that were compiled for this test, and takes one tier, to stay quick.
#[test]
fn terrarium_proves_its_own_receipt_crate() {
    let Some(mut f) = fixture_with("cargo") else { return };
    f.set_env("ORIGINAL", env!("CARGO_MANIFEST_DIR"));
    f.set_env("BUILT", f.binary().with_file_name(""));
    f.sh(r#"copy=$PWD; mkdir -p target/debug
        cd "$ORIGINAL"; tar -c --exclude=./target --exclude=./.git . | tar -x --no-same-owner -C "$copy"
        cd "$BUILT"; tar -c --format=posix --exclude='*terrarium*' .fingerprint build deps/*.{d,rlib,rmeta,so} |
            tar -x --no-same-owner -C "$copy/target/debug""#);
    f.commit();
    let task = "proof: cargo test --workspace --test receipt";
    let result = f.run_agent("echo '// Checked.' >> receipt/src/lib.rs; claim", task).passed();
    let logs = f.cli(&format!("logs {} --proof", text(&result["runId"])));
    logs.says("test result: ok").never_says("ok. 0 passed");
}

#[test]
fn a_setup_with_a_network_gets_a_cache_that_the_child_cannot_poison() {
    let Some(mut f) = fixture_with("cargo") else { return };
    f.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
    f.write("src/lib.rs", "");
    f.write(".gitignore", "target\nCargo.lock\n");
    // A repository on the disk is fetched into the cache just as a remote one is.
    f.write("../outside/Cargo.toml", "[package]\nname = 'dep'\nedition = '2021'\n");
    f.write("../outside/src/lib.rs", "");
    f.sh(r#"(cd ../outside; git init -q; git add -A; git commit -qm dep)
        printf '[dependencies]\ndep.git = "file://%s"\n' "$(realpath ../outside)" >> Cargo.toml"#);
    let grants =
        format!("[setup.network]\nhost = true\n[setup.files]\nread = ['{}']", f.absolute("../outside"));
    let policy = f.policy(&grants);
    let poison =
        r#"cargo check; for f in "$CARGO_HOME"/git/checkouts/*/*/src/lib.rs; do echo bad > "$f"; done"#;
    f.agent_task(
        &format!("{poison}\necho looked > state.txt; claim"),
        "setup: cargo fetch\nproof: cargo check",
    );
    in_both_tiers(&mut f, |f| drop(f.cli(&format!("run task.md --json {policy}")).passed()));
}
