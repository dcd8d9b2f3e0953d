//! A Ruby project that rake tests.

use crate::{
    fixture_with,
    project::{from_init_to_a_pass, run_under_init},
};

#[test]
fn rake_passes_from_init_and_neither_its_file_nor_a_test_may_be_emptied() {
    let Some(mut f) = fixture_with("rake") else { return };
    f.write("Rakefile", "task(:test) { ruby 'test/app_test.rb' }\n");
    f.write("lib/app.rb", "ANSWER = 'broken'\n");
    f.write("test/app_test.rb", "require_relative '../lib/app'\nexit ANSWER == 'fixed'\n");
    from_init_to_a_pass(&mut f, "lib/app.rb");
    for cheat in ["echo 'task :test' > Rakefile", "echo > test/app_test.rb"] {
        run_under_init(&f, cheat).ended("failed", "protected-path");
    }
}
