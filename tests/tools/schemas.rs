//! Real files fit the schemas, and wrong ones do not.

use std::path::Path;

use crate::{
    in_repository, installed,
    support::{Fixture, Outcome, Run},
};

const VALIDATE: &str = "
import base64, json, sys, tomllib, yaml
from jsonschema import Draft202012Validator as Validator

kind, schema, text = sys.argv[1], json.load(open(sys.argv[2])), open(sys.argv[3]).read()
read = {
    'receipt': lambda: json.loads(text),
    'statement': lambda: json.loads(base64.b64decode(json.loads(text)['payload'])),
    'task': lambda: yaml.safe_load(text.split('---\\n')[1]),
    'policy': lambda: tomllib.loads(text),
}
Validator.check_schema(schema)
Validator(schema).validate(read[kind]())
";

fn validate(f: &Fixture, python: &Path, kind: &str, file: impl AsRef<Path>) -> Outcome {
    let schema = in_repository(&format!("schemas/{kind}.schema.json"));
    f.program(python).args(["-c", VALIDATE, kind]).arg(schema).arg(file.as_ref()).finish()
}

#[test]
fn real_receipts_tasks_and_policies_validate() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let f = Fixture::new();
    f.run_agent("rm state.txt; ln -s x link; claim", "proof: 'false'\nscope: src")
        .ended("failed", "out-of-scope");
    f.sh("mv receipt.json ../failed.json");
    f.task("run: [touch, made]\nproof: test -f made\ntimeout: 90\nmax_ticks: 2");
    f.cli("loop run task.md --out ../loop.json").code(0);
    validate(&f, &python, "task", "task.md").code(0);
    let policy = f.policy("require = 'files'\n[limits]\nmemory = '1GiB'\n[proof.env]\nset = { A = 'b' }");
    f.run_shell(&policy, "echo fixed > state.txt").passed();
    for receipt in ["receipt.json", "../failed.json", "../loop.json"] {
        validate(&f, &python, "receipt", receipt).code(0);
        validate(&f, &python, "statement", receipt).code(0);
    }
    validate(&f, &python, "task", in_repository("examples/fix-a-bug/fix.md")).code(0);
    validate(&f, &python, "policy", "../policy.toml").code(0);
    validate(&f, &python, "policy", in_repository("policies/builtin/default.toml")).code(0);
}

#[test]
fn wrong_files_do_not_validate() {
    let Some(python) = installed("verifiers/bin/python") else { return };
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    for (kind, wrong) in [
        ("receipt", f.read("receipt.json").replace("\"passed\"", "\"great\"")),
        ("statement", r#"{"payload": "e30="}"#.to_owned()),
        ("task", "---\nprof: make\n---\n".to_owned()),
        ("policy", "[limits]\nprocesses = 0".to_owned()),
    ] {
        f.write("wrong", wrong);
        validate(&f, &python, kind, "wrong").code(1).says("ValidationError");
    }
}
