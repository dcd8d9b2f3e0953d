//! Spreading a walk over the cores, but only where there is enough to pay for the threads.

use std::sync::OnceLock;

use rayon::prelude::*;

/// Trees with fewer files than this are walked on the calling thread.
pub(crate) const WORTH_THREADS: u64 = 500;

/// Runs `work`. If `large`, each [`map`] inside it is parallel.
pub(crate) fn spread<T: Send>(large: bool, work: impl FnOnce() -> T + Send) -> T {
    static POOL: OnceLock<Option<rayon::ThreadPool>> = OnceLock::new();
    // A thread that waits takes on other folders, so its stack holds several descents at once.
    let build = || rayon::ThreadPoolBuilder::new().stack_size(64 << 20).build().ok();
    match large.then(|| POOL.get_or_init(build).as_ref()).flatten() {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

/// Drops `value`. If it is `large`, that is left to another thread, which a process that is ending does not wait for.
pub(crate) fn discard<T: Send + 'static>(large: bool, value: T) {
    if large {
        let _ = std::thread::Builder::new().spawn(|| drop(value));
    }
}

/// Maps `items` in order, and stops at an error.
pub(crate) fn map<I: Send, T: Send, E: Send>(
    items: Vec<I>,
    each: impl Fn(I) -> Result<T, E> + Sync + Send,
) -> Result<Vec<T>, E> {
    if rayon::current_thread_index().is_some() {
        items.into_par_iter().map(each).collect()
    } else {
        items.into_iter().map(each).collect()
    }
}

/// Whether `holds` is true of all `items`.
pub(crate) fn all<I: Sync>(items: &[I], holds: impl Fn(&I) -> bool + Sync + Send) -> bool {
    if rayon::current_thread_index().is_some() {
        items.par_iter().all(holds)
    } else {
        items.iter().all(holds)
    }
}
