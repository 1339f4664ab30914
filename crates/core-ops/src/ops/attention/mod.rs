//! Scaled dot-product attention, and its gradients.

mod flash;
mod hidden;
mod products;
mod tiling;

use super::copy::zeros;
use super::random::Generator;
use crate::hal::Real;
use crate::{Context, DType, Result, Tensor};

/// The most columns of a query or a value that the flash kernels take.
const LARGEST_HEAD: usize = 256;

/// The most masks that attention takes.
pub const MOST_MASKS: usize = 2;

/// What lies between the products of queries with keys and the weights of the values, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scoring {
    /// The factor of the products.
    pub scale: Real,
    /// The bound that `tanh` squeezes the scaled products under.
    pub softcap: Option<Real>,
    /// How many masks there are.
    pub masks: usize,
    /// The score of a masked key. If it is finite, there is neither a causal mask nor a bias.
    pub fill: Real,
    /// Whether a query ignores later keys. The last query is level with the last key.
    pub is_causal: bool,
    /// Whether a bias is added.
    pub is_biased: bool,
    /// What a query gives if all its scores are -∞: zero or NaN.
    pub without_keys: Real,
    /// The probability that a weight is kept, and the factor of those that are.
    pub dropout: Option<[Real; 2]>,
}

/// The operands of attention, each `[batch, heads, rows, columns]`.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// The queries.
    pub query: &'a Tensor,
    /// The keys. Adjacent query heads may share one head of keys and values.
    pub key: &'a Tensor,
    /// The values.
    pub value: &'a Tensor,
    /// True where a query must ignore a key. They broadcast.
    pub masks: &'a [Tensor],
    /// Added to the scores last. It broadcasts.
    pub bias: Option<&'a Tensor>,
    /// Where dropout's draws start. They are those of a tensor with the shape of the scores.
    pub draws: Generator,
    /// The rest.
    pub scoring: Scoring,
}

/// Whether the flash kernels take heads of this type and these sizes. Only they have gradients, and
/// take more than Burn's `attention` does.
pub fn is_flash(dtype: DType, depth: usize, width: usize) -> bool {
    dtype.compute() == DType::F32 && depth.max(width) <= LARGEST_HEAD
}

impl Attention<'_> {
    /// Each query's mean of the values, and from the flash kernels two numbers for each query that
    /// [`Self::gradients`] needs.
    pub fn run(&self, cx: &mut Context) -> Result<(Tensor, Option<Tensor>)> {
        let [batch, heads, queries, depth] = extents(self.query);
        let ([.., keys, width], dtype) = (extents(self.value), self.query.dtype());
        let shape = [batch, heads, queries, width];
        if keys == 0 || shape.contains(&0) {
            return Ok((zeros(cx, &shape, dtype)?, None));
        }
        if !is_flash(dtype, depth, width) {
            cx.count_fallback(
                "attention",
                "the flash kernels take no f64, and no head of over 256 columns",
            );
            return Ok((self.by_products(cx)?, None));
        }
        let (output, statistics) = self.flash(cx)?;
        self.spread_hidden(cx, [&output, &statistics])?;
        Ok((output, Some(statistics)))
    }
}

fn extents(tensor: &Tensor) -> [usize; 4] {
    tensor.shape().try_into().expect("it has four axes")
}
