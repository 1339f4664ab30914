//! The check, on plans that are right for every finite value.

use crate::hal::Geometry;
use std::sync::Arc;

use super::*;
use crate::Settings;
use crate::hal::{
    Activation, DevicePtr, Direction, Format, FusedConvolution, Operands, Plan, Pointwise, Runtime,
};

type Relu = fn(f32) -> f32;

/// Computes on the host a relu, alone or after a convolution with one tap and one channel.
struct OnHost {
    runtime: Arc<dyn Runtime>,
    problem: Problem,
    relu: Relu,
}

impl Plan for OnHost {
    fn workspace_bytes(&self) -> usize {
        0
    }

    unsafe fn run(&mut self, operands: &Operands, _: DevicePtr) -> Result<()> {
        let read = |role| {
            let operand = self.problem.operands().into_iter().find(|it| it.role == role)?;
            let mut values = vec![0_f32; operand.len];
            let bytes = bytemuck::cast_slice_mut(&mut values);
            // SAFETY: the operand is live with this size.
            unsafe { self.runtime.download(bytes, operands[role]) }.unwrap();
            Some(values)
        };
        let weight = read(Role::Weight).map_or(1.0, |it| it[0]);
        let bias = read(Role::Bias).map_or(0.0, |it| it[0]);
        let input = read(Role::Input).unwrap();
        let output: Vec<_> = input.iter().map(|x| (self.relu)(x * weight + bias)).collect();
        // SAFETY: the output is live, and as long as the input.
        unsafe { self.runtime.upload(operands[Role::Output], bytemuck::cast_slice(&output)) }
    }
}

#[test]
fn a_relu_that_misplaces_one_non_finite_value_disagrees() {
    let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
    let (dtype, activation) = (DType::F32, Activation::Relu);
    let lone = [1, 2, 100].map(|len| Problem::Activation(Pointwise { dtype, len, activation }));
    let fused = [false, true].map(|bias| {
        let convolution = Geometry::new(&[1, 1, 3, 4], &[1; 4], [&[1; 2], &[0; 2], &[1; 2]])
            .of(dtype, Format::ChannelsFirst);
        let (norm, residual, activation) = (None, false, Some(activation));
        Problem::FusedConvolution(FusedConvolution {
            convolution,
            bias,
            norm,
            residual,
            activation,
        })
    });
    let relus: [(Relu, Verdict); 4] = [
        (|x| if x <= 0.0 { 0.0 } else { x }, Verdict::Agrees),
        (|x| x.max(0.0), Verdict::Disagrees),
        (|x| x * f32::from(x > 0.0), Verdict::Disagrees),
        (|x| x.clamp(0.0, f32::MAX), Verdict::Disagrees),
    ];
    for problem in lone.into_iter().chain(fused) {
        for (number, (relu, expected)) in relus.into_iter().enumerate() {
            let plan = OnHost { runtime: device.runtime.clone(), problem: problem.clone(), relu };
            let planned = Planned::of(problem.clone(), Box::new(plan));
            let verdict = check(&mut device.context(Arc::default()), &planned).unwrap();
            assert!(
                matches!(verdict, Support::Yes(Some(it)) if it == expected),
                "{number}: {problem}"
            );
        }
    }
}

#[test]
fn a_convolution_that_hides_minus_infinity_disagrees() {
    let device = Device::open(0, Settings::from_env().unwrap()).unwrap();
    let convolution = Geometry::new(&[1, 1, 3, 4], &[1; 4], [&[1; 2], &[0; 2], &[1; 2]])
        .of(DType::F32, Format::ChannelsFirst);
    let problem = Problem::Convolution(convolution, Direction::Forward);
    let epilogues: [(Relu, Verdict); 3] = [
        (|x| x, Verdict::Agrees),
        (|x| if x > f32::NEG_INFINITY { x } else { 0.0 }, Verdict::Disagrees),
        (|x| x.max(f32::MIN), Verdict::Disagrees),
    ];
    for (number, (relu, expected)) in epilogues.into_iter().enumerate() {
        let plan = OnHost { runtime: device.runtime.clone(), problem: problem.clone(), relu };
        let planned = Planned::of(problem.clone(), Box::new(plan));
        let verdict = check(&mut device.context(Arc::default()), &planned).unwrap();
        assert!(matches!(verdict, Support::Yes(Some(it)) if it == expected), "{number}");
    }
}
