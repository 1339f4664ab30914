//! What a generated kernel computes: elementwise functions, and folds along some axes.

mod render;
mod stages;

use smallvec::SmallVec;

use crate::DType;

macro_rules! functions {
    (any: $($any:ident)*; split: $($split:ident)*;) => {
        /// A function of one element of each operand. `functions.hip` defines them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[expect(missing_docs, reason = "each is one line in `functions.hip`")]
        pub enum Function { $($any,)* $($split,)* }

        impl Function {
            /// Its name in errors.
            pub fn name(self) -> &'static str {
                match self { $(Self::$any => stringify!($any),)* $(Self::$split => stringify!($split),)* }
            }

            /// The macro that computes it for a first operand of type `dtype`.
            fn macro_name(self, dtype: DType) -> &'static str {
                match self {
                    $(Self::$any => concat!("any_", stringify!($any)),)*
                    $(Self::$split if dtype.is_float() => concat!("float_", stringify!($split)),
                      Self::$split => concat!("int_", stringify!($split)),)*
                }
            }
        }
    };
}

functions! {
    any: Cast Narrow CheckedIndex Select Equal NotEqual Greater GreaterEqual Lower LowerEqual AtLeast AtMost Sign
        And Or Xor Not Complement ShiftLeft ShiftRight IsNan IsInf
        Recip Exp Log Log1p Sqrt Erf Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh
        Atan2 Hypot Round Floor Ceil Trunc
        Relu ReluBackward LeakyRelu Gelu GeluBackward Sigmoid SigmoidBackward HardSigmoid
        LogSigmoid LogSigmoidBackward Normalize InverseDeviation Standardize NormProjection
        NormGradient;
    split: Add Sub Mul Div Remainder Pow Neg Abs;
}

impl Function {
    /// Whether it can meet bad data on the way to a result of this type: a zero divisor, or an
    /// index out of range.
    pub fn can_fault(self, dtype: DType) -> bool {
        matches!(self, Self::Div | Self::Remainder | Self::CheckedIndex) && !dtype.is_float()
    }
}

/// How the floats of a line become one. A NaN comes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Their sum.
    Sum,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

/// A value inside a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(u8);

impl Value {
    fn place(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Input(u8),
    Scalar(u8),
    Apply(Function, Operands),
    /// With a bit for each axis that it runs along.
    Fold(Fold, Value, u64),
}

impl Step {
    fn operands(self) -> SmallVec<[Value; 8]> {
        match self {
            Self::Input(_) | Self::Scalar(_) => SmallVec::new(),
            Self::Apply(_, operands) => operands.values(),
            Self::Fold(_, operand, _) => SmallVec::from_slice(&[operand]),
        }
    }
}

/// A count, and then up to seven values, as one word that hashes and compares at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Operands(u64);

impl Operands {
    fn new(values: &[Value]) -> Self {
        assert!(values.len() < 8, "a function has at most seven operands");
        let packed = values.iter().rev().fold(0, |word, value| word << 8 | u64::from(value.0));
        Self(packed << 8 | values.len() as u64)
    }

    fn values(self) -> SmallVec<[Value; 8]> {
        let [count, values @ ..] = self.0.to_le_bytes();
        values.into_iter().take(count.into()).map(Value).collect()
    }
}

/// What one thread does with one element of each input. Every step rounds to its own type, so a
/// chain gives the same bits as its steps run one by one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    steps: SmallVec<[(Step, DType); 24]>,
    outputs: SmallVec<[Value; 8]>,
    sums: Option<[Value; 2]>,
    inputs: u8,
    scalars: u8,
}

impl Clone for Program {
    /// A `SmallVec` clones one element at a time, and every launch clones a program.
    fn clone(&self) -> Self {
        Self {
            steps: SmallVec::from_slice(&self.steps),
            outputs: SmallVec::from_slice(&self.outputs),
            ..*self
        }
    }
}

macro_rules! numbered {
    ($prefix:literal) => {
        numbered!($prefix: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23)
    };
    ($prefix:literal: $($number:literal)*) => {
        [$(concat!($prefix, $number)),*]
    };
}

impl Program {
    /// The most inputs, the most scalars, and the most outputs.
    pub const MAX_OPERANDS: usize = 24;
    /// The most functions.
    pub const MAX_FUNCTIONS: usize = 64;

    pub(crate) const INPUT_NAMES: [&str; Self::MAX_OPERANDS] = numbered!("in");
    pub(crate) const SCALAR_NAMES: [&str; Self::MAX_OPERANDS] = numbered!("scalar");
    pub(crate) const OUTPUT_NAMES: [&str; Self::MAX_OPERANDS] = numbered!("out");

    /// The next input tensor.
    pub fn input(&mut self, dtype: DType) -> Value {
        self.inputs += 1;
        self.push(Step::Input(self.inputs - 1), dtype)
    }

    /// The next scalar argument.
    pub fn scalar(&mut self, dtype: DType) -> Value {
        self.scalars += 1;
        self.push(Step::Scalar(self.scalars - 1), dtype)
    }

    /// A function of earlier values, as `dtype`.
    pub fn apply(&mut self, function: Function, operands: &[Value], dtype: DType) -> Value {
        self.push(Step::Apply(function, Operands::new(operands)), dtype)
    }

    /// A fold of a float along the axes whose bits are set, in the type of its arithmetic.
    pub fn fold(&mut self, fold: Fold, operand: Value, axes: u64) -> Value {
        self.push(Step::Fold(fold, operand, axes), self.dtype(operand).compute())
    }

    /// A bit for each input that an output depends on, and whether it can meet bad data itself.
    pub fn sources(&self, output: usize) -> (u32, bool) {
        let is_needed = self.needed_for([self.outputs[output]]);
        let steps = self.steps.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed);
        steps.fold((0, false), |(inputs, can_fault), (&(step, dtype), _)| match step {
            Step::Input(input) => (inputs | 1 << input, can_fault),
            Step::Apply(function, _) => (inputs, can_fault || function.can_fault(dtype)),
            _ => (inputs, can_fault),
        })
    }

    /// Makes a value the next output tensor.
    pub fn output(&mut self, value: Value) {
        self.outputs.push(value);
    }

    /// Has two values summed over each channel.
    pub fn sum(&mut self, values: [Value; 2]) {
        self.sums = Some(values);
    }

    /// The type that its sums are computed in, if it has any.
    pub(crate) fn sum_dtype(&self) -> Option<DType> {
        self.sums.map(|[_, last]| self.dtype(last).compute())
    }

    pub(crate) fn functions(&self) -> usize {
        self.steps.len() - usize::from(self.inputs + self.scalars)
    }

    /// What it computes, step by step.
    pub fn function_names(&self) -> Vec<&'static str> {
        let name = |(step, _): &(Step, _)| match step {
            Step::Apply(function, _) => Some(function.name()),
            Step::Fold(Fold::Sum, ..) => Some("Sum"),
            Step::Fold(Fold::Max, ..) => Some("Max"),
            Step::Fold(Fold::Min, ..) => Some("Min"),
            Step::Input(_) | Step::Scalar(_) => None,
        };
        self.steps.iter().filter_map(name).collect()
    }

    pub(crate) fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.outputs.iter().map(|&value| self.dtype(value))
    }

    /// Whether it can meet bad data.
    pub(crate) fn reports_faults(&self) -> bool {
        self.steps
            .iter()
            .any(|(step, dtype)| matches!(step, Step::Apply(it, _) if it.can_fault(*dtype)))
    }

    /// A step that the program has already is not repeated.
    fn push(&mut self, step: Step, dtype: DType) -> Value {
        let place = self.steps.iter().position(|known| *known == (step, dtype));
        let place = place.unwrap_or_else(|| {
            self.steps.push((step, dtype));
            self.steps.len() - 1
        });
        Value(u8::try_from(place).expect("a program keeps to its limits"))
    }

    /// For each step, whether one of `results` depends on it.
    fn needed_for(&self, results: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let mut is_needed = vec![false; self.steps.len()];
        results.into_iter().for_each(|value| is_needed[value.place()] = true);
        for (place, (step, _)) in self.steps.iter().enumerate().rev() {
            if is_needed[place] {
                step.operands().iter().for_each(|value| is_needed[value.place()] = true);
            }
        }
        is_needed
    }

    /// A fact about each step, from the step and the facts about its operands.
    fn analyze<T: Copy>(
        &self,
        fact: impl Fn(Step, &mut dyn Iterator<Item = T>) -> T,
    ) -> SmallVec<[T; 32]> {
        let mut facts = SmallVec::<[T; 32]>::new();
        for &(step, _) in &self.steps {
            facts.push(fact(step, &mut step.operands().into_iter().map(|it| facts[it.place()])));
        }
        facts
    }

    fn dtype(&self, value: Value) -> DType {
        self.steps[value.place()].1
    }
}
