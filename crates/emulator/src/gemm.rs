//! Column-major batched `D = alpha · A · B + beta · C`.

use half::{bf16, f16};

use crate::device::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// # Safety
    /// `address` must hold a value of this type.
    pub unsafe fn read(self, address: usize) -> f64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::F16 => (address as *const f16).read_unaligned().into(),
                Self::Bf16 => (address as *const bf16).read_unaligned().into(),
                Self::F32 => (address as *const f32).read_unaligned().into(),
                Self::F64 => (address as *const f64).read_unaligned(),
            }
        }
    }

    unsafe fn write(self, address: usize, value: f64) {
        // SAFETY: the caller passes the address of a value of this type.
        unsafe {
            match self {
                Self::F16 => (address as *mut f16).write_unaligned(f16::from_f32(value as f32)),
                Self::Bf16 => (address as *mut bf16).write_unaligned(bf16::from_f32(value as f32)),
                Self::F32 => (address as *mut f32).write_unaligned(value as f32),
                Self::F64 => (address as *mut f64).write_unaligned(value),
            }
        }
    }
}

/// What a product keeps of its operands' values.
#[derive(Clone, Copy)]
pub enum Precision {
    Full,
    /// Those that are subnormal in `f16` become zero.
    NormalF16,
    /// They are truncated to an `f32` with this many bits of fraction.
    Fraction(u32),
}

impl Precision {
    fn keep(self, value: f64) -> f64 {
        match self {
            Self::NormalF16 if value.abs() < f16::MIN_POSITIVE.into() => 0.0,
            Self::Full | Self::NormalF16 => value,
            Self::Fraction(bits) => {
                f32::from_bits((value as f32).to_bits() & u32::MAX << (23 - bits)).into()
            }
        }
    }
}

/// A batch of matrices as they lie in memory. Distances count elements.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub address: usize,
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub leading: usize,
    pub batch_stride: isize,
    pub is_transposed: bool,
}

impl Matrix {
    /// The bytes from one matrix's first element to its last.
    pub fn span(&self) -> usize {
        ((self.columns - 1) * self.leading + self.rows) * self.element.size()
    }

    pub fn start(&self, batch: usize) -> usize {
        let elements = self.batch_stride.wrapping_mul(batch as isize);
        self.address.wrapping_add_signed(elements.wrapping_mul(self.element.size() as isize))
    }

    fn addresses(&self, batch: usize) -> impl Iterator<Item = usize> {
        let (start, size, rows) = (self.start(batch), self.element.size(), self.rows);
        let columns = (0..self.columns).map(move |column| start + column * self.leading * size);
        columns.flat_map(move |column| (0..rows).map(move |row| column + row * size))
    }

    /// A packed copy in the accumulator's type, with its row and column strides as an operand.
    unsafe fn operand<T: Accumulator>(
        &self,
        batch: usize,
        precision: Precision,
    ) -> (Vec<T>, isize, isize) {
        let mut values = Vec::with_capacity(self.rows * self.columns);
        // SAFETY: the caller checked the matrix's memory.
        let read = |address| T::narrow(precision.keep(unsafe { self.element.read(address) }));
        self.addresses(batch).for_each(|address| values.push(read(address)));
        let rows = self.rows as isize;
        if self.is_transposed { (values, rows, 1) } else { (values, 1, rows) }
    }
}

#[derive(Clone, Copy)]
pub enum Scalar {
    Host(f64),
    /// Read when the product runs.
    Device(usize),
}

pub struct Gemm {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub d: Matrix,
    pub depth: usize,
    pub batches: usize,
    pub alpha: Scalar,
    pub beta: Scalar,
    /// `F32` or `F64`.
    pub compute: Element,
    pub precision: Precision,
    pub epilogue: Epilogue,
}

/// What hipBLASLt adds. Both vectors have an element of D's type for each of its rows.
#[derive(Clone, Copy, Default)]
pub struct Epilogue {
    pub bias: Option<usize>,
    pub gelu: bool,
    /// Where the sums of the rows of the first A go.
    pub bias_gradient: Option<usize>,
}

impl Gemm {
    pub fn vector(&self) -> Option<usize> {
        self.epilogue.bias.or(self.epilogue.bias_gradient)
    }

    pub fn check_memory(&self, memory: &Memory) -> crate::error::Result {
        let is_used = |scalar| match scalar {
            Scalar::Host(value) => Ok(value != 0.0),
            Scalar::Device(address) => memory.check(address, self.compute.size()).map(|()| true),
        };
        self.vector().map_or(Ok(()), |it| memory.check(it, self.d.rows * self.d.element.size()))?;
        let multiplies = is_used(self.alpha)? && self.depth != 0;
        let matrices = [
            (self.a, multiplies),
            (self.b, multiplies),
            (self.c, is_used(self.beta)?),
            (self.d, true),
        ];
        matrices.iter().filter(|(_, is_used)| *is_used).try_for_each(|(matrix, _)| {
            let (first, last) = (matrix.start(0), matrix.start(self.batches - 1));
            memory.check(first.min(last), first.abs_diff(last).saturating_add(matrix.span()))
        })
    }

    /// # Safety
    /// Every matrix that the scalars do not switch off must be live memory.
    pub unsafe fn run(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.compute {
                Element::F64 => self.run_in::<f64>(),
                _ => self.run_in::<f32>(),
            }
        }
    }

    unsafe fn run_in<T: Accumulator>(&self) {
        let [alpha, beta] = [self.alpha, self.beta].map(|scalar| match scalar {
            Scalar::Host(value) => value,
            // SAFETY: checked along with the matrices.
            Scalar::Device(address) => unsafe { self.compute.read(address) },
        });
        let (m, n, k) = (self.d.rows, self.d.columns, self.depth);
        let (mut product, element) = (vec![T::narrow(0.0); m * n], self.d.element);
        for batch in 0..self.batches {
            // SAFETY: the caller checked the matrices, and the copies have the sizes given here.
            unsafe {
                if alpha != 0.0 && k != 0 {
                    let (a, a_row, a_column) = self.a.operand::<T>(batch, self.precision);
                    let (b, b_row, b_column) = self.b.operand::<T>(batch, self.precision);
                    if let Some(sums) = self.epilogue.bias_gradient.filter(|_| batch == 0) {
                        for row in 0..m {
                            let terms = (0..k)
                                .map(|it| a[row * a_row as usize + it * a_column as usize].into());
                            element.write(sums + row * element.size(), terms.sum());
                        }
                    }
                    let (a, b, out) = (a.as_ptr(), b.as_ptr(), product.as_mut_ptr());
                    let (alpha, zero, m_step) = (T::narrow(alpha), T::narrow(0.0), m as isize);
                    T::GEMM(
                        m, k, n, alpha, a, a_row, a_column, b, b_row, b_column, zero, out, 1,
                        m_step,
                    );
                }
                let places = self.c.addresses(batch).zip(self.d.addresses(batch));
                for (((c, d), &value), row) in places.zip(&product).zip((0..m).cycle()) {
                    // With beta 0, C may hold anything.
                    let kept = if beta == 0.0 { 0.0 } else { beta * self.c.element.read(c) };
                    let bias = self
                        .epilogue
                        .bias
                        .map_or(0.0, |it| element.read(it + row * element.size()));
                    let sum = value.into() + kept + bias;
                    element.write(d, if self.epilogue.gelu { gelu(sum) } else { sum });
                }
            }
        }
    }
}

fn gelu(x: f64) -> f64 {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
    x * (inner.tanh() + 1.0) / 2.0
}

#[rustfmt::skip]
type Routine<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

trait Accumulator: Copy + Into<f64> {
    const GEMM: Routine<Self>;
    fn narrow(value: f64) -> Self;
}

impl Accumulator for f32 {
    const GEMM: Routine<Self> = matrixmultiply::sgemm;
    fn narrow(value: f64) -> Self {
        value as f32
    }
}

impl Accumulator for f64 {
    const GEMM: Routine<Self> = matrixmultiply::dgemm;
    fn narrow(value: f64) -> Self {
        value
    }
}
