//! Floats times a quantized matrix, which is never held whole as floats.

use super::{Packing, Scaling, dequantize};
use crate::codegen::{Source, source};
use crate::ops::matmul::matmul;
use crate::ops::{copy, reduce};
use crate::runtime::Launch;
use crate::{Context, DType, Result, Tensor};

const ACROSS: Source = source!("packed_product_across", "pieces.hip");
const ALONG: Source = source!("packed_product_along", "pieces.hip");

/// With more rows, arithmetic bounds a product, and the vendor's matrix kernels win although they
/// need floats. Those are made for a band of about this many elements at a time.
const MOST_ROWS: usize = 16;
const BAND: usize = 1 << 24;
/// The rows that share one reading of the weights, and the most values in a thread's piece of a line.
const ROWS_AT_ONCE: usize = 2;
const MOST_PIECE: usize = 32;
/// The threads that read adjacent pieces, and the lines of which each has one in flight.
const TEAM_ACROSS: [usize; 2] = [8, 4];
const TEAM_ALONG: [usize; 2] = [32, 8];

/// A quantized matrix.
pub struct PackedMatrix<'a> {
    /// Its values.
    pub bytes: &'a Tensor,
    /// How they lie in those.
    pub packing: Packing,
    /// Its rows and columns.
    pub shape: [usize; 2],
    /// What they stand for. The scales are a matrix too.
    pub scaling: Scaling<'a>,
}

impl PackedMatrix<'_> {
    /// The matrix `x` times this one, in the type of `x`. Neither is empty.
    pub fn multiply(&self, cx: &mut Context, x: &Tensor) -> Result<Tensor> {
        if x.shape()[0] <= MOST_ROWS && x.dtype() != DType::F64 {
            self.in_a_kernel(cx, x)
        } else {
            self.in_bands(cx, x)
        }
    }

    fn in_a_kernel(&self, cx: &mut Context, x: &Tensor) -> Result<Tensor> {
        // Bytes of one value each run along whichever axis is the inner one.
        let axis = if self.packing.bits == 8 {
            self.bytes.layout().axis_order()[1]
        } else {
            self.packing.axis
        };
        let by_lines = |it: &Tensor| it.view(|it| it.permute(&[1 - axis, axis]));
        let (bytes, scales) =
            (copy::contiguous(cx, &by_lines(self.bytes))?, by_lines(self.scaling.scales));
        let ([lines, len], block) = (
            [1 - axis, axis].map(|it| self.shape[it]),
            [1 - axis, axis].map(|it| self.scaling.block[it]),
        );
        let (per_byte, rows, columns) = (self.packing.per_byte(), x.shape()[0], self.shape[1]);
        let shares_scale = |piece: usize| block[1] >= len || block[1].is_multiple_of(piece);
        let pieces = [16, 8, 4]
            .map(|bytes| bytes * per_byte)
            .into_iter()
            .filter(|&it| it <= MOST_PIECE && len.is_multiple_of(it));
        let piece =
            pieces.clone().find(|&it| shares_scale(it)).or(pieces.min()).unwrap_or(per_byte);

        let (is_across, threads) = (axis == 1, cx.threads_per_block());
        let [team, lines_at_once] = if is_across { TEAM_ACROSS } else { TEAM_ALONG };
        let team = team.min(threads);
        let (at_once, lines_per_turn) = (rows.min(ROWS_AT_ONCE), threads / team * lines_at_once);
        let mut launch = Launch::new(if is_across { ACROSS } else { ALONG });
        launch
            .constant("BITS", self.packing.bits)
            .constant("PIECE", piece)
            .constant("SHARES_SCALE", shares_scale(piece));
        launch
            .constant("ROWS", at_once)
            .constant("TEAM", team)
            .constant("LINES_AT_ONCE", lines_at_once);
        launch
            .input("bytes", &bytes)
            .size("lines", lines)
            .size("len", len)
            .size("line_bytes", bytes.shape()[1]);
        launch.input("scales", &scales).axes("scales", scales.layout()).sizes("block", &block);
        launch
            .constant("BLOCKS_SPAN_LINES", block[0] > 1)
            .constant("HAS_GLOBAL", self.scaling.global.is_some());
        self.scaling.global.inspect(|global| _ = launch.input("global_scale", global));
        launch.input("x", x).axes("x", x.layout());

        let (groups, turns) = (rows.div_ceil(at_once), lines.div_ceil(lines_per_turn));
        let output = cx.empty(&[rows, columns], x.dtype())?;
        if !is_across {
            launch.output("out", &output).size("groups", groups).size("items", groups * turns);
            return launch.in_many_blocks().run_blocks(cx, groups * turns).map(|()| output);
        }
        // Blocks share out the lines too, until they fill the device.
        let strips = len.div_ceil(team * piece);
        let part_turns =
            turns.div_ceil((4 * cx.device.properties().processors / (groups * strips)).max(1));
        let parts = turns.div_ceil(part_turns);
        let sums =
            if parts > 1 { cx.empty(&[parts, output.len()], DType::F32)? } else { output.clone() };
        launch
            .output("out", &sums)
            .size("groups", groups)
            .size("strips", strips)
            .size("part_lines", part_turns * lines_per_turn);
        launch.size("items", groups * strips * parts).run_blocks(cx, groups * strips * parts)?;
        if parts > 1 {
            reduce::sum_rows_into(cx, &sums, &output)?;
        }
        Ok(output)
    }

    fn in_bands(&self, cx: &mut Context, x: &Tensor) -> Result<Tensor> {
        let ([depth, columns], Scaling { block, scales, global }) = (self.shape, self.scaling);
        let (is_shared, per_byte) =
            (block[1] >= columns, if self.packing.axis == 1 { self.packing.per_byte() } else { 1 });
        // A band starts where a block and a byte do, and keeps the vendor's operands aligned.
        let band =
            (BAND / depth).max(1).next_multiple_of(64 * if is_shared { 1 } else { block[1] });
        let multiply = |cx: &mut Context, first: usize| {
            let len = band.min(columns - first);
            let part =
                |it: &Tensor, by: usize| it.view(|it| it.narrow(1, first / by, len.div_ceil(by)));
            let values = self.packing.unpack(cx, &part(self.bytes, per_byte), &[depth, len])?;
            let (block, scales) = if is_shared {
                ([block[0], len], scales.clone())
            } else {
                ([block[0], block[1]], part(scales, block[1]))
            };
            let floats = dequantize(
                cx,
                &values,
                &Scaling { block: &block, scales: &scales, global },
                x.dtype(),
            )?;
            matmul(cx, x, &floats)
        };
        if band >= columns {
            return multiply(cx, 0);
        }
        let output = cx.empty(&[x.shape()[0], columns], x.dtype())?;
        for first in (0..columns).step_by(band) {
            let product = multiply(cx, first)?;
            copy::copy_into(
                cx,
                &product,
                &output.view(|it| it.narrow(1, first, product.shape()[1])),
            )?;
        }
        Ok(output)
    }
}
