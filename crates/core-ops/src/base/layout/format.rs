//! The two orders in which vendors pack images.

use smallvec::smallvec;

use crate::Dims;

/// The order in memory of a packed `[batch, channel, spatial..]` tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    /// NCHW or NCDHW.
    ChannelsFirst,
    /// NHWC or NDHWC.
    ChannelsLast,
}

impl Format {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::ChannelsFirst => Self::ChannelsLast,
            Self::ChannelsLast => Self::ChannelsFirst,
        }
    }

    /// The axes of a tensor of rank 2 or more, from the outermost in memory to the innermost.
    pub fn axis_order(self, rank: usize) -> Dims {
        self.axes(rank).collect()
    }

    pub(crate) fn axes(self, rank: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..rank).map(move |place| match self {
            Self::ChannelsFirst => place,
            Self::ChannelsLast if place == 0 => 0,
            Self::ChannelsLast if place + 1 == rank => 1,
            Self::ChannelsLast => place + 1,
        })
    }

    /// The strides of a packed tensor, in elements.
    pub fn strides(self, shape: &[usize]) -> Dims {
        let mut strides: Dims = smallvec![0; shape.len()];
        let mut step = 1;
        for axis in self.axes(shape.len()).rev() {
            strides[axis] = step;
            step *= shape[axis];
        }
        strides
    }
}
