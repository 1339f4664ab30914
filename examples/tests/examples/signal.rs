//! burn-signal and burn-vision do not dispatch to our seat. This is the manual's way through.

use burn::tensor::{Device, Tensor};
use burn_signal::rfft;

#[test]
fn an_operation_that_the_seat_lacks_runs_on_flex_with_its_gradient() {
    let device = burn_miopen::device(0).autodiff();
    let x = Tensor::<1>::from_floats([1.0, 2.0, 3.0, 4.0], &device).require_grad();
    let (real, imaginary) = rfft(x.clone().to_device(&Device::flex()), 0, None);
    let power = real.to_device(&device).square() + imaginary.to_device(&device).square();
    let gradient = x.grad(&power.sum().backward()).unwrap();
    assert_eq!(gradient.device(), burn_miopen::device(0));
    let values = gradient.into_data().iter::<f64>().collect();
    crate::assert_within(1e-4, &[values], &[vec![12.0, 20.0, 20.0, 28.0]]);
}
