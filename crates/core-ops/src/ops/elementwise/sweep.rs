//! Programs over packed tensors and per-channel vectors, as norms and biases need. These can also
//! sum two values over each channel.
//!
//! A *step* is the neighbours in memory that a thread moves at once. With channels last it spans
//! several channels. Otherwise a whole block keeps to one channel.

use smallvec::SmallVec;

use super::vector_lanes;
use crate::codegen::{Source, source};
use crate::hal::Format;
use crate::ops::bands::Bands;
use crate::ops::copy;
use crate::runtime::Launch;
use crate::{Context, Layout, Number, Program, Result, Tensor, Tensors};

const SWEEP: Source = source!("sweep", "functions.hip", "../bands/bands.hip");

/// Threads side by side in a band: enough for whole cache lines.
const ACROSS: usize = 8;
/// The loads that a thread has in flight, over all its packed inputs.
const LOADS_IN_FLIGHT: usize = 8;
/// A longer program is bound by its arithmetic, and slow to compile in several copies.
const MOST_UNROLLED_FUNCTIONS: usize = 12;
/// With fewer steps in a band, the general kernel keeps more threads busy.
const LEAST_ROWS: usize = 32;
const LEAST_CHUNKS: usize = 128;

/// How operands are swept.
pub(crate) struct Sweep {
    samples: usize,
    channels: usize,
    plane: usize,
    lanes: usize,
    /// For each input with one value per channel, the distance between those.
    channel_steps: SmallVec<[Option<isize>; 12]>,
}

impl Sweep {
    /// The sweep, if it beats the general kernel. `layouts` are those of the outputs and then the
    /// inputs, in the order of memory, with their axes merged.
    pub(super) fn over(
        cx: &Context,
        program: &Program,
        layouts: &[Layout],
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Option<Self> {
        let shape = layouts[0].shape();
        if cx.threads_per_block() == 1 || !matches!(shape.len(), 2 | 3) || program.reports_faults()
        {
            return None;
        }
        let (written, read) = layouts.split_at(outputs.len());
        let is_whole =
            |layout: &Layout, tensor: &Tensor| layout.is_contiguous() && tensor.is_aligned();
        if !written.iter().zip(outputs).all(|(layout, tensor)| is_whole(layout, tensor)) {
            return None;
        }
        let around = |axis: usize| {
            let step = |(layout, tensor)| match is_whole(layout, tensor) {
                true => Some(None),
                false => channel_step(layout, axis).map(Some),
            };
            let channel_steps = read.iter().zip(inputs).map(step).collect::<Option<_>>()?;
            let planes = [&shape[..axis], &shape[axis..=axis], &shape[axis + 1..]];
            Some(Self::new(planes.map(|it| it.iter().product()), channel_steps, inputs, outputs))
        };
        let sweep = around(1).or_else(|| around(0))?;
        let least = if sweep.is_channels_last() { LEAST_ROWS } else { LEAST_CHUNKS };
        (sweep.lanes >= 4 && sweep.steps() >= least).then_some(sweep)
    }

    /// Runs a program that has sums, over the channels of `shape`. Gives its outputs, and the sums
    /// as `[2, channels, parts]`, which are still to be added up.
    pub(crate) fn sum(
        cx: &mut Context,
        program: &Program,
        shape: &[usize],
        mut inputs: Tensors,
        scalars: &[Number],
    ) -> Result<(Tensors, Tensor)> {
        let format = Self::format(cx, inputs.iter().filter(|it| it.shape() == shape));
        let layout = Layout::in_format(shape, format);
        let mut channel_steps = SmallVec::new();
        for input in &mut inputs {
            let spread = input.layout().expand(shape);
            let step = channel_step(&spread, 1).filter(|_| input.shape() != shape);
            if step.is_none() && !input.is_arranged_as(&layout) {
                *input = copy::arrange(cx, &input.view(|_| spread), layout.clone(), input.dtype())?;
            }
            channel_steps.push(step);
        }
        let outputs = super::outputs_in(cx, program, &layout, &inputs)?;
        let (samples, channels, plane) = (shape[0], shape[1], shape[2..].iter().product());
        let planes = match format {
            Format::ChannelsFirst => [samples, channels, plane],
            Format::ChannelsLast => [samples * plane, channels, 1],
        };
        let sweep = Self::new(planes, channel_steps, &inputs, &outputs);
        let partials = sweep.run(cx, program, (&inputs, scalars), &outputs)?;
        Ok((outputs, partials.expect("the program has sums")))
    }

    /// A format in which one of the tensors is packed, and if possible the preferred one.
    pub(crate) fn format<'t>(
        cx: &Context,
        tensors: impl Iterator<Item = &'t Tensor> + Clone,
    ) -> Format {
        let is_used = |&format: &Format| tensors.clone().any(|it| it.layout().is_in_format(format));
        let preferred = tensors.clone().find_map(|it| cx.preferred_format(it));
        let used = || [Format::ChannelsFirst, Format::ChannelsLast].into_iter().find(is_used);
        let usual = || cx.device.known_format(tensors.clone().next()?.dtype());
        preferred.or_else(used).or_else(usual).unwrap_or(Format::ChannelsFirst)
    }

    fn new(
        [samples, channels, plane]: [usize; 3],
        channel_steps: SmallVec<[Option<isize>; 12]>,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Self {
        let whole = inputs.iter().zip(&channel_steps).filter(|(_, step)| step.is_none());
        let most = vector_lanes(whole.map(|(input, _)| input).chain(outputs));
        let run = if plane == 1 { channels } else { plane };
        let lanes = [most, 4].into_iter().find(|&lanes| run.is_multiple_of(lanes)).unwrap_or(1);
        Self { samples, channels, plane, lanes, channel_steps }
    }

    fn is_channels_last(&self) -> bool {
        self.plane == 1
    }

    fn steps(&self) -> usize {
        self.samples * if self.is_channels_last() { 1 } else { self.plane / self.lanes }
    }

    /// Gives the partial sums, if the program has sums.
    pub(super) fn run(
        &self,
        cx: &mut Context,
        program: &Program,
        (inputs, scalars): (&[Tensor], &[Number]),
        outputs: &[Tensor],
    ) -> Result<Option<Tensor>> {
        let threads = cx.threads_per_block();
        let whole_inputs = self.channel_steps.iter().filter(|step| step.is_none()).count();
        let depth = match threads == 1 || program.functions() > MOST_UNROLLED_FUNCTIONS {
            true => 1,
            false if whole_inputs == 1 && outputs.is_empty() => LOADS_IN_FLIGHT,
            false => (LOADS_IN_FLIGHT / whole_inputs.max(2)).max(1),
        };
        let columns = match self.is_channels_last() {
            true => [self.channels / self.lanes, ACROSS],
            false => [self.channels, 1],
        };
        let bands = Bands::new(cx, columns, [self.steps(), depth]);

        let mut launch = Launch::new(SWEEP);
        let per_channel = self
            .channel_steps
            .iter()
            .rev()
            .fold(0, |bits, it| bits * 2 + usize::from(it.is_some()));
        launch.program(program).constant("PER_CHANNEL", per_channel);
        launch.constant("LANES", self.lanes).constant("DEPTH", depth);
        launch.constant("CHANNELS_LAST", self.is_channels_last());
        launch.constant("SUMS", program.sum_dtype().is_some());
        launch.size("channels", self.channels).size("plane", self.plane);
        launch.size("steps", self.steps());
        for (output, name) in outputs.iter().zip(Program::OUTPUT_NAMES) {
            launch.output(name, output);
        }
        for ((input, step), name) in
            inputs.iter().zip(&self.channel_steps).zip(Program::INPUT_NAMES)
        {
            launch.input(name, input).indices(name, "_step", [step.unwrap_or(0)].into_iter());
        }
        for (&scalar, name) in scalars.iter().zip(Program::SCALAR_NAMES) {
            launch.number(name, scalar);
        }
        let partials = program.sum_dtype().map(|it| cx.empty(&[2, self.channels, bands.parts], it));
        let partials = partials.transpose()?;
        if let Some(partials) = &partials {
            launch.output("partials", partials);
        }
        if program.reports_faults() {
            launch.reports_faults();
        }
        bands.run(cx, &mut launch)?;
        Ok(partials)
    }
}

/// The step along `axis`, if the elements vary along no other.
fn channel_step(layout: &Layout, axis: usize) -> Option<isize> {
    let mut axes = layout.shape().iter().zip(layout.strides()).enumerate();
    axes.all(|(other, (&len, &stride))| other == axis || len == 1 || stride == 0)
        .then(|| layout.strides()[axis])
}
