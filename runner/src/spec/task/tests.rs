use std::{fs, io::Write, os::fd::AsRawFd};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const CLEAN: &str =
    "---\nagent: claude\nscope: [src]\ntimeout: 10m\n---\n# Fix it\n\n## Proof\n```sh\ncargo test\n```\n";

fn task(text: &str) -> Task {
    Task::parse("t.md", text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

fn front(keys: &str) -> String {
    format!("---\n{keys}\n---\nDo it.\n")
}

fn shell(text: &str) -> Option<Command> {
    Some(Command::Shell(text.to_owned()))
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

/// Each case is a text, the line of its error, and words of the message or the hint.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(parse: impl Fn(&str) -> Result<T>, cases: &[(&str, usize, &str)]) {
    let is_wrong = |(text, line, cause): &(&str, usize, &str)| match parse(text) {
        Err(Error { kind: crate::ErrorKind::Input, message, hint: Some(hint) })
            if message.starts_with(&format!("t.md:{line}: "))
                && format!("{message} {hint}").contains(cause) =>
        {
            None
        }
        other => Some(format!("{text:?}: {other:?}")),
    };
    let wrong: Vec<_> = cases.iter().filter_map(is_wrong).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_key_is_read() {
    let text = front(
        "agent: [my-agent, '{prompt}']\nmodel: 4.10\nmax_turns: 3\nproof: |\n  a\n  ! b\nsetup: npm ci\n\
         must_fail_first: true\nscope: []\nprotect: ./tests/\ncarry: [target]\noutputs: dist\nsource: ..\n\
         policy: strict\ntimeout: 90\nproof_timeout: 1h30m",
    );
    let expected = Task {
        fingerprint: Digest::of(&text),
        text: text.clone(),
        title: "Do it.".into(),
        body: "Do it.\n".into(),
        run: None,
        agent: Some(Command::Argv(words(&["my-agent", "{prompt}"]))),
        model: Some("4.10".into()),
        max_turns: Some(3),
        proof: shell("a\n! b\n"),
        setup: shell("npm ci"),
        must_fail_first: true,
        at_most_once: false,
        scope: Some(Vec::new()),
        protect: Some(words(&["tests"])),
        carry: Some(words(&["target"])),
        outputs: words(&["dist"]),
        source: Some("..".into()),
        policy: Some("strict".into()),
        timeout: Some(Duration::from_secs(90)),
        proof_timeout: Some(Duration::from_secs(5400)),
    };
    assert_eq!(task(&text), expected);
}

#[test]
fn scalars_stay_as_typed() {
    assert_eq!(task(&front("run: true")).run, shell("true"));
    let argv = words(&["echo", "no", "~", "010", "1.50", "null", "0x1F", ""]);
    assert_eq!(
        task(&front("run: [echo, no, ~, 010, 1.50,\n  null, 0x1F, '']")).run,
        Some(Command::Argv(argv))
    );
    for (typed, proof) in [
        ("false", "false"),
        ("'! grep x f' # why\n\n# more", "! grep x f"),
        ("\"a\\nb\"\n\nrun: x", "a\nb"),
        (">-\n  one line\n\n# more\nrun: x", "one line"),
        ("\n  next line\n\nrun: x", "next line"),
        ("|-\n  a\n  ---\n  b", "a\n---\nb"),
    ] {
        assert_eq!(task(&front(&format!("proof: {typed}"))).proof, shell(proof));
    }
}

#[test]
fn every_way_of_saving_gives_the_same_task() {
    let clean = task(CLEAN);
    assert_eq!((clean.title.as_str(), &clean.proof), ("Fix it", &shell("cargo test")));
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(task(&windows), clean);
    assert_eq!(Task::parse("t.md", &utf16).unwrap(), clean);
    for text in [
        format!("\n \n{CLEAN}"),
        format!("<!-- a\nnote -->\n\n{CLEAN}"),
        CLEAN.replace('\n', "  \n"),
        CLEAN.replace("```", "~~~"),
        CLEAN.replace("## Proof", "### PROOF:"),
        CLEAN.replace("## Proof", "**Proof**\n-----"),
        CLEAN.replace("## Proof", "## Stop Gate (binary)\nIt must hold:\n### Command"),
        CLEAN.replace("```sh\ncargo test\n```", "1. Run\n   ```\n   cargo test\n   ```"),
        CLEAN.trim_end().to_owned(),
        format!("{CLEAN}## Notes\n```\nls\n```"),
    ] {
        let read = task(&text);
        assert_eq!(
            Task {
                text: clean.text.clone(),
                fingerprint: clean.fingerprint,
                body: clean.body.clone(),
                ..read
            },
            clean,
            "{text}"
        );
    }
}

#[test]
fn space_after_every_line_is_padding() {
    let text = "## Proof\n```\na \\\n b\n```\n";
    assert_eq!(task(&text.replace('\n', "  \n")).proof, task(text).proof);
    assert_eq!(task("## Proof\n```\ncat <<E\na \nE\n```").proof, shell("cat <<E\na \nE"));
}

#[test]
fn prose_is_a_task() {
    for text in [
        "Fix the bug.",
        "Note: be brief.\nRun: the tests\n\n---\n\nSource: a report\n- scope: small",
        "Write this:\n\n````md\n---\nproof: x\n---\n## Proof\n```sh\nx\n```\n````",
        "## Proof of concept\n```\nx\n```",
        "Fix it.\n```sh\n# proof\nx\n```",
        "---\n---\nFix it.\n\n<!--\n## Proof\nproof: x\n-->",
    ] {
        assert_eq!(task(text).proof, None);
    }
    assert_eq!(task("---\nproof: a\n---\n## Proof\nThe tests pass.").proof, shell("a"));
}

#[test]
fn a_bad_value_is_refused_with_its_line() {
    assert_refused(
        |keys| Task::parse("t.md", front(keys).as_bytes()),
        &[
            ("run: a\nprof: b", 3, "did you mean `proof`"),
            ("Must-Fail-First: true", 2, "did you mean `must_fail_first`"),
            ("description: Reviews code", 2, "for another tool"),
            ("tools: [Read]", 2, "for another tool"),
            ("proof: a\nproof: b", 3, "already set on line 2"),
            ("proof:\nrun: a", 2, "has no value"),
            ("scope: ~", 2, "`scope: []`"),
            ("proof: null", 2, "has no value"),
            ("proof: # make test", 2, "has no value"),
            ("proof: ''", 2, "no command"),
            ("proof: []", 2, "no command"),
            ("proof: |\n  # later", 2, "no command"),
            ("proof: ! grep x f", 2, "tag"),
            ("proof: !grep x f", 2, "tag"),
            ("proof: [!, grep, x]", 2, "tag"),
            ("proof: &a b", 2, "anchor"),
            ("scope: *.rs", 2, "quotes"),
            ("proof: echo a\n  false", 2, "join the lines"),
            ("proof: 'echo a\n  false'", 2, "join the lines"),
            ("proof: >\n  echo a\n  false", 3, "join the lines"),
            ("protect:\n  tests\n  docs", 3, "join the lines"),
            ("proof: [ -f x ]", 2, "program has a space"),
            ("proof:\n- cargo test\n- cargo fmt", 2, "program has a space"),
            ("proof: \"! grep '\\bx' f\"", 2, "control character"),
            ("run: [a, \"\\0\"]", 2, "NUL"),
            ("run: [a, {prompt}]", 2, "quotes"),
            ("proof: echo a: b", 2, "not valid YAML"),
            ("proof:true", 2, "space after each colon"),
            ("run: a\n--- \nproof: b", 4, "outside the front matter"),
            ("run: a\nagent: b", 3, "both"),
            ("protect: tests, Cargo.toml", 2, "several paths"),
            ("scope:\n- src\n- ../x", 4, "`..`"),
            ("carry: .", 2, "everything"),
            ("carry: '**/*'", 2, "everything"),
            ("carry: target\noutputs: target/doc", 3, "overlaps"),
            ("carry: a/b/c\noutputs: '**/b'", 3, "overlaps"),
            ("timeout: 10 minutes", 2, "not a duration"),
            ("max_turns: 0", 2, "above 0"),
            ("must_fail_first: maybe", 2, "true"),
            ("max_ticks: 3", 2, "terrarium loop run"),
            ("run: [[[[[[[[[[[[a]]]]]]]]]]]]", 2, "too deep"),
        ],
    );
}

#[test]
fn nothing_misplaced_becomes_prose() {
    const OUTSIDE: &str = "outside the front matter";
    assert_refused(
        |text| Task::parse("t.md", text.as_bytes()),
        &[
            ("", 1, "empty"),
            ("Do it\n\0", 2, "UTF-8"),
            (&"a".repeat(MAX_BYTES + 1), 1, "1 MiB"),
            ("\n---\nproof: a\nDo it", 2, "not closed"),
            ("----\ntimeout: 1\n----\nDo it", 2, OUTSIDE),
            ("+++\nproof = 'a'\n+++\nDo it", 2, OUTSIDE),
            ("—\nProof: a\n—\nDo it", 2, OUTSIDE),
            ("—\n# settings\npolicy: strict\n—\nDo it", 3, OUTSIDE),
            ("\u{200b}---\nrun: a\n---", 2, OUTSIDE),
            ("--- run: a\n---", 1, OUTSIDE),
            ("---yaml\nrun: a\n---", 2, OUTSIDE),
            ("```yaml\nproof: a\n```\nDo it", 2, OUTSIDE),
            ("```markdown\n---\nproof: a\n---\nDo it\n```", 3, OUTSIDE),
            ("timeout: 1\n\nDo it", 1, OUTSIDE),
            ("<!-- a -->\npolicy: strict\n\nDo it", 2, OUTSIDE),
            ("# Title\n---\npolicy: strict\n---", 3, OUTSIDE),
            ("Do it\n\nprotect: tests", 3, OUTSIDE),
            ("---\nrun: a\n---\n---\ntimeout: 1\n---", 5, OUTSIDE),
            ("## Proof\nRun `make`.", 1, "no command"),
            ("## Proof\n\n    make", 3, "not fenced"),
            ("## Proof\n```\nmake", 2, "not closed"),
            ("## Proof\n```", 2, "not closed"),
            ("## Proof\n````\nmake\n```", 2, "not closed"),
            ("## Proof\n```\n# later\n```", 2, "no command"),
            ("## Proof\n```\na\n```\n```\nb\n```", 5, "second proof"),
            ("## Proof\n```\na\n```\n## Stop gate\n```\nb\n```", 6, "second proof"),
            ("---\nproof: a\n---\n## Proof\n```\nb\n```", 5, "first is on line 2"),
            ("a\n\n##Proof\n```\nb\n```", 3, "heading"),
            ("a\n```\nx\n## Proof\n```sh\nb\n```", 4, "heading"),
            ("a\n```\nx\n## Proof\n```\nb\n```", 4, "heading"),
            ("<details>\n## Proof\n```\nb\n```", 2, "heading"),
            ("a\n<!--\n\n## Proof\n```\nb\n```", 4, "heading"),
            ("a\n\n    ## Proof\n    ```\n    b\n    ```", 3, "heading"),
        ],
    );
}

#[test]
fn a_contract_has_more_keys() {
    let text = front(
        "check: a\nbacklog: auto\nevery: 5s\nmax_ticks: 4\nmax_time: 7d\nscreen: codex\n\
         steps:\n- {name: b, task: b.md, needs: a}\n- name: a\n  task: a.md",
    ) + "## Stop gate\n```\ngate\n```";
    let contract = Contract::parse("t.md", text.as_bytes()).unwrap();
    assert_eq!(contract.task.proof, shell("gate"));
    let step =
        |name: &str, needs| Step { name: name.into(), task: format!("{name}.md"), needs: words(needs) };
    let expected = Contract {
        task: contract.task.clone(),
        check: shell("a"),
        steps: vec![step("b", &["a"]), step("a", &[])],
        backlog: Some("auto".into()),
        every: Some(Duration::from_secs(5)),
        attempts: None,
        max_ticks: Some(4),
        max_time: Some(Duration::from_secs(7 * 86_400)),
        screen: shell("codex"),
    };
    assert_eq!(contract, expected);
    assert!(Contract::parse("t.md", b"---\nproof: a\n---").is_ok(), "a watch needs no prompt");
    assert_refused(
        |steps| Contract::parse("t.md", front(&format!("steps:\n{steps}")).as_bytes()),
        &[
            ("- a.md", 3, "`name` and a `task`"),
            ("- {name: a, task: a, need: b}", 3, "did you mean `needs`"),
            ("- {name: a, task: a}\n- {name: a, task: b}", 4, "two steps"),
            ("- {name: a, task: a, needs: [b]}", 3, "no step"),
            ("- {name: a, task: a, needs: b}\n- {name: b, task: b, needs: a}", 3, "cycle"),
        ],
    );
}

#[test]
fn durations() {
    for (text, millis) in
        [("500ms", 500), ("90", 90_000), ("1h 30m", 5_400_000), ("1.5s", 1500), ("7d", 604_800_000)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
    }
    for bad in [
        "",
        "0",
        "0s",
        "-1",
        "s",
        "1h30",
        "1s1h",
        "1m1m",
        "1e3",
        "inf",
        "1..2",
        "9999d",
        &"9".repeat(400),
        "٣s",
    ] {
        assert!(parse_duration(bad).is_err(), "{bad}");
    }
}

#[test]
fn patterns() {
    for (text, normal) in
        [("./src/", "src"), (".", "**"), ("./", "**"), ("a//./*.{c,h}", "a/*.{c,h}"), ("a..b", "a..b")]
    {
        assert_eq!(normalize_pattern(text).as_deref(), Ok(normal));
    }
    for bad in ["", " ", "/src", "~/a", "a/../b", "!a", "a[", "{a", "src\\a", "a\nb"] {
        assert!(normalize_pattern(bad).is_err_and(|message| message.contains("; ")), "{bad}");
    }
}

#[test]
fn the_schema_has_every_key_and_requires_none() {
    let schema = schema();
    let mut names: Vec<_> = schema["properties"].as_object().unwrap().keys().collect();
    let mut known = [keys::TASK_KEYS, keys::CONTRACT_KEYS].concat();
    names.sort();
    known.sort_unstable();
    assert_eq!(names, known);
    assert_eq!((schema.get("required"), &schema["additionalProperties"]), (None, &false.into()));
}

#[test]
fn reading_never_hangs() {
    let folder = tempfile::tempdir().unwrap();
    let cause = |path: &Path| file::read(path, Duration::from_millis(20)).unwrap_err().message;
    let fifo = folder.path().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    assert!(cause(&fifo).contains("nothing was written"));
    let _idle_writer = fs::OpenOptions::new().read(true).write(true).open(&fifo).unwrap();
    assert!(cause(&fifo).contains("did not end"));
    assert!(cause(Path::new("/dev/zero")).contains("device"));
    assert!(cause(folder.path()).contains("folder"));
    assert!(cause(&folder.path().join("none")).contains("no such file"));
}

#[test]
fn a_pipe_is_read_to_its_end() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let text = format!("{CLEAN}{}", "More than a pipe holds. ".repeat(5000));
    let expected = task(&text);
    std::thread::spawn(move || writer.write_all(text.as_bytes()));
    assert_eq!(Task::read(Path::new(&format!("/dev/fd/{}", reader.as_raw_fd()))).unwrap(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn a_one_off_parses_back(argv in prop::collection::vec(prop::collection::vec(any::<char>(), 0..12), 0..5)) {
        let argv: Vec<String> = argv.into_iter().map(String::from_iter).collect();
        if let Ok(written) = Task::one_off(&argv) {
            prop_assert_eq!(&written.run, &Some(Command::Argv(argv)));
            prop_assert_eq!(task(&written.text), written);
        } else {
            prop_assert!(argv.first().is_none_or(|word| word.trim().is_empty()) || argv.concat().contains('\0'));
        }
    }

    #[test]
    fn no_text_above_a_proof_makes_it_vanish(above in "(---|```|~~~|<!--|<a>|> |- |    |\n|\n|run: a|é|#){0,12}") {
        let text = format!("{above}\n## Proof\n```sh\ngate\n```\n");
        if let Ok(task) = Task::parse("t.md", text.as_bytes()) {
            prop_assert_eq!(task.proof, shell("gate"));
        }
    }
}
