//! `dropout(softmax(mask(cap(scale(queries × keys))) + bias)) × values`, read from the outside in.
//! All but the softmax and the products may be missing. What lies between half products may be in f32.

use std::sync::Arc;

use burn_backend::{DType, Shape, TensorMetadata};
use burn_miopen_core::Function::{self, Add, Div, Exp, Lower, Mul, Select, Sub, Tanh};
use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::attention::{MOST_MASKS, Scoring, is_flash};
use burn_miopen_core::ops::random::Distribution;
use burn_miopen_core::ops::reduce::{Extreme, Reduction};
use burn_miopen_core::{Layout, Number};
use smallvec::SmallVec;

use super::{is_same, operands, reduced, uncast};
use crate::MiopenTensor;
use crate::exec::{Attended, Contents, Operation, Origin, Pieces};
use crate::ir::{External, Op};
use crate::ops::view;

/// What has been read so far.
#[derive(Default)]
struct Chain {
    pieces: Pieces,
    dropout: Option<[Real; 2]>,
    draws: SmallVec<[Number; 1]>,
    /// Whether the softmax came in pieces, as it does only under autodiff.
    is_in_pieces: bool,
    bias: Option<MiopenTensor>,
    masks: Vec<MiopenTensor>,
    fill: Option<f64>,
    is_causal: bool,
    softcap: Option<f64>,
}

pub(super) fn fuse(weights: &MiopenTensor, values: &MiopenTensor) -> Option<MiopenTensor> {
    let (mut chain, unrounded) = (Chain::default(), uncast(weights));
    let undropped = chain.dropout(&unrounded).map_or_else(|| unrounded.clone(), |it| uncast(&it));
    let scores = chain.softmax(&undropped)?;
    let (products, scale) = chain.products(uncast(&scores))?;
    let [queries, turned_keys] = &products.pending()?.1.into_vec().try_into().ok()?;
    let fits = (products.dims(), products.dtype()) == (weights.dims(), weights.dtype())
        && [&scores, &unrounded, &undropped]
            .iter()
            .all(|it| it.dtype().size() >= values.dtype().size())
        && [queries, turned_keys]
            .iter()
            .all(|it| it.rank() == 4 && it.dims()[..2] == weights.dims()[..2])
        && [weights, queries, values].iter().all(|it| !it.dims().contains(&0))
        && is_flash(values.storage(), queries.dims()[3], values.dims()[3]);
    if !fits {
        return None;
    }

    let keys = match turned_keys.origin() {
        Some(Origin::Transposed(keys)) => keys.upgrade().map(|node| MiopenTensor { node }),
        _ => None,
    };
    let keys = keys.unwrap_or_else(|| view::swap_dims(turned_keys.clone(), 2, 3));
    let Chain { mut pieces, dropout, draws, is_in_pieces, bias, masks, fill, is_causal, softcap } =
        chain;
    let scoring = Scoring {
        scale: Real::new(scale),
        softcap: softcap.map(Real::new),
        masks: masks.len(),
        fill: Real::new(fill.unwrap_or(f64::NEG_INFINITY)),
        is_causal,
        is_biased: bias.is_some(),
        without_keys: Real::new(if pieces.clamped.is_some() { 0.0 } else { f64::NAN }),
        dropout,
    };
    let mut inputs: Vec<_> =
        [queries.clone(), keys, values.clone()].into_iter().chain(masks).chain(bias).collect();
    lull(weights, &products, &inputs);

    let [batch, heads, rows, _] = weights.shape().dims();
    let (shape, dtype) = (Shape::new([batch, heads, rows, values.dims()[3]]), values.dtype());
    let operation = |op: External| Operation { name: "attention", op: op.into(), scalars: &draws };
    if !is_in_pieces {
        products.mark(Origin::Scores(None));
        unrounded.watch_memory();
        return Some(operation(External::Attention(scoring)).record(
            values.executor(),
            inputs,
            &shape,
            dtype,
        ));
    }
    let results = [(shape, dtype), (Shape::new([batch, heads, rows, 2]), DType::F32)];
    let mut next =
        operation(External::SavingAttention(scoring)).record_parts(inputs.clone(), results);
    let output = next();
    inputs.extend([output.clone(), next()]);
    pieces.turned_keys = turned_keys.identity();
    pieces.weights = [&unrounded, weights].map(MiopenTensor::identity);
    let attended =
        Attended { scoring, operands: inputs, draws, pieces, gradients: Default::default() };
    products.mark(Origin::Scores(Some(Arc::new(attended))));
    Some(output)
}

/// Everything from `piece` down to the products, but for the operands of the fused operation.
fn lull(piece: &MiopenTensor, products: &MiopenTensor, operands: &[MiopenTensor]) {
    if piece.node.is_dormant() || operands.iter().any(|it| is_same(it, piece)) {
        return;
    }
    piece.lull();
    // Autodiff holds those too, and no later piece has read them.
    if let Some(Origin::FoundAt(positions)) = piece.origin() {
        positions.upgrade().into_iter().for_each(|node| MiopenTensor { node }.lull());
    }
    let inputs = piece.pending().filter(|_| !is_same(piece, products));
    inputs.iter().flat_map(|it| &it.1).for_each(|input| lull(input, products, operands));
}

/// Each method gives the operand of the step that it has read, or changes nothing.
impl Chain {
    fn dropout(&mut self, dropped: &MiopenTensor) -> Option<MiopenTensor> {
        let ([thinned], [gain]) = operands(dropped, Mul)?;
        let ([weights, kept], []) = operands(&thinned, Mul)?;
        let External::Random(Distribution::Bernoulli(keep)) = external(&kept)?.0 else {
            return None;
        };
        // A replay moves each draw once, and these are made three times.
        if kept.dims() != dropped.dims()
            || weights.dims() != dropped.dims()
            || dropped.executor().has_graphs()
        {
            return None;
        }
        (self.dropout, self.draws, self.pieces.kept) =
            (Some([keep, gain].map(Real::new)), kept.scalars(), kept.identity());
        Some(weights)
    }

    fn softmax(&mut self, weights: &MiopenTensor) -> Option<MiopenTensor> {
        if let Some((External::Softmax(3), scores)) = external(weights) {
            return scores;
        }
        let ([exponentials, totals], []) = operands(weights, Div)?;
        let ([shifted], []) = operands(&exponentials, Exp)?;
        let ([scores, most], []) = operands(&shifted, Sub)?;
        // Burn's `attention` clamps both, so that a query with no key gives zeros.
        let limits = weights.dtype().finfo()?;
        let clamps = clamped(&totals, limits.min_positive).zip(clamped(&most, limits.min));
        let (sum, greatest) =
            clamps.as_ref().map_or((&totals, &most), |(sum, greatest)| (&sum.0, &greatest.0));
        let located = || match greatest.pending()? {
            (Op::Part(0), located) => {
                external(&located[0])
                    .filter(|it| matches!(it.0, External::Locate(Extreme::Max, 3, _)))?
                    .1
            }
            _ => None,
        };
        if !is_same(&reduced(sum, Reduction::Sum)?, &exponentials)
            || !is_same(&reduced(greatest, Reduction::Max).or_else(located)?, &scores)
        {
            return None;
        }
        self.is_in_pieces = true;
        self.pieces.clamped = clamps.map(|(sum, _)| sum.1.identity());
        [self.pieces.shifted, self.pieces.exponentials, self.pieces.totals] =
            [shifted, exponentials, totals].map(|it| it.identity());
        Some(scores)
    }

    /// The product of queries and keys, and its scale.
    fn products(&mut self, mut scores: MiopenTensor) -> Option<(MiopenTensor, f64)> {
        if let Some(([unbiased, bias], [])) = operands(&scores, Add) {
            (scores, self.bias) = (unbiased, Some(bias));
        }
        while let Some(unmasked) = self.mask(&scores) {
            scores = unmasked;
        }
        scores = self.softcap(&scores).unwrap_or(scores);
        let mut scale = 1.0;
        if let Some(([products], [factor])) = operands(&scores, Mul) {
            (scores, scale, self.pieces.scale) = (products, factor, Some(factor));
        } else if let Some(([products], [divisor])) = operands(&scores, Div) {
            (scores, scale, self.pieces.scale) = (products, 1.0 / divisor, Some(1.0 / divisor));
        }
        let scores = uncast(&scores);
        (scores.pending()?.0 == Op::Matmul && scale.is_finite()).then_some((scores, scale))
    }

    fn mask(&mut self, masked: &MiopenTensor) -> Option<MiopenTensor> {
        let ([scores, mask], [fill]) = operands(masked, Select)?;
        let is_infinite = fill == f64::NEG_INFINITY;
        let is_causal = is_infinite && !self.is_causal && is_causal(&mask, masked.dims()).is_some();
        let fits = (is_infinite || fill.is_finite() && self.bias.is_none())
            && self.fill.is_none_or(|it| it == fill)
            && (is_causal || self.masks.len() < MOST_MASKS);
        if !fits {
            return None;
        }
        self.pieces.masks.insert(0, mask.identity());
        (self.fill, self.is_causal) = (Some(fill), self.is_causal || is_causal);
        self.masks.extend((!is_causal).then_some(mask));
        Some(scores)
    }

    fn softcap(&mut self, capped: &MiopenTensor) -> Option<MiopenTensor> {
        let ([share], [softcap]) = operands(capped, Mul)?;
        let ([uncapped], []) = operands(&share, Tanh)?;
        let ([scores], _) =
            operands(&uncapped, Div).filter(|it| it.1 == [softcap] && softcap > 0.0)?;
        (self.softcap, self.pieces.uncapped) = (Some(softcap), uncapped.identity());
        Some(scores)
    }
}

/// A pending operation, and its first operand.
fn external(tensor: &MiopenTensor) -> Option<(External, Option<MiopenTensor>)> {
    let (Op::External(op), inputs) = tensor.pending()? else { return None };
    Some(((*op).clone(), inputs.first().cloned()))
}

/// The tensor that was raised to `least`, and the mask of where.
fn clamped(tensor: &MiopenTensor, least: f64) -> Option<(MiopenTensor, MiopenTensor)> {
    let ([plain, mask], [fill]) = operands(tensor, Select)?;
    let ([compared], [bound]) = operands(&mask, Lower)?;
    (is_same(&plain, &compared) && [fill, bound] == [least; 2]).then_some((plain, mask))
}

/// Whether a mask is `query + (keys - queries) < key`, as Burn builds it for these scores.
fn is_causal(mask: &MiopenTensor, scores: &[usize]) -> Option<()> {
    let &[_, _, queries, keys] = scores else { return None };
    let (mut base, mut index) = (mask.clone(), Layout::contiguous(mask.dims()).expand(scores));
    while let (Op::View(view), inputs) = base.pending()? {
        (base, index) = (inputs[0].clone(), index.through(&view).ok()?);
    }
    let ([rows, columns], []) = operands(&base, Lower)?;
    let (Op::Map(Function::Add), unshifted) = rows.pending()? else { return None };
    let counts = |view: &MiopenTensor, shape: [usize; 2]| {
        view.dims() == shape
            && matches!(view.pending(), Some((Op::View(index), counted))
                if index.is_contiguous() && index.offset() == 0 && counted[0].has_contents(Contents::Counting))
    };
    let lead = Number::integer(keys as i128 - queries as i128, burn_miopen_core::DType::I64);
    let is_it = index.offset() == 0
        && index.same_steps(&Layout::contiguous(&[queries, keys]).expand(scores))
        && rows.scalars()[..] == [lead]
        && counts(&unshifted[0], [queries, 1])
        && counts(&columns, [1, keys]);
    is_it.then_some(())
}
