//! Collectives on a whole module, and on its gradients.

use std::collections::HashMap;

use burn_core::module::{Module, ModuleMapper, Param, ParamId};
use burn_miopen_backend::core::ops::collective::{Collective, Reduction};
use burn_miopen_backend::{Buckets, MiopenTensor};
use burn_optim::GradientsParams;
use burn_tensor::kind::Basic;
use burn_tensor::{Bool, DType, Int, Tensor, TensorData};

use super::{World, operand};
use crate::gradients::{GradientMap, map_gradients};
use crate::{Error, seat};

impl World {
    /// The module with the parameters and running statistics of rank 0. Quantized parameters stay as
    /// they are.
    pub fn broadcast_module<M: Module>(&self, module: M) -> Result<M, Error> {
        if self.size() == 1 {
            return Ok(module);
        }
        let mut mapper = Broadcast { world: self, done: HashMap::new(), failure: None };
        let module = module.map(&mut mapper);
        mapper.failure.map_or(Ok(()), Err)?;
        // Or a rank whose module has more parameters would wait here alone.
        self.meet(" for the end of a module").map(|()| module)
    }

    /// The gradients of the loss that `forward` computes, averaged over the ranks. They are sent while
    /// the backward pass goes on. `forward` has to use the model that it is given.
    pub fn backward<M: Module, const D: usize>(
        &'static self,
        model: &M,
        forward: impl FnOnce(&M) -> Tensor<D>,
    ) -> Result<GradientsParams, Error> {
        if self.size() == 1 {
            return Ok(GradientsParams::from_grads(forward(model).backward(), model));
        }
        let mut marker = Marker(HashMap::new());
        map_gradients(GradientsParams::new(), model, &mut marker);
        let marked = model.clone().map(&mut marker);
        let (loss, buckets) = (forward(&marked), Buckets::new(&self.0, marker.0.len()));
        let (buckets, gradients) = buckets.fill_during(|| loss.backward());
        let gradients = GradientsParams::from_grads(gradients, &marked);
        let mut filler = Filler { buckets, wanted: &[], failure: None };
        let gradients = map_gradients(gradients, model, &mut filler);
        filler.finish(model).or_else(|_| {
            // Every rank has met the same error. If it was only their order, this does not.
            self.average_gradients(gradients, model).inspect(|_| self.0.count_resending())
        })
    }

    /// The mean of the ranks' gradients, as after accumulating them over several batches. A gradient
    /// that only some ranks have counts as zero on the others.
    ///
    /// # Panics
    /// If the gradients are not the model's.
    pub fn average_gradients(
        &'static self,
        gradients: GradientsParams,
        model: &impl Module,
    ) -> Result<GradientsParams, Error> {
        if self.size() == 1 {
            return Ok(gradients);
        }
        let mut census = Census(Vec::new());
        let gradients = map_gradients(gradients, model, &mut census);
        let count = census.0.len();
        let present = Tensor::<1, Int>::from_data(
            TensorData::new(census.0, [count]),
            (&self.device(), DType::I32),
        );
        let any = Collective::AllReduce(Reduction::Max);
        let anywhere = self.run(" for a model with that many parameters", any, present)?;
        let anywhere = anywhere.try_into_data().map_err(|error| Error::Call(error.to_string()))?;
        let wanted: Vec<_> = anywhere.iter::<i32>().map(|it| it != 0).collect();
        let mut filler =
            Filler { buckets: Buckets::new(&self.0, count), wanted: &wanted, failure: None };
        map_gradients(gradients, model, &mut filler);
        filler.finish(model)
    }
}

struct Broadcast<'w> {
    world: &'w World,
    /// A parameter that two layers share has to stay one tensor.
    done: HashMap<ParamId, Box<dyn std::any::Any>>,
    failure: Option<Error>,
}

impl Broadcast<'_> {
    fn replace<const D: usize, K: Basic + 'static>(
        &mut self,
        id: ParamId,
        own: Tensor<D, K>,
        adopt: impl FnOnce(Tensor<D, K>, &Tensor<D, K>) -> Tensor<D, K>,
    ) -> Tensor<D, K> {
        if let Some(done) = self.done.get(&id).and_then(|it| it.downcast_ref::<Tensor<D, K>>()) {
            return done.clone();
        }
        if self.failure.is_some() || matches!(own.dtype(), DType::QFloat(_)) {
            return own;
        }
        let purpose = format!(" for parameter {} of a module", self.done.len());
        let sent = self.world.run(&purpose, Collective::Broadcast(0), own.clone());
        let new = sent.map_err(|error| self.failure = Some(error)).map(|it| adopt(it, &own));
        let new = new.unwrap_or(own);
        self.done.insert(id, Box::new(new.clone()));
        new
    }
}

impl ModuleMapper for Broadcast<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let id = param.id;
        param.map(|own| {
            self.replace(id, own, |new, own| match own.gradient_checkpointing_strategy() {
                Some(strategy) => Tensor::from_inner(new)
                    .with_gradient_checkpointing_strategy(strategy)
                    .set_require_grad(own.is_require_grad()),
                None => new,
            })
        })
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        let id = param.id;
        param.map(|own| self.replace(id, own, |new, _| new))
    }

    fn map_bool<const D: usize>(
        &mut self,
        param: Param<Tensor<D, Bool>>,
    ) -> Param<Tensor<D, Bool>> {
        let id = param.id;
        param.map(|own| self.replace(id, own, |new, _| new))
    }
}

/// Learns the place of each trainable parameter, and then has autodiff report its gradient by that.
struct Marker(HashMap<ParamId, usize>);

impl GradientMap for Marker {
    fn map<const D: usize>(
        &mut self,
        place: usize,
        parameter: &Param<Tensor<D>>,
        _: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        self.0.insert(parameter.id, place);
        None
    }
}

impl ModuleMapper for Marker {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        match self.0.get(&param.id) {
            Some(&place) => param.map(|it| seat::report_gradient(it, place)),
            None => param,
        }
    }
}

/// Which parameters have a gradient.
struct Census(Vec<i32>);

impl GradientMap for Census {
    fn map<const D: usize>(
        &mut self,
        _: usize,
        _: &Param<Tensor<D>>,
        gradient: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        self.0.push(gradient.is_some().into());
        gradient
    }
}

struct Filler<'a> {
    buckets: Buckets,
    /// By place, whether zeros stand in for a missing gradient.
    wanted: &'a [bool],
    failure: Option<Error>,
}

impl GradientMap for Filler<'_> {
    fn map<const D: usize>(
        &mut self,
        place: usize,
        parameter: &Param<Tensor<D>>,
        gradient: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        let zeros = || {
            (self.wanted.get(place) == Some(&true)).then(|| parameter.val().inner().zeros_like())
        };
        match operand(gradient.clone().or_else(zeros)?) {
            Ok(operand) => self.buckets.add(place, operand),
            Err(error) => self.failure = Some(error),
        }
        gradient
    }
}

impl Filler<'_> {
    fn finish(self, model: &impl Module) -> Result<GradientsParams, Error> {
        let means = self.buckets.finish();
        let means = self.failure.map_or(means, Err)?;
        Ok(map_gradients(GradientsParams::new(), model, &mut Means(means)))
    }
}

struct Means(Vec<Option<MiopenTensor>>);

impl GradientMap for Means {
    fn map<const D: usize>(
        &mut self,
        place: usize,
        _: &Param<Tensor<D>>,
        _: Option<Tensor<D>>,
    ) -> Option<Tensor<D>> {
        self.0[place].take().map(seat::wrap_tensor)
    }
}
