use burn_core as burn;
use burn_core::module::{Module, Param, RunningState};
use burn_optim::GradientsParams;
use burn_tensor::{DType, Device, Tensor};

use crate::gradients::{GradientMap, map_gradients};

const FIRST_SCALE: f32 = 65536.0;
/// Past these, a scale times a loss, or its inverse, could leave the range of f32.
const SCALES: [f32; 2] = [1.0 / (1_u64 << 60) as f32, (1_u64 << 60) as f32];

/// Dynamic loss scaling, which keeps small gradients from vanishing in f16.
///
/// The scale starts at 65,536. It halves whenever a gradient overflows, and that step is skipped. It
/// doubles after 2,000 good steps in a row.
///
/// It is a [`Module`] without trainable parameters. Save it as any other, or make it a field of the
/// model, whose checkpoints then include it.
///
/// ```
/// use burn::nn::LinearConfig;
/// use burn::optim::{GradientsParams, SgdConfig};
/// use burn::tensor::{DType, Tensor};
/// use burn_miopen::amp::{LossScaler, autocast};
///
/// let device = burn_miopen::device(0).autodiff();
/// let (mut model, mut optimizer) = (LinearConfig::new(8, 4).init(&device), SgdConfig::new().init());
/// let (scaler, input) = (LossScaler::new(&device), Tensor::<2>::ones([2, 8], &device));
///
/// let scaled = autocast(DType::F16, || scaler.scale(model.forward(input).mean()).backward());
/// if let Some(gradients) = scaler.unscale(GradientsParams::from_grads(scaled, &model), &model) {
///     model = optimizer.step(0.1, model, gradients);
/// }
/// ```
#[derive(Module, Debug)]
pub struct LossScaler {
    /// The scale, and the good steps since it changed.
    state: RunningState<Tensor<1>>,
    growth_interval: usize,
}

impl LossScaler {
    /// A scaler for a model on `device`.
    pub fn new(device: &Device) -> Self {
        let state = Tensor::from_data([FIRST_SCALE, 0.0], (device, DType::F32));
        Self { state: RunningState::new(state), growth_interval: 2000 }
    }

    /// Doubles the scale after this many good steps in a row, from 1 to 2²⁴.
    ///
    /// # Panics
    /// With any other number.
    #[must_use]
    pub fn with_growth_interval(self, steps: usize) -> Self {
        assert!((1..=1 << 24).contains(&steps), "a growth interval is from 1 to 2²⁴, not {steps}");
        Self { growth_interval: steps, ..self }
    }

    /// The loss to call `backward` on.
    pub fn scale<const D: usize>(&self, loss: Tensor<D>) -> Tensor<D> {
        let scale = self.state.value_sync().narrow(0, 0, 1).to_device(&loss.device());
        loss.cast(DType::F32) * scale.unsqueeze()
    }

    /// The true gradients, or `None` if one is not finite and the step must be skipped. It adjusts the
    /// scale, and waits for the device. Clip gradients after this, and accumulate them before.
    ///
    /// # Panics
    /// If the gradients cannot be read, as after a label out of range, or are not the model's.
    #[must_use]
    pub fn unscale(&self, scaled: GradientsParams, model: &impl Module) -> Option<GradientsParams> {
        let (state, home) = self.plain_state();
        let mut probes = Probes(vec![state]);
        let scaled = map_gradients(scaled, model, &mut probes);
        let read: Vec<f32> = Tensor::cat(probes.0, 0).into_data().iter().collect();
        let ([old_scale, good_steps], are_finite) =
            ([read[0], read[1] + 1.0], read[2..].iter().all(|it| it.is_finite()));

        let next = match are_finite {
            false => [old_scale / 2.0, 0.0],
            true if good_steps >= self.growth_interval as f32 => [old_scale * 2.0, 0.0],
            true => [old_scale, good_steps],
        };
        let next = [next[0].clamp(SCALES[0], SCALES[1]), next[1]];
        self.state.update(Tensor::from_data(next, (&home, DType::F32)));
        // Or a record would get the state before.
        self.state.value_sync();
        if !are_finite {
            log::info!("a gradient is not finite at a loss scale of {old_scale}: skip this step");
            return None;
        }
        Some(map_gradients(scaled, model, &mut Factor(old_scale.recip())))
    }

    /// The current scale. This waits for the device.
    pub fn current_scale(&self) -> f32 {
        self.plain_state().0.narrow(0, 0, 1).into_scalar()
    }

    fn plain_state(&self) -> (Tensor<1>, Device) {
        let state = self.state.value_sync();
        let home = state.device();
        (state.without_autodiff(), home)
    }
}

/// After the scaler's state, a number for each gradient: zero if that is finite, and otherwise NaN.
/// Unlike a plain sum, it cannot overflow.
struct Probes(Vec<Tensor<1>>);

impl GradientMap for Probes {
    fn map<const D: usize>(
        &mut self,
        _: usize,
        _: &Param<Tensor<D>>,
        gradient: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        let probe = gradient.clone()?.mul_scalar(0.0).sum().cast(DType::F32);
        self.0.push(probe.to_device(&self.0[0].device()));
        gradient
    }
}

struct Factor(f32);

impl GradientMap for Factor {
    fn map<const D: usize>(
        &mut self,
        _: usize,
        _: &Param<Tensor<D>>,
        gradient: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        Some(gradient?.mul_scalar(self.0))
    }
}
