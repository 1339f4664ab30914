//! Burn's modules with the same parameters on every device.

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::{DType, Gradients, Tensor, TensorData};

use super::Source;

impl ModuleMapper for Source {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let values = self.float(param.dims(), DType::F32) / 6.0;
        Param::from_tensor(if D == 1 { values + 0.5 } else { values }.detach())
    }
}

struct Reader<'a>(&'a Gradients, Vec<TensorData>);

impl ModuleVisitor for Reader<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let gradient = param.is_require_grad().then(|| param.grad(self.0)).flatten();
        self.1.extend(gradient.map(Tensor::into_data));
    }
}

/// Those of the parameters that have one.
pub fn gradients_of(model: &impl Module, gradients: &Gradients) -> Vec<TensorData> {
    let mut reader = Reader(gradients, Vec::new());
    model.visit(&mut reader);
    reader.1
}
