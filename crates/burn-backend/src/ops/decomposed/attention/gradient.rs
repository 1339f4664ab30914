//! The three products that end the gradient of attention, each checked against what autodiff makes of
//! the pieces of that very attention.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use burn_backend::TensorMetadata;
use burn_miopen_core::Function::{self, Add, Cast, Div, Mul, Neg, Recip, Select, Tanh};
use burn_miopen_core::ops::index::{Indexing, Update};
use burn_miopen_core::ops::reduce::Reduction;
use foldhash::HashSet;

use super::{is_same, reduced, uncast};
use crate::MiopenTensor;
use crate::exec::{Attended, Node, Operation, Origin};
use crate::ir::{External, Op};
use crate::ops::view;

pub(super) fn fuse(lhs: &MiopenTensor, rhs: &MiopenTensor) -> Option<MiopenTensor> {
    let attended = attention_under(lhs).or_else(|| attention_under(rhs))?;
    let (queries, pieces) = (&attended.operands[0], &attended.pieces);
    if pieces.weights.iter().any(|it| is_transposed(&uncast(lhs), it)) {
        let output = &attended.operands[attended.operands.len() - 2];
        return (rhs.dims() == output.dims()).then(|| gradient(&attended, rhs, 2));
    }
    if is_transposed(rhs, &pieces.turned_keys) {
        return Some(gradient(&attended, &output_gradient(&attended, lhs)?, 0));
    }
    let grad =
        is_transposed(lhs, &queries.identity()).then(|| output_gradient(&attended, rhs))??;
    Some(view::swap_dims(gradient(&attended, &grad, 1), 2, 3))
}

fn is_transposed(tensor: &MiopenTensor, source: &Weak<Node>) -> bool {
    matches!(tensor.origin(), Some(Origin::Transposed(it)) if it.ptr_eq(source))
}

/// The attention of whose pieces a dormant tensor is made.
fn attention_under(tensor: &MiopenTensor) -> Option<Arc<Attended>> {
    tensor.node.is_dormant().then_some(())?;
    let (mut open, mut seen) = (vec![tensor.node.clone()], HashSet::default());
    while let Some(node) = open.pop() {
        if let Some(Origin::Scores(attended)) = node.origin.get() {
            return attended.clone();
        }
        open.extend(
            node.inputs()
                .into_iter()
                .flatten()
                .filter(|it| it.is_dormant() && seen.insert(Arc::as_ptr(it))),
        );
    }
    None
}

/// That of the queries, the keys or the values. One operation gives all three.
fn gradient(attended: &Attended, grad: &MiopenTensor, which: usize) -> MiopenTensor {
    let (known, waiting) = &mut *attended.gradients.lock();
    if let Some(found) = waiting[which].take().filter(|_| grad.is(known)) {
        return found;
    }
    let op = External::AttentionGradient(attended.scoring).into();
    let inputs: Vec<_> = attended.operands.iter().chain([grad]).cloned().collect();
    let results = attended.operands[..3].iter().map(|it| (it.shape(), it.dtype()));
    let mut next = Operation { name: "attention backward", op, scalars: &attended.draws }
        .record_parts(inputs, results);
    (*known, *waiting) = (grad.identity(), [(); 3].map(|()| Some(next())));
    waiting[which].take().expect("it was just made")
}

/// The gradient of the output, if `products` is the gradient of the first product that follows from
/// that alone.
fn output_gradient(attended: &Attended, products: &MiopenTensor) -> Option<MiopenTensor> {
    use Pattern::{Any, Is, Scattered, Sum, Weights};
    let Attended { scoring, pieces, operands, .. } = attended;
    let map = |function, operands: &[&Pattern]| {
        Pattern::Map(function, operands.iter().copied().cloned().collect(), None)
    };
    let with = |function, operands: &[&Pattern], scalar| {
        Pattern::Map(function, operands.iter().copied().cloned().collect(), Some(scalar))
    };
    let [uncapped, shifted, exponentials, totals, kept] =
        [&pieces.uncapped, &pieces.shifted, &pieces.exponentials, &pieces.totals, &pieces.kept]
            .map(|it| Is(it.clone()));

    let weights = scoring
        .dropout
        .map_or(Weights, |[_, gain]| map(Mul, &[&with(Mul, &[&Weights], gain.get()), &kept]));
    let slope = map(Div, &[&map(Neg, &[&exponentials]), &map(Mul, &[&totals, &totals])]);
    let mut of_totals = Sum(map(Mul, &[&weights, &slope]).into());
    if let Some(clamped) = &pieces.clamped {
        of_totals = with(Select, &[&of_totals, &Is(clamped.clone())], 0.0);
    }
    let terms = [
        map(Mul, &[&weights, &map(Recip, &[&totals])]),
        map(Mul, &[&with(Cast, &[], 1.0), &of_totals]),
    ];
    let mut scores = map(Mul, &[&map(Add, &terms.each_ref()), &map(Function::Exp, &[&shifted])]);
    if pieces.clamped.is_some() {
        // The greatest score is not detached there. Its gradient adds up to zero.
        let of_most = with(Select, &[&Sum(map(Neg, &[&scores]).into()), &Any], 0.0);
        scores = map(Add, &[&scores, &Scattered([with(Cast, &[], 0.0), Any, of_most].into())]);
    }
    for mask in pieces.masks.iter().rev() {
        scores = with(Select, &[&scores, &Is(mask.clone())], 0.0);
    }
    if let Some(softcap) = scoring.softcap.map(|it| it.get()) {
        let share = map(Tanh, &[&uncapped]);
        let slope = with(Add, &[&map(Neg, &[&map(Mul, &[&share, &share])])], 1.0);
        scores = with(Mul, &[&map(Mul, &[&with(Mul, &[&scores], softcap), &slope])], 1.0 / softcap);
    }
    if let Some(scale) = pieces.scale {
        scores = with(Mul, &[&scores], scale);
    }
    let matcher = Matcher { values: operands[2].identity(), grad: RefCell::default() };
    let grad = matcher.matches(&scores, products).then(|| matcher.grad.take())??;
    (grad.dims() == operands[operands.len() - 2].dims()).then_some(grad)
}

#[derive(Clone)]
enum Pattern {
    Any,
    Is(Weak<Node>),
    /// The output's gradient times the transposed values.
    Weights,
    Map(Function, Vec<Pattern>, Option<f64>),
    /// Along the last axis, as is the next.
    Sum(Box<Pattern>),
    Scattered(Vec<Pattern>),
}

struct Matcher {
    values: Weak<Node>,
    grad: RefCell<Option<MiopenTensor>>,
}

impl Matcher {
    fn matches(&self, pattern: &Pattern, tensor: &MiopenTensor) -> bool {
        let all = |patterns: &[Pattern], inputs: &[MiopenTensor]| {
            patterns.len() == inputs.len()
                && patterns.iter().zip(inputs).all(|(pattern, it)| self.matches(pattern, it))
        };
        if let Pattern::Is(node) = pattern {
            return tensor.is(node);
        }
        let tensor = &uncast(tensor);
        match (pattern, tensor.pending()) {
            (Pattern::Any, _) => true,
            (Pattern::Sum(terms), _) => {
                reduced(tensor, Reduction::Sum).is_some_and(|it| self.matches(terms, &it))
            }
            (Pattern::Weights, Some((Op::Matmul, inputs))) => {
                is_transposed(&inputs[1], &self.values)
                    && is_same(
                        self.grad.borrow_mut().get_or_insert_with(|| inputs[0].clone()),
                        &inputs[0],
                    )
            }
            (
                Pattern::Scattered(operands),
                Some((Op::Scatter(Indexing::Elements(3), Update::Add), inputs)),
            ) => all(operands, &inputs),
            (Pattern::Map(function, operands, scalar), Some((op, inputs)))
                if op.is_map(*function) =>
            {
                let scalars = tensor.scalars().into_iter().map(|it| it.as_float());
                let swapped = || inputs.iter().rev().cloned().collect::<Vec<_>>();
                scalars.eq(scalar.map(|it| Some(f64::from(it as f32))))
                    && (all(operands, &inputs) || *function == Add && all(operands, &swapped()))
            }
            _ => false,
        }
    }
}
