//! What reads a quantized tensor need not dequantize all of it.

use burn_miopen_core::ops::index::Indexing;
use burn_miopen_core::ops::quantize::Packing;
use burn_miopen_core::{DType, Dims, Function, Number};

use super::Rewriter;
use crate::ir::{Blocks, External, Id, Ids, Op, Scalar, Value};

/// A dequantization that nothing needs whole.
struct Quantized<'g> {
    blocks: &'g Blocks,
    shape: &'g [usize],
    /// The bytes, the scales and perhaps a global one, in the new graph.
    operands: Ids,
}

impl<'g> Quantized<'g> {
    fn of(rewriter: &mut Rewriter<'g>, id: Id) -> Option<Self> {
        let Value { op: Op::External(op), shape, usage, .. } = &rewriter.old[id] else {
            return None;
        };
        let External::Dequantize(blocks) = &**op else { return None };
        if usage.is_needed || shape.contains(&0) {
            return None;
        }
        let mut operands = rewriter.copy_of(id).inputs;
        let grid: Dims =
            shape.iter().zip(&blocks.extents).map(|(len, &by)| len.div_ceil(by)).collect();
        operands[1] = rewriter.reshape(operands[1], &grid);
        Some(Self { blocks, shape, operands })
    }
}

/// One quantized matrix, on either side of floats with any batch axes.
pub(super) fn product_with_packed(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let (old, Value { op: Op::Matmul, inputs, shape, dtype, .. }) =
        (rewriter.old, &rewriter.old[id])
    else {
        return None;
    };
    let (side, Quantized { blocks, shape: whole, mut operands }) =
        [1, 0].into_iter().find_map(|side| {
            let weights = Quantized::of(rewriter, inputs[side])?;
            let batch = weights.shape.len() - 2;
            let fits = weights.shape[..batch].iter().all(|&it| it == 1)
                && weights.blocks.packing.axis >= batch;
            (fits && old[id].len() > 0).then_some((side, weights))
        })?;
    // On the left, it is the transposed product's right operand.
    let order = |rank: usize| if side == 1 { [rank - 2, rank - 1] } else { [rank - 1, rank - 2] };
    let turned = |rewriter: &mut Rewriter, id| {
        rewriter.view(id, |it| it.swap(it.shape().len() - 2, order(it.shape().len())[0]))
    };
    let [inner, outer] = order(whole.len());
    operands[..2]
        .iter_mut()
        .for_each(|it| *it = rewriter.view(*it, |it| it.permute(&[inner, outer])));

    let floats = turned(rewriter, rewriter.places[inputs[1 - side]]);
    let rows = old[id].len() / whole[outer];
    operands.insert(0, rewriter.reshape(floats, &[rows, whole[inner]]));
    let packing = Packing { axis: usize::from(blocks.packing.axis == outer), ..blocks.packing };
    let op = External::PackedMatmul(Blocks {
        packing,
        extents: [inner, outer].iter().map(|&it| blocks.extents[it]).collect(),
    });
    let product = rewriter.add(op.into(), &operands, &[rows, whole[outer]], *dtype);
    rewriter.new[product].note =
        Some("simplify: a product reads its quantized operand as it is packed");
    let mut unturned = shape.clone();
    unturned.swap(shape.len() - 2, order(shape.len())[0]);
    let product = rewriter.reshape(product, &unturned);
    Some(turned(rewriter, product))
}

/// Each slice takes the scales of its blocks along, as in an embedding.
pub(super) fn slices_of_packed(rewriter: &mut Rewriter, id: Id) -> Option<Id> {
    let Value { op: op @ Op::Gather(Indexing::Slices(axis)), inputs, shape, dtype, .. } =
        &rewriter.old[id]
    else {
        return None;
    };
    let Quantized { blocks, shape: whole, mut operands } = Quantized::of(rewriter, inputs[0])?;
    let (axis, indices, by) = (*axis, rewriter.places[inputs[1]], blocks.extents[*axis]);
    if blocks.packing.axis == axis && blocks.packing.bits < 8 || shape.contains(&0) {
        return None;
    }
    let select = |rewriter: &mut Rewriter, source: Id, indices| {
        let (mut selected, dtype) =
            (rewriter.new[source].shape.clone(), rewriter.new[source].dtype);
        selected[axis] = shape[axis];
        rewriter.add(op.clone(), &[source, indices], &selected, dtype)
    };
    operands[0] = select(rewriter, operands[0], indices);
    let mut extents = blocks.extents.clone();
    extents[axis] = if by >= whole[axis] { shape[axis] } else { 1 };
    if by < whole[axis] {
        let mut positions = indices;
        if by > 1 {
            let wide = rewriter.map(Function::Cast, &[indices], &shape[axis..=axis], DType::I64);
            positions = rewriter.map(Function::Div, &[wide], &shape[axis..=axis], DType::I64);
            rewriter.new[positions]
                .scalars
                .push(Scalar::Constant(Number::integer(by as i128, DType::I64)));
        }
        operands[1] = select(rewriter, operands[1], positions);
    }
    Some(rewriter.add(
        External::Dequantize(Blocks { extents, ..*blocks }).into(),
        &operands,
        shape,
        *dtype,
    ))
}
