//! A graph in a few flat lists, which are cheap to fill, hash and compare. Every batch makes one, and
//! only a new one becomes a [`Graph`].

use std::hash::{Hash, Hasher};

use burn_miopen_core::DType;

use super::{Graph, Id, Op, Options, Scalar, Usage, Value};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    pub(crate) options: Options,
    /// For each value: the extents of its shape, and then its inputs.
    words: Vec<usize>,
    pub(crate) usages: Vec<Usage>,
    heads: Vec<Head>,
    scalars: Vec<Scalar>,
}

#[derive(Clone, PartialEq, Eq)]
struct Head {
    op: Op,
    name: Name,
    dtype: DType,
    /// Of its axes, inputs and scalars.
    counts: [u32; 3],
}

#[derive(Clone, Eq)]
struct Name(&'static str);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

impl Hash for Outline {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
        self.heads.iter().for_each(|head| head.op.hash(state));
    }
}

impl Outline {
    pub(crate) fn with_capacity(values: usize) -> Self {
        Self {
            words: Vec::with_capacity(4 * values),
            usages: Vec::with_capacity(values),
            heads: Vec::with_capacity(values),
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.heads.len()
    }

    pub(crate) fn push(
        &mut self,
        (name, op): (&'static str, Op),
        (inputs, scalars): (&[Id], impl ExactSizeIterator<Item = Scalar>),
        (shape, dtype): (&[usize], DType),
        usage: Usage,
    ) -> Id {
        let counts = [shape.len(), inputs.len(), scalars.len()].map(|it| it as u32);
        shape.iter().chain(inputs).for_each(|&word| self.words.push(word));
        self.scalars.extend(scalars);
        self.usages.push(usage);
        self.heads.push(Head { op, name: Name(name), dtype, counts });
        self.len() - 1
    }

    pub(crate) fn graph(&self) -> Graph {
        let (mut words, mut scalars) = (&self.words[..], self.scalars.iter().copied());
        let value = |(id, Head { op, name, dtype, counts }): (Id, &Head)| {
            let mut take = |count| words.split_off(..count as usize).expect("they were pushed");
            let (shape, inputs) = (take(counts[0]), take(counts[1]));
            Value {
                scalars: scalars.by_ref().take(counts[2] as usize).collect(),
                node: Some(id),
                usage: self.usages[id],
                ..Value::new(name.0, op.clone(), inputs, shape, *dtype)
            }
        };
        Graph { values: self.heads.iter().enumerate().map(value).collect(), options: self.options }
    }
}
