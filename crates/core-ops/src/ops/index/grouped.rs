//! The scatter for few and long lines, and for sums and products that must not round at every entry.

use super::scatter::{Scatter, Update};
use crate::codegen::{Source, source};
use crate::ops::sort::{Order, sort_with_positions};
use crate::runtime::Launch;
use crate::{Context, DType, Dims, Layout, Result, Tensor};

const KEYS: Source = source!("scatter_keys", "lookup.hip");
const GROUPED: Source = source!("scatter_grouped", "update.hip");

/// The fewest entries in a tile.
const LEAST_TILE: usize = 64;

impl Scatter<'_> {
    /// Sorts each line's entries by where they go, then updates each element once.
    pub(super) fn grouped(&self, cx: &mut Context) -> Result<()> {
        let (entries, line_axes) = (self.entries(), self.line_axes());
        let (keys, order) = self.sorted_keys(cx, &line_axes)?;
        let values = self.values.layout().permute(&line_axes);
        let key_lines = keys.layout().permute(&(0..line_axes.len()).collect::<Dims>());
        // The longest walk is over one tile's entries, then over one carry for each tile.
        let tile = entries.isqrt().max(LEAST_TILE);
        let (lines, carried_tiles) = (values.len(), (entries - 1) / tile);
        let carries = cx.empty(&[carried_tiles, lines], self.target.dtype().compute())?;
        for (carrying, places) in [(true, carried_tiles), (false, entries)] {
            self.launch(GROUPED)
                .define("NEUTRAL", neutral(self.update))
                .input("keys", &keys)
                .input("order", &order)
                .output("carries", &carries)
                .walk("keys", &key_lines.expand(values.shape()))
                .walk("values", &values)
                .walk("base", &self.lookup.base.permute(&line_axes))
                .size("lines", lines)
                .size("lines_are_rows", self.lines_are_rows().into())
                .size("tile", tile)
                .size("carried_tiles", carried_tiles)
                .size("carrying", carrying.into())
                .run_each(cx, lines * places)?;
        }
        Ok(())
    }

    /// Where the entries go, sorted along the last axis, and which entry each is. Lines that
    /// share their indices share these too.
    fn sorted_keys(&self, cx: &mut Context, line_axes: &[usize]) -> Result<(Tensor, Tensor)> {
        let axes: Dims = line_axes.iter().copied().chain([self.axis]).collect();
        let first_index = self.lookup.first_index.permute(&axes);
        let shared = (0..line_axes.len()).filter(|&axis| first_index.strides()[axis] == 0);
        let distinct = shared.fold(first_index.clone(), |it: Layout, axis| it.narrow(axis, 0, 1));
        let is_narrow = i32::try_from(self.target.len().max(self.entries())).is_ok();
        let dtype = if is_narrow { DType::I32 } else { DType::I64 };
        let keys = cx.empty(distinct.shape(), dtype)?;
        self.lookup
            .bind(&mut Launch::new(KEYS))
            .walk("indices", &distinct)
            .output("keys", &keys)
            // The kernel does not read it, but its size decides how wide an offset is.
            .input("target", &self.target)
            .size("len", keys.len())
            .run_each(cx, keys.len())?;
        let (axis, count) = (line_axes.len(), self.entries());
        sort_with_positions(cx, &keys, Order { axis, count, descending: false }, dtype)
    }
}

/// What a carry starts from: the value that makes no difference to the entries after it.
fn neutral(update: Update) -> &'static str {
    match update {
        // Unlike 0, this keeps the sign of a sum of negative zeros.
        Update::Assign | Update::Add => "((target_t)-0.0)",
        Update::Mul => "((target_t)1)",
        Update::Min => "target_highest",
        Update::Max => "target_lowest",
    }
}
