//! A C project that make builds.

use crate::{
    fixture_with,
    project::{Bug, Project},
};

const TEST: &str = r#"#include <stdio.h>
int add(int, int);
int main(void) {
    printf("the sum is %d\n", add(2, 3));
    return add(2, 3) != 5;
}
"#;

/// Nothing is ignored, so the sandbox gets the original's binary too.
#[test]
fn make_never_takes_a_stale_binary_for_fresh() {
    let Some(f) = fixture_with("make") else { return };
    f.write("Makefile", "test: check\n\t./check\ncheck: add.o check.o\n");
    f.write("add.c", "int add(int a, int b) { return a + b; }\n");
    f.write("check.c", TEST);
    Project { f, proof: "make test" }.follows_the_copy(&Bug { file: "add.c", ..Bug::SIGN });
}
