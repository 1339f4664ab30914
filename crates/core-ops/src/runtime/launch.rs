//! Binding arguments to a kernel by name, and queueing it.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::base::layout::coalesce;
use crate::codegen::signature::{Access, Declaration, Name, Signature, THREADS};
use crate::codegen::{Program, Source};
use crate::explain::Route;
use crate::hal::{Grid, Kernel};
use crate::runtime::memory::Buffer;
use crate::runtime::profiler::Label;
use crate::runtime::step::{Callee, Step};
use crate::runtime::template::{Recorder, ScalarArgument};
use crate::runtime::trace::Operands;
use crate::{Context, Layout, Number, Result, Tensor, Variation};

/// The largest size that 32-bit indices serve. A grid-stride loop may step well past its end.
const NARROW_LIMIT: usize = 1 << 30;
/// HIP counts a grid's threads in 32 bits.
const LARGEST_GRID: usize = (1 << 31) / THREADS;
/// What every driver passes to a kernel.
pub(crate) const ARGUMENT_BYTES: usize = 4096;
/// On `host`, less work than this is not worth waking another thread for.
const HOST_WORK_PER_BLOCK: usize = 1 << 15;

/// One launch in the making. Names, types and constants pick the kernel; values do not.
pub(crate) struct Launch {
    source: Source,
    signature: Signature,
    /// The values of the declarations, in order. A walk has its rank, then extents, then strides.
    values: SmallVec<[u64; 256]>,
    /// Freed before the launch is queued, their memory could go to another thread's upload.
    tensors: SmallVec<[Arc<Buffer>; 16]>,
    /// The position of each in `values`.
    addresses: SmallVec<[u16; 16]>,
    /// The positions in `tensors` of those that the kernel writes.
    written: SmallVec<[usize; 8]>,
    /// The positions in `values` that hold a parameter, each with its number.
    parameters: SmallVec<[(usize, u32); 8]>,
    /// Whether its arguments differ from run to run by themselves.
    varies: bool,
    traced: Operands,
    walks: usize,
    largest_size: usize,
    largest_tensor: usize,
    operand_bytes: usize,
    /// How many times over the grid may fill the GPU with resident blocks.
    rounds: usize,
}

impl Launch {
    pub(crate) fn new(source: Source) -> Self {
        let signature = Signature {
            name: source.name,
            declarations: SmallVec::new(),
            program: None,
            per_line: None,
            walk_rank: 4,
            wide_indices: false,
            threads: THREADS,
        };
        Self {
            source,
            signature,
            values: SmallVec::new(),
            tensors: SmallVec::new(),
            addresses: SmallVec::new(),
            written: SmallVec::new(),
            parameters: SmallVec::new(),
            varies: false,
            traced: Operands::default(),
            walks: 0,
            largest_size: 0,
            largest_tensor: 0,
            operand_bytes: 0,
            rounds: 4,
        }
    }

    /// A tensor for `LOAD(name, offset)`. Declares `NAME_t` and its kin too.
    pub(crate) fn input(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.tensor(name, tensor, false)
    }

    /// A tensor for `STORE(name, offset, value)` and `LOAD`.
    pub(crate) fn output(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.tensor(name, tensor, true)
    }

    /// `a->NAME[len]`, pointing at tensors of one type. There is at least one, and the rest are null.
    pub(crate) fn array<'t>(
        &mut self,
        name: &'static str,
        tensors: impl Iterator<Item = &'t Tensor>,
        len: usize,
        written: bool,
    ) -> &mut Self {
        let end = self.values.len() + len;
        let kind = tensors.fold(None, |first, tensor| {
            self.push_tensor(tensor, written);
            let kind = (tensor.dtype(), access(tensor, written));
            assert!(first.is_none_or(|first| first == kind), "the tensors of {name} differ");
            Some(kind)
        });
        let (dtype, access) = kind.expect("a tensor");
        assert!(self.values.len() <= end, "{name} has room for {len} tensors");
        self.values.resize(end, 0);
        self.declare(name, Declaration::Tensors { dtype, access, len })
    }

    /// An input in any layout, for `GET(name, i)`.
    pub(crate) fn walked_input(&mut self, name: &'static str, tensor: &Tensor) -> &mut Self {
        self.input(name, tensor).walk(name, tensor.layout())
    }

    /// A layout of any rank, for `OFFSET(name, i)`.
    pub(crate) fn walk(&mut self, name: &'static str, layout: &Layout) -> &mut Self {
        let [layout] = coalesce([layout]);
        let rank = layout.shape().len();
        self.signature.walk_rank = self.signature.walk_rank.max(rank.next_multiple_of(4));
        self.largest_size = self.largest_size.max(layout.len());
        self.walks += 1;
        self.values.push(rank as u64);
        self.values.extend(layout.shape().iter().rev().map(|&len| len as u64));
        self.values.extend(layout.strides().iter().rev().map(|&stride| stride as u64));
        self.declare(name, Declaration::Walk)
    }

    /// `a->NAME_shape[]` and `a->NAME_stride[]`, for kernels of a fixed rank.
    pub(crate) fn axes(&mut self, name: &'static str, layout: &Layout) -> &mut Self {
        self.indices(name, "_shape", layout.shape().iter().map(|&len| len as isize)).indices(
            name,
            "_stride",
            layout.strides().iter().copied(),
        )
    }

    /// `idx a->NAME`.
    pub(crate) fn size(&mut self, name: &'static str, size: usize) -> &mut Self {
        self.offset(name, size.min(isize::MAX as usize) as isize)
    }

    /// `idx a->NAME`, with a sign.
    pub(crate) fn offset(&mut self, name: &'static str, offset: isize) -> &mut Self {
        self.push_index(offset);
        self.declare(name, Declaration::Index)
    }

    /// `idx a->NAME[]`.
    pub(crate) fn sizes(&mut self, name: &'static str, sizes: &[usize]) -> &mut Self {
        self.indices(name, "", sizes.iter().map(|&size| size as isize))
    }

    /// `idx a->NAMESUFFIX[]`, with signs. The length picks the kernel.
    pub(crate) fn indices(
        &mut self,
        name: &'static str,
        suffix: &'static str,
        values: impl Iterator<Item = isize>,
    ) -> &mut Self {
        let len = values.map(|value| self.push_index(value)).count();
        self.declare(name, Declaration::Indices { suffix: Name(suffix), len })
    }

    /// `a->NAME`, in the type that the number's arithmetic happens in.
    pub(crate) fn number(&mut self, name: &'static str, number: Number) -> &mut Self {
        self.push_number(number);
        self.declare(name, Declaration::Number(number.dtype().compute()))
    }

    /// `a->NAME[len]`, of one type. There is at least one, and the rest are zero.
    pub(crate) fn numbers(
        &mut self,
        name: &'static str,
        numbers: impl Iterator<Item = Number>,
        len: usize,
    ) -> &mut Self {
        let end = self.values.len() + len;
        let dtype = numbers.fold(None, |_, number| {
            self.push_number(number);
            Some(number.dtype().compute())
        });
        assert!(self.values.len() <= end, "{name} has room for {len} numbers");
        self.values.resize(end, 0);
        self.declare(name, Declaration::Numbers { dtype: dtype.expect("a number"), len })
    }

    /// `#define NAME TEXT`.
    pub(crate) fn define(&mut self, name: &'static str, text: &'static str) -> &mut Self {
        self.declare(name, Declaration::Text(text))
    }

    /// `#define NAME VALUE`. Each value compiles a kernel, so it must not come from a shape.
    pub(crate) fn constant(&mut self, name: &'static str, value: impl Into<usize>) -> &mut Self {
        self.declare(name, Declaration::Constant(value.into()))
    }

    /// Lets the kernel `RAISE` a fault, and ask whether an `INDEX_IS_VALID`.
    pub(crate) fn reports_faults(&mut self) -> &mut Self {
        self.declare("", Declaration::Fault)
    }

    /// `PROGRAM(INPUT, OUTPUT)`, `INPUTS(F)` and `OUTPUTS(F)`.
    pub(crate) fn program(&mut self, program: &Program) -> &mut Self {
        self.signature.program = Some(program.clone());
        self
    }

    /// `STAGES` in place of `PROGRAM`. The masks say which inputs and outputs have one value for each line.
    pub(crate) fn staged_program(&mut self, program: &Program, per_line: [u32; 2]) -> &mut Self {
        self.signature.per_line = Some(per_line);
        self.program(program)
    }

    /// Keeps it out of templates, since the next run would have other arguments.
    pub(crate) fn varies(&mut self) -> &mut Self {
        self.varies = true;
        self
    }

    /// For a kernel with next to no work before its loop, which a GPU schedules best block by block.
    pub(crate) fn in_many_blocks(&mut self) -> &mut Self {
        self.rounds = 128;
        self
    }

    /// Sets `THREAD_COUNT` on a GPU, to at most 1,024.
    pub(crate) fn in_blocks_of(&mut self, threads: usize) -> &mut Self {
        self.signature.threads = threads;
        self
    }

    /// By what it has been given so far.
    pub(crate) fn has_wide_indices(&self, cx: &Context) -> bool {
        cx.device.settings().wide_indices || self.largest_size > NARROW_LIMIT
    }

    fn threads(&self, cx: &Context) -> usize {
        if cx.device.capabilities().is_cpu() { 1 } else { self.signature.threads }
    }

    /// Queues a kernel whose threads share out `items` with `FOR_EACH`. With none, nothing runs.
    pub(crate) fn run_each(&mut self, cx: &mut Context, items: usize) -> Result<()> {
        self.largest_size = self.largest_size.max(items);
        self.run_blocks(cx, items.div_ceil(self.threads(cx)))
    }

    /// As [`Self::run_blocks`]. Where `FITS_GRID` is set, each item has a block of its own.
    pub(crate) fn run_block_for_each(&mut self, cx: &mut Context, items: usize) -> Result<()> {
        self.rounds = LARGEST_GRID;
        self.constant("FITS_GRID", items <= LARGEST_GRID && !cx.device.capabilities().is_cpu())
            .run_blocks(cx, items)
    }

    /// Queues a kernel whose blocks share out `items` with `FOR_EACH_BLOCK`. The grid may be smaller.
    pub(crate) fn run_blocks(&mut self, cx: &mut Context, items: usize) -> Result<()> {
        if items == 0 {
            return Ok(());
        }
        let device = cx.device;
        let (processors, capabilities) = (device.properties().processors, device.capabilities());
        let most_blocks = if capabilities.is_cpu() {
            (self.largest_tensor / HOST_WORK_PER_BLOCK).clamp(1, processors * 4)
        } else {
            LARGEST_GRID.min(
                processors * capabilities.threads_per_processor.div_ceil(THREADS) * self.rounds,
            )
        };
        let grid = Grid { blocks: items.min(most_blocks) as u32, threads: self.threads(cx) as u32 };
        self.largest_size = self.largest_size.max(items);
        self.signature.wide_indices = self.has_wide_indices(cx);

        // Compiling lets other threads in, which must not come between a ticket and its launch.
        let kernel = cx.kernel(self.source, &self.signature)?;
        self.queue(cx, kernel, grid, &self.signature)
    }

    /// Queues a kernel whose struct has a field for each declaration.
    pub(crate) fn queue(
        &self,
        cx: &mut Context,
        kernel: Arc<dyn Kernel>,
        grid: Grid,
        name: impl Display,
    ) -> Result<()> {
        if self.varies {
            cx.note_variation(Variation::Lasting);
        }
        let (arguments, places) = self.pack(cx)?;
        let written = self.written.iter().map(|&at| &self.tensors[at]);
        written.clone().for_each(|buffer| cx.note_write(buffer));
        let step = Step { callee: &Callee::Kernel(kernel, grid), words: &arguments };
        cx.tell_recorder(|recorder| self.note_on(recorder, step, &places));
        if cx.prepare_launch(&self.tensors, true)? {
            cx.defer(step, written);
        } else {
            let (route, bytes) = (Route::Kernel, self.operand_bytes);
            let timing =
                cx.start_timing(|| Label { name: name.to_string(), route, solver: None, bytes })?;
            // SAFETY: the struct and these bytes come from the same declarations, and every kernel
            // keeps inside the tensors that it is given.
            unsafe { step.queue() }?;
            cx.end_timing(timing)?;
        }
        cx.caches.stats.launches += 1;
        cx.trace_launch(Route::Kernel, name, None, &self.traced);
        cx.device.allocator().check_guards()
    }

    fn tensor(&mut self, name: &'static str, tensor: &Tensor, written: bool) -> &mut Self {
        self.push_tensor(tensor, written);
        self.declare(
            name,
            Declaration::Tensor { dtype: tensor.dtype(), access: access(tensor, written) },
        )
    }

    fn push_tensor(&mut self, tensor: &Tensor, written: bool) {
        let (len, buffer_len) = (tensor.len(), tensor.buffer_len());
        self.largest_tensor = self.largest_tensor.max(len);
        self.largest_size = self.largest_size.max(len).max(buffer_len);
        self.operand_bytes += len.min(buffer_len) * tensor.dtype().size();
        self.addresses.push(self.values.len() as u16);
        self.values.push(tensor.address());
        if written {
            self.written.push(self.tensors.len());
        }
        self.tensors.push(tensor.buffer().clone());
        self.traced.push(tensor, written);
    }

    fn push_number(&mut self, number: Number) {
        let (bits, parameter) = number.as_argument();
        self.parameters.extend(parameter.map(|it| (self.values.len(), it)));
        self.values.push(bits);
    }

    fn push_index(&mut self, value: isize) {
        self.largest_size = self.largest_size.max(value.unsigned_abs());
        self.values.push(value as u64);
    }

    fn declare(&mut self, name: &'static str, declaration: Declaration) -> &mut Self {
        self.signature.declarations.push((Name(name), declaration));
        self
    }

    fn note_on(&self, recorder: &mut Recorder, step: Step, places: &[Range<usize>]) {
        let pointers =
            self.tensors.iter().zip(&self.addresses).enumerate().map(|(at, (it, &value))| {
                let (value, is_written) = (usize::from(value), self.written.contains(&at));
                (places[value].start / 8, it, self.values[value], is_written)
            });
        let scalars = self.parameters.iter().map(|&(value, parameter)| ScalarArgument {
            parameter: parameter as usize,
            bytes: places[value].clone(),
        });
        recorder.note_launch(step, pointers, scalars.collect());
    }

    /// The argument struct. While it is recorded, also the bytes that each value takes in it.
    fn pack(&self, cx: &mut Context) -> Result<(Arguments, Vec<Range<usize>>)> {
        let index = if self.signature.wide_indices { 8 } else { 4 };
        // No field takes more than a word, and only a walk has fields without values.
        let room = self.values.len() + 2 * self.signature.walk_rank * self.walks + 3;
        let places = cx.is_recording().then(Vec::new);
        let mut packed = Packed { words: smallvec![0; room], bytes: 0, places };
        let mut values = &self.values[..];
        let mut take =
            |len: usize| values.split_off(..len).expect("each declaration pushed its values");
        for (_, declaration) in &self.signature.declarations {
            match *declaration {
                Declaration::Tensor { .. } => packed.place(take(1), 8),
                Declaration::Tensors { len, .. } => packed.place(take(len), 8),
                Declaration::Index => packed.place(take(1), index),
                Declaration::Indices { len, .. } => packed.place(take(len), index),
                Declaration::Number(dtype) => packed.place(take(1), dtype.size()),
                Declaration::Numbers { dtype, len } => packed.place(take(len), dtype.size()),
                Declaration::Walk => {
                    let rank = take(1);
                    packed.place(rank, index);
                    let rank = rank[0] as usize;
                    for _ in ["extents", "strides"] {
                        packed.place(take(rank), index);
                        (rank..self.signature.walk_rank).for_each(|_| packed.extend(&[0], index));
                    }
                }
                Declaration::Fault => {
                    let (record, site) = cx.enroll_launch()?;
                    packed.extend(&[record, site], 8);
                }
                Declaration::Text(_) | Declaration::Constant(_) => {}
            }
        }
        packed.extend(&[0], 8);
        if packed.bytes > ARGUMENT_BYTES {
            return Err(crate::Error::Invalid(format!(
                "the tensors have too many axes: describing them takes {} bytes, and a kernel gets {ARGUMENT_BYTES}",
                packed.bytes
            )));
        }
        packed.words.truncate(packed.bytes / 8);
        Ok((packed.words, packed.places.unwrap_or_default()))
    }
}

fn access(tensor: &Tensor, written: bool) -> Access {
    match written {
        true => Access::Write,
        false if tensor.has_unsigned_zeros() && tensor.dtype().is_float() => Access::ReadUnsigned,
        false => Access::Read,
    }
}

/// A kernel's argument struct.
type Arguments = SmallVec<[u64; 64]>;

/// A little-endian C struct whose fields are aligned to their size.
struct Packed {
    words: Arguments,
    bytes: usize,
    places: Option<Vec<Range<usize>>>,
}

impl Packed {
    /// [`Self::extend`], for the next of a launch's values.
    #[inline(always)]
    fn place(&mut self, values: &[u64], size: usize) {
        self.extend(values, size);
        if let Some(places) = &mut self.places {
            let starts = (1..=values.len()).rev().map(|left| self.bytes - left * size);
            places.extend(starts.map(|start| start..start + size));
        }
    }

    /// `size` is a power of two.
    #[inline(always)]
    fn extend(&mut self, values: &[u64], size: usize) {
        let (words, mask) = (self.words.as_mut_slice(), u64::MAX >> (64 - 8 * size));
        let mut start = (self.bytes + size - 1) & !(size - 1);
        for value in values {
            words[start / 8] |= (value & mask) << (8 * (start % 8));
            start += size;
        }
        self.bytes = start;
    }
}

impl Context<'_> {
    /// What `THREAD_COUNT` usually is in a kernel.
    pub(crate) fn threads_per_block(&self) -> usize {
        if self.device.capabilities().is_cpu() { 1 } else { THREADS }
    }
}
