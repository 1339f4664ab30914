//! Operations as data. A [`Graph`] has no address and no scalar in it, so equal work hashes alike.

mod external;
mod graph;
mod op;

pub(crate) use external::{Blocks, Deformation, External};
pub(crate) use graph::{Graph, Id, Ids, Options, Scalar, Usage, Value, WINDOW};
pub(crate) use op::{Composite, Op, Ranges, Windows};
