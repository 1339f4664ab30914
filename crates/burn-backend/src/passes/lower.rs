//! From some roots to the program that computes them over one iteration space.
//!
//! Every value is reached through an *index*: a layout that gives its element, counted in row-major
//! order, at each point of the space. Views and broadcasts only change the index. Where strides
//! cannot express one, an axis of the space is split and the lowering starts again.

use burn_miopen_core::ops::fused::{Output, Preference};
use burn_miopen_core::ops::reduce::Reduction;
use burn_miopen_core::{self as core, Fold, Function, Layout, Misfit, Number, Program};

use super::roles::Role;
use super::schedule::{Kernel, Load, Store};
use crate::ir::{Graph, Id, Op, Scalar};

/// The axes that splitting may lead to.
const MOST_AXES: usize = 32;

/// What lowering knows of a graph.
pub(super) struct Source<'g> {
    pub(super) graph: &'g Graph,
    pub(super) roles: Vec<Role>,
    pub(super) is_unrounded: Vec<bool>,
}

/// A root in a kernel. The index is its own, or that of its operand if it is a fold.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) value: Id,
    pub(super) index: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Obstacle {
    Split {
        axis: usize,
        inner: usize,
    },
    /// No strides lead through this value to its operands.
    Tangled(Id),
    /// A member is read at other points than those at which it is computed.
    Misaligned,
    TooLarge,
}

impl Member {
    pub(super) fn alone(graph: &Graph, value: Id) -> Self {
        let swept = if graph.is_fold(value) { graph.operand(value) } else { &graph[value] };
        Self { value, index: Layout::identity(&swept.shape) }
    }
}

pub(super) fn split_all(members: &mut [Member], axis: usize, inner: usize) {
    members.iter_mut().for_each(|it| it.index = it.index.clone().split(axis, inner));
}

impl Source<'_> {
    /// `members` are in the graph's order, and their space is refined as needed.
    pub(super) fn lower(
        &self,
        members: &mut [Member],
        is_stored: impl Fn(Id) -> bool,
    ) -> Result<Kernel, Obstacle> {
        loop {
            match Lowering::new(self, members).run(&is_stored) {
                Err(Obstacle::Split { .. }) if members[0].index.shape().len() >= MOST_AXES => {
                    return Err(Obstacle::TooLarge);
                }
                Err(Obstacle::Split { axis, inner }) => split_all(members, axis, inner),
                other => return other,
            }
        }
    }
}

struct Lowering<'a> {
    source: &'a Source<'a>,
    members: &'a [Member],
    kernel: Kernel,
    known: Vec<(Id, Layout, core::Value)>,
    scalars: Vec<core::Value>,
    functions: usize,
}

impl<'a> Lowering<'a> {
    fn new(source: &'a Source<'a>, members: &'a [Member]) -> Self {
        let (program, loads, scalars, stores, computed) = Default::default();
        let kernel = Kernel {
            program,
            space: members[0].index.shape().into(),
            loads,
            scalars,
            stores,
            computed,
            lone_activation: None,
        };
        Self { source, members, kernel, known: Vec::new(), scalars: Vec::new(), functions: 0 }
    }

    fn run(mut self, is_stored: impl Fn(Id) -> bool) -> Result<Kernel, Obstacle> {
        let graph = self.source.graph;
        for &Member { value: id, ref index } in self.members {
            let (result, index) = match &graph[id].op {
                Op::Reduce(reduction, axes) => self.fold(id, (*reduction, axes), index)?,
                _ => (self.compute(id, index)?, index.clone()),
            };
            if is_stored(id) {
                self.store(id, &index, result)?;
            }
            self.known.push((id, index, result));
        }
        self.kernel.computed.sort_unstable();
        self.kernel.computed.dedup();
        Ok(self.kernel)
    }

    fn store(&mut self, id: Id, index: &Layout, result: core::Value) -> Result<(), Obstacle> {
        let (value, kernel) = (&self.source.graph[id], &mut self.kernel);
        let is_own_space = kernel.space == value.shape && index.is_contiguous();
        if !is_own_space {
            index.check_against(&value.shape).map_err(at(id))?;
        }
        if kernel.stores.len() == Program::MAX_OPERANDS {
            return Err(Obstacle::TooLarge);
        }
        kernel.program.output(result);
        let index = (!is_own_space).then(|| index.clone());
        let output = Output {
            shape: value.shape.clone(),
            dtype: value.dtype,
            index,
            preference: Preference::None,
        };
        kernel.stores.push(Store {
            value: id,
            output,
            sources: kernel.program.sources(kernel.stores.len()),
        });
        Ok(())
    }

    fn fold(
        &mut self,
        id: Id,
        (reduction, axes): (Reduction, &[usize]),
        index: &Layout,
    ) -> Result<(core::Value, Layout), Obstacle> {
        let (value, operand) = (&self.source.graph[id], self.source.graph.operand(id));
        let mut kept = operand.shape.clone();
        axes.iter().for_each(|&axis| kept[axis] = 1);
        let own =
            index.through(&Layout::contiguous(&kept).expand(&operand.shape)).map_err(at(id))?;
        let repeats =
            own.shape().iter().zip(own.strides()).map(|(&len, &stride)| len > 1 && stride == 0);
        let folded = repeats.rev().fold(0, |all, it| all << 1 | u64::from(it));
        let fold = match reduction {
            Reduction::Max => Fold::Max,
            Reduction::Min => Fold::Min,
            _ => Fold::Sum,
        };
        let term = self.read(value.inputs[0], index)?;
        self.count(id)?;
        let (mut result, wide) =
            (self.kernel.program.fold(fold, term, folded), operand.dtype.compute());
        if reduction == Reduction::Mean {
            let count = self.scalar(Scalar::Constant(Number::float(
                (operand.len() / value.len()) as f64,
                wide,
            )))?;
            result = self.kernel.program.apply(Function::Div, &[result, count], wide);
        }
        if value.dtype != wide {
            result = self.kernel.program.apply(Function::Narrow, &[result], value.dtype);
        }
        Ok((result, own))
    }

    fn read(&mut self, id: Id, index: &Layout) -> Result<core::Value, Obstacle> {
        if let Some(known) = self.known.iter().find(|it| it.0 == id && it.1 == *index) {
            return Ok(known.2);
        }
        let result = match (self.source.roles[id], &self.source.graph[id].op) {
            _ if self.members.iter().any(|it| it.value == id) => return Err(Obstacle::Misaligned),
            (Role::Inline, _) => self.compute(id, index)?,
            (Role::Call, Op::View(view)) if index.through(view) != Err(Misfit::Tangled) => {
                self.compute(id, index)?
            }
            _ => self.load(id, index)?,
        };
        self.known.push((id, index.clone(), result));
        Ok(result)
    }

    fn compute(&mut self, id: Id, index: &Layout) -> Result<core::Value, Obstacle> {
        let (graph, value) = (self.source.graph, &self.source.graph[id]);
        let function = match &value.op {
            Op::Map(function) => *function,
            Op::View(view) => {
                self.kernel.computed.push(id);
                return self.read(value.inputs[0], &index.through(view).map_err(at(id))?);
            }
            other => unreachable!("{other:?} is not inlinable"),
        };
        self.count(id)?;
        let mut operands = Vec::new();
        for &input in &value.inputs {
            let shape = &graph[input].shape;
            operands.push(match *shape == value.shape {
                true => self.read(input, index)?,
                false => self.read(
                    input,
                    &index
                        .through(&Layout::contiguous(shape).expand(&value.shape))
                        .map_err(at(id))?,
                )?,
            });
        }
        for &scalar in &value.scalars {
            operands.push(self.scalar(scalar)?);
        }
        let is_unrounded = self.source.is_unrounded[id] && self.is_transient(id);
        Ok(self.kernel.program.apply(
            function,
            &operands,
            if is_unrounded { value.dtype.compute() } else { value.dtype },
        ))
    }

    /// Whether no member is this value, or a view of it.
    fn is_transient(&self, id: Id) -> bool {
        let graph = self.source.graph;
        let base = |&it: &Id| matches!(graph[it].op, Op::View(_)).then(|| graph[it].inputs[0]);
        !self
            .members
            .iter()
            .any(|member| std::iter::successors(Some(member.value), base).any(|it| it == id))
    }

    fn load(&mut self, id: Id, index: &Layout) -> Result<core::Value, Obstacle> {
        let (value, kernel) = (&self.source.graph[id], &mut self.kernel);
        let broadcasts = value.shape.len() == kernel.space.len()
            && value.shape.iter().zip(&kernel.space).all(|(own, len)| *own == 1 || own == len);
        let is_plain = broadcasts
            && index.strides() == Layout::identity(&value.shape).strides()
            && index.offset() == 0;
        // With these axes apart, any layout can be read in place. Otherwise only a packed one can.
        if !is_plain && let Err(Misfit::Split { axis, inner }) = index.check_against(&value.shape) {
            return Err(Obstacle::Split { axis, inner });
        }
        if kernel.loads.len() == Program::MAX_OPERANDS {
            return Err(Obstacle::TooLarge);
        }
        kernel.loads.push(Load { value: id, index: index.clone(), is_plain });
        Ok(kernel.program.input(value.dtype))
    }

    fn scalar(&mut self, scalar: Scalar) -> Result<core::Value, Obstacle> {
        // Equal constants stay apart, or a new shape could change the program by chance.
        let is_same = |known: &Scalar| *known == scalar && matches!(scalar, Scalar::Parameter(..));
        if let Some(at) = self.kernel.scalars.iter().position(is_same) {
            return Ok(self.scalars[at]);
        }
        if self.scalars.len() == Program::MAX_OPERANDS {
            return Err(Obstacle::TooLarge);
        }
        self.kernel.scalars.push(scalar);
        Ok(*self.scalars.push_mut(self.kernel.program.scalar(scalar.dtype())))
    }

    fn count(&mut self, id: Id) -> Result<(), Obstacle> {
        self.kernel.computed.push(id);
        self.functions += 1;
        if self.functions > Program::MAX_FUNCTIONS { Err(Obstacle::TooLarge) } else { Ok(()) }
    }
}

fn at(id: Id) -> impl Fn(Misfit) -> Obstacle {
    move |misfit| match misfit {
        Misfit::Split { axis, inner } => Obstacle::Split { axis, inner },
        Misfit::Tangled => Obstacle::Tangled(id),
    }
}
