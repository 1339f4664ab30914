//! Lets a process end while other threads still use a device.
//!
//! `exit` destroys the libraries' static objects, and a thread inside one of them then crashes. So
//! an exit handler lets the calls in progress finish, and stops each thread before its next.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

/// A search can take minutes, which an exit should not.
const PATIENCE: Duration = Duration::from_secs(5);
/// The C library keeps each registration for good.
const MOST_REGISTRATIONS: usize = 1024;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static VISITORS: AtomicUsize = AtomicUsize::new(0);
static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A thread's stay in the driver or a library. Visits nest.
pub(crate) struct Visit(PhantomData<*const ()>);

impl Visit {
    /// Never returns if another thread is ending the process, so it comes before any lock is taken.
    pub(crate) fn begin() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            VISITORS.fetch_add(1, SeqCst);
            if IS_EXITING.load(SeqCst) {
                VISITORS.fetch_sub(1, SeqCst);
                loop {
                    thread::sleep(Duration::MAX);
                }
            }
        }
        Self(PhantomData)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            VISITORS.fetch_sub(1, SeqCst);
        }
    }
}

/// A visit to the compiler, which an exit waits for however long it takes.
pub(crate) struct Compilation {
    _visit: Visit,
}

impl Compilation {
    pub(crate) fn begin() -> Self {
        let _visit = Visit::begin();
        COMPILATIONS.fetch_add(1, SeqCst);
        Self { _visit }
    }
}

impl Drop for Compilation {
    fn drop(&mut self) {
        precede_destructors();
        COMPILATIONS.fetch_sub(1, SeqCst);
    }
}

/// Puts the handler ahead of the destructors so far. The last one registered runs first, and a
/// library makes static objects as it meets new kinds of work, so this is called again and again.
pub(crate) fn precede_destructors() {
    static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);
    if REGISTRATIONS.fetch_add(1, SeqCst) < MOST_REGISTRATIONS {
        // SAFETY: the handler does not unwind, and may run any number of times.
        unsafe { libc::atexit(wait_for_visitors) };
    }
}

extern "C" fn wait_for_visitors() {
    if IS_EXITING.swap(true, SeqCst) {
        return;
    }
    // This thread stays inside a visit, so later handlers can still use a device.
    let own = usize::from(DEPTH.replace(DEPTH.get() + 1) > 0);
    let mut start = Instant::now();
    while VISITORS.load(SeqCst) > own && start.elapsed() < PATIENCE {
        if COMPILATIONS.load(SeqCst) > 0 {
            start = Instant::now();
        }
        thread::sleep(Duration::from_millis(1));
    }
}
