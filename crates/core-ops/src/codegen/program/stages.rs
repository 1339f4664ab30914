//! Programs with folds. Each fold that depends on another takes one more *sweep* over its line.

use smallvec::SmallVec;

use super::{Fold, Function, Program, Step, Value};
use crate::DType;

/// What a value depends on.
#[derive(Clone, Copy, Default)]
struct Leaves {
    /// Whether it reads an input, other than through a fold.
    has_input: bool,
    /// The axes of its folds.
    axes: Option<u64>,
    /// Whether those differ, or one fold depends on another.
    is_staged: bool,
}

/// What finishes partial folds that have the same axes.
pub(crate) struct Finish {
    pub(crate) program: Program,
    /// The positions of its inputs among the partial folds, and of its scalars and outputs among
    /// those of the whole program.
    pub(crate) partials: SmallVec<[usize; 8]>,
    pub(crate) scalars: SmallVec<[usize; 8]>,
    pub(crate) outputs: SmallVec<[usize; 8]>,
}

impl Program {
    /// The axes of each fold.
    pub fn fold_axes(&self) -> impl Iterator<Item = u64> + Clone {
        self.folds().map(|(_, axes)| axes)
    }

    /// Whether one sweep will do, so that several blocks can share a line. `is_whole` says of an
    /// output whether it has a value for every element.
    pub fn takes_one_sweep(&self, is_whole: impl Fn(usize) -> bool) -> bool {
        let leaves = self.leaves();
        let is_simple = |(output, value): (usize, &Value)| match leaves[value.place()] {
            Leaves { axes: None, .. } => is_whole(output),
            Leaves { has_input, is_staged, .. } => !(has_input || is_staged || is_whole(output)),
        };
        self.outputs.iter().enumerate().all(is_simple)
            && self.outputs.len() + self.folds().count() <= Self::MAX_OPERANDS
    }

    /// A program of one sweep as two levels. The first has the outputs that need no fold, and then
    /// every fold. The others read those with one more axis in front, which is folded too.
    pub(crate) fn in_two_levels(&self) -> (Self, SmallVec<[Finish; 2]>) {
        let (leaves, mut first) = (self.leaves(), self.clone());
        first.outputs.retain(|value| leaves[value.place()].axes.is_none());
        first.outputs.extend(self.folds().map(|(value, _)| value));

        let mut all_axes: SmallVec<[u64; 8]> = self.fold_axes().collect();
        all_axes.sort_unstable();
        all_axes.dedup();
        let finish = |axes| {
            let has_axes =
                |&output: &usize| leaves[self.outputs[output].place()].axes == Some(axes);
            let outputs: SmallVec<_> = (0..self.outputs.len()).filter(has_axes).collect();
            let (program, partials, scalars) = Default::default();
            let mut finish = Finish { program, partials, scalars, outputs: outputs.clone() };
            let mut copies = vec![None; self.steps.len()];
            for output in outputs {
                let value = self.copy_into(&mut finish, &mut copies, self.outputs[output]);
                finish.program.output(value);
            }
            finish
        };
        (first, all_axes.into_iter().map(finish).collect())
    }

    /// The program that accumulates the terms, if its only output is a sum, perhaps rounded.
    pub(crate) fn terms_of_sum(&self) -> Option<Self> {
        let &[mut sum] = self.outputs.as_slice() else { return None };
        if let (Step::Apply(Function::Narrow, operands), _) = self.steps[sum.place()] {
            sum = operands.values()[0];
        }
        let (Step::Fold(Fold::Sum, term, _), _) = self.steps[sum.place()] else { return None };
        (self.folds().count() == 1).then(|| {
            let steps = self.steps[..sum.place()].into();
            Self { steps, outputs: SmallVec::new(), sums: Some([term; 2]), ..*self }
        })
    }

    /// Those of the `repeated` inputs that a function of repeated inputs alone depends on. Such a
    /// function need not be computed for each element.
    pub(crate) fn hoistable_inputs(&self, repeated: u32) -> u32 {
        let inputs = self.analyze(|step, operands| match step {
            Step::Input(input) => 1 << input,
            _ => operands.fold(0, |all: u32, it| all | it),
        });
        let applied =
            self.steps.iter().zip(inputs).filter(|(it, _)| matches!(it.0, Step::Apply(..)));
        applied
            .map(|(_, inputs)| inputs)
            .filter(|it| it & !repeated == 0)
            .fold(0, |all, it| all | it)
    }

    /// The types of the folds.
    pub(crate) fn fold_dtypes(&self) -> impl Iterator<Item = DType> {
        self.folds().map(|(value, _)| self.dtype(value))
    }

    fn folds(&self) -> impl Iterator<Item = (Value, u64)> + Clone {
        self.steps.iter().zip(0..).filter_map(|((step, _), place)| match step {
            Step::Fold(_, _, axes) => Some((Value(place), *axes)),
            _ => None,
        })
    }

    fn leaves(&self) -> SmallVec<[Leaves; 32]> {
        self.analyze(|step, operands| {
            let all = operands.fold(Leaves::default(), |all, it: Leaves| Leaves {
                has_input: all.has_input || it.has_input,
                axes: all.axes.or(it.axes),
                is_staged: all.is_staged
                    || it.is_staged
                    || all.axes.zip(it.axes).is_some_and(|(one, other)| one != other),
            });
            match step {
                Step::Input(_) => Leaves { has_input: true, ..all },
                Step::Fold(_, _, axes) => {
                    Leaves { has_input: false, axes: Some(axes), is_staged: all.axes.is_some() }
                }
                _ => all,
            }
        })
    }

    fn copy_into(&self, finish: &mut Finish, copies: &mut [Option<Value>], value: Value) -> Value {
        if let Some(copy) = copies[value.place()] {
            return copy;
        }
        let (step, dtype) = self.steps[value.place()];
        let copy = match step {
            Step::Fold(fold, _, axes) => {
                finish.partials.extend(self.folds().position(|(it, _)| it == value));
                let partial = finish.program.input(dtype);
                finish.program.fold(fold, partial, axes << 1 | 1)
            }
            Step::Scalar(scalar) => {
                finish.scalars.push(scalar.into());
                finish.program.scalar(dtype)
            }
            Step::Apply(function, operands) => {
                let mut operands = operands.values();
                operands.iter_mut().for_each(|it| *it = self.copy_into(finish, copies, *it));
                finish.program.apply(function, &operands, dtype)
            }
            Step::Input(_) => unreachable!("in one sweep, nothing after a fold reads an input"),
        };
        *copies[value.place()].insert(copy)
    }
}
