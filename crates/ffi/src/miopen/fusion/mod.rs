//! Fusion plans: several ops as one launch.
//!
//! A [`FusionBuilder`] lists ops in its type. Compiling it gives a [`FusionPlan`], which takes one
//! tuple of arguments, an item for each op. The plan keeps its handle, op handles and argument
//! list to itself, so none can outlive it or reach another plan.
//!
//! ```
//! use burn_miopen_ffi::miopen::{ActivationMode, Convolution, fusion::FusionBuilder};
//! use burn_miopen_ffi::{Support, Result, hip::Buffer};
//!
//! fn layer(conv: &Convolution, [x, w, b, y]: &mut [Buffer<f32>; 4]) -> Result<Support<()>> {
//!     let builder = FusionBuilder::convolution(conv)?.bias()?.activation(ActivationMode::Relu)?;
//!     match builder.compile()? {
//!         Support::Yes(mut plan) => {
//!             plan.run(x.span(), y.span_mut(), (w.span(), b.span(), ()), None)
//!         }
//!         Support::No(reason) => Ok(Support::No(reason)),
//!     }
//! }
//! ```
//!
//! # What cannot be written
//!
//! Running a plan that is not compiled:
//!
//! ```compile_fail,E0599
//! # use burn_miopen_ffi::{hip::*, miopen::fusion::*};
//! fn early(mut builder: FusionBuilder<(Activate,)>, x: Span, y: SpanMut) {
//!     builder.run(x, y, ((),), None);
//! }
//! ```
//!
//! Changing one that is, through the plan or through its builder:
//!
//! ```compile_fail,E0599
//! # use burn_miopen_ffi::miopen::fusion::*;
//! fn late(plan: FusionPlan<(Convolve,)>) {
//!     plan.bias();
//! }
//! ```
//!
//! ```compile_fail,E0382
//! # use burn_miopen_ffi::miopen::fusion::*;
//! fn late(builder: FusionBuilder<(Convolve,)>) {
//!     let plan = builder.compile();
//!     builder.bias();
//! }
//! ```
//!
//! Leaving out an op's arguments, or passing those of another op:
//!
//! ```compile_fail,E0308
//! # use burn_miopen_ffi::{hip::*, miopen::fusion::*};
//! fn no_bias(mut plan: FusionPlan<(Convolve, AddBias)>, x: Span, w: Span, y: SpanMut) {
//!     plan.run(x, y, (w,), None);
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use burn_miopen_ffi::{hip::*, miopen::{*, fusion::*}};
//! fn mixed(mut plan: FusionPlan<(InferNorm,)>, x: Span, y: SpanMut, training: NormTraining) {
//!     plan.run(x, y, (training,), None);
//! }
//! ```
//!
//! Taking an op out of its plan:
//!
//! ```compile_fail,E0616
//! # use burn_miopen_ffi::miopen::fusion::*;
//! fn escape(plan: FusionPlan<(Convolve,)>) -> Convolve {
//!     plan.ops.0
//! }
//! ```
//!
//! A mode as an integer, or an algorithm for a plan with no convolution:
//!
//! ```compile_fail,E0308
//! # use burn_miopen_ffi::miopen::fusion::*;
//! fn relu(builder: FusionBuilder<(Convolve,)>) {
//!     builder.activation(3);
//! }
//! ```
//!
//! ```compile_fail,E0599
//! # use burn_miopen_ffi::miopen::fusion::*;
//! fn list(builder: FusionBuilder<(InferNorm, Activate)>) {
//!     builder.algorithms();
//! }
//! ```
//!
//! A span of the wrong size, type, stream or device is an [`Error::Invalid`](crate::Error).
//!
//! MIOpen accepts some plans that it computes wrongly, such as a batch norm on anything but NCHW.
//! This crate passes them on. `burn-miopen-core` lists them in `hal/hip/workarounds.rs`.

mod builder;
mod list;
mod ops;
mod plan;

pub use builder::FusionBuilder;
pub use list::{Append, OpList, StartsWithConvolution};
pub use ops::{
    Activate, ActivateBackward, AddBias, BackwardNorm, Convolve, InferNorm, Op, RunningAverages,
    TrainNorm,
};
pub use plan::FusionPlan;
