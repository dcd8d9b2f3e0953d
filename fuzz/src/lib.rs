//! The parsers that are fuzzed. `checks/` has what each fuzzer checks, and `fuzz/run` runs them.
//!
//! The parsers are compiled in by path, so that none has to be public for this. Each keeps its place in the
//! module tree, and its checks are a module beside it, where they see what is `pub(super)`.

#![allow(dead_code, unused_imports, reason = "the rest of terrarium uses more of each module")]

mod checks {
    pub mod backlog;
    pub mod input;
    pub mod receipts;
    pub mod steering;
}

pub use base::{
    cancel_fifo::CancelFifo,
    error::{Context, Error, ErrorKind, Result},
};
pub use checks::{backlog::*, receipts::*, steering::*};
pub use content::checks::*;
pub use gateway::checks::*;
pub use proof::checks::*;

#[path = "../../controller/src/backlog/mod.rs"]
mod backlog;

#[path = "../../runner/src/base"]
pub mod base {
    pub mod budget;
    pub mod cancel;
    pub mod cancel_fifo;
    pub mod error;
    pub mod files;
    pub mod log;
    pub mod prices;
    pub mod progress;
    pub mod step;
    pub mod typed_error;
    pub mod waiting;
}

#[path = "../../runner/src/content"]
pub mod content {
    #[path = "../../../fuzz/src/checks/content.rs"]
    pub mod checks;

    pub mod objects;
    mod packs;
    pub mod patch;
    pub mod pins;
    pub mod rules;
    pub mod way;
}

#[path = "../../runner/src/host/gateway"]
mod gateway {
    #[path = "../../../../fuzz/src/checks/gateway.rs"]
    pub mod checks;

    mod fault;
    mod meter;
    mod no_proxy;
    mod reply;
    mod request;
}

#[path = "../../runner/src/host/git"]
mod git {
    pub mod lfs;

    /// Stands in for the runner's, which starts git.
    pub struct Repository {
        common_dir: std::path::PathBuf,
        top: std::path::PathBuf,
    }

    pub fn is_an_lfs_pointer(
        object: terrarium_receipt::Digest,
        objects: &crate::content::objects::Objects,
    ) -> bool {
        lfs::content_of(object, objects).is_some()
    }
}

#[path = "../../runner/src/run/attempt/go_includes.rs"]
mod go_includes;

#[path = "../../runner/src/spec"]
pub mod spec {
    pub(crate) mod claim;
    pub mod shell;
    pub mod task;
}

#[path = "../../runner/src/proof"]
mod proof {
    #[path = "../../../fuzz/src/checks/proof.rs"]
    pub mod checks;

    mod audit;
    mod canary;
    mod definitions;
    mod evidence;
    mod junit;
    mod ledger;
    mod mask;
    mod mixed_trees;
    mod python_source;
    mod report;
    mod rust_source;
    mod summary_lines;
    mod test_edits;
    mod test_files;

    mod hooks {
        #[path = "../../../../fuzz/src/checks/hooks.rs"]
        pub mod checks;

        mod doctest;
        mod go;
        mod libtest;
        mod program;
        mod selection;

        use selection::Selection;

        // The rest stands in for what only a hook that starts a program uses.
        const DOCTEST_PROGRAM: &str = "";
        const LIBTEST_PROGRAM: &str = "";
        const PLANT: &str = "";
        const REPORTS: &str = "";
        const ROOT: &str = "";

        mod start {
            pub fn goes_on_after_a_failure() -> bool {
                false
            }
        }
    }
}
