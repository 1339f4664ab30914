//! Scaled dot-product attention.

use burn_backend::TensorMetadata;
use burn_backend::ops::AttentionModuleOptions;
use burn_miopen_core::broadcast;
use burn_miopen_core::hal::Real;
use burn_miopen_core::ops::attention::Scoring;

use super::check_shape;
use super::types::{check_alike, check_parameters};
use crate::MiopenTensor;
use crate::exec::defer;
use crate::ir::External;

const OP: &str = "attention";

pub(crate) fn attention(
    query: MiopenTensor,
    key: MiopenTensor,
    value: MiopenTensor,
    mask: Option<MiopenTensor>,
    bias: Option<MiopenTensor>,
    options: AttentionModuleOptions,
) -> MiopenTensor {
    let [batch, heads, queries, depth] = query.shape().dims();
    let ([_, key_heads, keys, _], [_, _, _, width]) = (key.shape().dims(), value.shape().dims());
    check_shape(OP, "key", &key, &[batch, key_heads, keys, depth]);
    check_shape(OP, "value", &value, &[batch, key_heads, keys, width]);
    check_alike(OP, [&query, &key, &value]);
    check_parameters(OP, &query, &bias);
    assert!(depth > 0, "{OP}: head_dim must be non-zero");
    assert!(
        heads.is_multiple_of(key_heads),
        "{OP}: {heads} query heads cannot share {key_heads} key heads evenly"
    );
    if let Some(softcap) = options.softcap {
        assert!(softcap > 0.0, "{OP}: softcap must be positive, got {softcap}");
    }
    let scores = [batch, heads, queries, keys];
    for (role, tensor) in [("mask", &mask), ("bias", &bias)] {
        if let Some(shape) = tensor.as_ref().map(MiopenTensor::dims) {
            let fits = broadcast(shape, &scores).is_some_and(|both| both[..] == scores);
            assert!(fits, "{OP}: a {role} of shape {shape:?} does not broadcast to {scores:?}");
        }
    }

    let op = External::Attention(Scoring {
        scale: Real::new(options.scale.unwrap_or(1.0 / (depth as f64).sqrt())),
        softcap: options.softcap.map(Real::new),
        masks: usize::from(mask.is_some()),
        fill: Real::new(f64::NEG_INFINITY),
        is_causal: options.is_causal,
        is_biased: bias.is_some(),
        without_keys: Real::new(0.0),
        dropout: None,
    });
    let dtype = query.dtype();
    let inputs: Vec<_> = [query, key, value].into_iter().chain(mask).chain(bias).collect();
    defer(OP, op, inputs, [batch, heads, queries, width], dtype)
}
