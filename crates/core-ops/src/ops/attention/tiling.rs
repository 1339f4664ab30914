//! The sizes with which a flash kernel stays within a thread's registers and a block's shared memory.

use crate::{Context, DType};

/// Of a thread's registers. Plain arithmetic also keeps a whole factor and parts of a panel there.
const PLAIN_TILE_REGISTERS: usize = 104;
/// Four panels of this size, with their padding, fit the 48 KiB that every card gives a block.
const PANEL_BYTES: usize = 8 << 10;
const LONGEST_STEP: usize = 64;
/// Where each score takes more registers: in plain arithmetic, or with a bias or a cap.
const SHORTER_STEP: usize = 32;
const ROUNDS: usize = 4;
const FEW_TEAMS: usize = 4;
/// With more threads than this on a processor, each has fewer registers.
const BUDGETED_THREADS: usize = 256;

/// One of the three kernels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Forward,
    QueryGradient,
    KeyGradient,
}

/// The constants of `tiles.hip` and `steps.hip`.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// What the matrix cores multiply, if they are used.
    pub(super) matrix: Option<DType>,
    pub(super) columns: usize,
    pub(super) chunk: usize,
    pub(super) step: usize,
    pub(super) slice: usize,
    pub(super) buffers: usize,
    pub(super) tiles: usize,
    pub(super) is_held: bool,
    pub(super) resident_blocks: usize,
    pub(super) teams: usize,
    team: usize,
}

impl Tiling {
    /// For heads of up to `size` columns, of whose lines or keys the blocks own `[heads, count]`.
    pub(super) fn new(
        cx: &Context,
        pass: Pass,
        (dtype, size): (DType, usize),
        [heads, count]: [usize; 2],
        scales_first: bool,
    ) -> Self {
        let capabilities = cx.device.capabilities();
        let matrix = (capabilities.tile_registers.is_some() && dtype != DType::F32)
            .then_some(if capabilities.has_coarse_f16 { DType::BF16 } else { dtype });
        let team = if matrix.is_some() {
            capabilities.wave_width
        } else {
            capabilities.wave_width.min(32)
        };
        let columns = size.next_multiple_of(if size <= 96 { 16 } else { 64 });
        let row_bytes = columns * matrix.map_or(4, DType::size);
        let longest = if matrix.is_none() || scales_first { SHORTER_STEP } else { LONGEST_STEP };
        let step = 1 << (PANEL_BYTES / row_bytes).clamp(16, longest).ilog2();
        let widest = Self {
            matrix,
            columns,
            chunk: columns,
            step,
            slice: step,
            buffers: if step * row_bytes <= PANEL_BYTES { 2 } else { 1 },
            tiles: 1,
            is_held: true,
            resident_blocks: 1,
            teams: cx.threads_per_block() / team,
            team,
        };
        if capabilities.is_cpu() {
            return Self { buffers: 1, ..widest };
        }

        let budget = matrix.and(capabilities.tile_registers).unwrap_or(PLAIN_TILE_REGISTERS);
        // Small blocks take turns on a processor, so that one multiplies while another waits.
        let small = |tiles, [most_step, most_slice]: [usize; 2], resident_threads: usize| {
            let (step, resident_blocks) =
                (step.min(most_step), resident_threads.div_ceil(FEW_TEAMS * team));
            let slice = step.min(if pass == Pass::Forward { most_slice } else { 16 });
            Self { tiles, step, slice, resident_blocks, teams: FEW_TEAMS, ..widest }
        };
        // Two tiles halve the reads of shared memory, if the blocks still fill the device several times.
        let is_plenty =
            heads * (count / (FEW_TEAMS * 32)) >= ROUNDS * cx.device.properties().processors;
        let first_step = if pass == Pass::Forward { LONGEST_STEP } else { SHORTER_STEP };
        let doubled = [[first_step; 2], [SHORTER_STEP; 2], [SHORTER_STEP, 16]];
        let doubled = doubled.map(|it| small(2, it, BUDGETED_THREADS)).into_iter();
        let single = small(1, [SHORTER_STEP; 2], BUDGETED_THREADS * 3 / 2);
        let small = doubled.filter(|_| is_plenty).chain([single]).filter(|it| {
            let (fetched, resident) = (it.step * columns / it.threads(), it.resident_blocks);
            let registers = (it.registers(pass) + fetched) * resident * it.threads();
            longest == LONGEST_STEP && registers <= budget * BUDGETED_THREADS
        });
        // Each further chunk computes the scores again, which costs more than reading an operand again.
        let narrower = [1, 2, 3, 4]
            .into_iter()
            .filter(|chunks| columns.is_multiple_of(16 * chunks))
            .flat_map(|chunks| {
                [(true, step), (true, step.min(32)), (false, step.min(32)), (false, 16)].map(
                    |(is_held, step)| Self {
                        chunk: columns / chunks,
                        is_held,
                        step,
                        slice: step,
                        ..widest
                    },
                )
            });

        let mut choices = small.chain(narrower.filter(|it| it.registers(pass) <= budget));
        choices.next().unwrap_or(Self { chunk: 16, is_held: false, step: 16, slice: 16, ..widest })
    }

    pub(super) fn block_lines(&self) -> usize {
        self.teams * self.tiles * 16
    }

    pub(super) fn threads(&self) -> usize {
        self.teams * self.team
    }

    fn registers(&self, pass: Pass) -> usize {
        let (operands, results) = match pass {
            Pass::Forward => (1, 1),
            Pass::QueryGradient => (2, 1),
            Pass::KeyGradient => (2, 2),
        };
        let held =
            if self.is_held { self.columns / if self.matrix.is_some() { 2 } else { 1 } } else { 0 };
        self.tiles * (operands * (held + self.slice) + results * self.chunk) * 16 / self.team
    }
}
