//! A C project that make or CMake builds.

use crate::{
    fixture_with,
    project::{Bug, Project, from_init_to_a_pass, run_under_init},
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

#[test]
fn cmake_passes_from_init_and_its_list_of_tests_is_protected() {
    let Some(mut f) = fixture_with("cmake") else { return };
    f.write("CMakeLists.txt", "project(app C)\nenable_testing()\nadd_executable(check app.c tests/check.c)\nadd_test(check check)\n");
    f.write("app.c", "const char *answer = \"broken\";\n");
    f.write("tests/check.c", "extern const char *answer;\nint main(void) { return answer[0] != 'f'; }\n");
    from_init_to_a_pass(&mut f, "app.c");
    run_under_init(&f, "sed -i 's/check check/check true/' CMakeLists.txt").ended("failed", "protected-path");
}
