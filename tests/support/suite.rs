//! A project whose tests are shell scripts, with a runner that reports them as JUnit XML.

use super::Fixture;

/// The keys that run the suite.
pub(crate) const SUITE: &str = "proof: sh run-tests.sh\njunit: report.xml";
/// Shell text that makes the test `fixed` pass.
pub(crate) const REPAIR: &str = "echo fixed > state.txt";

/// Each script in `tests` is one test, whose id is `t::NAME`. It is skipped if it exits 77.
const RUNNER: &str = r#"status=0
echo '<testsuite name="t">' > report.xml
for test in tests/*.sh; do
  sh "$test" >&2
  case $? in
    0) result= ;;
    77) result='<skipped/>' ;;
    *) result='<failure/>'; status=1; cat "$test" ;;
  esac
  echo "<testcase name='$(basename "$test" .sh)'>$result</testcase>" >> report.xml
done
echo '</testsuite>' >> report.xml
exit $status
"#;

impl Fixture {
    /// Adds the suite, in which `present` passes and `fixed` fails.
    pub(crate) fn with_red_suite(self) -> Self {
        self.write("tests/fixed.sh", "grep -q fixed state.txt\n");
        self.with_green_suite()
    }

    /// Adds the suite, with only the test `present`.
    pub(crate) fn with_green_suite(self) -> Self {
        self.write("run-tests.sh", RUNNER);
        self.write("tests/present.sh", "test -e state.txt\n");
        self.write(".gitignore", "report.xml\nreceipt.json\n");
        self
    }
}
