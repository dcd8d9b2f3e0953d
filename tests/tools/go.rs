//! A Go module.

use crate::{
    fixture_with,
    project::{Bug, Project},
};

/// Each sandbox compiles what it imports of the standard library, so this does without `testing`.
const CHECK: &str = r#"package main

import "example.com/calc"

func main() {
	if sum := calc.Add(2, 3); sum != 5 {
		println("the sum is", sum)
		panic("wrong")
	}
}
"#;

#[test]
fn a_module_is_built_from_the_copy() {
    let Some(f) = fixture_with("go") else { return };
    f.write("go.mod", "module example.com/calc\n\ngo 1.19\n");
    f.write("calc.go", "package calc\n\nfunc Add(a, b int) int { return a + b }\n");
    f.write("check/main.go", CHECK);
    Project { f, proof: "go run ./check" }.follows_the_copy(&Bug { file: "calc.go", ..Bug::SIGN });
}
