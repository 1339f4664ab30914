//! Additions to Burn's neural network functions.

use burn_tensor::ops::AttentionModuleOptions;
use burn_tensor::{Bool, Tensor, module};

/// [`burn_tensor::module::attention`], with support for training grouped-query attention. Under
/// autodiff, the keys and values are repeated for each query head that shares them.
///
/// ```
/// use burn::tensor::Tensor;
///
/// let device = burn_miopen::device(0).autodiff();
/// let query = Tensor::<4>::ones([1, 8, 5, 16], &device);
/// let memory = Tensor::<4>::ones([1, 2, 5, 16], &device).require_grad();
/// let (key, value) = (memory.clone(), memory.clone());
/// let output = burn_miopen::nn::attention(query, key, value, None, None, Default::default());
/// assert_eq!(memory.grad(&output.sum().backward()).unwrap().dims(), [1, 2, 5, 16]);
/// ```
///
/// # Panics
/// If the number of query heads is not a multiple of the key heads, or as Burn's function does.
pub fn attention(
    query: Tensor<4>,
    key: Tensor<4>,
    value: Tensor<4>,
    mask: Option<Tensor<4, Bool>>,
    attn_bias: Option<Tensor<4>>,
    options: AttentionModuleOptions,
) -> Tensor<4> {
    let (heads, is_autodiff) = (query.dims()[1], query.device().is_autodiff());
    let [key, value] = [key, value].map(|shared| {
        let [batch, key_heads, rows, columns] = shared.dims();
        assert!(
            heads.is_multiple_of(key_heads),
            "attention: {heads} query heads cannot share {key_heads} key heads evenly"
        );
        if !is_autodiff || heads == key_heads {
            return shared;
        }
        let repeated = shared.unsqueeze_dim::<5>(2).expand([
            batch,
            key_heads,
            heads / key_heads,
            rows,
            columns,
        ]);
        repeated.reshape([batch, heads, rows, columns])
    });
    module::attention(query, key, value, mask, attn_bias, options)
}
