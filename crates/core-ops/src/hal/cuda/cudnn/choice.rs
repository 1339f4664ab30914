//! An engine configuration as numbers, and back.

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;

use super::Graph;
use super::descriptor::{Descriptor, Knob};
use crate::hal::Choice;
use crate::hal::cuda::status::{Attempt, Failure};

/// More than cuDNN has kinds of knob.
const KNOB_SLOTS: usize = 64;

pub(super) fn engine_of(configuration: &Descriptor) -> Attempt<Descriptor> {
    configuration
        .read_one(CUDNN_ATTR_ENGINECFG_ENGINE, Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?)
}

pub(super) fn engine_id(configuration: &Descriptor) -> Attempt<i64> {
    engine_of(configuration)?.read_one(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 0i64)
}

pub(super) fn describe(configuration: &Descriptor) -> Attempt<Choice> {
    let id = engine_id(configuration)?;
    let slots = (0..KNOB_SLOTS).map(|_| Descriptor::new(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR));
    let slots = slots.collect::<Attempt<_>>()?;
    let mut knobs = Vec::new();
    for knob in configuration.read(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, slots)? {
        let Knob(kind) = knob.read_one(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, Knob(0))?;
        knobs.push((kind, knob.read_one(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, 0i64)?));
    }
    knobs.sort_unstable();
    Ok(Choice { id: id as u32, knobs, ..Choice::default() })
}

/// The configuration, and the descriptors that it was made from. cuDNN checks that the engine fits
/// the graph, and the knobs the engine.
pub(super) fn configure(graph: &Graph, choice: &Choice) -> Attempt<(Descriptor, Vec<Descriptor>)> {
    let engines = graph.descriptor.read_one(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, 0i64)?;
    let id = i64::from(choice.id);
    if id >= engines || choice.knobs.iter().any(|&(kind, _)| kind as usize >= KNOB_SLOTS) {
        return Err(Failure::Refused("cuDNN has no such engine or knob".to_owned()));
    }
    let engine = Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, &graph.descriptor)?
        .with(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &id)?
        .finalize()?;
    let knob = |(kind, value): &(u32, i64)| {
        Descriptor::new(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)?
            .with(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, &Knob(*kind))?
            .with(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)?
            .finalize()
    };
    let mut parts = choice.knobs.iter().map(knob).collect::<Attempt<Vec<_>>>()?;
    let mut configuration = Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)?
        .with(CUDNN_ATTR_ENGINECFG_ENGINE, &engine)?;
    if !parts.is_empty() {
        configuration = configuration.with_all(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, &parts)?;
    }
    parts.push(engine);
    Ok((configuration.finalize()?, parts))
}
