//! `completions`.

use crate::support::{Fixture, text};

#[test]
fn bash_completes_commands_flags_and_values() {
    let f = Fixture::new();
    f.write("completions.bash", &f.cli("completions bash").code(0).stdout);
    for (words, wanted) in
        [("ver", "verify"), ("verify --require-p", "--require-proof"), ("key trust --for o", "orders")]
    {
        let script = format!(
            r#"source completions.bash; COMP_WORDS=(terrarium {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _terrarium terrarium "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(f.sh(&script).trim(), wanted);
    }
}

#[test]
fn every_shell_gets_a_script_and_no_store_is_made() {
    let f = Fixture::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = f.cli(&format!("completions {shell} --json")).code(0).json();
        assert!(text(&script["text"]).contains("require-proof"), "{shell}");
    }
    f.cli("completions csh --json").refused(2).says("zsh");
    assert!(!f.store().exists());
}

#[test]
fn the_man_page_has_nested_commands_with_their_flags_and_examples() {
    let page = Fixture::new().cli("completions man");
    page.code(0).says(".TH terrarium 1").says(".SH \"TERRARIUM KEY TRUST\"").never_says("TERRARIUM HELP");
    page.says(r"\-\-require\-proof").says("terrarium key trust ci.pub");
}
