//! The agent's terminal, and the user's.

use std::fs::File;

use super::{agent, project};
use crate::support::{Fixture, Run, in_each_tier};

#[test]
fn the_agent_has_a_controlling_terminal_also_when_the_user_has_none() {
    in_each_tier(|f, _| {
        project(&f, "");
        f.write("../keys", "first\nfixed\n");
        let script = "[ -t 0 -a -t 1 -a -t 2 ]; tty; read -r line < /dev/tty; cat > state.txt";
        agent(&f, "--apply", script).stdin(File::open(f.path("../keys")).unwrap()).finish().code(0);
        assert_eq!(f.read("state.txt"), "fixed\n");
    });
}

#[test]
fn the_window_size_is_passed_on_and_the_users_modes_come_back() {
    let f = Fixture::new();
    project(&f, "");
    f.sh(concat!("cc -o ../bin/terminal ", env!("CARGO_MANIFEST_DIR"), "/tests/loops/terminal.c"));
    let inside = r#"stty size; echo ready; until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo resized; sleep 100"#;
    let user = format!(
        r#"stty -g
        {} drive loop.md -- sh -c '{inside}' <&0 2> ../shown & drive=$!
        until grep -q ready ../shown; do sleep 0.05; done
        stty -a | grep -o -- -icanon; stty rows 30 cols 100
        until grep -q resized ../shown; do sleep 0.05; done
        kill $drive; wait $drive; echo $?; stty -g"#,
        f.binary().display()
    );
    let outcome = f.program(f.path("../bin/terminal")).args(["/bin/bash", "-c", &user]).finish();
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert_eq!(
        [lines[1], lines[lines.len() - 2], lines[lines.len() - 1]],
        ["-icanon", "143", lines[0]],
        "{outcome}"
    );
    assert!(f.read("../shown").contains("40 160"));
}
