//! A batch in flat lists, by which its schedule is found. Every batch makes a key, and only a new
//! one becomes a graph.

use std::hash::{BuildHasher, Hash, Hasher};

use burn_miopen_core::DType;
use foldhash::fast::FixedState;

use crate::ir::{Op, Options};

/// Equal keys stand for equal batches.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Key {
    pub(super) options: Options,
    words: Vec<u32>,
    /// The operations that have more parameters than the words say.
    detailed: Vec<Op>,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.words.hash(state);
    }
}

impl Key {
    pub(super) fn with_capacity(values: usize) -> Self {
        Self {
            options: Options::default(),
            words: Vec::with_capacity(12 * values),
            detailed: Vec::with_capacity(values / 3),
        }
    }

    #[inline]
    pub(super) fn add_words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.words.extend(words);
    }

    /// The greatest word announces a number that takes two.
    #[inline]
    pub(super) fn add(&mut self, number: u64) {
        match u32::try_from(number) {
            Ok(u32::MAX) | Err(_) => {
                self.add_words([u32::MAX, number as u32, (number >> 32) as u32])
            }
            Ok(narrow) => self.words.push(narrow),
        }
    }

    #[inline]
    pub(super) fn add_value(&mut self, op: &Op, shape: &[usize], dtype: DType) {
        let (kind, parameter) = match *op {
            Op::Input(bytes) => (0, bytes),
            Op::Map(function) => (1, function as usize),
            Op::Part(index) => (2, index),
            Op::Matmul => (3, 0),
            _ => (4, self.add_detail(op)),
        };
        self.add((shape.len() as u64) << 8 | (dtype as u64) << 3 | kind);
        self.add(parameter as u64);
        shape.iter().for_each(|&len| self.add(len as u64));
    }

    /// Gives a digest, so that keys which differ only here seldom have one hash.
    fn add_detail(&mut self, op: &Op) -> usize {
        self.detailed.push(op.clone());
        FixedState::default().hash_one(op) as usize >> 33
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn lists_of_narrow_and_wide_numbers_have_different_keys() {
        let numbers = [0, 1, u64::from(u32::MAX) - 1, u32::MAX.into(), 1 << 32, u64::MAX];
        let mut lists = vec![Vec::new()];
        for at in 0..1 + 6 + 36 {
            lists.extend(numbers.map(|it| [&lists[at][..], &[it]].concat()));
        }
        let key = |list: &Vec<u64>| {
            let mut key = Key::with_capacity(0);
            list.iter().for_each(|&it| key.add(it));
            key
        };
        assert_eq!(lists.iter().map(key).collect::<HashSet<_>>().len(), lists.len());
    }
}
