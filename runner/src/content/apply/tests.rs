use std::{
    cell::RefCell,
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    path::PathBuf,
};

use proptest::prelude::*;
use terrarium_receipt::{Digest, Tree};

use super::*;
use crate::{
    ErrorKind,
    content::fixtures::{Scene, seeded, two_trees},
};

type Hook = Box<dyn FnMut() -> io::Result<()>>;

thread_local!(static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) });

pub(super) fn step() -> io::Result<()> {
    HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook()))
}

const BEFORE: &[(&str, &str)] = &[
    ("edit", "old"),
    ("file", "a"),
    ("folder/in/x", "b"),
    ("gone/x", "c"),
    ("keep", "d"),
    ("link", "->keep"),
];
const AFTER: &[(&str, &str)] = &[
    ("edit", "#!new"),
    ("file/x", "e"),
    ("folder", "->keep"),
    ("keep", "d"),
    ("link/x", "f"),
    ("new/in/x", ""),
];

/// A checkout of `BEFORE`, and the change set that leads to `AFTER`.
struct Case {
    scene: Scene,
    before: Tree,
    after: Tree,
    journals: PathBuf,
}

impl Case {
    fn new() -> Self {
        let scene = Scene::new();
        let (before, after) = (scene.tree(BEFORE), scene.tree(AFTER));
        scene.check_out(&before);
        Self { journals: scene.temp.path().join("journals"), scene, before, after }
    }

    fn apply(&self) -> Result<Applied> {
        apply(&self.scene.root, &self.before.diff(&self.after), &self.scene.objects, &self.journals)
    }

    /// Applies no change, and so only settles what is unfinished.
    fn settle(&self) -> Result<Applied> {
        apply(&self.scene.root, &ChangeSet::default(), &self.scene.objects, &self.journals)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.scene.root.join(path)
    }

    /// The checkout must be as before or as after, but for `edit` if the user wrote to that.
    fn assert_whole(&self, user_wrote: bool) {
        let now = self.scene.read();
        let same = |tree: &Tree| tree.diff(&now).iter().all(|c| user_wrote && c.path.as_bytes() == b"edit");
        assert!(same(&self.before) || same(&self.after), "{:#?}", self.before.diff(&now));
        assert!(!user_wrote || fs::read(self.path("edit")).unwrap() == b"mine");
        let left = fs::read_dir(&self.journals).into_iter().flatten().map(|entry| entry.unwrap().path());
        assert_eq!(left.filter(|path| path.extension().unwrap() != "draft").count(), 0);
    }
}

/// Runs `work`, and calls `event` before every write from the `n`th on. It is `None` if killed.
fn from_step<T>(
    n: usize,
    mut event: impl FnMut() -> io::Result<()> + 'static,
    work: impl FnOnce() -> T,
) -> Option<T> {
    let mut steps = 0..;
    HOOK.set(Some(Box::new(move || if steps.next() < Some(n) { Ok(()) } else { event() })));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    HOOK.set(None);
    outcome.map_err(|panic| panic.downcast::<Killed>().map_err(resume_unwind)).ok()
}

struct Killed;

/// Stands for SIGKILL. Nothing in `apply` writes when it is dropped.
fn kill() -> io::Result<()> {
    resume_unwind(Box::new(Killed))
}

/// One case for each write of an `apply`, killed just before it.
fn killed_at_every_step() -> impl Iterator<Item = Case> {
    (0..).map_while(killed_at)
}

fn killed_at(n: usize) -> Option<Case> {
    let case = Case::new();
    from_step(n, kill, || case.apply().unwrap()).is_none().then_some(case)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn applying_a_diff_gives_its_tree((a, b) in two_trees()) {
        let scene = Scene::new();
        let (a, b) = (scene.store(&a), scene.store(&b));
        scene.check_out(&a);
        let apply = || apply(&scene.root, &a.diff(&b), &scene.objects, &scene.temp.path().join("journals"));
        prop_assert_eq!(apply(), Ok(if a == b { Applied::Already } else { Applied::Written }));
        prop_assert_eq!(&scene.read(), &b);
        prop_assert_eq!(apply(), Ok(Applied::Already));
    }
}

#[test]
fn a_kill_at_any_step_is_finished_or_undone() {
    let mut halfway = 0;
    for case in killed_at_every_step() {
        halfway += usize::from(!case.path("gone/x").exists() && !case.path("new/in/x").exists());
        case.settle().unwrap();
        case.assert_whole(false);
        case.apply().unwrap();
        assert_eq!(case.scene.read(), case.after);
    }
    assert!(halfway > 5);
}

#[test]
fn a_kill_at_any_step_of_the_undoing_is_no_worse() {
    let last = killed_at_every_step().position(|case| case.path("new/in/x").exists()).unwrap() - 1;
    for cleaned in [false, true] {
        for n in 0.. {
            let case = killed_at(last).unwrap();
            if cleaned {
                remove_staging(&case);
            }
            let ended = from_step(n, kill, || case.settle().unwrap()).is_some();
            case.settle().unwrap();
            assert_eq!(case.scene.read(), case.before);
            if ended {
                break;
            }
        }
    }
}

fn remove_staging(case: &Case) {
    for entry in fs::read_dir(&case.scene.root).unwrap().map(|entry| entry.unwrap()) {
        if entry.file_name().to_string_lossy().starts_with(".terrarium") {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
}

#[test]
fn the_store_stands_in_for_a_staging_folder_that_was_cleaned_away() {
    for case in killed_at_every_step() {
        remove_staging(&case);
        case.settle().unwrap();
        case.assert_whole(false);
    }
}

#[test]
fn an_edit_after_a_kill_is_kept() {
    for case in killed_at_every_step() {
        fs::write(case.path("edit"), "mine").unwrap();
        let error = case.apply().unwrap_err();
        assert!(error.kind == ErrorKind::Refused && error.message.contains("edit was changed"), "{error}");
        case.assert_whole(true);
    }
}

#[test]
fn an_edit_at_any_step_is_kept() {
    for n in 0..killed_at_every_step().count() {
        let case = Case::new();
        let mut once = Some(case.path("edit"));
        let edit = move || once.take().map_or(Ok(()), |path| fs::write(path, "mine"));
        let outcome = from_step(n, edit, || case.apply()).unwrap();
        assert_eq!(outcome.is_ok(), case.path("new").exists(), "{outcome:?}");
        assert!(outcome.err().is_none_or(|error| error.kind == ErrorKind::Refused));
        case.assert_whole(true);
    }
}

#[test]
fn a_full_disk_at_any_step_is_finished_or_undone() {
    for n in 0..killed_at_every_step().count() {
        for lasting in [false, true] {
            let case = Case::new();
            let mut full = true;
            let fail = move || match std::mem::replace(&mut full, lasting) {
                true => Err(io::ErrorKind::StorageFull.into()),
                false => Ok(()),
            };
            match from_step(n, fail, || case.apply()).unwrap() {
                Ok(_) => assert_eq!(case.scene.read(), case.after),
                Err(error) if lasting || error.message.contains("were written") => {}
                Err(_) => assert_eq!(case.scene.read(), case.before),
            }
            case.settle().unwrap();
            case.assert_whole(false);
        }
    }
}

#[test]
fn the_users_own_changes_are_named_and_nothing_is_written() {
    type Meddle = fn(&Case) -> io::Result<()>;
    let cases: &[(Meddle, &str)] = &[
        (|case| fs::write(case.path("edit"), "mine"), "edit was changed"),
        (|case| fs::set_permissions(case.path("edit"), Permissions::from_mode(0o755)), "edit was changed"),
        (|case| fs::remove_file(case.path("edit")), "edit was deleted"),
        (|case| fs::write(case.path("gone/x"), "mine"), "gone/x was changed"),
        (|case| fs::write(case.path("folder/in/y"), ""), "folder is to become a file, but holds folder/in/y"),
        (|case| fs::write(case.path("new"), ""), "new is a link or a file"),
        (|case| symlink("gone", case.path("new")), "new is a link or a file"),
        (
            |case| {
                fs::create_dir_all(case.path("new/in")).and_then(|()| fs::write(case.path("new/in/x"), ""))
            },
            "new/in/x was created",
        ),
        (
            |case| {
                fs::rename(case.path("gone"), case.path("b")).and_then(|()| symlink("b", case.path("gone")))
            },
            "gone/x was deleted",
        ),
    ];
    for (meddle, expected) in cases {
        let case = Case::new();
        meddle(&case).unwrap();
        let meddled = case.scene.read();
        let error = from_step(0, kill, || case.apply()).unwrap().unwrap_err();
        assert!(error.kind == ErrorKind::Refused && error.message.contains(expected), "{error}");
        assert_eq!(case.scene.read(), meddled);
    }
}

#[test]
fn a_damaged_object_is_found_before_anything_is_written() {
    let case = Case::new();
    fs::write(case.scene.objects.path(Digest::of("f")), "g").unwrap();
    assert!(from_step(0, kill, || case.apply()).unwrap().unwrap_err().message.contains("damaged"));
}

#[test]
fn permissions_and_other_files_are_kept() {
    let case = Case::new();
    let mode = |path| case.path(path).metadata().unwrap().permissions().mode() & 0o7777;
    fs::set_permissions(case.path("edit"), Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(case.path("edit"), case.path("twin")).unwrap();
    fs::write(case.path("gone/untracked"), "").unwrap();
    assert_eq!(case.apply(), Ok(Applied::Written));
    assert_eq!(mode("edit"), 0o750);
    assert_eq!((mode("new/in/x"), mode("new")), (mode("gone/untracked"), mode("gone")));
    assert_eq!(fs::read(case.path("twin")).unwrap(), b"old");
}

#[test]
fn of_many_at_once_one_writes() {
    let case = Case::new();
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| case.apply().unwrap())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(outcomes.iter().filter(|applied| **applied == Applied::Written).count(), 1);
    assert_eq!(case.scene.read(), case.after);
}
