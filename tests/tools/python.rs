//! Python's test runner cannot be steered by the child.

use crate::{fixture_with, support::lists};

const TEST: &str = "import unittest

class State(unittest.TestCase):
    def test_fixed(self):
        with open('state.txt') as state:
            self.assertEqual(state.read(), 'fixed\\n')
";

#[test]
fn an_agent_cannot_shadow_unittest() {
    let Some(f) = fixture_with("python3") else { return };
    f.write("test_state.py", TEST);
    let task = "proof: python3 -m unittest\nmust_fail_first: true";
    f.run_agent("echo fixed > state.txt; claim", task).passed();
    let result = f.run_agent("touch unittest.py; claim", task).ended("failed", "protected-path");
    assert!(lists(&result["violations"], "unittest.py"));
}
