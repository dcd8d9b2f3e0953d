//! Shell text, makefiles, justfiles and package scripts.

use terrarium_policies::{Tools, shell};
use terrarium_receipt::record::Command;

use super::input::Files;

/// The file `proof` is a command, and the others are its project. Each script that is found exists.
pub fn steering(data: &[u8]) {
    let files = Files::of(data);
    let text = files.text("proof");
    if let Ok(ends) = shell::command_ends(&text) {
        assert!(ends.is_sorted() && ends.iter().all(|end| text.is_char_boundary(*end)));
    }
    let project = files.write();
    let Ok(found) = Tools::proof_files(&Command::Shell(text), project.path()) else { return };
    for script in found.scripts.iter().chain(&found.named_tests) {
        assert!(project.path().join(crate::base::files::path(script.as_bytes())).exists(), "{script}");
    }
}
