//! A chain of elementwise functions, and its rendering as straight-line code.

use std::fmt::Write;

use smallvec::SmallVec;

use super::signature::extremes;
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
    any: Cast Select Equal NotEqual Greater GreaterEqual Lower LowerEqual AtLeast AtMost Sign
        And Or Xor Not Complement ShiftLeft ShiftRight IsNan IsInf
        Recip Exp Log Log1p Sqrt Erf Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh
        Atan2 Hypot Round Floor Ceil Trunc
        Relu ReluBackward LeakyRelu Gelu GeluBackward Sigmoid SigmoidBackward HardSigmoid
        LogSigmoid LogSigmoidBackward Normalize InverseDeviation Standardize NormProjection
        NormGradient;
    split: Add Sub Mul Div Remainder Pow Neg Abs;
}

impl Function {
    /// Whether it can meet bad data on the way to a result of this type: a zero divisor.
    pub fn can_fault(self, dtype: DType) -> bool {
        matches!(self, Self::Div | Self::Remainder) && !dtype.is_float()
    }
}

/// A value inside a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Input(u8),
    Scalar(u8),
    Apply(Function, Operands),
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

    fn values(self) -> Vec<Value> {
        let [count, values @ ..] = self.0.to_le_bytes();
        values.into_iter().take(count.into()).map(Value).collect()
    }
}

/// What one thread does with one element of each input. Every step rounds to its own type, so a
/// chain gives the same bits as its steps run one by one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    steps: SmallVec<[(Step, DType); 24]>,
    outputs: SmallVec<[Value; 8]>,
    sums: Option<[Value; 2]>,
    inputs: u8,
    scalars: u8,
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
    pub const MAX_FUNCTIONS: usize = 48;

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

    pub(super) fn function_names(&self) -> Vec<&'static str> {
        let name = |(step, _): &(Step, _)| {
            if let Step::Apply(it, ..) = step { Some(it.name()) } else { None }
        };
        self.steps.iter().filter_map(name).collect()
    }

    pub(crate) fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.outputs.iter().map(|&value| self.dtype(value))
    }

    /// Whether it divides integers, and so may meet a zero.
    pub(crate) fn reports_faults(&self) -> bool {
        self.steps
            .iter()
            .any(|(step, dtype)| matches!(step, Step::Apply(it, _) if it.can_fault(*dtype)))
    }

    fn push(&mut self, step: Step, dtype: DType) -> Value {
        self.steps.push((step, dtype));
        Value(u8::try_from(self.steps.len() - 1).expect("a program keeps to its limits"))
    }

    fn dtype(&self, value: Value) -> DType {
        self.steps[usize::from(value.0)].1
    }

    pub(super) fn write(&self, text: &mut String) -> std::fmt::Result {
        let list =
            |names: &[&str]| names.iter().map(|name| format!(" F({name})")).collect::<String>();
        writeln!(text, "#define INPUTS(F){}", list(&Self::INPUT_NAMES[..self.inputs.into()]))?;
        writeln!(text, "#define OUTPUTS(F){}", list(&Self::OUTPUT_NAMES[..self.outputs.len()]))?;
        for input in 0..self.inputs {
            writeln!(text, "#define in{input}_number {input}")?;
        }
        write!(text, "#define PROGRAM(INPUT, OUTPUT)")?;
        for (number, (step, dtype)) in self.steps.iter().enumerate() {
            let value = match step {
                Step::Input(input) => format!("INPUT(in{input})"),
                Step::Scalar(scalar) => format!("a->scalar{scalar}"),
                Step::Apply(function, operands) => self.call(*function, &operands.values(), *dtype),
            };
            write!(text, " \\\n  const {} v{number} = {value};", dtype.compute())?;
        }
        for (number, value) in self.outputs.iter().enumerate() {
            write!(text, " \\\n  OUTPUT(out{number}, v{});", value.0)?;
        }
        if let Some([first, second]) = self.sums {
            write!(text, " \\\n  ACCUMULATE(v{}, v{});", first.0, second.0)?;
        }
        writeln!(text)
    }

    fn call(&self, function: Function, operands: &[Value], dtype: DType) -> String {
        let (from, compute) = (self.dtype(operands[0]), dtype.compute());
        let operands: String = operands.iter().map(|value| format!(", v{}", value.0)).collect();
        let call = match function {
            Function::Cast if dtype == DType::Bool => {
                format!("any_NotEqual({compute}{operands}, 0)")
            }
            Function::Cast if from.is_float() && !dtype.is_float() => {
                let (lowest, highest) = extremes(dtype);
                format!("saturate({compute}{operands}, {lowest}, {highest})")
            }
            _ => format!("{}({compute}{operands})", function.macro_name(from)),
        };
        if compute == dtype { call } else { format!("round_{dtype}({call})") }
    }
}
