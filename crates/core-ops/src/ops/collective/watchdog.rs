//! The thread that ends a collective which would otherwise wait for ever.

use std::sync::{OnceLock, Weak};
use std::time::{Duration, Instant};

use burn_miopen_ffi::rccl::Communicator;
use parking_lot::Mutex;

use crate::base::exit::Visit;
use crate::{Error, Result};

pub(super) const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Connection {
    /// Locked only during a call into the library, since aborting frees it.
    pub(super) communicator: Mutex<Option<Communicator>>,
    /// What the ranks are being waited for, and since when.
    waiting: Mutex<Option<(String, Instant)>>,
    loss: OnceLock<Error>,
}

impl Connection {
    /// Fails for good once the ranks have lost each other.
    pub(super) fn check(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs work that depends on the other ranks. If it fails, they may be anywhere in theirs.
    pub(super) fn watched<T>(&self, what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        *self.waiting.lock() = Some((what.to_owned(), Instant::now()));
        let result = work().inspect_err(|error| self.lose(what, error));
        *self.waiting.lock() = None;
        // An abort ends the wait as if all were well.
        self.check().and(result)
    }

    fn lose(&self, what: &str, cause: impl std::fmt::Display) {
        self.loss.get_or_init(|| {
            Error::Collective(format!("{what} failed, and this rank has left the world: {cause}"))
        });
    }

    fn inspect(&self, limit: Duration) {
        let (_visit, waiting) = (Visit::begin(), self.waiting.lock().clone());
        let mut communicator = self.communicator.try_lock();
        if let Some((what, since)) = waiting {
            let live = communicator.as_ref().and_then(|it| it.as_ref());
            if let Some(Err(error)) = live.map(Communicator::check_connections) {
                self.lose(
                    &what,
                    format_args!("another rank has died or cannot be reached: {error}"),
                );
            } else if since.elapsed() > limit {
                let cause = format_args!(
                    "another rank has not taken part within {limit:?}. It has died, is stuck, or needs \
                     a longer BURN_MIOPEN_COLLECTIVE_TIMEOUT"
                );
                self.lose(&what, cause);
            }
        }
        if self.check().is_err() {
            drop(communicator.as_mut().and_then(|it| it.take()));
        }
    }
}

/// Returns when the connection is dropped.
pub(super) fn watch(connection: &Weak<Connection>, limit: Duration) {
    while let Some(connection) = connection.upgrade() {
        connection.inspect(limit);
        drop(connection);
        std::thread::sleep(TICK);
    }
}
