//! The real MIOpen computes: its HIP kernels, its OpenCL kernels and its calls to rocBLAS.

use crate::hip::{Buffer, exclusive, stream};

const FLOAT: i32 = 1;
const ONE: &f32 = &1.0;
const ZERO: &f32 = &0.0;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Solution {
    pub time: f32,
    pub workspace: usize,
    pub id: u64,
    algorithm: i32,
}

fn tensor([n, c, h, w]: [i32; 4]) -> usize {
    let descriptor = create!(miopenCreateTensorDescriptor());
    ok!(miopenSet4dTensorDescriptor(descriptor, FLOAT, n, c, h, w));
    descriptor
}

#[test]
fn each_convolution_kernel_gives_the_right_sums() {
    let _turn = exclusive();
    let handle = create!(miopenCreateWithStream(stream()));
    let convolution = create!(miopenCreateConvolutionDescriptor());
    ok!(miopenInitConvolutionDescriptor(convolution, 0i32, 0i32, 0i32, 1i32, 1i32, 1i32, 1i32));
    let [xd, wd, yd] = [[1, 2, 6, 6], [1, 2, 3, 3], [1, 1, 4, 4]].map(tensor);
    let x = Buffer::from(&std::array::from_fn::<_, 72, _>(|index| index as f32));
    let w = Buffer::from(&[1f32; 18]);
    // Each window sums to nine times its centre, in both channels.
    let centres = (1..5).flat_map(|row| (1..5).map(move |column| row * 6 + column));
    let expected: Vec<_> = centres.map(|centre| (9 * (2 * centre + 36)) as f32).collect();

    let (mut solutions, mut count) = ([Solution::default(); 16], 0usize);
    let list = solutions.as_mut_ptr();
    ok!(miopenConvolutionForwardGetSolution(
        handle,
        wd,
        xd,
        convolution,
        yd,
        16usize,
        &raw mut count,
        list
    ));
    let (gemm, direct) = (0, 1);
    for algorithm in [gemm, direct] {
        let mut of_this_kind =
            solutions[..count].iter().filter(|s| s.algorithm == algorithm).peekable();
        assert!(of_this_kind.peek().is_some(), "no solution of kind {algorithm}");
        for &Solution { workspace: bytes, id, .. } in of_this_kind {
            let (y, workspace) = (Buffer::<f32>::fresh(16), Buffer::<u8>::fresh(bytes).address);
            ok!(miopenConvolutionForwardImmediate(
                handle,
                wd,
                w.address,
                xd,
                x.address,
                convolution,
                yd,
                y.address,
                workspace,
                bytes,
                id
            ));
            assert_eq!(y.read(), expected, "solution {id}");
        }
    }
}

#[test]
fn the_batch_norm_kernel_reduces_across_a_block() {
    let _turn = exclusive();
    let handle = create!(miopenCreateWithStream(stream()));
    let (data, channel) = (tensor([4, 1, 16, 16]), tensor([1, 1, 1, 1]));
    let x = Buffer::from(&[[1f32; 512], [5f32; 512]]);
    let (y, spatial) = (Buffer::<f32>::fresh(1024), 1i32);
    let [scale, bias, mean, inverse] = [3f32, 10.0, 0.0, 0.0].map(|value| Buffer::from(&[value]));
    ok!(miopenBatchNormalizationForwardTraining(
        handle,
        spatial,
        ONE,
        ZERO,
        data,
        x.address,
        data,
        y.address,
        channel,
        scale.address,
        bias.address,
        1f64,
        0usize,
        0usize,
        0f64,
        mean.address,
        inverse.address
    ));
    assert_eq!([mean.read(), inverse.read()], [[3.0], [0.5]]);
    assert_eq!(y.read(), [[7.0; 512], [13.0; 512]].concat());
}
