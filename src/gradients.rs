//! Walks over a module's gradients, whose ranks only the module knows.

use std::collections::HashSet;

use burn_core::module::{Module, ModuleVisitor, Param, ParamId};
use burn_optim::GradientsParams;
use burn_tensor::Tensor;

pub(crate) trait GradientMap {
    /// The new gradient of the trainable parameter with this place in the module.
    fn map<const D: usize>(
        &mut self,
        place: usize,
        parameter: &Param<Tensor<D>>,
        gradient: Option<Tensor<D>>,
    ) -> Option<Tensor<D>>;
}

/// Shows `map` each trainable parameter once, although a module may share one between its layers.
///
/// # Panics
/// If a gradient belongs to no parameter of the module, since it would stay as it was.
#[track_caller]
pub(crate) fn map_gradients(
    gradients: GradientsParams,
    module: &impl Module,
    map: &mut impl GradientMap,
) -> GradientsParams {
    let mut walk = Walk { old: gradients, new: GradientsParams::new(), seen: HashSet::new(), map };
    module.visit(&mut walk);
    let strays = walk.old.len();
    assert!(strays == 0, "{strays} gradients belong to no trainable parameter of this module");
    walk.new
}

struct Walk<'m, M> {
    old: GradientsParams,
    new: GradientsParams,
    seen: HashSet<ParamId>,
    map: &'m mut M,
}

impl<M: GradientMap> ModuleVisitor for Walk<'_, M> {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        let (id, place) = (parameter.id, self.seen.len());
        if parameter.is_require_grad()
            && self.seen.insert(id)
            && let Some(gradient) = self.map.map(place, parameter, self.old.remove(id))
        {
            self.new.register(id, gradient);
        }
    }
}
