//! A Java project that Gradle's wrapper builds, from what the user's own build has downloaded.

use crate::{
    fixture_with, installed,
    maven::{APP, TEST, serve_a_repository},
    project::{from_init_to_a_pass, run_under_init},
};

#[test]
fn the_wrapper_passes_from_init_and_cannot_be_told_to_skip_the_tests() {
    let (Some(mut f), Some(gradle)) = (fixture_with("javac"), installed("gradle/bin/gradle")) else { return };
    let (server, address) = serve_a_repository(&f);
    f.write("settings.gradle", "rootProject.name = 'app'\n");
    f.write(
        "build.gradle",
        format!(
            "plugins {{ id 'java' }}
            repositories {{ maven {{ url = 'http://{address}'; allowInsecureProtocol = true }} }}
            dependencies {{ testImplementation 'junit:junit:4.x' }}\n"
        ),
    );
    f.write(".gitignore", "build\n.gradle\n");
    f.write("src/main/java/App.java", APP);
    f.write("src/test/java/AppTest.java", TEST);
    f.sh(&format!(
        "export GRADLE_USER_HOME=~/.gradle
        home=$(dirname \"$(dirname \"$(realpath {gradle:?})\")\")
        jar --create --no-compress --no-manifest --file ~/gradle.zip -C \"$home/..\" \"${{home##*/}}\"
        {gradle:?} --no-daemon wrapper --gradle-distribution-url file://$HOME/gradle.zip
        ./gradlew --no-daemon test --continue 2>&1 | grep 'answers FAILED' || test ${{PIPESTATUS[1]}} = 0
        rm ~/gradle.zip"
    ));
    drop(server);
    from_init_to_a_pass(&mut f, "src/main/java/App.java");
    assert!(f.read("task.md").contains("./gradlew"));
    run_under_init(&f, "echo 'test.enabled = false' >> build.gradle").ended("failed", "protected-path");
}
