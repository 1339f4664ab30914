//! MIOpen compiles batch norms and fusion plans once per shape, for a second or so each. A layer
//! whose input keeps changing, as with sequences of any length, would never stop compiling.

use std::num::NonZeroUsize;

use lru::LruCache;

use crate::Dims;
use crate::hal::Problem;

/// Layers that differ only in their planes look like one here. This leaves room for three or four
/// of those, each with a full and a last batch.
const SHAPES_PER_LAYER: usize = 8;

/// Far more kinds of layer than a model has. One that is forgotten starts afresh.
const LAYERS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The shapes that each layer has been granted.
pub struct ShapeBudget(LruCache<Problem, Vec<Dims>, foldhash::fast::RandomState>);

impl Default for ShapeBudget {
    fn default() -> Self {
        Self(LruCache::with_hasher(LAYERS, Default::default()))
    }
}

impl ShapeBudget {
    pub fn refusal(&mut self, problem: &Problem) -> Option<String> {
        let mut layer = problem.clone();
        let data = match &mut layer {
            Problem::BatchNorm(norm, _) | Problem::FusedNorm(norm, ..) => &mut norm.shape,
            Problem::FusedConvolution(fused) => {
                fused.convolution.output.clear();
                &mut fused.convolution.input
            }
            _ => return None,
        };
        let shape = data.clone();
        *data = shape[1..2].into();
        let granted = self.0.get_or_insert_mut(layer, Vec::new);
        if !granted.contains(&shape) {
            if granted.len() == SHAPES_PER_LAYER {
                return Some(
                    "the shape keeps changing, and MIOpen would compile for each".to_owned(),
                );
            }
            granted.push(shape);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::hal::{BatchNorm, Format, NormMode, Real};

    fn norm(channels: usize, length: usize) -> Problem {
        let (dtype, format, epsilon) = (DType::F32, Format::ChannelsFirst, Real::new(1e-5));
        let shape = [2, channels, length, 1].as_slice().into();
        Problem::BatchNorm(BatchNorm { dtype, format, shape, epsilon }, NormMode::Training)
    }

    #[test]
    fn ever_new_layers_take_bounded_room_and_free_no_layer_in_use() {
        let mut budget = ShapeBudget::default();
        assert!((1..=SHAPES_PER_LAYER).all(|length| budget.refusal(&norm(1, length)).is_none()));
        for channels in 2..3 * LAYERS.get() {
            assert_eq!(budget.refusal(&norm(channels, 5)), None);
            assert!(budget.refusal(&norm(1, 100)).is_some());
        }
        assert_eq!(budget.0.len(), LAYERS.get());
        assert_eq!(budget.refusal(&norm(1, 1)), None, "a granted shape stays granted");
    }
}
