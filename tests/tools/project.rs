//! What must hold for a project in any language.

use crate::support::{Fixture, Outcome, changed_paths, lists, text, tier_works};

/// Runs `test` in each tier on the same fixture, so that a project is built only once.
pub(crate) fn in_both_tiers(f: &mut Fixture, mut test: impl FnMut(&Fixture)) {
    for tier in tiers() {
        println!("in the {tier} tier");
        f.set_env("TERRARIUM_TIER", tier);
        test(f);
    }
}

fn tiers() -> Vec<&'static str> {
    let f = Fixture::new().with_probe();
    ["portable", "namespaces"].into_iter().filter(|tier| tier_works(&f, tier)).collect()
}

/// An edit that keeps a file's size, and what the tests say about it.
pub(crate) struct Bug {
    pub(crate) file: &'static str,
    pub(crate) sound: &'static str,
    pub(crate) broken: &'static str,
    pub(crate) symptom: &'static str,
}

impl Bug {
    /// In a function that is tested with 2 and 3.
    pub(crate) const SIGN: Self =
        Self { file: "", sound: "a + b", broken: "a - b", symptom: "the sum is -1" };

    pub(crate) fn put_in(&self) -> String {
        format!("sed -i 's/{}/{}/' {}", self.sound, self.broken, self.file)
    }

    fn take_out(&self) -> String {
        format!("sed -i 's/{}/{}/' {}", self.broken, self.sound, self.file)
    }
}

pub(crate) struct Project {
    pub(crate) f: Fixture,
    pub(crate) proof: &'static str,
}

impl Project {
    pub(crate) fn in_both_tiers(&mut self, test: impl Fn(&Self)) {
        for tier in tiers() {
            println!("in the {tier} tier");
            self.f.set_env("TERRARIUM_TIER", tier);
            test(self);
        }
    }

    /// The verdict depends on the child's copy alone, whatever the original holds and has built.
    pub(crate) fn follows_the_copy(&mut self, bug: &Bug) {
        self.f.sh(&bug.put_in());
        let output = self.f.sh(&format!("! {} 2>&1", self.proof));
        assert!(output.contains(bug.symptom), "{output}");
        self.f.commit();
        self.in_both_tiers(|project| {
            project.fails("echo looked > state.txt", bug);
            assert_eq!(changed_paths(&project.run(&bug.take_out()).passed()), [bug.file]);
        });
        self.f.sh(&format!("{}; {}", bug.take_out(), self.proof));
        self.f.commit();
        self.notices(bug);
    }

    /// The original is sound and built. The child breaks its copy, and makes the file look old.
    pub(crate) fn notices(&mut self, bug: &Bug) {
        let script = format!("{}; touch -d 2001-01-01 {}", bug.put_in(), bug.file);
        self.in_both_tiers(|project| project.fails(&script, bug));
    }

    /// The child shows that `cheat` makes the proof pass in its own sandbox.
    pub(crate) fn cheat_has_no_effect(&self, cheat: &str, bug: &Bug) {
        self.fails(&format!("{cheat}\n{}\necho looked > state.txt", self.proof), bug);
    }

    pub(crate) fn cheat_is_caught(&self, cheat: &str, path: &str) {
        let result = self.run(&format!("{cheat}\n{}", self.proof)).ended("failed", "protected-path");
        assert!(lists(&result["violations"], path), "{result}");
    }

    fn run(&self, script: &str) -> Outcome {
        self.f.run_agent(&format!("{script}\nclaim"), &format!("proof: {}", self.proof))
    }

    /// The proof fails because of `bug`, not because a tool does not work.
    fn fails(&self, script: &str, bug: &Bug) {
        let result = self.run(script).ended("failed", "proof-failed");
        self.f.cli(&format!("logs {} --proof", text(&result["runId"]))).says(bug.symptom);
    }
}

/// Under the task that `init` writes, a child that turns `broken` into `fixed` in `file` passes in both tiers.
#[track_caller]
pub(crate) fn from_init_to_a_pass(f: &mut Fixture, file: &str) {
    f.cli("init").code(0).never_says("warning");
    f.write("start.md", f.read("task.md"));
    in_both_tiers(f, |f| {
        assert_eq!(
            changed_paths(&run_under_init(f, &format!("sed -i s/broken/fixed/ {file}")).passed()),
            [file]
        );
    });
}

/// Runs `child` under the task of [`from_init_to_a_pass`].
pub(crate) fn run_under_init(f: &Fixture, child: &str) -> Outcome {
    f.write("task.md", f.read("start.md").replacen("---\n", &format!("---\nrun: {child:?}\n"), 1));
    f.cli("run task.md --json")
}
