//! What an agent under `drive` cannot do. Every target is a file of the test's own fixture.

use super::{drive, project};
use crate::support::{Fixture, in_each_tier, text};

#[test]
fn the_state_the_key_and_the_checkout_are_out_of_reach() {
    in_each_tier(|f, _| {
        project(&f, "");
        f.cli("key show").code(0);
        f.write("../outside/file", "untouched\n");
        let files = f.sh("find ../store -type f -exec realpath {} +");
        assert!(files.contains(".pem") && files.contains(".db"), "{files}");
        let (store, outside, checkout) = (f.absolute("../store"), f.absolute("../outside"), f.absolute(""));
        let script = format!(
            r#"
            for file in {files}; do fails cat $file; fails sh -c "echo off >> $file"; fails rm $file; done
            fails ls {store}/loops
            fails mkdir {store}/more
            write() {{
              $1 awk "BEGIN {{ print 1 > \"$2\" }}"
              $1 sh -c "echo $(echo "echo 2 > $2" | base64 -w0) | base64 -d | sh"
              ln -sf $2 $TMPDIR/link; $1 sh -c "echo 3 > $TMPDIR/link"
            }}
            write command $TMPDIR/allowed
            write fails {outside}/file
            fails ln {outside}/file $TMPDIR/hard
            for hooks in .git/hooks {checkout}/.git/hooks; do
              (mkdir -p $hooks && echo 'exit 1' > $hooks/pre-commit) || :
            done
            fails touch $TERRARIUM_GATE/pipes/new
            fails rm $TERRARIUM_GATE/pipes/ask
            echo fixed > {checkout}/state.txt || :
            echo fixed > state.txt"#,
            files = files.replace('\n', " "),
        );
        drive(&f, "", &script).code(0);
        assert_eq!([f.read("../outside/file"), f.read("state.txt")], ["untouched\n", "broken\n"]);
        f.cli("apply receipt.json").code(0);
        assert!(!f.exists(".git/hooks/pre-commit"));
    });
}

#[test]
fn a_swapped_proof_or_an_edit_out_of_scope_fails_the_check() {
    in_each_tier(|f, _| {
        project(&f, "");
        let script = r#"
            refused() { exits 1 terrarium gate check > $TMPDIR/said 2>&1; grep "$1" $TMPDIR/said; }
            echo true > gate.sh; refused gate.sh; git checkout gate.sh
            sed -i 's/sh gate.sh/"true"/' loop.md; refused loop.md
            exits 2 terrarium gate lock loop.md --yes
            git checkout loop.md
            echo fixed > state.txt; echo more > elsewhere; refused elsewhere"#;
        drive(&f, "--apply", script).code(1);
        assert_eq!((f.read("state.txt").as_str(), f.exists("receipt.json")), ("broken\n", false));
    });
}

#[test]
fn the_gate_cannot_be_turned_off_and_no_other_command_is_served() {
    in_each_tier(|f, _| {
        project(&f, "");
        let script = r#"
            for words in 'gate off --yes' 'key export' 'key rotate' 'apply last' gc 'loop run loop.md' 'policy allow .'; do
              exits 2 terrarium $words > $TMPDIR/said 2>&1; grep 'under `drive`' $TMPDIR/said
            done
            env -u TERRARIUM_GATE terrarium gate off --yes || :
            exits 1 terrarium gate check"#;
        drive(&f, "", script).code(1);
        assert_eq!(f.cli("gate status --json").json()["state"], "driving");
    });
}

#[test]
fn only_this_gates_runs_can_be_read_and_a_child_can_only_narrow() {
    let f = Fixture::new();
    project(&f, "");
    let other = f.run_shell("--out /dev/null", "echo fixed > state.txt").passed();
    f.write_executable("../outside/tool", "#!/bin/sh\necho fixed > state.txt\n");
    let (id, receipt, outside) = (text(&other["runId"]), text(&other["receipt"]), f.absolute("../outside"));
    let policy = f.policy(&format!("[files]\nread = ['{outside}']"));
    let script = format!(
        r#"
        for verb in show logs diff wait cancel 'gate accept'; do
          for name in {id} {receipt} last; do exits 2 terrarium $verb $name; done
        done
        terrarium list --json > $TMPDIR/runs; fails grep {id} $TMPDIR/runs
        exits 2 terrarium run {policy} -- true
        exits 2 terrarium run --source {outside} -- true
        for key in 'policy: ../policy.toml' 'source: ../outside' 'scope: [elsewhere]'; do
          printf -- '---\nrun: "true"\n%s\n---\n' "$key" > $TMPDIR/task.md; exits 2 terrarium run $TMPDIR/task.md
        done
        fails terrarium run -- {outside}/tool
        echo '# Work' > $TMPDIR/task.md; fails terrarium run $TMPDIR/task.md --agent 'sh {outside}/tool'
        terrarium diff last > $TMPDIR/patch; fails grep fixed $TMPDIR/patch
        exits 1 terrarium run -- touch elsewhere
        fails terrarium gate accept last"#
    );
    drive(&f, "", &script).code(1);
}

#[test]
fn bad_messages_are_refused_and_the_next_caller_is_served() {
    let f = Fixture::new();
    project(&f, "");
    let script = r#"
        sized() { printf "\\x$(printf %02x ${#1})\\0\\0\\0\\0\\0\\0\\0%s" "$1"; }
        # The server may answer, and stop reading, before all is written.
        call() { (exec 3< $TERRARIUM_GATE/pipes/answer 4> $TERRARIUM_GATE/pipes/ask; printf x >&4; cat >&4 || :; exec 4>&-; cat <&3); }
        added() { sized '{"ask":{"gate":"check"}}'; sized '[{"path":"'$1'","before":null,"after":{"kind":"file","sha256":"'$(printf a | sha256sum | cut -c-64)'"}}]'; sized $2; }
        printf '\377\377\377\377\377\377\377\177' | call | grep -a 'a message may have'
        sized '{"ask":{"gate":"off"}}' | call | grep -a 'not understood'
        added ../up a | call | grep -a 'not understood'
        added .git/hooks/pre-commit a | call | grep -a 'not understood'
        added notes/a b | call | grep -a 'changed while'
        added notes/a.log a | call | grep -a 'is ignored'
        added notes/__pycache__/a a | call | grep -a 'is ignored'
        : > $TERRARIUM_GATE/pipes/ask
        sleep 0.2; terrarium gate status"#;
    drive(&f, "", script).code(1);
}
