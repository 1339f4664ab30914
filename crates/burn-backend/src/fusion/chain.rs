//! A group of maps with its inputs at hand, free of the graph.

use std::sync::Arc;

use burn_miopen_core::ops::convolution::Geometry;

use burn_miopen_core::{
    DType, Function, Number, Program, Result, Suspicion, Tensor, Tensors, Value,
};
use smallvec::SmallVec;

use crate::convert::storage;
use crate::graph::{Map, Node};

pub(crate) type Scalars = SmallVec<[Number; 8]>;

#[derive(Default)]
pub(crate) struct Chain {
    pub(super) links: SmallVec<[Link; 8]>,
    pub(super) outputs: SmallVec<[Operand; 4]>,
    pub(crate) scalars: Scalars,
    /// What is summed over each channel.
    sums: Option<[Operand; 2]>,
    pub(crate) inputs: Tensors,
    /// A convolution that has not run, with its input and weight.
    pub(crate) convolution: Option<(Arc<Geometry>, [Tensor; 2])>,
}

pub(super) struct Link {
    pub(super) function: Function,
    pub(super) operands: SmallVec<[Operand; 8]>,
    pub(super) dtype: DType,
}

/// A byte holds any position, by the limits of a [`Program`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    Link(u8),
    Input(u8),
    Scalar(u8),
    Convolution,
}

/// What may spoil one of a chain's results.
#[derive(Default)]
pub(crate) struct Exposure {
    inherited: Suspicion,
    /// Whether it depends on a division of integers in the chain.
    divides: bool,
}

impl Exposure {
    /// `launched` is the suspicion of the chain's own launch.
    pub(crate) fn attach_to(self, result: &Tensor, launched: &Suspicion) {
        if self.divides { self.inherited.join(launched) } else { self.inherited }.attach_to(result);
    }
}

impl Chain {
    /// For each output, since those of one launch may depend on different inputs.
    pub(crate) fn exposures(&self) -> impl Iterator<Item = Exposure> {
        // A bit for each input, and then these.
        const CONVOLUTION: u64 = 1 << 62;
        const DIVISION: u64 = 1 << 63;
        let sources_of = |links: &[u64], operand| match operand {
            Operand::Link(index) => links[usize::from(index)],
            Operand::Input(index) => 1 << index,
            Operand::Convolution => CONVOLUTION,
            Operand::Scalar(_) => 0,
        };
        let mut links = SmallVec::<[u64; 16]>::new();
        for link in &self.links {
            let own = if link.function.can_fault(link.dtype) { DIVISION } else { 0 };
            links.push(link.operands.iter().fold(own, |all, &it| all | sources_of(&links, it)));
        }
        self.outputs.iter().map(move |&output| {
            let sources = sources_of(&links, output);
            let inputs = self.inputs.iter().enumerate().filter(|(at, _)| sources >> at & 1 == 1);
            let convolved = self.convolution.iter().filter(|_| sources & CONVOLUTION != 0);
            let tensors = inputs.map(|(_, it)| it).chain(convolved.flat_map(|(_, pair)| pair));
            Exposure { inherited: Suspicion::of(tensors), divides: sources & DIVISION != 0 }
        })
    }

    /// Makes the convolution's result the first input.
    pub(crate) fn take_convolution_result(&mut self, result: Tensor) {
        self.inputs.insert(0, result);
        for operand in self.links.iter_mut().flat_map(|link| &mut link.operands) {
            match operand {
                Operand::Convolution => *operand = Operand::Input(0),
                Operand::Input(index) => *index += 1,
                Operand::Link(_) | Operand::Scalar(_) => {}
            }
        }
    }

    /// The links as a generated kernel's program. The convolution has run.
    pub(crate) fn program(&self) -> Program {
        let mut program = Program::default();
        // The inputs, the scalars, and then the links.
        let mut values = SmallVec::<[Value; 32]>::new();
        self.inputs.iter().for_each(|it| values.push(program.input(it.dtype())));
        self.scalars.iter().for_each(|it| values.push(program.scalar(it.dtype())));
        let (first_scalar, first_link) = (self.inputs.len(), values.len());
        let value = |values: &[Value], operand| match operand {
            Operand::Input(index) => values[usize::from(index)],
            Operand::Scalar(index) => values[first_scalar + usize::from(index)],
            Operand::Link(index) => values[first_link + usize::from(index)],
            Operand::Convolution => unreachable!("the convolution has run"),
        };
        for link in &self.links {
            let mut operands = SmallVec::<[_; 8]>::new();
            link.operands.iter().for_each(|&it| operands.push(value(&values, it)));
            values.push(program.apply(link.function, &operands, link.dtype));
        }
        self.outputs.iter().for_each(|&output| program.output(value(&values, output)));
        if let Some(sums) = self.sums {
            program.sum(sums.map(|it| value(&values, it)));
        }
        program
    }
}

/// Takes a group's nodes, inputs before their users.
pub(crate) struct ChainBuilder<'c> {
    chain: &'c mut Chain,
    known: SmallVec<[(*const Node, Operand); 16]>,
}

impl<'c> ChainBuilder<'c> {
    /// A chain is large, so it is filled where it stands.
    pub(crate) fn new(chain: &'c mut Chain) -> Self {
        Self { chain, known: SmallVec::new() }
    }

    pub(crate) fn convolution(
        &mut self,
        node: &Node,
        geometry: &Arc<Geometry>,
        inputs: &[Arc<Node>],
    ) -> Result<()> {
        self.chain.convolution =
            Some((geometry.clone(), [inputs[0].result()?, inputs[1].result()?]));
        self.known.push((node, Operand::Convolution));
        Ok(())
    }

    pub(crate) fn map(&mut self, node: &Node, map: &Map, inputs: &[Arc<Node>]) -> Result<()> {
        let mut operands = SmallVec::new();
        for input in inputs {
            operands.push(self.operand(input)?);
        }
        let Chain { links, scalars, .. } = self.chain;
        for &scalar in &map.scalars {
            operands.push(Operand::Scalar(scalars.len() as u8));
            scalars.push(scalar);
        }
        self.known.push((node, Operand::Link(links.len() as u8)));
        links.push(Link { function: map.function, operands, dtype: storage(node.dtype) });
        Ok(())
    }

    pub(crate) fn sums(&mut self, inputs: &[Arc<Node>]) -> Result<()> {
        self.chain.sums = Some([self.operand(&inputs[0])?, self.operand(&inputs[1])?]);
        Ok(())
    }

    pub(crate) fn output(&mut self, node: &Node) {
        let operand = self.find(node).expect("an output is a member");
        self.chain.outputs.push(operand);
    }

    fn find(&self, node: &Node) -> Option<Operand> {
        self.known.iter().find(|(known, _)| std::ptr::eq(*known, node)).map(|&(_, operand)| operand)
    }

    fn operand(&mut self, node: &Node) -> Result<Operand> {
        if let Some(operand) = self.find(node) {
            return Ok(operand);
        }
        let operand = Operand::Input(self.chain.inputs.len() as u8);
        self.chain.inputs.push(node.result()?);
        self.known.push((node, operand));
        Ok(operand)
    }
}
