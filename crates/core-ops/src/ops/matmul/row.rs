//! One row times a matrix, as for each generated token. Reading the matrix takes microseconds, so
//! launches count: this takes one, also for two matrices and the arithmetic that follows them.

use crate::codegen::{Source, source};
use crate::hal::Matmul;
use crate::runtime::Launch;
use crate::{Context, DType, Device, Number, Program, Result, Tensor};

const ROW: Source = source!("matmul_row", "../elementwise/functions.hip");

/// Few blocks have to keep the memory busy, so each has many reads in flight.
const BLOCK: usize = 1024;
const LINES_AT_ONCE: usize = 8;
const PIECE_BYTES: usize = 16;
/// The threads that read adjacent pieces of a line.
const TEAMS: [usize; 4] = [4, 8, 16, 32];
/// One block reads a narrow strip of so many lines in about the time of a launch.
const SHALLOW: usize = 4096;

/// Arithmetic on each column of some products, which are the program's first inputs.
#[derive(Clone, Copy)]
pub struct Sequel<'a> {
    /// It has one output.
    pub program: &'a Program,
    /// Its further inputs.
    pub operands: &'a [Tensor],
    /// Its scalars.
    pub scalars: &'a [Number],
}

pub(super) fn suits(device: &Device, &Matmul { dtype, batch, m, n, k, lhs, rhs }: &Matmul) -> bool {
    let lanes = PIECE_BYTES / dtype.size();
    let fills_the_device = 4 * n.div_ceil(TEAMS[0] * lanes) >= device.properties().processors;
    (batch, m) == (1, 1)
        && matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
        && !(lhs.column_major || rhs.column_major)
        && k.is_multiple_of(LINES_AT_ONCE)
        && n.is_multiple_of(lanes)
        && rhs.leading.is_multiple_of(lanes)
        && (k <= SHALLOW || fills_the_device)
}

/// The product alone. The tensors are laid out as the problem says.
pub(super) fn run(
    cx: &mut Context,
    product: &Matmul,
    [row, matrix, out]: [&Tensor; 3],
) -> Result<()> {
    let mut program = Program::default();
    let result = program.input(product.dtype);
    program.output(result);
    let nothing = Sequel { program: &program, operands: &[], scalars: &[] };
    run_with(cx, product, (row, std::slice::from_ref(matrix)), nothing, out)
}

/// There are one or two matrices. The sequel's operands and `out` are packed rows.
pub(super) fn run_with(
    cx: &mut Context,
    product: &Matmul,
    (row, matrices): (&Tensor, &[Tensor]),
    sequel: Sequel,
    out: &Tensor,
) -> Result<()> {
    let (lanes, processors) =
        (PIECE_BYTES / product.dtype.size(), cx.device.properties().processors);
    let strips = |team: usize| product.n.div_ceil(team * lanes);
    // As many strips as run at once.
    let team = TEAMS.into_iter().find(|&it| strips(it) <= processors).unwrap_or(TEAMS[3]);
    let mut launch = Launch::new(ROW);
    launch.program(sequel.program).in_blocks_of(BLOCK).constant("RESIDENT_BLOCKS", 1_usize);
    launch.constant("WAVE", cx.device.capabilities().wave_width).constant("TEAM", team);
    launch.constant("LANES", lanes).constant("LINES_AT_ONCE", LINES_AT_ONCE);
    launch.constant("MATRICES", matrices.len()).input("row", row);
    for (input, name) in matrices.iter().chain(sequel.operands).zip(Program::INPUT_NAMES) {
        launch.input(name, input);
    }
    for (&scalar, name) in sequel.scalars.iter().zip(Program::SCALAR_NAMES) {
        launch.number(name, scalar);
    }
    launch.output(Program::OUTPUT_NAMES[0], out).size("columns", product.n);
    launch.size("depth", product.k).size("leading", product.rhs.leading);
    launch.size("strips", strips(team));
    launch.run_blocks(cx, strips(team))
}
