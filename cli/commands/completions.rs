use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;
use terrarium_runner::{Context, Result};

use crate::{args::Cli, exit::Exit, help, output, session::Session};

/// Print a shell's completion script, or the reference as a man page or Markdown
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  source <(terrarium completions bash)\n  terrarium completions man | man -l -"
)]
pub(crate) struct Args {
    /// A shell, or a form of the reference
    #[arg(value_enum, value_name = "SHELL")]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    Bash,
    Elvish,
    Fish,
    Powershell,
    Zsh,
    Man,
    Markdown,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let text = match self.target {
            Target::Bash => script(Shell::Bash),
            Target::Elvish => script(Shell::Elvish),
            Target::Fish => script(Shell::Fish),
            Target::Powershell => script(Shell::PowerShell),
            Target::Zsh => script(Shell::Zsh),
            Target::Markdown => help::reference(&Cli::whole()).into_bytes(),
            Target::Man => manual().cannot("write the man page")?,
        };
        match session.json {
            true => output::document(&json!({ "text": String::from_utf8_lossy(&text) })),
            false => output::print(text),
        }?;
        Ok(Exit::Success)
    }
}

fn script(shell: Shell) -> Vec<u8> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "terrarium", &mut text);
    text
}

/// One page for all commands, so that there is one file to install.
fn manual() -> io::Result<Vec<u8>> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let (man, mut page) = (Man::new(root.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    describe_commands(&root, &mut page)?;
    Ok(page)
}

fn describe_commands(parent: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = command.get_bin_name().unwrap_or(command.get_name());
        writeln!(page, ".SH \"{}\"", name.to_uppercase())?;
        let (man, mut parts) = (Man::new(command.clone()), Vec::new());
        man.render_description_section(&mut parts)?;
        man.render_synopsis_section(&mut parts)?;
        man.render_options_section(&mut parts)?;
        man.render_extra_section(&mut parts)?;
        for line in String::from_utf8_lossy(&parts).lines() {
            match line.strip_prefix(".SH ") {
                Some("DESCRIPTION" | "SYNOPSIS" | "OPTIONS") => writeln!(page, ".PP"),
                Some("EXTRA") => writeln!(page, ".PP\n.nf"),
                Some(heading) => writeln!(page, ".SS {heading}"),
                None => writeln!(page, "{line}"),
            }?;
        }
        writeln!(page, ".fi")?;
        describe_commands(command, page)?;
    }
    Ok(())
}
