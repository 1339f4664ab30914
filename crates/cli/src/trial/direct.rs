//! A convolution's reference result, on every core.

use burn_miopen_core::hal::Direction;
use burn_miopen_core::hal::Geometry;
use burn_miopen_core::ops::convolution::Reference;
use rayon::prelude::*;

/// Computes one row-major tensor from the other two, which come in the order input, weight, output.
pub fn convolve(geometry: &Geometry, direction: Direction, given: [&[f32]; 2]) -> Vec<f32> {
    let reference = Reference::new(geometry, direction, given);
    let shape = reference.shape();
    let mut result = vec![0.0; shape.iter().product()];
    result.par_chunks_mut(shape[2..].iter().product()).enumerate().for_each(|(plane, values)| {
        values.iter_mut().zip(reference.plane(plane)).for_each(|(value, sum)| *value = sum as f32);
    });
    result
}
