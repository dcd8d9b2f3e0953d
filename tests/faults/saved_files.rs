//! Each kind of file, as editors and shells save it, gives the result of the clean one.

use serde_json::Value;

use crate::support::{Fixture, changed_paths};

fn forms(clean: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    vec![
        clean.into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace('\n', "  \n").into(),
        format!("\n\n{clean}").into(),
        clean.trim_end().into(),
    ]
}

#[test]
fn a_task_keeps_its_proof_and_its_scope() {
    let task = "---\nrun: touch é\nscope: [é]\n---\n# Work\n\n## Proof\n\n```sh\ntest -e é\n```\n";
    let spelled =
        [task.replace("```", "~~~"), task.replace("Proof", "PROOF"), task.replace("# Work", "#\u{a0}Work")];
    let f = Fixture::new();
    for form in forms(task).into_iter().chain(spelled.map(Vec::from)) {
        f.write("task.md", form);
        let result = f.cli("run task.md --json").passed();
        assert!(result["task"]["proof"] == "test -e é" && result["task"]["scope"][0] == "é", "{result}");
        assert_eq!(result["task"]["title"], "Work");
        f.cli("verify receipt.json --task task.md --require-proof").code(0);
    }
}

#[test]
fn a_policy_and_the_users_settings() {
    let f = Fixture::new();
    f.task("proof: test -e made");
    let policies = forms("extends = \"default\"\n[limits]\nprocesses = 77\n");
    for (policy, config) in policies.into_iter().zip(forms("agent = [\"touch\", \"made\"]\n")) {
        f.write("../policy.toml", policy);
        f.write("../home/.config/terrarium/config.toml", config);
        let result =
            f.cli("run task.md --json --policy ../policy.toml").ended("inconclusive", "claim-missing");
        assert_eq!(result["policy"]["limits"]["processes"], 77);
        assert_eq!(changed_paths(&result), ["made"]);
    }
}

#[test]
fn a_receipt_and_a_public_key() {
    let f = Fixture::new();
    f.run_shell("", "touch é").passed();
    let (receipt, key) = (f.read("receipt.json"), f.cli("key export").stdout.clone());
    let value: Value = serde_json::from_str(&receipt).unwrap();
    let indented = [value.to_string(), format!("{value:#}").replace("  ", "\t")].map(Vec::from);
    for (receipt, key) in forms(&receipt).into_iter().chain(indented).zip(forms(&key).into_iter().cycle()) {
        f.write("saved.json", receipt);
        f.write("saved.pub", key);
        f.cli("verify saved.json --key saved.pub").code(0);
    }
}

#[test]
fn a_contract_and_its_backlog() {
    let contract = r#"---
run: |
  echo x >> steps
  echo 'TERRARIUM_HANDOFF={"status":"done"}'
check: test -s steps
backlog: TODO.md
---
# Two steps

## STOP GATE

~~~
test "$(wc -l < steps)" = 2
~~~
"#;
    for (contract, backlog) in
        forms(contract).into_iter().zip(forms("- [ ] first\n- [x] old\n- [ ] second\n"))
    {
        let f = Fixture::new();
        f.write("loop.md", contract);
        f.write("TODO.md", backlog);
        let report = f.cli("loop run loop.md --yes --json --apply").code(0).json();
        assert!(report["reason"] == "gate-met" && report["ticks"] == 2, "{report}");
        assert_eq!(f.sh(r"tr -d '\0' < TODO.md | grep -acF '[x]'"), "3\n");
    }
}
