//! `D = A B + C` for 16×16 matrices that lie in a wave's registers as AMD documents.
//!
//! Lane `l` has part of row `l % 16` of A, and of that column of B, C and D.

use half::{bf16, f16};

/// One lane's registers.
#[repr(C)]
pub struct Lane {
    a: [u16; 16],
    b: [u16; 16],
    sums: [f32; 8],
}

#[derive(Clone, Copy)]
pub struct Instruction {
    /// The elements of A in a lane: 4 for MFMA, 16 for the WMMA of gfx11, and 8 for that of gfx12.
    pub factors: usize,
    pub is_bf16: bool,
}

impl Instruction {
    fn first_k(self, lane: usize) -> usize {
        lane / 16 * self.factors % 16
    }

    fn row_of_sum(self, lane: usize, index: usize) -> usize {
        if self.factors == 16 { 2 * index + lane / 16 } else { lane / 16 * self.factors + index }
    }

    /// An element that no lane offers, or on which two lanes disagree, is NaN.
    pub fn execute(self, lanes: &mut [(usize, &mut Lane)]) {
        let mut operands = [[[None; 16]; 16]; 2];
        for (lane, registers) in lanes.iter() {
            for (matrix, given) in operands.iter_mut().zip([&registers.a, &registers.b]) {
                for (element, &bits) in
                    matrix[lane % 16][self.first_k(*lane)..].iter_mut().zip(&given[..self.factors])
                {
                    *element =
                        Some(if element.is_some_and(|it| it != bits) { u16::MAX } else { bits });
                }
            }
        }
        let decode = |bits: Option<u16>| match bits.unwrap_or(u16::MAX) {
            bits if self.is_bf16 => bf16::from_bits(bits).to_f32(),
            bits => f16::from_bits(bits).to_f32(),
        };
        let [rows, columns] = operands.map(|matrix| matrix.map(|line| line.map(decode)));
        for (lane, registers) in lanes {
            for (index, sum) in registers.sums[..self.factors.min(8)].iter_mut().enumerate() {
                let terms = rows[self.row_of_sum(*lane, index)].iter().zip(&columns[*lane % 16]);
                *sum += terms.map(|(a, b)| a * b).sum::<f32>();
            }
        }
    }
}
