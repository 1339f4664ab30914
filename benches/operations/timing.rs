//! The device's time for an operation, with none of the host's.

use burn_miopen_backend::core::ops::copy;
use burn_miopen_backend::core::{Context, DType, Result, Tensor};

/// How often a round runs it.
pub const REPEATS: usize = 8;
const ROUNDS: usize = 5;
/// Elements of a copy that keeps the device busy while the host queues a round.
const BACKLOG: usize = 1 << 28;

pub fn duplicate(cx: &mut Context, source: &Tensor) -> Result<Tensor> {
    let target = cx.empty(source.shape(), source.dtype())?;
    copy::copy_into(cx, source, &target).map(|()| target)
}

pub fn seconds(
    cx: &mut Context,
    work: impl Fn(&mut Context, usize) -> Result<Tensor>,
) -> Result<f64> {
    let (runtime, backlog) = (cx.device().runtime(), cx.empty(&[BACKLOG], DType::F32)?);
    let mut rounds = [0.0; ROUNDS];
    // The first round compiles, and the median leaves it out.
    for round in &mut rounds {
        duplicate(cx, &backlog)?;
        let start = runtime.record_event()?;
        let _held = (0..REPEATS).map(|repeat| work(cx, repeat)).collect::<Result<Vec<_>>>()?;
        *round = runtime.record_event()?.elapsed_since(&*start)?.as_secs_f64();
    }
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[ROUNDS / 2] / REPEATS as f64)
}
