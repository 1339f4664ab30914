//! All seven fusion ops.

use burn_miopen_ffi::miopen::fusion::{FusionBuilder, FusionPlan, RunningAverages};
use burn_miopen_ffi::miopen::{
    ActivationMode, Algorithm, Convolution, ConvolutionShape, NormBackward, NormInference,
    NormTraining,
};
use burn_miopen_ffi::{Result, Support};

use crate::fixture::{CONVOLUTION, Data, Gpu, assert_close, assert_invalid, refusal, supported};
use crate::reference::{self, Channels, EPSILON};

const LEAKY: ActivationMode = ActivationMode::LeakyRelu { slope: 0.25 };
/// Also the shape of `CONVOLUTION`'s output.
const SHAPE: [usize; 4] = [2, 8, 9, 8];
const LEN: usize = 2 * 8 * 9 * 8;

/// The plan on the architectures that have a fused convolution. Any other must refuse it.
#[track_caller]
fn where_fusable<Ops>(
    gpu: &Gpu,
    compiled: Result<Support<FusionPlan<Ops>>>,
) -> Option<FusionPlan<Ops>> {
    if ["gfx1030", "gfx90a"].contains(&&*gpu.architecture()) {
        return Some(supported(compiled));
    }
    let reason = refusal(compiled);
    assert!(reason.contains("miopenCompileFusionPlan"), "{reason}");
    None
}

/// Input, weight and bias, and the biased output.
fn biased(gpu: &Gpu, convolution: &Convolution, seed: u64) -> ([Data; 3], Vec<f64>) {
    let x = gpu.random(convolution.input().elements(), seed);
    let (w, b) = (gpu.random(convolution.weight().elements(), seed + 1), gpu.random(8, seed + 2));
    let y = reference::convolve(
        &reference::products(&CONVOLUTION, &SHAPE),
        [&x.host, &w.host, &[0.0; LEN]],
        2,
    );
    let y = Channels(&SHAPE).map(|i, c| y[i] + b.host[c]);
    ([x, w, b], y)
}

/// Scale, shift, mean and variance.
struct Frozen([Data; 4]);

impl Frozen {
    fn new(gpu: &Gpu) -> Self {
        let variance = gpu.upload(&[0.01, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0, 4.0]);
        Self([gpu.random(8, 21), gpu.random(8, 22), gpu.random(8, 23), variance])
    }

    fn operands(&self) -> NormInference<'_> {
        let [scale, shift, mean, variance] = self.0.each_ref().map(|data| data.device.span());
        NormInference { scale, shift, mean, variance }
    }

    fn apply(&self, x: &[f64]) -> Vec<f64> {
        let [scale, shift, mean, variance] = self.0.each_ref().map(|data| &*data.host);
        Channels(&SHAPE).normalize(x, [scale, shift, mean, &reference::inverse_deviation(variance)])
    }
}

#[test]
fn convolution_bias_activation_by_a_chosen_algorithm() -> Result<()> {
    let gpu = Gpu::open();
    let convolution = gpu.convolution(&CONVOLUTION);
    let builder =
        FusionBuilder::convolution(&convolution)?.bias()?.activation(ActivationMode::Relu)?;
    assert!(builder.algorithms()?.contains(&Algorithm::DIRECT));
    let Some(mut plan) = where_fusable(&gpu, builder.algorithm(Algorithm::DIRECT)?.compile())
    else {
        return Ok(());
    };
    let mut workspace = gpu.workspace(plan.workspace_bytes());

    // Both runs are queued before either is read, so each must have kept its own arguments.
    let mut runs = [1, 11].map(|seed| (biased(&gpu, &convolution, seed), gpu.poisoned(LEN)));
    for (([x, w, b], _), y) in &mut runs {
        let (x, w, b) = (x.device.span(), w.device.span(), b.device.span());
        assert_invalid(
            plan.run(x, y.span_mut(), (b, w, ()), Some(workspace.span_mut())),
            "the weight",
        );
        supported(plan.run(x, y.span_mut(), (w, b, ()), Some(workspace.span_mut())));
    }
    drop((plan, convolution, gpu));
    for ((_, expected), y) in &runs {
        assert_close(y, &reference::activated(ActivationMode::Relu, expected));
    }
    Ok(())
}

#[test]
fn convolution_bias_norm_activation() -> Result<()> {
    let gpu = Gpu::open();
    let convolution = gpu.convolution(&CONVOLUTION);
    let builder = FusionBuilder::convolution(&convolution)?.bias()?.norm_inference(EPSILON)?;
    let Some(mut plan) = where_fusable(&gpu, builder.activation(LEAKY)?.compile()) else {
        return Ok(());
    };
    let (([x, w, b], expected), frozen) = (biased(&gpu, &convolution, 1), Frozen::new(&gpu));
    let (mut y, mut workspace) = (gpu.poisoned(LEN), gpu.workspace(plan.workspace_bytes()));
    let args = (w.device.span(), b.device.span(), frozen.operands(), ());
    supported(plan.run(x.device.span(), y.span_mut(), args, Some(workspace.span_mut())));
    assert_close(&y, &reference::activated(LEAKY, &frozen.apply(&expected)));
    Ok(())
}

#[test]
fn inference_norm_activation() -> Result<()> {
    let gpu = Gpu::open();
    let builder = FusionBuilder::new(&gpu.tensor(&SHAPE))?.norm_inference(EPSILON)?;
    let mut plan = supported(builder.activation(ActivationMode::Tanh)?.compile());
    let (x, frozen, mut y) = (gpu.random(LEN, 1), Frozen::new(&gpu), gpu.poisoned(LEN));
    supported(plan.run(x.device.span(), y.span_mut(), (frozen.operands(), ()), None));
    assert_close(&y, &reference::activated(ActivationMode::Tanh, &frozen.apply(&x.host)));
    Ok(())
}

#[test]
fn training_norm_activation_and_their_gradients() -> Result<()> {
    // Each of MIOpen's kernel variants, and the planes on either side of those it gets wrong.
    let planes = [[9, 7], [16, 32], [31, 31], [32, 32], [33, 36], [64, 65]];
    planes.into_iter().try_for_each(|[height, width]| check_training(&[2, 8, height, width]))
}

fn check_training(shape: &[usize]) -> Result<()> {
    let (gpu, channels) = (Gpu::open(), Channels(shape));
    let len = shape.iter().product();
    let start = || FusionBuilder::new(&gpu.tensor(shape));
    let mut forward = supported(start()?.norm_training(EPSILON)?.activation(LEAKY)?.compile());
    let mut backward = supported(start()?.norm_backward()?.activation_backward(LEAKY)?.compile());
    let [x, dy, a, b] =
        [(len, 1), (len, 2), (8, 3), (8, 4)].map(|(len, seed)| gpu.random(len, seed));
    let [input, scale, shift] = [&x, &a, &b].map(|data| data.device.span());
    let [mut y, mut dx] = [len; 2].map(|len| gpu.poisoned(len));
    let [mut mean, mut inv_std, mut da, mut db] = [8; 4].map(|len| gpu.poisoned(len));

    let operands =
        NormTraining { scale, shift, mean: mean.span_mut(), inv_std: inv_std.span_mut() };
    let [mut old_mean, mut old_variance] = [2.0, 4.0].map(|value| gpu.upload(&[value; 8]).device);
    let running = RunningAverages {
        mean: old_mean.span_mut(),
        variance: old_variance.span_mut(),
        momentum: 0.25,
    };
    supported(forward.run(input, y.span_mut(), ((operands, running), ()), None));
    let [true_mean, true_inv_std] = channels.statistics(&x.host);
    let normalized = channels.normalize(&x.host, [&a.host, &b.host, &true_mean, &true_inv_std]);
    assert_close(&mean, &true_mean);
    assert_close(&inv_std, &true_inv_std);
    assert_close(&y, &reference::activated(LEAKY, &normalized));
    let count = (len / 8) as f64;
    let unbiased = true_inv_std.iter().map(|it| (it.powi(-2) - EPSILON) * count / (count - 1.0));
    assert_close(&old_mean, &true_mean.iter().map(|it| 1.5 + it / 4.0).collect::<Vec<_>>());
    assert_close(&old_variance, &unbiased.map(|it| 3.0 + it / 4.0).collect::<Vec<_>>());

    let (mean, inv_std, scale_grad, shift_grad) =
        (mean.span(), inv_std.span(), da.span_mut(), db.span_mut());
    let operands = NormBackward { input, scale, mean, inv_std, scale_grad, shift_grad };
    supported(backward.run(dy.device.span(), dx.span_mut(), ((operands, shift), y.span()), None));
    let inner = reference::activation_gradient(LEAKY, &normalized, &dy.host);
    for (actual, expected) in [dx, da, db].iter().zip(channels.gradients(&x.host, &a.host, &inner))
    {
        assert_close(actual, &expected);
    }
    Ok(())
}

#[test]
fn groups_are_invalid_and_a_plan_without_a_solver_is_unsupported() -> Result<()> {
    let gpu = Gpu::open();
    let grouped =
        gpu.convolution(&ConvolutionShape { weight: &[8, 2, 3, 3], groups: 2, ..CONVOLUTION });
    assert_invalid(FusionBuilder::convolution(&grouped), "grouped");

    let builder = FusionBuilder::new(&gpu.tensor(&SHAPE))?.activation(LEAKY)?.bias()?;
    assert!(refusal(builder.compile()).contains("miopenCompileFusionPlan"));
    Ok(())
}
