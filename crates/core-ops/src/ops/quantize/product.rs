//! Floats times a quantized matrix, which is never held whole as floats.

use super::{Packing, Scaling};
use crate::codegen::{Source, source};
use crate::ops::matmul::matmul;
use crate::ops::{copy, reduce};
use crate::runtime::Launch;
use crate::{Context, DType, Layout, Number, Result, Tensor};

const ACROSS: Source = source!("packed_product_across", "pieces.hip");
const ALONG: Source = source!("packed_product_along", "pieces.hip");
const BAND_OF_FLOATS: Source = source!("packed_band", "pieces.hip");

/// With more rows, arithmetic bounds a product, and the vendor's matrix kernels win although they
/// need floats. Those are made for a band of about this many elements at a time.
const MOST_ROWS: usize = 8;
const BAND: usize = 1 << 24;
/// The rows that share one reading of the weights, and the most values in a thread's piece of a line.
const ROWS_AT_ONCE: usize = 2;
const MOST_PIECE: usize = 32;
/// A thread that writes its piece takes a shorter one, so that its neighbours write beside it.
const MOST_WRITTEN: usize = 8;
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

    fn lines(&self, cx: &mut Context) -> Result<Lines<'_>> {
        // Bytes of one value each run along whichever axis is the inner one.
        let axis = if self.packing.bits == 8 {
            self.bytes.layout().axis_order()[1]
        } else {
            self.packing.axis
        };
        let order = [1 - axis, axis];
        let bytes = copy::contiguous(cx, &self.bytes.view(|it| it.permute(&order)))?;
        Ok(Lines { matrix: self, order, bytes })
    }

    fn in_a_kernel(&self, cx: &mut Context, x: &Tensor) -> Result<Tensor> {
        let (by_lines, threads) = (self.lines(cx)?, cx.threads_per_block());
        let ([lines, len], is_across) = (by_lines.ordered(self.shape), by_lines.order[1] == 1);
        let (rows, columns) = (x.shape()[0], self.shape[1]);
        let [team, lines_at_once] = if is_across { TEAM_ACROSS } else { TEAM_ALONG };
        let team = team.min(threads);
        let (at_once, lines_per_turn) = (rows.min(ROWS_AT_ONCE), threads / team * lines_at_once);
        let mut launch = Launch::new(if is_across { ACROSS } else { ALONG });
        let piece = by_lines.bind(&mut launch, MOST_PIECE);
        // As many as a processor has the registers for.
        let resident = 1 + usize::from(is_across) + usize::from(at_once == 1);
        launch.constant("RESIDENT_BLOCKS", resident);
        launch.constant("ROWS", at_once).constant("TEAM", team);
        launch.constant("LINES_AT_ONCE", lines_at_once).input("x", x).axes("x", x.layout());

        let (groups, turns) = (rows.div_ceil(at_once), lines.div_ceil(lines_per_turn));
        let output = cx.empty(&[rows, columns], x.dtype())?;
        if !is_across {
            launch.output("out", &output).size("groups", groups).size("items", groups * turns);
            return launch.in_many_blocks().run_blocks(cx, groups * turns).map(|()| output);
        }
        // Blocks share out the lines too, until they fill the device.
        let strips = len.div_ceil(team * piece);
        let part_turns = turns
            .div_ceil((resident * cx.device.properties().processors / (groups * strips)).max(1));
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
        let (by_lines, [depth, columns]) = (self.lines(cx)?, self.shape);
        // A band starts where a piece does, and keeps the vendor's operands aligned.
        let band = (BAND / depth).max(1).next_multiple_of(64);
        let multiply = |cx: &mut Context, first: usize| {
            let shape = [depth, band.min(columns - first)];
            let floats = cx.device.allocate(Layout::ordered(&shape, &by_lines.order), x.dtype())?;
            let ([lines, len], mut launch) = (by_lines.ordered(shape), Launch::new(BAND_OF_FLOATS));
            let line_pieces = len.div_ceil(by_lines.bind(&mut launch, MOST_WRITTEN));
            launch.sizes("corner", &by_lines.ordered([0, first])).sizes("band", &[lines, len]);
            launch.output("out", &floats).size("line_pieces", line_pieces);
            launch.in_many_blocks().run_each(cx, lines * line_pieces)?;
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

/// A packed matrix as the kernels read it: in lines of adjacent bytes.
struct Lines<'a> {
    matrix: &'a PackedMatrix<'a>,
    /// The axis from one line to the next, and the one along a line.
    order: [usize; 2],
    bytes: Tensor,
}

impl Lines<'_> {
    fn ordered(&self, by_axis: [usize; 2]) -> [usize; 2] {
        self.order.map(|axis| by_axis[axis])
    }

    /// Declares what `pieces.hip` needs, and gives the values in a piece.
    fn bind(&self, launch: &mut Launch, most_piece: usize) -> usize {
        let PackedMatrix { packing, shape, scaling, .. } = *self.matrix;
        let ([lines, len], block) = (self.ordered(shape), self.order.map(|it| scaling.block[it]));
        let (bits, per_byte) = (packing.bits, packing.per_byte());
        let shares_scale = |piece: usize| block[1] >= len || block[1].is_multiple_of(piece);
        let pieces = [16, 8, 4].map(|bytes| bytes * per_byte).into_iter();
        let pieces = pieces.filter(|&it| it <= most_piece && len.is_multiple_of(it));
        let piece =
            pieces.clone().find(|&it| shares_scale(it)).or(pieces.min()).unwrap_or(per_byte);
        launch.constant("BITS", bits).constant("PIECE", piece);
        launch.constant("SHARES_SCALE", shares_scale(piece));
        launch.input("bytes", &self.bytes).size("line_bytes", self.bytes.shape()[1]);
        launch.size("lines", lines).size("len", len).sizes("block", &block);
        let scales = scaling.scales.view(|it| it.permute(&self.order));
        launch.input("scales", &scales).axes("scales", scales.layout());
        launch.constant("BLOCKS_SPAN_LINES", block[0] > 1);
        launch.constant("HAS_GLOBAL", scaling.global.is_some());
        scaling.global.inspect(|global| _ = launch.input("global_scale", global));
        let zero = |bit: usize| (127 + 23 - bit) << 23 | 1 << (bit + bits - 1);
        let zeros = (0..16).step_by(bits).map(|bit| Number::integer(zero(bit) as i128, DType::U32));
        launch.numbers("zeros", zeros, 16 / bits);
        piece
    }
}
