//! A workspace that is used again shows the project as it is now, and nothing else.

use rustix::fs::XattrFlags;

use super::{Project, projects};
use crate::support::{Fixture, Run, cannot_run, changed_paths};

/// Prints all that a program can tell of the workspace, apart from inode numbers and current times.
const LOOK: &str = "{ find . -printf '%p %y %m %l\\n'; find . -type f -exec sha256sum {} +; \
    find . -exec ./marks list {} +; find src -type f -printf '%p %n %T@\\n'; \
    find . ! -newermt 2002-01-01 -printf '%p is old\\n'; } | sort";

const SAME_STAMP: &str = "touch -r src/lib.txt w.log; echo FIRST > src/lib.txt; touch -r w.log src/lib.txt";

/// With this many files to write, a kept copy saves its stamps, and so has some to be misled by.
/// They are written last, so the stamps of `src` are older than the clock's last tick, and believed.
const SAVE_STAMPS: &str = "mkdir -p tail; cd tail; seq 200 | xargs touch";

fn with_marks(p: Project) -> Project {
    p.f.write("../marks.c", include_str!("marks.c"));
    p.f.sh("cc -o marks ../marks.c");
    p.f.commit();
    p
}

#[test]
fn nothing_shows_of_the_last_child_or_proof() {
    for p in projects().map(with_marks) {
        p.f.sh(SAVE_STAMPS);
        let clean = p.output(LOOK);
        for mess in [
            &format!("{SAME_STAMP}; ./marks map src/deep/inner.txt"),
            "echo a > src/a.log; mkdir -p empty src/deep/empty/too; mkfifo src/pipe; ln src/lib.txt b.log",
            "git config a.b c; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty; : > .git/x",
            "chmod 600 src/lib.txt; chmod 1777 src/deep; chmod 700 tail",
            "chmod 750 .",
            "./marks set src/lib.txt src/deep",
            "./marks set .",
            "touch -d 2001-01-01 src/lib.txt src/deep .",
        ] {
            for (child, proof) in [(mess, ""), ("true", mess)] {
                p.f.sh(SAVE_STAMPS);
                p.run("", child, proof).passed();
                assert_eq!(p.output(LOOK), clean, "after the child `{child}` and the proof `{proof}`");
            }
        }
        assert_eq!(p.slots().len(), usize::from(p.kind != "copy"));
    }
}

#[test]
fn an_edit_that_hides_from_stat_is_a_change_and_is_gone_next_time() {
    for p in projects().map(with_marks) {
        p.f.sh(SAVE_STAMPS);
        let clean = p.output(LOOK);
        for edit in [SAME_STAMP, "./marks map src/lib.txt"] {
            p.f.sh(SAVE_STAMPS);
            assert_eq!(changed_paths(&p.run("", edit, "").passed()), ["src/lib.txt"]);
            assert_eq!(p.output(LOOK), clean, "after a child ran: {edit}");
        }
    }
}

#[test]
fn a_file_that_no_one_touched_is_not_written_again() {
    for p in projects().filter(|p| p.kind != "copy") {
        p.f.sh(SAVE_STAMPS);
        let stamp = || p.output("stat -c '%i %z' src/deep/inner.txt; echo fixed > state.txt");
        // A file that is as new as the saved stamps is not believed, so they are saved once more.
        stamp();
        p.f.sh(SAVE_STAMPS);
        assert_eq!(stamp(), stamp());
    }
}

#[test]
fn what_a_long_run_built_does_not_stay_in_the_store() {
    for p in projects().filter(|p| p.kind == "kept") {
        p.run("", "echo built > build.log; sleep 1.1", "").passed();
        assert_eq!(p.f.sh("find ../store/cache -name build.log -o -name lib.txt -printf %f"), "lib.txt");
        assert_eq!(p.f.sh("find ../store/cache -name build.log"), "");
    }
}

#[test]
fn it_follows_the_users_edits_and_their_mtimes() {
    let look = "find . -type f ! -name receipt.json -printf '%p %m %T@ ' -exec cat {} ';' | sort";
    for p in projects() {
        p.f.sh("mkdir more; cd more; for n in $(seq 22); do echo $n > $n; done; chmod -R u=rwX,go=rX ..");
        for edit in [
            "true",
            "touch -r src/lib.txt ../when; echo FIRST > src/lib.txt; touch -r ../when src/lib.txt",
            "touch -d 2001-01-01 src/lib.txt",
            "chmod 755 src/lib.txt",
            "rm -r src/deep; echo file > src/deep; chmod 644 src/deep",
        ] {
            p.f.sh(edit);
            assert_eq!(p.output(look), p.f.sh(look), "after the user ran: {edit}");
        }
        assert_eq!(p.slots().len(), usize::from(p.kind != "copy"));
    }
}

#[test]
fn gc_reclaims_layers_and_kept_copies() {
    for p in projects().filter(|p| p.kind != "copy") {
        p.output("true");
        p.f.cli("gc").code(0);
        assert_eq!(p.slots().len(), 1, "a store under its cap keeps them");
        p.f.write("../home/.config/terrarium/config.toml", "store_size = \"1KiB\"\n");
        p.f.cli("gc").code(0);
        assert_eq!(p.slots(), [""; 0]);
        p.run("", "grep -q first src/lib.txt", "").passed();
    }
}

#[test]
fn a_chmod_that_strays_upward_does_not_break_later_runs() {
    let f = Fixture::new().tier("portable").ordinary_user().with_probe();
    f.task("run: 'true'\nproof: chmod 0 .. && test -f state.txt");
    f.without_a_broker("run task.md --json").passed();
    f.run_task("run: 'true'\nproof: test -f state.txt").passed();
}

#[test]
fn a_store_with_a_default_acl_works() {
    // The kernel's form of `u::rwx,g::r-x,o::r-x`.
    let entries =
        [(0x01, 7), (0x04, 5), (0x20, 5)].map(|(tag, rights)| [tag, 0, rights, 0, 255, 255, 255, 255]);
    let acl = [&[2, 0, 0, 0], entries.as_flattened()].concat();
    for p in projects() {
        p.f.sh("rm -rf ../store/cache ../store/work; mkdir -p -m 700 ../store");
        if rustix::fs::setxattr(p.f.store(), "system.posix_acl_default", &acl, XattrFlags::empty()).is_err() {
            return cannot_run("the temp folder has no ACLs");
        }
        for _ in 0..3 {
            assert_eq!(p.output("cat src/lib.txt"), "first\n");
        }
    }
}

#[test]
fn git_objects_that_are_borrowed_from_inside_the_project_are_not_mounted_inside_the_workspace() {
    for project in projects() {
        let f = &project.f;
        f.write(".gitignore", "/lent/\nreceipt.json\n");
        f.commit();
        f.sh("mkdir lent; mv .git/objects lent; mkdir -p .git/objects/{info,pack}
echo \"$PWD/lent/objects\" > .git/objects/info/alternates");
        let history = "git cat-file -e HEAD:state.txt";
        let link = format!("mv lent moved || true; ln -s {} lent", f.absolute("../outside"));
        let run = project.command("", &link, history).finish();
        assert_eq!(f.sh("ls -A ../outside"), "", "a mount point was made through the child's link");
        run.passed();
        // A kept copy still has the link when the next sandbox is built.
        project.run("", history, history).passed();
        assert_eq!(f.sh("ls -A ../outside"), "");
    }
}
