//! The compiler: functions from a [`Graph`] to a [`Schedule`]. None of them sees a device.

mod chain;
mod cone;
mod fuse;
mod gates;
mod held;
mod joins;
mod layouts;
mod lower;
mod order;
mod patterns;
mod precision;
mod products;
mod roles;
mod schedule;
mod simplify;
#[cfg(test)]
mod tests;

pub(crate) use held::NEGLIGIBLE;
pub(crate) use order::MOST_WAITING_BYTES;
pub(crate) use schedule::{Kernel, Load, LoneActivation, Schedule, Work};

use crate::ir::Graph;

type Pass = fn(&mut Graph);

const REWRITES: [(&str, Pass); 5] = [
    ("patterns", patterns::match_all),
    ("simplify", simplify::simplify),
    ("joins", joins::join_products),
    ("gates", gates::fuse_gates),
    ("products", products::fuse_epilogues),
];

pub(crate) fn compile(recorded: &Graph) -> Schedule {
    let verify = |pass, verdict: &dyn Fn() -> Result<(), String>| {
        debug_assert_eq!(verdict(), Ok(()), "after {pass}");
    };
    verify("recording", &|| recorded.verify());
    let mut marked = recorded.clone();
    let stand_ins = held::mark_needed(&mut marked);
    let mut graph = marked.clone();
    for (name, pass) in REWRITES {
        pass(&mut graph);
        graph.prune();
        verify(name, &|| graph.verify());
    }
    let steps = fuse::form_steps(&graph);
    let schedule = order::schedule(&marked, graph, steps, stand_ins);
    verify("ordering", &|| schedule.verify());
    schedule
}
