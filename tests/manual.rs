//! The README and the docs say what the program does.

use std::{env, fs, path::Path};

use crate::support::Fixture;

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
fn help_begins_with_the_everyday_commands() {
    let help = Fixture::new().cli("--help");
    let listed = help.code(0).stdout.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    assert_eq!(
        listed.take(7).collect::<Vec<_>>(),
        ["init", "run", "loop", "diff", "apply", "verify", "show"]
    );
    Fixture::new().cli("").code(2).says("Many runs:");
}

#[test]
fn every_page_is_listed_and_every_link_leads_somewhere() {
    let pages_in = |folder: &'static str| {
        let names = fs::read_dir(Path::new(TOP).join(folder)).unwrap().map(|page| page.unwrap().file_name());
        names.map(move |name| format!("{folder}/{}", name.display())).filter(|name| name.ends_with(".md"))
    };
    let docs: Vec<_> = pages_in("docs").chain(pages_in("docs/guides")).collect();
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
