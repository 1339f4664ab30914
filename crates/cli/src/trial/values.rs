//! Tensors on the host, and their way to and from a device.

use std::ops::Range;

use anyhow::{Context as _, Result};
use burn_miopen_core::hal::Format;
use burn_miopen_core::ops::copy;
use burn_miopen_core::{DType, Device, Layout, Tensor};
use half::{bf16, f16};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The order in memory of a `[batch, channel, spatial..]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    ChannelsFirst,
    ChannelsLast,
}

impl Order {
    pub fn format(self) -> Format {
        match self {
            Self::ChannelsFirst => Format::ChannelsFirst,
            Self::ChannelsLast => Format::ChannelsLast,
        }
    }
}

/// The same values in both places. On the host they are always in row-major order.
pub struct Operand {
    pub host: Vec<f32>,
    pub device: Tensor,
}

/// The nearest value of `dtype`.
pub fn rounded(value: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(value).to_f32(),
        DType::BF16 => bf16::from_f32(value).to_f32(),
        _ => value,
    }
}

/// Uniform values, which are the same for any number of threads.
pub fn random(len: usize, range: Range<f32>, seed: u64) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).with_context(|| format!("the host cannot hold {len} values"))?;
    values.resize(len, 0.0);
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(number, chunk)| {
        let mut random = fastrand::Rng::with_seed(seed << 32 | number as u64);
        chunk.fill_with(|| range.start + (range.end - range.start) * random.f32());
    });
    Ok(values)
}

impl Operand {
    /// Rounds `host` to `dtype`, and copies it to the device.
    pub fn upload(
        device: &Device,
        mut host: Vec<f32>,
        shape: &[usize],
        (dtype, order): (DType, Order),
    ) -> Result<Self> {
        host.par_iter_mut().for_each(|value| *value = rounded(*value, dtype));
        let reordered = (order == Order::ChannelsLast)
            .then(|| transposed(&host, shape[1], shape[2..].iter().product()));
        let stored = reordered.as_ref().unwrap_or(&host);
        let halves = |encode: fn(f32) -> u16| {
            let bits: Vec<u16> = stored.par_iter().map(|&value| encode(value)).collect();
            device.upload(bytemuck::cast_slice(&bits), shape, dtype)
        };
        let tensor = match dtype {
            DType::F16 => halves(|value| f16::from_f32(value).to_bits()),
            DType::BF16 => halves(|value| bf16::from_f32(value).to_bits()),
            _ => device.upload(bytemuck::cast_slice(stored), shape, dtype),
        }?;
        let device = match order {
            Order::ChannelsFirst => tensor,
            Order::ChannelsLast => tensor.view(|_| Layout::in_format(shape, order.format())),
        };
        Ok(Self { host, device })
    }
}

/// A tensor's values in row-major order. The usual layouts need no kernel, which could be at fault.
pub fn download(device: &Device, tensor: &Tensor) -> Result<Vec<f32>> {
    let (shape, layout) = (tensor.shape(), tensor.layout());
    if !layout.is_contiguous() {
        if layout.is_in_format(Format::ChannelsLast) {
            let order = Format::ChannelsLast.axis_order(shape.len());
            let stored = download(device, &tensor.view(|it| it.permute(&order)))?;
            return Ok(transposed(&stored, shape[2..].iter().product(), shape[1]));
        }
        let packed = copy::contiguous(&mut device.context(Default::default()), tensor)?;
        return download(device, &packed);
    }
    let decode = match tensor.dtype() {
        DType::F16 => |bits| f16::from_bits(bits).to_f32(),
        DType::BF16 => |bits| bf16::from_bits(bits).to_f32(),
        _ => {
            let mut values = vec![0.0; tensor.len()];
            device.download(tensor, bytemuck::cast_slice_mut(&mut values))?;
            return Ok(values);
        }
    };
    let mut bits = vec![0_u16; tensor.len()];
    device.download(tensor, bytemuck::cast_slice_mut(&mut bits))?;
    Ok(bits.into_par_iter().map(decode).collect())
}

/// Transposes each of a batch of row-major matrices.
fn transposed(values: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let source = |at: usize| {
        let (matrix, within) = (at / (rows * columns), at % (rows * columns));
        matrix * rows * columns + within % rows * columns + within / rows
    };
    (0..values.len()).into_par_iter().map(|at| values[source(at)]).collect()
}
