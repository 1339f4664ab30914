//! Immediate mode and Find, in all three directions.

use std::collections::BTreeSet;
use std::process::Command;

use burn_miopen_ffi::hip::Buffer;
use burn_miopen_ffi::miopen::fusion::FusionBuilder;
use burn_miopen_ffi::miopen::{
    ActivationMode, Algorithm, Convolution, ConvolutionOperands, ConvolutionShape, Direction,
    Layout, Solution, Solver, Tensor,
};
use burn_miopen_ffi::{DataType, Support};

use crate::fixture::{CONVOLUTION, Data, Gpu, assert_close, assert_invalid, supported};
use crate::reference;

/// In the order of the tensors that they compute.
const DIRECTIONS: [Direction; 3] =
    [Direction::BackwardData, Direction::BackwardWeight, Direction::Forward];

const UNEVEN: ConvolutionShape = ConvolutionShape {
    weight: &[6, 2, 3, 2],
    stride: &[2, 1],
    padding: &[1, 0],
    dilation: &[1, 2],
    groups: 2,
    ..CONVOLUTION
};

struct Case {
    gpu: Gpu,
    convolution: Convolution,
    tensors: [Data; 3],
    products: Vec<[usize; 3]>,
}

impl Case {
    fn new(shape: &ConvolutionShape) -> Self {
        let gpu = Gpu::open();
        let convolution = gpu.convolution(shape);
        let tensors =
            [(convolution.input(), 1), (convolution.weight(), 2), (convolution.output(), 3)]
                .map(|(tensor, seed)| gpu.random(tensor.elements(), seed));
        let products = reference::products(shape, convolution.output().shape());
        Self { gpu, convolution, tensors, products }
    }

    fn operands<'a>(
        &'a self,
        target: usize,
        result: &'a mut Buffer<f32>,
    ) -> ConvolutionOperands<'a> {
        let ([input, weight, output_grad], result) =
            (self.tensors.each_ref().map(|data| data.device.span()), result.span_mut());
        match DIRECTIONS[target] {
            Direction::Forward => ConvolutionOperands::Forward { input, weight, output: result },
            Direction::BackwardData => {
                ConvolutionOperands::BackwardData { input_grad: result, weight, output_grad }
            }
            Direction::BackwardWeight => {
                ConvolutionOperands::BackwardWeight { input, weight_grad: result, output_grad }
            }
        }
    }

    fn result(&self, target: usize) -> Buffer<f32> {
        self.gpu.poisoned(self.tensors[target].host.len())
    }

    fn expected(&self, target: usize) -> Vec<f64> {
        reference::convolve(&self.products, self.tensors.each_ref().map(|data| &*data.host), target)
    }

    fn find(&self, target: usize) -> Vec<Solution> {
        let bytes = supported(self.convolution.find_workspace_bytes(DIRECTIONS[target]));
        let (mut result, mut workspace) = (self.result(target), self.gpu.workspace(bytes));
        let operands = self.operands(target, &mut result);
        supported(self.convolution.find(operands, Some(workspace.span_mut()), false))
    }

    fn check(&self, target: usize, solvers: Vec<Solver>) {
        assert!(!solvers.is_empty());
        for solver in solvers {
            let (mut result, mut workspace) =
                (self.result(target), self.gpu.workspace(solver.workspace_bytes()));
            supported(solver.run(self.operands(target, &mut result), Some(workspace.span_mut())));
            assert_close(&result, &self.expected(target));
        }
    }
}

#[test]
fn every_immediate_solution_is_right() {
    for shape in [UNEVEN, ConvolutionShape { deterministic: true, ..CONVOLUTION }] {
        let case = Case::new(&shape);
        for (target, direction) in DIRECTIONS.into_iter().enumerate() {
            let solutions = supported(case.convolution.solutions(direction));
            case.check(
                target,
                solutions.into_iter().map(|solution| supported(solution.compile())).collect(),
            );
        }
    }
}

#[test]
fn every_found_solver_is_right_on_another_handle() {
    check_moved(&CONVOLUTION);
    check_moved(&ConvolutionShape { layout: Layout::ChannelsLast, ..UNEVEN });
}

fn check_moved(shape: &ConvolutionShape) {
    let (case, other) = (Case::new(shape), Case::new(shape));
    for (target, direction) in DIRECTIONS.into_iter().enumerate() {
        let moved = case.find(target).into_iter().map(|found| {
            let (algorithm, bytes) = (found.algorithm().number(), found.workspace_bytes());
            // SAFETY: MIOpen has just given these numbers for this problem and GPU.
            let known = unsafe {
                other.convolution.known_solution(direction, found.id(), algorithm, bytes)
            };
            supported(known.compile())
        });
        other.check(target, moved.collect());
    }
}

#[test]
fn find_tries_the_solvers_that_are_compiled_for_one_shape() {
    const OCL_DIRECT_FORWARD: u64 = 11;
    let case = Case::new(&ConvolutionShape { input: &[1, 4, 10, 12], ..CONVOLUTION });
    case.find(2);
    // Find gives only the best of each algorithm, but its record has all that it timed.
    let recorded = supported(case.convolution.solutions(Direction::Forward));
    let ids: Vec<_> = recorded.iter().map(Solution::id).collect();
    // MIOpen offers that solver on these architectures, among others.
    if ["gfx1030", "gfx90a"].contains(&&*case.gpu.architecture()) {
        assert!(ids.contains(&OCL_DIRECT_FORWARD), "{ids:?}");
    }
}

#[test]
fn each_direction_has_one_naive_solver() {
    let case = Case::new(&UNEVEN);
    for direction in DIRECTIONS {
        let solutions = supported(case.convolution.solutions(direction));
        let naive = solutions.iter().filter(|solution| solution.is_naive());
        let naive: Vec<_> = naive.map(|it| (it.algorithm(), it.workspace_bytes())).collect();
        assert_eq!(naive, [(Algorithm::DIRECT, 0)], "{direction:?}");
    }
}

/// The shapes that misled MIOpen's guess of the layout, then seeded ones like them.
fn with_extents_of_one(mut check: impl FnMut(&ConvolutionShape)) {
    let mut shapes = vec![
        (vec![1, 1, 2, 1], vec![2, 1, 1, 1]),
        (vec![2, 3, 5, 1], vec![3, 1, 3, 1]),
        (vec![2, 4, 5, 3, 3], vec![4, 1, 3, 1, 1]),
    ];
    let mut state = 7_u64;
    // Half of all extents are 1.
    let mut extent = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        [1, 1, 2, 3][(state >> 62) as usize]
    };
    for axes in [2, 3].repeat(30) {
        let [batch, groups, depth, filters] = [(); 4].map(|()| extent());
        let (mut input, mut weight) = (vec![batch, groups * depth], vec![groups * filters, depth]);
        for _ in 0..axes {
            let (outputs, taps) = (extent(), extent());
            input.push(outputs + taps - 1);
            weight.push(taps);
        }
        shapes.push((input, weight));
    }
    for (input, weight) in &shapes {
        let (ones, padding) = (&[1; 5][2..input.len()], &[0; 5][2..input.len()]);
        let shape = ConvolutionShape {
            layout: Layout::ChannelsLast,
            input,
            weight,
            stride: ones,
            padding,
            dilation: ones,
            groups: input[1] / weight[1],
            ..CONVOLUTION
        };
        println!("{shape:?}");
        check(&shape);
    }
}

#[test]
fn channels_last_with_extents_of_one_is_right() {
    with_extents_of_one(|shape| {
        let case = Case::new(shape);
        for (target, direction) in DIRECTIONS.into_iter().enumerate() {
            let solutions = supported(case.convolution.solutions(direction));
            case.check(target, solutions.into_iter().map(|it| supported(it.compile())).collect());
        }
    });
}

#[test]
fn channels_last_with_extents_of_one_is_logged_as_such() {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("channels_last_with_extents_of_one_is_right").env("MIOPEN_ENABLE_LOGGING_CMD", "1");
    let log = String::from_utf8(child.output().unwrap().stderr).unwrap();
    let named = log.split("_layout ").skip(1).filter_map(|rest| rest.split_whitespace().next());
    assert_eq!(named.collect::<BTreeSet<_>>(), ["NDHWC", "NHWC"].into());
}

#[test]
fn channels_last_with_extents_of_one_is_fused_rightly_or_refused() {
    const LEAKY: ActivationMode = ActivationMode::LeakyRelu { slope: 0.25 };
    with_extents_of_one(|shape| {
        let case = Case::new(shape);
        let builder = FusionBuilder::convolution(&case.convolution);
        assert_eq!(builder.is_err(), shape.groups > 1);
        let Ok(builder) = builder else { return };
        let Support::Yes(mut plan) = builder.activation(LEAKY).unwrap().compile().unwrap() else {
            return;
        };
        let [input, weight, _] = case.tensors.each_ref().map(|data| data.device.span());
        let (mut result, mut workspace) =
            (case.result(2), case.gpu.workspace(plan.workspace_bytes()));
        supported(plan.run(input, result.span_mut(), (weight, ()), Some(workspace.span_mut())));
        assert_close(&result, &reference::activated(LEAKY, &case.expected(2)));
    });
}

#[test]
fn a_solver_rejects_another_direction_and_a_short_workspace() {
    let case = Case::new(&UNEVEN);
    let mut solutions = supported(case.convolution.solutions(Direction::Forward)).into_iter();
    let solver =
        supported(solutions.find(|solution| solution.workspace_bytes() > 0).unwrap().compile());
    assert_invalid(solver.run(case.operands(0, &mut case.result(0)), None), "BackwardData");
    let mut short = case.gpu.workspace(solver.workspace_bytes() - 1);
    assert_invalid(
        solver.run(case.operands(2, &mut case.result(2)), Some(short.span_mut())),
        "workspace",
    );
}

#[test]
fn shapes_that_disagree_or_pass_32_bits_are_rejected() {
    let gpu = Gpu::open();
    assert_eq!(gpu.convolution(&UNEVEN).output().shape(), [2, 6, 5, 6]);
    for shape in [
        ConvolutionShape { groups: 2, ..CONVOLUTION },
        ConvolutionShape { groups: 0, ..CONVOLUTION },
        ConvolutionShape { weight: &[8, 4, 12, 3], ..CONVOLUTION },
        ConvolutionShape { stride: &[0, 1], ..CONVOLUTION },
        ConvolutionShape { dilation: &[1], ..CONVOLUTION },
        ConvolutionShape { padding: &[1 << 32, 1], ..CONVOLUTION },
    ] {
        assert_invalid(Convolution::new(&gpu.miopen, &shape), "not a convolution");
    }
    let tensor = |shape| Tensor::new(&gpu.miopen, DataType::F16, Layout::ChannelsLast, shape);
    assert_invalid(tensor(&[4097, 2, 512, 512]), "32-bit");
    assert_invalid(tensor(&[1, 0, 2, 2]), "empty");
}
