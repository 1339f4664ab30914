//! What a fusion plan's steps compute one by one, on seeded data.

use super::{Expected, Planted, Seeded, fill_seeded, poison};
use crate::hal::{
    Activation, BatchNorm, Direction, Format, FusedConvolution, Matmul, MatmulEpilogue, NormMode,
    Problem, Role,
};
use crate::ops::batch_norm::per_channel;
use crate::ops::convolution::{self};
use crate::ops::epilogue::Epilogue;
use crate::ops::{batch_norm, copy, elementwise, matmul};
use crate::{Context, DType, Function, Layout, Number, Result, Tensor};

/// The plan's operands, and what its outputs must come to hold.
pub(super) fn unfused(
    cx: &mut Context,
    problem: &Problem,
    planted: &Planted,
) -> Result<(Seeded, Vec<Expected>)> {
    let mut steps = Steps { cx, planted, operands: Vec::new(), expected: Vec::new() };
    match problem {
        Problem::FusedConvolution(fused) => steps.convolution(fused),
        Problem::FusedNorm(norm, mode, activation) => steps.norm(norm, *mode, *activation),
        Problem::FusedMatmul(product, epilogue) => steps.product(problem, product, *epilogue),
        other => unreachable!("{other:?} is not fused"),
    }?;
    Ok((Seeded(steps.operands), steps.expected))
}

struct Steps<'c, 'd> {
    cx: &'c mut Context<'d>,
    planted: &'c Planted,
    operands: Vec<(Role, Tensor)>,
    expected: Vec<Expected>,
}

/// The shape, type and format of a tensor.
type Kind<'a> = (&'a [usize], DType, Format);

impl Steps<'_, '_> {
    fn convolution(&mut self, fused: &FusedConvolution) -> Result<()> {
        let conv = &fused.convolution;
        let taps = conv.weight[1..].iter().product::<usize>() as f64;
        let input = self.seeded(Role::Input, (&conv.input, conv.dtype, conv.format), 1.0)?;
        let weight =
            self.seeded(Role::Weight, (&conv.weight, conv.dtype, conv.format), 2.0 / taps.sqrt())?;
        let given = [&input, &weight];
        let mut value = convolution::convolve(self.cx, conv, Direction::Forward, given)?;
        if fused.bias {
            let bias = self.seeded(
                Role::Bias,
                (&per_channel(&conv.output), conv.dtype, conv.format),
                1.0,
            )?;
            value = self.map(Function::Add, &[&value, &bias], None)?;
        }
        if let Some(epsilon) = fused.norm {
            let statistics = self.statistics(&value, 1.0)?;
            value = self.normalized(&value, &statistics, epsilon.get())?;
        }
        if fused.residual {
            let kind = (conv.output.as_slice(), conv.dtype, conv.format);
            let residual = self.seeded(Role::Residual, kind, 1.0)?;
            value = self.map(Function::Add, &[&value, &residual], None)?;
        }
        if let Some(activation) = fused.activation {
            value = self.activated(&value, activation)?;
        }
        self.expect(Role::Output, (&conv.output, conv.dtype, conv.format), value, 1.0)
    }

    fn product(
        &mut self,
        problem: &Problem,
        product: &Matmul,
        epilogue: MatmulEpilogue,
    ) -> Result<()> {
        let inputs = Seeded::inputs(self.cx, problem)?;
        inputs
            .0
            .iter()
            .try_for_each(|(role, tensor)| self.planted.write(self.cx, *role, tensor))?;
        let mut results = matmul::step_by_step(self.cx, product, epilogue, |role| &inputs[role])?;
        self.operands = inputs.0;
        let (&Matmul { dtype, m, n, k, .. }, format) = (product, Format::ChannelsFirst);
        self.expect(Role::Output, (&[m, n], dtype, format), results.remove(0), 1.0)?;
        // Its terms are about the fourth root of 1 / k.
        let typical = (k as f64).powf(0.25);
        results.pop().map_or(Ok(()), |sums| {
            self.expect(Role::ShiftGrad, (&[1, n], dtype, format), sums, typical)
        })
    }

    fn norm(&mut self, norm: &BatchNorm, mode: NormMode, activation: Activation) -> Result<()> {
        let (epsilon, channels) = (norm.epsilon.get(), [norm.shape[1]]);
        let data = (norm.shape.as_slice(), norm.dtype, norm.format);
        let statistic = (channels.as_slice(), norm.dtype.compute(), Format::ChannelsFirst);
        // Each channel must reach both sides of a relu, or a wrong plan could hide behind its zeros.
        // A gradient's offsets also keep every value clear of the corner, where rounding picks it.
        let (spread, offset) = match mode {
            NormMode::Inference => (4.0, 1.0),
            NormMode::Training => (1.0, 0.5),
            NormMode::Backward => (1.0, 0.03),
        };
        let x = self.seeded(Role::Input, data, spread)?;
        let statistics = self.statistics(&x, offset)?;
        let [scale, shift, mean, variance] = &statistics;
        let vector = |it: &Tensor| it.view(|it| it.permute(&[1]));
        if mode == NormMode::Training {
            let inputs = [&x, &vector(scale), &vector(shift)];
            let (y, moments) = batch_norm::train(self.cx, inputs, epsilon, false)?;
            let y = self.activated(&y, activation)?;
            let [mean, inv_std, ..] = moments.saved.each_ref().map(vector);
            self.expect(Role::Output, data, y, 1.0)?;
            self.expect(Role::Mean, statistic, mean, 1.0)?;
            self.expect(Role::InvStd, statistic, inv_std, 1.0)?;
            self.poisoned(Role::RunningMean, statistic)?;
            return self.poisoned(Role::RunningVariance, statistic).map(drop);
        }
        let y = self.normalized(&x, &statistics, epsilon)?;
        let y = self.activated(&y, activation)?;
        if mode == NormMode::Inference {
            return self.expect(Role::Output, data, y, 1.0);
        }

        assert_eq!(activation, Activation::Relu, "no other gradient is fused");
        let grad = self.seeded(Role::OutputGrad, data, 1.0)?;
        let gated = self.map(Function::ReluBackward, &[&y, &grad], None)?;
        let inv_std = batch_norm::inverse_deviation(self.cx, variance, epsilon)?;
        let saved = [mean, &inv_std, scale, shift];
        let [x_grad, scale_grad, shift_grad] =
            batch_norm::backward(self.cx, [&x, &gated], saved, None, epsilon)?;
        let y = copy::in_format(self.cx, &y, norm.format)?;
        self.operands.extend([(Role::Output, y), (Role::InvStd, inv_std)]);
        let sum = ((x.len() / channels[0]) as f64).sqrt();
        self.expect(Role::InputGrad, data, x_grad, 1.0)?;
        self.expect(Role::ScaleGrad, statistic, scale_grad, sum)?;
        self.expect(Role::ShiftGrad, statistic, shift_grad, sum)
    }

    /// Scale, shift, mean and variance, ready to broadcast. `offset` bounds the middle two.
    fn statistics(&mut self, data: &Tensor, offset: f64) -> Result<[Tensor; 4]> {
        let shape = per_channel(data.shape());
        let kind = (shape.as_slice(), data.dtype().compute(), Format::ChannelsFirst);
        Ok([
            self.seeded(Role::Scale, kind, 1.5)?,
            self.seeded(Role::Shift, kind, offset)?,
            self.seeded(Role::Mean, kind, offset)?,
            self.seeded(Role::Variance, kind, 1.5)?,
        ])
    }

    fn normalized(&mut self, x: &Tensor, statistics: &[Tensor; 4], epsilon: f64) -> Result<Tensor> {
        let [scale, shift, mean, variance] = statistics;
        self.map(Function::Normalize, &[x, scale, shift, mean, variance], Some(epsilon))
    }

    fn activated(&mut self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        Epilogue::from(activation).apply(self.cx, x.clone())
    }

    fn map(
        &mut self,
        function: Function,
        inputs: &[&Tensor],
        scalar: Option<f64>,
    ) -> Result<Tensor> {
        let (shape, dtype) = (inputs[0].shape(), inputs[0].dtype());
        let scalar = scalar.map(|it| Number::float(it, dtype.compute()));
        elementwise::apply(self.cx, function, (shape, dtype), inputs, scalar.as_slice())
    }

    /// An operand whose magnitudes lie between a third of `most` and `most`, but for what is planted.
    fn seeded(&mut self, role: Role, kind: Kind, most: f64) -> Result<Tensor> {
        let tensor = self.operand(role, kind)?;
        fill_seeded(self.cx, &tensor, role, most)?;
        self.planted.write(self.cx, role, &tensor)?;
        Ok(tensor)
    }

    fn expect(&mut self, role: Role, kind: Kind, value: Tensor, typical: f64) -> Result<()> {
        let actual = self.poisoned(role, kind)?;
        self.expected.push(Expected { actual, value, typical });
        Ok(())
    }

    fn poisoned(&mut self, role: Role, kind: Kind) -> Result<Tensor> {
        let tensor = self.operand(role, kind)?;
        poison(self.cx, &tensor)?;
        Ok(tensor)
    }

    /// Takes the place of any earlier operand in that role.
    fn operand(&mut self, role: Role, (shape, dtype, format): Kind) -> Result<Tensor> {
        let tensor = self.cx.device.allocate(Layout::in_format(shape, format), dtype)?;
        self.operands.insert(0, (role, tensor.clone()));
        Ok(tensor)
    }
}
