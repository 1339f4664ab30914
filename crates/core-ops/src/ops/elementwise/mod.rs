//! Elementwise programs over tensors of any layout, with broadcasting.

mod sweep;

use smallvec::SmallVec;
pub(crate) use sweep::Sweep;

use super::fused::Tiling;
use crate::base::layout::coalesce_all;
use crate::codegen::{Source, source};
use crate::runtime::Launch;
use crate::{Context, DType, Function, Layout, Number, Program, Result, Tensor, Tensors};

const ELEMENTWISE: Source = source!("elementwise", "functions.hip");

/// On `host`, the run of elements that the compiler's vector loops work through at a time.
const HOST_LANES: usize = 256;

/// Runs `program` over `shape`, to which the inputs broadcast. The outputs inherit the inputs'
/// layout, and take over the memory of those that nothing else sees.
pub fn run(
    cx: &mut Context,
    program: &Program,
    shape: &[usize],
    inputs: Tensors,
    scalars: &[Number],
) -> Result<Tensors> {
    let whole = inputs.iter().filter(|input| input.shape() == shape);
    let layout = Layout::ordered(shape, &cx.inherited_order(shape.len(), whole));
    let outputs = outputs_in(cx, program, &layout, &inputs)?;
    run_into(cx, program, &inputs, scalars, &outputs)?;
    Ok(outputs)
}

pub(crate) fn outputs_in(
    cx: &Context,
    program: &Program,
    layout: &Layout,
    inputs: &[Tensor],
) -> Result<Tensors> {
    let is_alone = program.output_dtypes().count() == 1;
    program.output_dtypes().map(|dtype| output_in(cx, (layout, dtype), inputs, is_alone)).collect()
}

/// A packed output, in the memory of an input that nothing else sees if there is one. Such an input
/// is shared from then on, so none is taken twice.
pub(crate) fn output_in(
    cx: &Context,
    (layout, dtype): (&Layout, DType),
    inputs: &[Tensor],
    is_alone: bool,
) -> Result<Tensor> {
    let spares = inputs.iter().filter(|input| {
        input.dtype().size() == dtype.size()
            && input.layout().same_steps(layout)
            && input.is_writable()
            // Nothing says which of several results succeeds a graph's input, and a replay would read it.
            && (is_alone || !cx.may_feed_a_graph(input))
    });
    // The oldest, so that a weight keeps its address from step to step, as driver graphs need.
    let is_watched = inputs.iter().any(|it| cx.may_feed_a_graph(it));
    spares
        .min_by_key(|it| if is_watched { 0 } else { it.buffer_serial() })
        .map_or_else(|| cx.device.allocate(layout.clone(), dtype), |it| Ok(it.reinterpreted(dtype)))
}

/// One function of tensors and then scalars, over `shape`.
pub fn apply(
    cx: &mut Context,
    function: Function,
    (shape, dtype): (&[usize], DType),
    inputs: &[&Tensor],
    scalars: &[Number],
) -> Result<Tensor> {
    let inputs: Tensors = inputs.iter().map(|&input| input.clone()).collect();
    let program = single(function, &inputs, scalars, dtype);
    Ok(run(cx, &program, shape, inputs, scalars)?.remove(0))
}

/// [`apply`], into a view. An input that overlaps it must be that very view.
pub fn apply_into(
    cx: &mut Context,
    function: Function,
    inputs: &[Tensor],
    scalars: &[Number],
    output: &Tensor,
) -> Result<()> {
    let program = single(function, inputs, scalars, output.dtype());
    run_into(cx, &program, inputs, scalars, std::slice::from_ref(output))
}

fn single(function: Function, inputs: &[Tensor], scalars: &[Number], dtype: DType) -> Program {
    let mut program = Program::default();
    let mut operands: SmallVec<[_; 8]> =
        inputs.iter().map(|it| program.input(it.dtype())).collect();
    operands.extend(scalars.iter().map(|it| program.scalar(it.dtype())));
    let result = program.apply(function, &operands, dtype);
    program.output(result);
    program
}

/// Runs `program` into views of one shape, visiting memory in the order of the first.
pub fn run_into(
    cx: &mut Context,
    program: &Program,
    inputs: &[Tensor],
    scalars: &[Number],
    outputs: &[Tensor],
) -> Result<()> {
    if outputs[0].is_empty() {
        return Ok(());
    }
    let (shape, order) = (outputs[0].shape(), outputs[0].layout().axis_order());
    let operands = || outputs.iter().chain(inputs);
    let permuted: crate::Dims = order.iter().map(|&axis| shape[axis]).collect();
    let mut layouts = SmallVec::<[Layout; 10]>::new();
    for tensor in operands() {
        layouts.push(tensor.layout().expand_in_order([shape, &permuted], &order));
    }
    coalesce_all(&mut layouts);

    if let Some(sweep) = Sweep::over(cx, program, &layouts, inputs, outputs) {
        return sweep.run(cx, program, (inputs, scalars), outputs).map(drop);
    }
    if let Some(tiling) = Tiling::to_hoist(cx, program, shape, inputs, outputs) {
        return tiling.run(cx, program, (inputs, scalars), outputs, &[]);
    }

    let lanes = lanes(cx, operands());
    let mut extent: crate::Dims = layouts[0].shape().iter().rev().copied().collect();
    let (rank, row) = (extent.len(), extent[0]);
    extent[0] = row.div_ceil(lanes);
    let chunks = extent.iter().product();
    // Nearly every layout merges into four axes, so that a new shape compiles nothing.
    let padded_rank = rank.next_multiple_of(4);
    extent.resize(padded_rank, 1);

    let is_packed = cx.threads_per_block() > 1
        && row.is_multiple_of(lanes)
        && layouts.iter().all(|it| it.strides() == [1])
        && operands().all(Tensor::is_aligned);
    let mut launch = Launch::new(ELEMENTWISE);
    launch.constant("PACKED", is_packed);
    launch.program(program).constant("LANES", lanes).constant("RANK", padded_rank);
    launch.size("chunks", chunks).size("row", row).size("rank", rank).sizes("extent", &extent);
    for (output, name) in outputs.iter().zip(Program::OUTPUT_NAMES) {
        launch.output(name, output);
    }
    for (input, name) in inputs.iter().zip(Program::INPUT_NAMES) {
        launch.input(name, input);
    }
    let names = Program::OUTPUT_NAMES[..outputs.len()].iter().chain(&Program::INPUT_NAMES);
    for (layout, name) in layouts.iter().zip(names) {
        let strides = layout.strides().iter().rev().copied().chain(std::iter::repeat(0));
        launch.indices(name, "_stride", strides.take(padded_rank));
    }
    for (&scalar, name) in scalars.iter().zip(Program::SCALAR_NAMES) {
        launch.number(name, scalar);
    }
    if program.reports_faults() {
        launch.reports_faults();
    }
    launch.in_many_blocks().run_each(cx, chunks)
}

/// The neighbours that a thread takes, so that it moves 16 bytes of the narrowest float type.
pub(super) fn lanes<'t>(cx: &Context, operands: impl Iterator<Item = &'t Tensor> + Clone) -> usize {
    /// Of a thread's operands. More would spill its registers, as a recurrent cell of mixed types does.
    const MOST_BYTES: usize = 384;
    if cx.threads_per_block() == 1 {
        return HOST_LANES;
    }
    let bytes: usize = operands.clone().map(|it| it.dtype().size()).sum();
    let most = vector_lanes(operands);
    [8, 4].into_iter().find(|&lanes| lanes <= most && lanes * bytes <= MOST_BYTES).unwrap_or(2)
}

pub(crate) fn vector_lanes<'t>(mut operands: impl Iterator<Item = &'t Tensor>) -> usize {
    if operands.any(|tensor| tensor.dtype().size() == 2) { 8 } else { 4 }
}
