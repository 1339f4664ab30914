//! A convolution and its gradients by their definition, on the CPU, summed in `f64`. Tests and the
//! command line judge every route against this.

use std::ops::Range;

use super::Geometry;
use crate::hal::Direction;

/// One row-major tensor of a convolution, as the other two define it.
pub struct Reference<'a, T> {
    geometry: &'a Geometry,
    direction: Direction,
    given: [&'a [T]; 2],
    window: Window,
}

impl<'a, T: Copy + Into<f64>> Reference<'a, T> {
    /// The given tensors are row-major, and come in the order input, weight, output.
    pub fn new(geometry: &'a Geometry, direction: Direction, given: [&'a [T]; 2]) -> Self {
        Self { geometry, direction, given, window: Window::new(geometry) }
    }

    /// The shape of the result.
    pub fn shape(&self) -> &[usize] {
        match self.direction {
            Direction::Forward => &self.geometry.output,
            Direction::BackwardData => &self.geometry.input,
            Direction::BackwardWeight => &self.geometry.weight,
        }
    }

    /// The whole result.
    pub fn values(&self) -> Vec<f64> {
        (0..self.shape()[0] * self.shape()[1]).flat_map(|plane| self.plane(plane)).collect()
    }

    /// The result at one row-major position of its first two axes.
    pub fn plane(&self, plane: usize) -> Vec<f64> {
        let Geometry { input, weight, output, groups, .. } = self.geometry;
        let [x_plane, taps, y_plane] =
            [input, weight, output].map(|it| it[2..].iter().product::<usize>());
        let (samples, channels, filters) = (input[0], input[1], output[1]);
        let (group_channels, group_filters) = (channels / groups, filters / groups);
        // Where the planes start that join a sample, a filter, and a channel of that filter's group.
        let starts = |sample: usize, filter: usize, member: usize| {
            let channel = filter / group_filters * group_channels + member;
            let x = (sample * channels + channel) * x_plane;
            (x, (filter * group_channels + member) * taps, (sample * filters + filter) * y_plane)
        };
        let (window, [first, second]) = (&self.window, self.given);
        let product = |left: usize, right: usize| first[left].into() * second[right].into();
        let is_non_finite = |it: &T| !(*it).into().is_finite();
        let mut sums = vec![0.0; self.shape()[2..].iter().product()];
        match self.direction {
            Direction::Forward => {
                for member in 0..group_channels {
                    let (x, w, _) = starts(plane / filters, plane % filters, member);
                    window.for_each_product(|at, tap, to| sums[to] += product(x + at, w + tap));
                    if second[w..w + taps].iter().any(is_non_finite) {
                        window.for_each_padded(|tap, to| sums[to] += 0.0 * second[w + tap].into());
                    }
                }
            }
            Direction::BackwardData => {
                let (group, member) = (plane % channels / group_channels, plane % group_channels);
                for filter in group * group_filters..(group + 1) * group_filters {
                    let (_, w, y) = starts(plane / channels, filter, member);
                    window.for_each_product(|at, tap, to| sums[at] += product(w + tap, y + to));
                }
            }
            Direction::BackwardWeight => {
                for sample in 0..samples {
                    let (x, _, y) = starts(sample, plane / group_channels, plane % group_channels);
                    window.for_each_product(|at, tap, to| sums[tap] += product(x + at, y + to));
                    if second[y..y + y_plane].iter().any(is_non_finite) {
                        window.for_each_padded(|tap, to| sums[tap] += 0.0 * second[y + to].into());
                    }
                }
            }
        }
        sums
    }
}

/// Depth, height and width. A planar convolution has a depth of one.
struct Window([Axis; 3]);

struct Axis {
    input: usize,
    output: usize,
    stride: usize,
    /// For each tap, the outputs at which it lies inside the input, and where it lies at the first.
    taps: Vec<(Range<usize>, usize)>,
}

impl Axis {
    fn new(
        [input, taps, output]: [usize; 3],
        stride: usize,
        padding: usize,
        dilation: usize,
    ) -> Self {
        let taps = (0..taps).map(|tap| {
            let first_reaching =
                |place: usize| place.saturating_sub(tap * dilation).div_ceil(stride);
            let (first, end) =
                (first_reaching(padding), first_reaching(padding + input).min(output));
            (first..end, first * stride + tap * dilation - padding)
        });
        Self { input, output, stride, taps: taps.collect() }
    }

    /// The places in the input and in the output that a tap joins.
    fn pairs(&self, tap: usize) -> impl Iterator<Item = (usize, usize)> {
        let (outputs, first) = self.taps[tap].clone();
        outputs.enumerate().map(move |(step, to)| (first + step * self.stride, to))
    }
}

impl Window {
    fn new(it: &Geometry) -> Self {
        Self([3, 2, 1].map(|from_end| match it.stride.len().checked_sub(from_end) {
            Some(axis) => {
                let lens = [&it.input, &it.weight, &it.output].map(|shape| shape[axis + 2]);
                Axis::new(lens, it.stride[axis], it.padding[axis], it.dilation[axis])
            }
            None => Axis::new([1; 3], 1, 0, 1),
        }))
    }

    /// Visits the places of each product in a plane of the input, the weight and the output.
    fn for_each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let [depth, height, width] = &self.0;
        let (rows, columns) = (height.taps.len(), width.taps.len());
        for tap in 0..depth.taps.len() * rows * columns {
            let (across, down, deep) = (tap % columns, tap / columns % rows, tap / columns / rows);
            for (from_layer, to_layer) in depth.pairs(deep) {
                for (from_row, to_row) in height.pairs(down) {
                    let from = (from_layer * height.input + from_row) * width.input;
                    let to = (to_layer * height.output + to_row) * width.output;
                    width.pairs(across).for_each(|(x, y)| visit(from + x, tap, to + y));
                }
            }
        }
    }

    /// Visits each tap with each place in a plane of the output where it meets padding.
    fn for_each_padded(&self, mut visit: impl FnMut(usize, usize)) {
        let taps = self.0.iter().map(|axis| axis.taps.len()).product();
        let places: usize = self.0.iter().map(|axis| axis.output).product();
        for (tap, to) in (0..taps).flat_map(|tap| (0..places).map(move |to| (tap, to))) {
            let is_inside = self.0.iter().rev().try_fold((tap, to), |(tap, to), axis| {
                let (taps, len) = (axis.taps.len(), axis.output);
                axis.taps[tap % taps].0.contains(&(to % len)).then_some((tap / taps, to / len))
            });
            if is_inside.is_none() {
                visit(tap, to);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_strided_and_dilated_row_has_its_worked_out_values() {
        let dims = |dims: &[usize]| dims.into();
        let geometry = Geometry {
            input: dims(&[1, 1, 1, 4]),
            weight: dims(&[1, 1, 1, 2]),
            output: dims(&[1, 1, 1, 2]),
            stride: dims(&[1, 2]),
            padding: dims(&[0, 1]),
            dilation: dims(&[1, 2]),
            groups: 1,
        };
        let (x, w, y) = (&[1., 2., 3., 4.][..], &[10., 100.][..], &[1., 2.][..]);
        let convolve =
            |direction, given| Reference::<f64>::new(&geometry, direction, given).values();
        assert_eq!(convolve(Direction::Forward, [x, w]), [200., 420.]);
        assert_eq!(convolve(Direction::BackwardData, [w, y]), [0., 120., 0., 200.]);
        assert_eq!(convolve(Direction::BackwardWeight, [x, y]), [4., 10.]);
    }
}
