//! Seeded numbers, and their bytes in each floating-point type.

use burn_miopen_core::DType;
use burn_miopen_core::hal::Role;
use half::{bf16, f16};

/// A linear congruential generator, of which only the high bits are used.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.0
    }

    pub fn uniform(&mut self, len: usize, low: f64, high: f64) -> Vec<f64> {
        let unit = |bits: u64| (bits >> 11) as f64 / (1u64 << 53) as f64;
        (0..len).map(|_| low + (high - low) * unit(self.next())).collect()
    }

    /// Bytes that repeat only at a distance that is no power of two.
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let period: Vec<_> = (0..len.min(65_521)).map(|_| (self.next() >> 56) as u8).collect();
        let mut bytes = period.repeat(len.div_ceil(period.len()));
        bytes.truncate(len);
        bytes
    }
}

pub fn encode(values: &[f64], dtype: DType) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        DType::F16 => values.flat_map(|value| f16::from_f64(value).to_ne_bytes()).collect(),
        DType::BF16 => values.flat_map(|value| bf16::from_f64(value).to_ne_bytes()).collect(),
        DType::F32 => values.flat_map(|value| (value as f32).to_ne_bytes()).collect(),
        DType::F64 => values.flat_map(f64::to_ne_bytes).collect(),
        other => panic!("{other} is no floating-point type"),
    }
}

pub fn decode(bytes: &[u8], dtype: DType) -> Vec<f64> {
    let element = |bytes: &[u8]| match dtype {
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).to_f64(),
        DType::BF16 => bytemuck::pod_read_unaligned::<bf16>(bytes).to_f64(),
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        DType::F64 => bytemuck::pod_read_unaligned(bytes),
        other => panic!("{other} is no floating-point type"),
    };
    bytes.chunks(dtype.size()).map(element).collect()
}

/// The values of a problem's operands, each in its order in memory.
#[derive(Default)]
pub struct Tensors(Vec<(Role, Vec<f64>)>);

impl Tensors {
    pub fn set(&mut self, role: Role, values: Vec<f64>) {
        self.0.retain(|(held, _)| *held != role);
        self.0.push((role, values));
    }

    pub fn get(&self, role: Role) -> &[f64] {
        &self.0.iter().find(|(held, _)| *held == role).expect("the operand was set").1
    }
}
