//! Seeded tensors in many layouts.

use std::ops::Range;

use burn::tensor::{Bool, DType, Device, Gradients, Int, Slice, Tensor, TensorData};
use proptest::prelude::*;

pub const FLOATS: [DType; 4] = [DType::F32, DType::F16, DType::BF16, DType::F64];
pub const INTS: [DType; 8] =
    [DType::I32, DType::I64, DType::I16, DType::I8, DType::U64, DType::U32, DType::U16, DType::U8];
pub const SPECIALS: [f64; 12] = [
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    1e-3,
    100.0,
    -100.0,
];

/// How a tensor lies in memory.
#[derive(Clone, Copy, Debug)]
pub enum View {
    Packed,
    /// The axes nested the other way round.
    Transposed,
    /// Axis 1 innermost.
    ChannelsLast,
    /// Every other element of the last axis, from the second.
    Stepped,
    /// The first and the last axis backwards.
    Flipped,
    /// The first axis repeats one position.
    Broadcast,
}

pub fn views() -> impl Strategy<Value = View> {
    use View::*;
    prop::sample::select(vec![Packed, Transposed, ChannelsLast, Stepped, Flipped, Broadcast])
}

type ReadGradient = Box<dyn FnOnce(&Gradients) -> TensorData>;

/// Makes tensors on one device. The same calls give the same values on any device.
pub struct Source {
    pub device: Device,
    /// The layout of the tensors that are made next.
    pub view: View,
    /// Whether floats, once rounded to the type that was asked for, become `f64`.
    widens: bool,
    pub(super) variables: Vec<ReadGradient>,
    state: u64,
}

macro_rules! in_view {
    ($source:expr, $shape:expr, |$stored:ident| $make:expr) => {{
        let (shape, last): ([usize; D], _) = ($shape, D - 1);
        let mut order: [usize; D] = std::array::from_fn(|axis| axis);
        let mut $stored = shape;
        // Flex panics on some views of an empty tensor.
        let view = if shape.contains(&0) { View::Packed } else { $source.view };
        match view {
            View::Transposed => order.reverse(),
            View::ChannelsLast if D > 2 => order[1..].rotate_left(1),
            View::Stepped => $stored[last] = 2 * shape[last] + 1,
            View::Broadcast => $stored[0] = 1,
            _ => {}
        }
        let $stored = order.map(|axis| $stored[axis]);
        let inverse: [usize; D] =
            std::array::from_fn(|axis| order.iter().position(|&it| it == axis).unwrap());
        let tensor = $make.permute(inverse);
        match view {
            View::Stepped => tensor.slice_dim(last, Slice::new(1, None, 2)),
            View::Flipped if D > 1 => tensor.flip([0, last]),
            View::Flipped => tensor.flip([0]),
            View::Broadcast => tensor.expand(shape),
            _ => tensor,
        }
    }};
}

impl Source {
    pub fn new(device: Device) -> Self {
        Self { device, view: View::Packed, widens: false, variables: Vec::new(), state: 0 }
    }

    /// On Flex, in `f64`.
    pub fn exact() -> Self {
        Self { widens: true, ..Self::new(Device::flex()) }
    }

    /// Sets the layout of the tensors that are made next.
    pub fn viewed(&mut self, view: View) -> &mut Self {
        self.view = view;
        self
    }

    /// From 1/2 to 1, and the same in every float type.
    pub fn fraction(&mut self) -> f64 {
        self.units(&[1]).map(|unit| (32.0 + 32.0 * unit).round() / 64.0).sum()
    }

    /// Uniform in -1 to 1.
    pub fn float<const D: usize>(&mut self, shape: [usize; D], dtype: DType) -> Tensor<D> {
        self.float_with(shape, dtype, |unit| 2.0 * unit - 1.0)
    }

    /// Drawn from [`SPECIALS`].
    pub fn special<const D: usize>(&mut self, shape: [usize; D], dtype: DType) -> Tensor<D> {
        self.float_with(shape, dtype, |unit| SPECIALS[(unit * SPECIALS.len() as f64) as usize])
    }

    /// A function of numbers that are uniform in 0 to 1.
    pub fn float_with<const D: usize>(
        &mut self,
        shape: [usize; D],
        dtype: DType,
        value: impl Fn(f64) -> f64,
    ) -> Tensor<D> {
        in_view!(self, shape, |stored| {
            let data = TensorData::new(self.units(&stored).map(&value).collect(), stored);
            let held_as = if self.widens { DType::F64 } else { dtype };
            Tensor::<D>::from_data(data.convert_dtype(dtype), (&self.device, held_as))
        })
    }

    /// Like [`Self::float`], and its gradient is compared.
    pub fn variable<const D: usize>(&mut self, shape: [usize; D], dtype: DType) -> Tensor<D> {
        let tensor = self.float(shape, dtype);
        self.track(tensor)
    }

    /// Has the gradient of `tensor` compared.
    pub fn track<const D: usize>(&mut self, tensor: Tensor<D>) -> Tensor<D> {
        let variable = tensor.detach().require_grad();
        let kept = variable.clone();
        self.variables.push(Box::new(move |gradients| kept.grad(gradients).unwrap().into_data()));
        variable
    }

    /// Uniform in `range`.
    pub fn int<const D: usize>(
        &mut self,
        shape: [usize; D],
        dtype: DType,
        range: Range<i64>,
    ) -> Tensor<D, Int> {
        let value = |unit: f64| range.start + (unit * (range.end - range.start) as f64) as i64;
        in_view!(self, shape, |stored| {
            let data = TensorData::new(self.units(&stored).map(value).collect(), stored);
            Tensor::<D, Int>::from_data(data, (&self.device, dtype))
        })
    }

    /// True half of the time.
    pub fn mask<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D, Bool> {
        in_view!(self, shape, |stored| {
            let data =
                TensorData::new(self.units(&stored).map(|unit| unit < 0.5).collect(), stored);
            Tensor::<D, Bool>::from_data(data, &self.device)
        })
    }

    /// SplitMix64.
    fn units(&mut self, shape: &[usize]) -> impl Iterator<Item = f64> + use<'_> {
        (0..shape.iter().product()).map(|_: usize| {
            self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let bits = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            ((bits ^ bits >> 31) >> 11) as f64 / (1_u64 << 53) as f64
        })
    }
}
