//! The memory and the layout of a fused kernel's results.

use std::cmp::Reverse;

use crate::ops::elementwise::output_in;
use crate::{Context, DType, Dims, Layout, Result, Tensor};

/// What the readers of a result could use without a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Preference {
    /// Any layout.
    #[default]
    None,
    /// That of the device's convolutions.
    Convolution,
    /// The last two axes innermost, as a matrix product takes them.
    Matrices,
    /// One through which this index can be viewed.
    View(Layout),
}

/// A result of a kernel.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its own shape.
    pub shape: Dims,
    /// Its type.
    pub dtype: DType,
    /// Its element at each point of the space. `None` if the space is its shape.
    pub index: Option<Layout>,
    /// What its readers prefer.
    pub preference: Preference,
}

impl Output {
    /// A tensor of its own shape. Unless its readers prefer another, it inherits the inputs' layout,
    /// and it takes over the memory of one that nothing else sees. `is_alone`: the kernel has no other.
    pub fn allocate(
        &self,
        cx: &Context,
        space: &[usize],
        inputs: &[Tensor],
        is_alone: bool,
    ) -> Result<Tensor> {
        let whole = inputs.iter().filter(|input| input.shape() == space);
        let Some(index) = &self.index else {
            if let [_] = space {
                return output_in(cx, (&Layout::contiguous(space), self.dtype), inputs, is_alone);
            }
            let layout = self.preference.layout(
                cx,
                (space, self.dtype),
                &cx.inherited_order(space.len(), whole),
            );
            return output_in(cx, (&layout, self.dtype), inputs, is_alone);
        };
        let model = whole.map(Tensor::layout).find(|it| !it.is_broadcast());
        let order = self.order_as(index, model.unwrap_or(index));
        let layout = self.preference.layout(cx, (&self.shape, self.dtype), &order);
        // Other threads may still need an input that has one value for their whole line.
        if index.is_broadcast() {
            return cx.device.allocate(layout, self.dtype);
        }
        let in_space = index.through(&layout).expect("the space splits the output's axes");
        Ok(output_in(cx, (&in_space, self.dtype), inputs, is_alone)?.view(|_| layout))
    }

    /// A tensor of its shape, as the kernel writes it.
    pub fn in_space(&self, tensor: &Tensor) -> Tensor {
        let Some(index) = &self.index else { return tensor.clone() };
        tensor.view(|it| {
            index.through(it).expect("the space splits the output's axes").without_repeats()
        })
    }

    /// Its axes from the outermost to the innermost, as `model` nests those of the space.
    fn order_as(&self, index: &Layout, model: &Layout) -> Dims {
        let (own, mut steps) =
            (Layout::identity(&self.shape), Dims::from_elem(usize::MAX, self.shape.len()));
        for (&stride, step) in index.strides().iter().zip(model.strides()) {
            if let Some(axis) = own.strides().iter().position(|unit| (1..=stride).contains(unit)) {
                steps[axis] = steps[axis].min(step.unsigned_abs());
            }
        }
        let mut order: Dims = (0..steps.len()).collect();
        order.sort_by_key(|&axis| Reverse(steps[axis]));
        order
    }
}

impl Preference {
    /// A packed layout: with the axes nested as `inherited`, if that suits.
    pub(crate) fn layout(
        &self,
        cx: &Context,
        (shape, dtype): (&[usize], DType),
        inherited: &[usize],
    ) -> Layout {
        let layout = Layout::ordered(shape, inherited);
        let suits = match self {
            Self::None => true,
            Self::Convolution => {
                return cx
                    .device
                    .known_format(dtype)
                    .map_or(layout, |it| Layout::in_format(shape, it));
            }
            Self::Matrices => {
                let moving = inherited.iter().filter(|&&axis| shape[axis] > 1);
                moving.map(|axis| axis + 2 >= shape.len()).is_sorted()
            }
            Self::View(index) => index.through(&layout).is_ok(),
        };
        if suits { layout } else { Layout::contiguous(shape) }
    }
}
