//! The list of commands in `--help`, and the reference that is made from every command's help.

use std::fmt::Write;

use clap::Command;

/// Every command is in exactly one group.
const GROUPS: [(&str, &[&str]); 7] = [
    ("Every day", &["init", "run", "loop", "diff", "apply", "verify"]),
    ("Look at a run", &["show", "logs", "report", "list"]),
    ("In a team", &["prove", "export", "import"]),
    ("Many runs", &["batch", "wait", "cancel", "events", "worker", "heartbeat"]),
    ("With your own agent", &["gate", "drive", "connect", "mcp", "hook"]),
    ("Read-only agents", &["investigate", "refine"]),
    ("Set up", &["doctor", "policy", "key", "gc", "completions"]),
];

fn groups(root: &Command) -> impl Iterator<Item = (&'static str, Vec<&Command>)> {
    let commands = |names: &[&str]| names.iter().filter_map(|name| root.find_subcommand(name)).collect();
    GROUPS.into_iter().map(move |(heading, names)| (heading, commands(names)))
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

/// clap has one heading for all commands, so their list is written into its template. `root` is built.
pub(crate) fn grouped(root: Command) -> Command {
    let (heading, name) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let mut list = String::new();
    for (title, commands) in groups(&root) {
        let _ = writeln!(list, "\n{heading}{title}:{heading:#}");
        for command in commands {
            let _ = writeln!(list, "  {name}{:<12}{name:#} {}", command.get_name(), about(command));
        }
    }
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

/// The text of `docs/cli.md`.
pub(crate) fn reference(root: &Command) -> String {
    let mut page = "# Command reference\n\n\
        This page is the output of `terrarium completions markdown`. Every command also takes `--json`, which\n\
        prints one JSON document on stdout, and `--quiet`. [Receipts](receipts.md#exit-codes) has the exit codes.\n\n\
        | Group | Commands |\n|---|---|\n"
        .to_owned();
    for (title, commands) in groups(root) {
        let links: Vec<_> = commands.iter().map(|it| format!("[`{0}`](#{0})", it.get_name())).collect();
        let _ = writeln!(page, "| {title} | {} |", links.join(" "));
    }
    groups(root).flat_map(|group| group.1).for_each(|command| describe(command, "", &mut page));
    page
}

fn describe(command: &Command, parent: &str, page: &mut String) {
    let name = format!("{parent}{}", command.get_name());
    let level = if parent.is_empty() { "##" } else { "###" };
    let usage =
        command.clone().render_usage().to_string().replacen("Usage: ", "", 1).replace("\n       ", "\n");
    let about = command.get_long_about().map_or_else(|| about(command), ToString::to_string);
    let _ = write!(page, "\n{level} {name}\n\n{}.\n\n```text\n{usage}\n", about.trim_end_matches('.'));
    page.extend(command.get_after_help().map(|examples| format!("\n{examples}\n")));
    page.push_str("```\n");
    let own = command
        .get_arguments()
        .filter(|arg| !(arg.is_global_set() || arg.is_hide_set() || arg.get_id() == "help"));
    for (place, arg) in own.enumerate() {
        page.extend((place == 0).then_some("\n| Argument | Meaning |\n|---|---|\n"));
        let mut meaning = arg.get_help().map(ToString::to_string).unwrap_or_default();
        if arg.get_action().takes_values() {
            let values: Vec<_> =
                arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
            meaning.extend(values.first().map(|_| format!(": {}", values.join(", "))));
            meaning
                .extend(arg.get_default_values().first().map(|it| format!(" [default: {}]", it.display())));
        }
        meaning.extend(arg.get_env().map(|variable| format!(" [env: {}]", variable.display())));
        let short = arg.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let _ = writeln!(page, "| `{short}{arg}` | {} |", meaning.replace('|', "\\|"));
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set() && inner.get_name() != "help")
    {
        describe(inner, &format!("{name} "), page);
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;
    use crate::args::Cli;

    /// Each call of terrarium in a line of shell must be one that it takes. Gives how many there are.
    fn assert_usable(line: &str) -> usize {
        if let Some((before, rest)) = line.split_once("$(").or(line.split_once("<("))
            && let Some((inner, after)) = rest.split_once(')')
        {
            return assert_usable(inner) + assert_usable(&format!("{before}1{after}"));
        }
        let mut words = shlex::split(line).unwrap_or_default();
        words.iter_mut().filter(|word| word.starts_with('$')).for_each(|variable| *variable = "1".into());
        let commands =
            words.split(|word| ["|", "||", "&&", ";", "&", ">", ">>", "<"].contains(&word.as_str()));
        let calls =
            commands.filter_map(|words| Some(&words[words.iter().position(|word| word == "terrarium")?..]));
        let check = |call: &&[String]| {
            let error = Cli::whole().try_get_matches_from(*call).err().filter(clap::Error::use_stderr);
            assert!(error.is_none(), "{line}\n{}", error.unwrap());
        };
        calls.filter(|call| call.len() > 1).inspect(check).count()
    }

    #[test]
    fn every_command_is_in_one_group_fits_a_line_and_has_an_example_that_parses() {
        let root = Cli::whole();
        for command in root.get_subcommands().filter(|command| command.get_name() != "help") {
            let name = command.get_name();
            assert_eq!(GROUPS.iter().filter(|group| group.1.contains(&name)).count(), 1, "{name}");
            assert!((1..=85).contains(&about(command).len()), "{name}: {}", about(command));
            let after =
                |command: &Command| command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = |command| {
                after(command).lines().filter(|line| line.starts_with("  ")).map(assert_usable).sum::<usize>()
            };
            assert!(examples(command) > 0, "{name} has no example");
            command.get_subcommands().for_each(|inner| _ = examples(inner));
        }
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let top = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folders = ["docs", "docs/guides"].map(|folder| fs::read_dir(top.join(folder)).unwrap());
        let pages = folders.into_iter().flatten().map(|page| page.unwrap().path());
        let mut calls = 0;
        for text in pages.chain([top.join("README.md")]).filter_map(|page| fs::read_to_string(page).ok()) {
            for block in text.replace("\\\n", "").split("```").skip(1).step_by(2) {
                let typed = |line: &&str| block.starts_with("sh\n") || line.starts_with("$ ");
                calls += block.lines().filter(typed).map(assert_usable).sum::<usize>();
            }
        }
        assert!(calls > 50, "only {calls} were found");
    }
}
