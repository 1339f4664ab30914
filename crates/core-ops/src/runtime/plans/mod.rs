//! What a device knows of its problems. The `select` layer makes the choices that are kept here.

mod cache;
mod clock;
mod counters;
mod detour;
mod engine;
mod formats;
mod ledger;
mod planned;
mod store;
mod watch;

pub(crate) use cache::{Decision, Entry, PlanCache};
pub use clock::{Clock, Contender, Timed};
pub(crate) use counters::{fallback_counter, kind};
pub(crate) use detour::{Detour, Split};
pub use engine::Engine;
pub(crate) use formats::Formats;
pub(crate) use ledger::{Ledger, end_pass};
pub(crate) use planned::Planned;
pub(crate) use store::DeviceStore;
pub(crate) use watch::{SharedLibrary, Watched};
