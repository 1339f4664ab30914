use burn::module::{Module, Param};
use burn::optim::GradientsParams;
use burn::tensor::{DType, Device, Tensor};
use burn_miopen::amp::{LossScaler, autocast};

use crate::harness::*;

#[derive(Module, Debug)]
struct Model {
    weight: Param<Tensor<2>>,
    /// The same parameter.
    tied: Param<Tensor<2>>,
    scaler: LossScaler,
}

impl Model {
    fn new(device: &Device) -> Self {
        let weight = Param::from_tensor(Tensor::ones([1, 1], device));
        Self {
            tied: weight.clone(),
            weight,
            scaler: LossScaler::new(device).with_growth_interval(3),
        }
    }

    /// That of a loss whose true gradient is `slope`.
    fn gradient(&self, slope: f32) -> Option<f32> {
        let x = Tensor::<2>::ones([1, 1], &self.weight.device());
        let loss = || x.matmul(self.weight.val()).sum() * slope;
        let scaled = autocast(DType::F16, || self.scaler.scale(loss()).backward());
        let gradients = self.scaler.unscale(GradientsParams::from_grads(scaled, self), self)?;
        Some(gradients.get::<2>(self.weight.id).unwrap().into_scalar())
    }
}

#[test]
fn a_gradient_below_the_range_of_f16_survives() {
    let tiny = 2_f32.powi(-28);
    assert_eq!(Model::new(&miopen().autodiff()).gradient(tiny), Some(tiny));
}

#[test]
fn an_overflow_skips_the_step_and_halves_the_scale_which_then_grows_back() {
    let model = Model::new(&miopen().autodiff());
    let steps = [2.0, 2.0, 2.0, 2.0, f32::NAN, 0.5, 0.5, 0.5]
        .map(|slope| (model.gradient(slope), model.scaler.current_scale() / 8192.0));
    let (good, small) = (Some(2.0), Some(0.5));
    let expected = [
        (None, 4.),
        (None, 2.),
        (good, 2.),
        (good, 2.),
        (None, 1.),
        (small, 1.),
        (small, 1.),
        (small, 2.),
    ];
    assert_eq!(steps, expected);
}

#[test]
fn a_checkpoint_has_the_scale_and_the_good_steps() {
    let (device, folder) = (miopen().autodiff(), tempfile::tempdir().unwrap());
    let model = Model::new(&device);
    assert_eq!([1.0; 3].map(|it| model.gradient(it).is_some()), [false, true, true]);
    let path = folder.path().join("model.bpk");
    model.valid().save_file(&path).unwrap();

    let resumed = Model::new(&device).load_file(&path);
    assert_eq!(resumed.scaler.current_scale(), 32768.0);
    resumed.gradient(1.0).unwrap();
    assert_eq!(resumed.scaler.current_scale(), 65536.0);
}

#[test]
fn gradients_of_another_module_are_refused() {
    let [model, other] = [(); 2].map(|()| Model::new(&miopen().autodiff()));
    let gradients = GradientsParams::from_grads(other.weight.val().sum().backward(), &other);
    assert!(
        panic_text(|| model.scaler.unscale(gradients, &model)).contains("1 gradients belong to no")
    );
}
