//! The README and the docs say what the program does.

use std::{env, fs, path::Path};

use crate::support::{Fixture, Run};

const TOP: &str = env!("CARGO_MANIFEST_DIR");

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(TOP).join(name)).unwrap()
}

/// The README's fenced blocks of one language.
fn blocks(language: &str) -> Vec<String> {
    let readme = read("README.md");
    readme
        .split("```")
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// `shown` has the lines of `real` in their order, up to what depends on the host or the clock.
#[track_caller]
fn assert_excerpt(shown: &str, real: &str) {
    let mut lines = real.lines();
    for line in shown.lines().filter(|line| *line != "…") {
        let end = [" after ", "namespaces, ", "…"].iter().filter_map(|varies| line.find(varies)).min();
        let is_it = |real: &str| end.map_or(real == line, |end| real.starts_with(&line[..end]));
        assert!(lines.any(is_it), "the README shows {line:?}, which is not in:\n{real}");
    }
}

#[test]
fn the_readmes_session_prints_what_it_shows() {
    let f = Fixture::new().with_toolchains();
    f.sh(&format!("mkdir examples; cp -R '{TOP}/examples/fix-a-bug' examples; rm -rf examples/*/target"));
    let mut folder = f.path("");
    let session = format!("\n{}", blocks("console").concat());
    let steps: Vec<_> = session.split("\n$ ").skip(1).collect();
    assert!(steps.len() >= 4);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        if let Some(below) = command.strip_prefix("cd ") {
            folder.push(below);
            continue;
        }
        let script = format!("terrarium() {{ '{}' \"$@\"; }}; exec 2>&1; {command}", f.binary().display());
        let outcome = f.program("bash").args(["-c", &script]).current_dir(&folder).finish();
        assert_excerpt(shown, &outcome.code(i32::from(shown.contains("\nfailed "))).stdout);
    }
    assert_excerpt(&blocks("markdown")[0], &read("examples/fix-a-bug/fix.md"));
}

#[test]
fn ci_runs_the_readmes_install_and_test_commands() {
    let (readme, ci) = (blocks("sh").concat(), read(".ci/run"));
    let commands: Vec<_> = readme.lines().map(|line| line.split(" #").next().unwrap().trim()).collect();
    assert_eq!(commands, ["cargo install --locked --path .", "examples/demo.sh", "cargo test --workspace"]);
    assert!(
        read(".ci/install-test").contains("\ninstall path --path .\n")
            && ci.contains("\nstep .ci/install-test\n")
    );
    assert!(ci.contains("\nstep cargo test --workspace\n"));
}

#[test]
fn the_command_reference_is_current() {
    let current = Fixture::new().cli("completions markdown").code(0).stdout.clone();
    if env::var_os("TERRARIUM_BLESS").is_some_and(|value| value == "1") {
        fs::write(Path::new(TOP).join("docs/cli.md"), &current).unwrap();
    }
    assert!(
        read("docs/cli.md") == current,
        "run: TERRARIUM_BLESS=1 cargo test --workspace --test e2e manual"
    );
}

#[test]
fn help_begins_with_the_three_main_commands() {
    let help = Fixture::new().cli("--help");
    let listed = help.code(0).stdout.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    assert_eq!(listed.take(4).collect::<Vec<_>>(), ["run", "verify", "loop", "show"]);
    Fixture::new().cli("").code(2).says("Many runs:");
}

#[test]
fn every_page_is_listed_and_every_link_leads_somewhere() {
    let names = fs::read_dir(Path::new(TOP).join("docs")).unwrap().map(|page| page.unwrap().file_name());
    let docs: Vec<_> =
        names.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md")).collect();
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for page in docs.iter().map(String::as_str).chain(["README.md", "CONTRIBUTING.md", "SECURITY.md"]) {
        assert!(
            !page.starts_with("docs/") || read("README.md").contains(&format!("]({page})")),
            "{page} is not listed"
        );
        let (text, here) = (read(page), Path::new(TOP).join(page));
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { here.clone() } else { here.with_file_name(file) };
            let has_part = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{page} links to {link}");
        }
    }
}
