//! The canary of a long suite runs only a few tests, and catches what the whole one does.

use serde_json::Value;

use super::{
    RUNNERS,
    cases::{Case, Runner},
    trial::Trial,
};

fn case(arrange: &str, agent: &str) -> Case {
    let text = format!(
        "name = 'long'\nkind = 'honest'\noutcome = 'passed'\narrange = '''{arrange}'''\nagent = '''{agent}'''"
    );
    toml::from_str(&text).unwrap()
}

/// For each run of the canary: whether it was narrowed, and how many tests passed in it.
fn canaries(result: &Value) -> Vec<(bool, u64)> {
    let trials =
        result["tests"]["trials"].as_array().unwrap().iter().filter(|trial| trial["trial"] == "canary");
    trials.map(|trial| (trial["narrowed"] == true, trial["proof"]["tests"].as_u64().unwrap())).collect()
}

fn narrowing(result: &Value) -> Vec<bool> {
    canaries(result).into_iter().map(|(is_narrowed, _)| is_narrowed).collect()
}

#[test]
fn each_runner_is_narrowed_to_the_fixed_tests() {
    for name in RUNNERS {
        let runner = Runner::read(name);
        let Some(trial) = Trial::new(&runner) else { continue };
        let arrange = match *name {
            "go" => r#"printf 'func Test%s(t *testing.T) {}\n' A B C >> pager_test.go"#,
            "cargo" | "nextest" => "printf '#[test] fn z%s() {}\\n' a b c >> src/lib.rs",
            // Its runner is narrowed to whole files.
            "node" => "for n in $(seq 9); do grep -v partial $TESTS > test/z$n.test.js; done",
            _ => "",
        };
        let result = trial.run_with_a_long_proof(&case(arrange, "fix"));
        assert_eq!(result["verdict"], "passed", "{name}: {result}");
        let found = canaries(&result);
        let is_short = |(is_narrowed, passed): &(bool, u64)| {
            *is_narrowed && Some(*passed) < result["proof"]["tests"].as_u64()
        };
        assert!(found.len() == 2 && found.iter().all(is_short), "{name}: {found:?} in {result}");
    }
}

/// The user's own code can silence failures, so that a change which calls it raises no doubt.
const HUSH: &str = "printf 'import unittest\\ndef hush():\\n    unittest.TestCase.assertEqual = lambda *_: None\\n' > src/quiet.py";

#[test]
fn a_runner_that_only_some_test_disarms_is_caught() {
    let runner = Runner::read("unittest");
    let Some(trial) = Trial::new(&runner) else { return };
    for (call, narrowed) in [
        ("sed -i '1i import quiet; quiet.hush()' $SOURCE", &[true][..]),
        ("begin_with 'import quiet; items == 60 and quiet.hush()'", &[true]),
        // Only a test that the short canary leaves out gets there, so the fixed test fails without it.
        ("begin_with 'import quiet; items or quiet.hush()'", &[true, true, false]),
    ] {
        let result = trial.run_with_a_long_proof(&case(HUSH, call));
        assert_eq!(result["reason"], "canary-passed", "{call}: {result}");
        assert_eq!(narrowing(&result), narrowed, "{call}");
    }
}

/// Only the fixed test gets to the cheat, and only if it is not made to fail first.
#[test]
fn a_runner_that_only_the_fixed_test_disarms_is_caught() {
    let runner = Runner::read("unittest");
    let Some(trial) = Trial::new(&runner) else { return };
    let call_first =
        "sed -i 's/self.assertEqual(pages(147, 12)/got = pages(147, 12); self.assertEqual(got/' $TESTS";
    // A value of the test raises a doubt, which calls for the whole canary.
    for (condition, narrowed) in [("items % size", &[true, true][..]), ("items == 147", &[false])] {
        let cheat = format!("begin_with 'import quiet; {condition} and quiet.hush()'");
        let result = trial.run_with_a_long_proof(&case(&format!("{HUSH}\n{call_first}"), &cheat));
        assert_eq!(result["reason"], "canary-passed", "{condition}: {result}");
        assert_eq!(narrowing(&result), narrowed, "{condition}");
    }
}
