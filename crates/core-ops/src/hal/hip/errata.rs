//! Solvers that MIOpen offers for convolutions that they get wrong. The check of a new plan covers
//! only sizes near the first, and could not undo a write out of bounds.

use crate::DType;
use crate::hal::{Convolution, Direction, Format};

const NAIVE: [u64; 3] = [85, 86, 87];
const WINOGRAD_FURY: u64 = 139;
const ASSEMBLY_IMPLICIT_GEMM: [u64; 11] = [62, 63, 65, 66, 72, 74, 82, 107, 108, 110, 127];
/// The naive kernel counts its threads in 32 bits, and has 256 in a block.
const MOST_NAIVE_BLOCKS: usize = 1 << 24;

/// What decides which faults apply.
pub struct Installation {
    pub miopen: [usize; 3],
    /// MIOpen's own version is the same in ROCm 7.1 and 7.2.
    pub rocm: [usize; 3],
    pub architecture: String,
}

/// The reason not to run this solver.
pub fn faulty_solver(
    installation: &Installation,
    solver: u64,
    conv: &Convolution,
    direction: Direction,
) -> Option<&'static str> {
    let Installation { rocm, architecture, .. } = installation;
    let is_grouped_f16 = conv.groups > 1 && conv.dtype == DType::F16;
    let strides_over_one_element = (0..conv.stride.len())
        .any(|axis| conv.stride[axis] > 1 && conv.output[2 + axis].min(conv.input[2 + axis]) == 1);
    if solver == WINOGRAD_FURY && architecture.starts_with("gfx12") && is_grouped_f16 {
        (*rocm < [7, 13, 0]).then_some("Winograd Fury gets groups wrong on this GPU")
    } else if ASSEMBLY_IMPLICIT_GEMM.contains(&solver) && strides_over_one_element {
        (*rocm < [7, 2, 0])
            .then_some("the assembly solvers mishandle a stride where an extent is 1")
    } else if NAIVE.contains(&solver) && naive_blocks(conv, direction) >= MOST_NAIVE_BLOCKS {
        Some("the naive solver's grid would overflow")
    } else {
        None
    }
}

fn naive_blocks(conv: &Convolution, direction: Direction) -> usize {
    let result = match direction {
        Direction::Forward => &conv.output,
        Direction::BackwardData => &conv.input,
        Direction::BackwardWeight => return conv.weight[0],
    };
    // MIOpen takes channels-last data for channels-first where the strides fit both.
    let rows = if conv.format == Format::ChannelsLast { conv.groups * result[2] } else { 0 };
    result[0] * result[1].max(rows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hal::Geometry;

    fn pointwise(shape: [usize; 4], groups: usize, stride: usize, format: Format) -> Convolution {
        let weight = [shape[1], shape[1] / groups, 1, 1];
        Geometry::new(&shape, &weight, [&[stride; 2], &[0; 2], &[1; 2]]).of(DType::F16, format)
    }

    #[test]
    fn each_fault_bars_its_case_and_not_the_one_beside_it() {
        use Format::{ChannelsFirst as First, ChannelsLast as Last};
        let cases = [
            (139, "gfx1201", [7, 2, 0], pointwise([2, 8, 9, 9], 2, 1, First), true),
            (139, "gfx1201", [7, 13, 0], pointwise([2, 8, 9, 9], 2, 1, First), false),
            (139, "gfx1201", [7, 2, 0], pointwise([2, 8, 9, 9], 1, 1, First), false),
            (139, "gfx1100", [7, 2, 0], pointwise([2, 8, 9, 9], 2, 1, First), false),
            (107, "gfx942", [7, 1, 0], pointwise([2, 8, 2, 9], 1, 2, Last), true),
            (107, "gfx942", [7, 2, 0], pointwise([2, 8, 2, 9], 1, 2, Last), false),
            (107, "gfx942", [6, 4, 0], pointwise([2, 8, 3, 9], 1, 2, Last), false),
            (85, "gfx1030", [7, 2, 0], pointwise([1 << 14, 1 << 10, 1, 1], 1, 1, First), true),
            (85, "gfx1030", [7, 2, 0], pointwise([1 << 14, 2, 1 << 9, 1], 2, 1, First), false),
            (85, "gfx1030", [7, 2, 0], pointwise([1 << 14, 2, 1 << 9, 1], 2, 1, Last), true),
        ];
        for (solver, architecture, rocm, conv, is_barred) in cases {
            let installation =
                Installation { miopen: [3, 5, 1], rocm, architecture: architecture.into() };
            let fault = faulty_solver(&installation, solver, &conv, Direction::Forward);
            assert_eq!(
                fault.is_some(),
                is_barred,
                "{solver} on {architecture}, {rocm:?}: {conv:?}"
            );
        }
    }
}
