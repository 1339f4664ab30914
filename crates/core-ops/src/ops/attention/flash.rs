//! Attention in memory that is linear in the length.

use super::tiling::{Pass, Tiling};
use super::{Attention, extents};
use crate::codegen::{Source, source};
use crate::hal::Real;
use crate::runtime::Launch;
use crate::{Context, DType, Layout, Number, Result, Tensor};

macro_rules! flash_source {
    ($name:literal) => {
        source!(
            $name,
            "../../codegen/prelude/tiles.hip",
            "../random/philox.hip",
            "lines.hip",
            "weights.hip",
            "steps.hip",
            "scores.hip"
        )
    };
}

const FORWARD: Source = flash_source!("attention");
const QUERY_GRADIENT: Source = flash_source!("attention_query_gradient");
const KEY_GRADIENT: Source = flash_source!("attention_key_gradient");
const MASKS: Source = source!("attention_masks", "../../codegen/prelude/tiles.hip", "lines.hip");
const PARTS: Source = source!("attention_parts", "lines.hip", "weights.hip");

/// With fewer parts, the second launch costs more than it saves.
const LEAST_PARTS: usize = 4;
const MOST_PARTS: usize = 64;
/// The threads that share out the parts of one element.
const JOINING_TEAM: usize = 16;
/// The blocks of several heads take turns, as far as their keys and values stay in a cache.
const CACHED_BYTES: usize = 32 << 20;
const MOST_ABREAST: usize = 256;

/// How one kernel shares out the scores.
struct Grid {
    pass: Pass,
    tiling: Tiling,
    blocks: usize,
    steps: usize,
    /// Blocks that own the same lines, and each take some of the steps.
    parts: usize,
}

impl Attention<'_> {
    pub(super) fn flash(&self, cx: &mut Context) -> Result<(Tensor, Tensor)> {
        let ([batch, heads, queries, _], width) = (extents(self.query), self.value.shape()[3]);
        let (shape, lines) = ([batch, heads, queries, width], batch * heads * queries);
        let (output, statistics) =
            (like(cx, self.query, &shape)?, cx.empty(&[batch, heads, queries, 2], DType::F32)?);
        let grid = self.grid(cx, Pass::Forward);
        let without_keys = single(self.scoring.without_keys.get());
        let mut launch = self.launch(cx, FORWARD, &grid, &[])?;
        launch.size("part_lines", lines);
        if grid.parts == 1 {
            launch
                .result("output", &output)
                .output("statistics", &statistics)
                .number("without_keys", without_keys);
            self.queue(cx, launch, &grid)?;
            return Ok((output, statistics));
        }

        let part_outputs = cx.empty(&[grid.parts * batch, heads, queries, width], DType::F32)?;
        let part_statistics = cx.empty(&[grid.parts, lines, 2], DType::F32)?;
        launch
            .result("output", &part_outputs)
            .output("statistics", &part_statistics)
            .number("without_keys", single(0.0));
        self.queue(cx, launch, &grid)?;
        let mut launch = Launch::new(PARTS);
        self.bind_lines(&mut launch);
        launch.constant("MASKS", 0_usize).size("parts", grid.parts).size("part_lines", lines);
        launch.operand("part_outputs", &part_outputs).input("part_statistics", &part_statistics);
        launch.result("output", &output).output("statistics", &statistics);
        launch.number("without_keys", without_keys).number("gain", single(self.gain()));
        let team = JOINING_TEAM.min(cx.threads_per_block());
        launch.constant("TURNS", MOST_PARTS / team);
        launch.constant("TEAM", team).run_each(cx, output.len() * team)?;
        Ok((output, statistics))
    }

    /// Of the queries, the keys and the values. `saved` is what [`Self::run`] gave.
    pub fn gradients(
        &self,
        cx: &mut Context,
        [output, statistics]: [&Tensor; 2],
        output_grad: &Tensor,
    ) -> Result<[Tensor; 3]> {
        let [query_grad, key_grad, value_grad] =
            [self.query, self.key, self.value].map(|it| like(cx, it, it.shape()));
        let grads = [query_grad?, key_grad?, value_grad?];
        let digests = cx.empty(&[output.shape()[..3].iter().product(), 4], DType::F32)?;

        let grid = self.grid(cx, Pass::QueryGradient);
        let mut launch = self.launch(cx, QUERY_GRADIENT, &grid, &[output, output_grad])?;
        launch
            .operand("output", output)
            .operand("output_grad", output_grad)
            .input("statistics", statistics);
        launch.output("digests", &digests).result("query_grad", &grads[0]);
        self.queue(cx, launch, &grid)?;

        let grid = self.grid(cx, Pass::KeyGradient);
        let mut launch = self.launch(cx, KEY_GRADIENT, &grid, &[output_grad])?;
        launch.operand("output_grad", output_grad).input("digests", &digests);
        launch.result("key_grad", &grads[1]).result("value_grad", &grads[2]);
        self.queue(cx, launch, &grid)?;
        self.spread_hidden_in_gradients(cx, [output_grad, statistics], &grads)?;
        Ok(grads)
    }

    /// The heads of keys in all samples, the lines of each, and its keys.
    pub(super) fn counts(&self) -> [usize; 3] {
        let ([batch, heads, queries, _], [_, key_heads, keys, _]) =
            (extents(self.query), extents(self.key));
        [batch * key_heads, heads / key_heads * queries, keys]
    }

    fn grid(&self, cx: &Context, pass: Pass) -> Grid {
        let ([heads, lines, keys], size) =
            (self.counts(), self.key.shape()[3].max(self.value.shape()[3]));
        let [owned, met] = if pass == Pass::KeyGradient { [keys, lines] } else { [lines, keys] };
        let tiling =
            Tiling::new(cx, pass, (self.query.dtype(), size), [heads, owned], self.scales_first());
        let (blocks, steps) = (owned.div_ceil(tiling.block_lines()), met.div_ceil(tiling.step));
        let parts =
            (2 * cx.device.properties().processors / (heads * blocks)).min(steps).min(MOST_PARTS);
        let parts = if pass == Pass::Forward && parts >= LEAST_PARTS {
            steps.div_ceil(steps.div_ceil(parts))
        } else {
            1
        };
        Grid { pass, tiling, blocks, steps, parts }
    }

    fn queue(&self, cx: &mut Context, mut launch: Launch, grid: &Grid) -> Result<()> {
        let items =
            self.counts()[0] * grid.parts * grid.blocks * (grid.tiling.columns / grid.tiling.chunk);
        let ([heads, ..], bytes) = (self.counts(), self.key.len() * self.key.dtype().size());
        let least_turns = (2 * bytes).div_ceil(CACHED_BYTES);
        let most_abreast = (heads / least_turns.max(1)).clamp(1, MOST_ABREAST);
        let heads_abreast =
            (1..=most_abreast).rfind(|&it| heads.is_multiple_of(it)).expect("one divides it");
        launch
            .size("heads_abreast", heads_abreast)
            .size("items", items)
            .run_block_for_each(cx, items)
    }

    /// Otherwise the products serve as scores, and the scale is part of the gain.
    fn scales_first(&self) -> bool {
        let scoring = &self.scoring;
        scoring.softcap.is_some()
            || scoring.is_biased
            || !(1e-6..1e6).contains(&scoring.scale.get())
    }

    /// The factor that the products lack.
    fn unit(&self) -> f64 {
        if self.scales_first() { 1.0 } else { self.scoring.scale.get() }
    }

    fn gain(&self) -> f64 {
        self.unit() * std::f64::consts::LOG2_E
    }

    /// What the three kernels have in common. `others` are the further operands with rows.
    fn launch(
        &self,
        cx: &mut Context,
        source: Source,
        grid: &Grid,
        others: &[&Tensor],
    ) -> Result<Launch> {
        let (Tiling { matrix, chunk, buffers, is_held, .. }, scoring, dtype) =
            (grid.tiling, &self.scoring, self.query.dtype());
        let mut launch = Launch::new(source);
        self.bind_grid(&mut launch, grid);
        launch.constant("CHUNK", chunk).constant("BUFFERS", buffers).constant("HELD", is_held);
        launch
            .constant("IS_HALF", dtype != DType::F32)
            .constant("CONVERTS", matrix.unwrap_or(DType::F32) != dtype);
        let is_packed =
            [self.query, self.key, self.value].iter().chain(others).all(|it| has_aligned_rows(it));
        launch
            .constant("PACKED", is_packed)
            .constant("IN_WORDS", is_packed && matrix == Some(dtype));
        launch.in_blocks_of(grid.tiling.threads()).constant("SLICE", grid.tiling.slice);
        launch.constant("RESIDENT_BLOCKS", grid.tiling.resident_blocks);
        launch.size("parts", grid.parts).size("part_steps", grid.steps.div_ceil(grid.parts));
        launch.operand("query", self.query).operand("key", self.key).operand("value", self.value);
        if !self.masks.is_empty() {
            let summary = self.summarize_masks(cx, grid)?;
            launch.operand("summary", &summary);
        }

        self.bind_hiding(&mut launch);
        launch.constant("SCALES_FIRST", self.scales_first());
        launch
            .number("scale", single(scoring.scale.get()))
            .constant("CAPPED", scoring.softcap.is_some());
        launch.number("softcap", single(scoring.softcap.map_or(0.0, Real::get)));
        launch.constant("BIASED", self.bias.is_some());
        self.bias.inspect(|bias| _ = launch.operand("bias", bias));

        let [keep, dropout_gain] = scoring.dropout.map_or([1.0; 2], |it| it.map(Real::get));
        launch
            .constant("DROPS", scoring.dropout.is_some())
            .number("dropout_gain", single(dropout_gain));
        launch
            .draws_from(scoring.dropout.map(|_| self.draws))
            .number("threshold", crate::ops::random::threshold(keep));
        Ok(launch)
    }

    pub(super) fn bind_lines(&self, launch: &mut Launch) {
        let ([_, heads, _, depth], [_, key_heads, keys, width]) =
            (extents(self.query), extents(self.value));
        launch.constant("GROUPED", heads != key_heads).size("sharing", heads / key_heads);
        launch.size("key_heads", key_heads).size("lines", self.counts()[1]).size("keys", keys);
        launch.size("depth", depth).size("width", width);
    }

    pub(super) fn bind_masks(&self, launch: &mut Launch) {
        launch.constant("MASKS", self.masks.len());
        for (name, mask) in ["mask", "second_mask"].into_iter().zip(self.masks) {
            launch.operand(name, mask);
        }
    }

    /// Which keys a causal mask hides, and what a masked score weighs.
    pub(super) fn bind_hiding(&self, launch: &mut Launch) {
        let scoring = &self.scoring;
        let (queries, keys, fill) =
            (self.query.shape()[2] as isize, self.key.shape()[2] as isize, scoring.fill.get());
        let most = f64::from(f32::MAX);
        launch.offset("lead", if scoring.is_causal { keys - queries } else { keys });
        launch.constant("HAS_FINITE_FILL", !self.masks.is_empty() && fill.is_finite());
        launch.number(
            "fill",
            single(if fill.is_finite() { (fill / self.unit()).clamp(-most, most) } else { fill }),
        );
        launch.number("gain", single(self.gain()));
    }

    fn bind_grid(&self, launch: &mut Launch, grid: &Grid) {
        let Tiling { matrix, columns, step, tiles, teams, .. } = grid.tiling;
        self.bind_lines(launch.constant("TEAMS", teams));
        launch
            .constant("MATRIX_F16", matrix == Some(DType::F16))
            .constant("MATRIX_BF16", matrix == Some(DType::BF16));
        launch.constant("PANEL_COLUMNS", columns).constant("STEP", step).constant("TILES", tiles);
        launch.constant("OWNS_KEYS", grid.pass == Pass::KeyGradient);
        launch.offset("diagonal", self.key.shape()[2] as isize - self.query.shape()[2] as isize);
        launch.size("blocks", grid.blocks).size("steps", grid.steps);
        self.bind_masks(launch);
    }

    /// A word for each block and step, and for each sample and head of keys if the masks differ there.
    fn summarize_masks(&self, cx: &mut Context, grid: &Grid) -> Result<Tensor> {
        let [samples, heads] = [0, 1].map(|axis| {
            let varies = self.masks.iter().any(|it| steps_of(it)[axis] != 0);
            if varies { self.key.shape()[axis] } else { 1 }
        });
        let summary = cx.empty(&[samples, heads, grid.blocks, grid.steps], DType::U32)?;
        let mut launch = Launch::new(MASKS);
        self.bind_grid(&mut launch, grid);
        launch.output("summary", &summary).size("words", summary.len()).size("summed_heads", heads);
        launch.run_blocks(cx, summary.len())?;
        Ok(summary)
    }
}

impl Launch {
    /// An input that broadcasts to four axes, with `a->NAME_stride[]`.
    pub(super) fn operand(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.input(name, tensor).indices(name, "_stride", steps_of(tensor).into_iter())
    }

    pub(super) fn result(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.output(name, tensor).indices(name, "_stride", steps_of(tensor).into_iter())
    }
}

/// Zero along a unit axis.
pub(super) fn steps_of(tensor: &Tensor) -> [isize; 4] {
    let mut steps = [0; 4];
    let axes = tensor.shape().iter().zip(tensor.layout().strides()).rev();
    steps
        .iter_mut()
        .rev()
        .zip(axes)
        .for_each(|(step, (&len, &stride))| *step = if len == 1 { 0 } else { stride });
    steps
}

/// Whether its rows can be read 16 bytes at a time.
fn has_aligned_rows(tensor: &Tensor) -> bool {
    let ([outer @ .., inner], lanes) = (steps_of(tensor), 16 / tensor.dtype().size());
    tensor.is_aligned()
        && inner == 1
        && tensor.shape()[3].is_multiple_of(lanes)
        && outer.iter().all(|it| it % lanes as isize == 0)
}

/// With adjacent columns, and its heads and rows nested as the model's. Heads that were split off a
/// wider row can then be joined again without a copy.
fn like(cx: &Context, model: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let [_, head, row, _] = steps_of(model);
    let order = if (1..row).contains(&head) { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    cx.device.allocate(Layout::ordered(shape, &order), model.dtype())
}

fn single(value: f64) -> Number {
    Number::float(value, DType::F32)
}
