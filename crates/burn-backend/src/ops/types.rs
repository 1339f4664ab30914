//! Operands whose types differ. None is ever narrowed.

use burn_backend::{DType, TensorMetadata};

use super::map::cast;
use crate::MiopenTensor;
use crate::convert::storage;

/// Refuses operands of two types. Widening a float would give it a gradient of the wider type, and
/// autodiff is out of a backend's sight.
pub(crate) fn check_alike<'t>(op: &str, operands: impl IntoIterator<Item = &'t MiopenTensor>) {
    let mut types = operands.into_iter().map(MiopenTensor::storage);
    let Some(first) = types.next() else { return };
    if let Some(other) = types.find(|&dtype| dtype != first) {
        let [first_name, other_name] = [first, other].map(|it| it.name().to_uppercase());
        panic!(
            "{op}: one operand holds {first} and another {other}: give them one type, with \
             `.cast(DType::{first_name})` or `.cast(DType::{other_name})`"
        );
    }
}

/// Refuses parameters that arithmetic on `x` would round. A half type computes in f32.
pub(crate) fn check_parameters<'t>(
    op: &str,
    x: &'t MiopenTensor,
    parameters: impl IntoIterator<Item = &'t MiopenTensor>,
) {
    let is_wider = |it: &&MiopenTensor| it.storage().size() > x.storage().compute().size();
    check_alike(op, [x].into_iter().chain(parameters.into_iter().filter(is_wider)));
}

/// Brings operands to one type. Integers take the narrowest that holds all their values.
pub(crate) fn unify(op: &str, operands: &mut [MiopenTensor]) {
    let first = operands[0].dtype();
    if operands.iter().all(|it| it.dtype() == first) {
        return;
    }
    use DType::{I16, I32, I64, U16, U32, U64};
    let holds_all = |&wide: &DType| operands.iter().all(|it| holds(wide, it.dtype()));
    match [U16, I16, U32, I32, U64, I64].into_iter().find(holds_all) {
        Some(wide) => operands.iter_mut().for_each(|it| *it = cast(it.clone(), wide)),
        None => check_alike(op, &*operands),
    }
}

/// Refuses values that a tensor could not take in unchanged.
pub(crate) fn check_assignable(op: &str, target: &MiopenTensor, values: &MiopenTensor) {
    if !holds(target.dtype(), values.dtype()) {
        check_alike(op, [target, values]);
    }
}

/// Whether both are integer types, and `wide` has every value of `narrow`.
fn holds(wide: DType, narrow: DType) -> bool {
    let is_wider = storage(wide).size() > storage(narrow).size();
    let are_integers = [wide, narrow].iter().all(|it| it.is_int() || it.is_uint());
    are_integers && (wide == narrow || is_wider && (wide.is_int() || narrow.is_uint()))
}
