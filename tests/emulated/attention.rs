//! The memory of attention at sizes that are too large to emulate. No kernel runs.

use burn::nn::attention::{MhaInput, MultiHeadAttentionConfig, generate_autoregressive_mask};
use burn::tensor::module::attention;
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{Device, Distribution, FloatDType, Tensor};
use burn_miopen_backend::MiopenDevice;
use burn_miopen_backend::core::Settings;

use crate::child::{is_child, rerun_on};

const SKIP: (&str, &str) = ("BURN_MIOPEN_EMULATOR_SKIP_EXECUTION", "on");

/// The peak of a training step in bf16, in MiB, with its operands.
fn peak<const D: usize>(forward: impl FnOnce(&Device) -> Tensor<D>) -> usize {
    let handle = MiopenDevice::open_private(0, Settings::from_env().unwrap()).unwrap();
    let mut device = Device::new(handle);
    device.configure(FloatDType::BF16).unwrap();
    let _gradients = forward(&device.clone().autodiff()).square().sum().backward();
    device.sync().unwrap();
    handle.core().allocator().peak() >> 20
}

#[test]
fn training_attention_takes_memory_in_proportion_to_the_length() {
    if !is_child() {
        return ["gfx1030", "gfx942"].into_iter().for_each(|card| drop(rerun_on(card, &[SKIP])));
    }
    let whole = peak(|device| {
        let [q, k, v] = [(); 3].map(|()| {
            Tensor::random([1, 16, 4096, 64], Distribution::Default, device).require_grad()
        });
        attention(
            q,
            k,
            v,
            None,
            None,
            AttentionModuleOptions { is_causal: true, ..Default::default() },
        )
    });
    assert!(whole <= 150, "{whole} MiB");

    // The mask takes a byte for each pair of positions, whoever computes the attention.
    let [short, long] = [2048, 8192].map(|len| {
        let layer = peak(|device| {
            let x = Tensor::random([1, len, 1024], Distribution::Default, device).require_grad();
            let input =
                MhaInput::self_attn(x).mask_attn(generate_autoregressive_mask(1, len, device));
            MultiHeadAttentionConfig::new(1024, 16).init(device).forward(input).context
        });
        layer - ((len * len) >> 20)
    });
    println!("{whole} MiB; a layer takes {short} and {long}");
    assert!(long <= 4 * short, "{short} MiB, and {long} for four times the length");
}
