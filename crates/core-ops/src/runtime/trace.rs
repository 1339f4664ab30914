//! Notes launches and refusals as they happen, so that an explanation cannot differ from the work.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::base::document::{Document, fitted_text};
use crate::explain::{Explanation, MOST_NODES, Node, Route, Stored, Value};
use crate::hal::Problem;
use crate::runtime::memory::Buffer;
use crate::store::{Record, Winner};
use crate::{Context, Device, Error, FaultLog, Result, Tensor};

/// The traces that are open on any device. It changes only under that device's context.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// The tensors of a launch, each with whether it is written. Empty while nothing is traced.
#[derive(Default)]
pub(crate) struct Operands(Vec<(Tensor, bool)>);

impl Operands {
    pub(crate) fn push(&mut self, tensor: &Tensor, written: bool) {
        if OPEN.load(Ordering::Relaxed) > 0 {
            self.0.push((tensor.clone(), written));
        }
    }
}

/// The work so far of the operations that report to one fault log.
#[derive(Default)]
pub(crate) struct Trace {
    token: Arc<()>,
    faults: Arc<FaultLog>,
    values: Vec<Value>,
    nodes: Vec<Node>,
    is_cut: bool,
    /// By the address of the buffer's `Arc`, which no other takes while the `Weak` is here.
    buffers: HashMap<usize, Contents>,
    group: Group,
    records: BTreeMap<String, Record>,
}

#[derive(Default)]
struct Contents {
    _buffer: Weak<Buffer>,
    value: Option<usize>,
}

/// The operations that are running, and what has been refused to them.
#[derive(Clone, Default)]
struct Group {
    operations: Vec<String>,
    reasons: Vec<String>,
    /// What the passes did, for its next launch.
    notes: Vec<String>,
}

/// An open trace. Dropping it, which takes the device's context, ends it.
pub struct Tracing<'a> {
    device: &'a Device,
    token: Arc<()>,
}

impl Device {
    /// From now on, traces the operations that report to `faults`.
    pub fn trace(&self, faults: &Arc<FaultLog>) -> Tracing<'_> {
        let trace = Trace { faults: faults.clone(), ..Trace::default() };
        let (token, mut cx) = (trace.token.clone(), self.context(Arc::default()));
        cx.caches.traces.push(trace);
        OPEN.fetch_add(1, Ordering::Relaxed);
        Tracing { device: self, token }
    }
}

impl Tracing<'_> {
    /// What was launched.
    pub fn finish(self) -> Result<Explanation> {
        let mut cx = self.device.context(Arc::default());
        let Trace { values, nodes, is_cut, records, .. } = self.close(&mut cx).expect("it is open");
        if is_cut {
            return Err(Error::Invalid(format!("explain holds at most {MOST_NODES} launches")));
        }
        let records = records.into_values().filter(|record| !record.is_empty());
        let plans =
            records.map(|record| (self.device.store.lock().target().clone(), record)).collect();
        let (format, version) = (Stored::FORMAT.to_owned(), Stored::VERSION);
        Ok(Explanation(Stored { format, version, values, nodes, plans }))
    }

    fn close(&self, cx: &mut Context) -> Option<Trace> {
        let traces = &mut cx.caches.traces;
        let trace = traces.extract_if(.., |it| Arc::ptr_eq(&it.token, &self.token)).next()?;
        OPEN.fetch_sub(1, Ordering::Relaxed);
        Some(trace)
    }
}

impl Drop for Tracing<'_> {
    fn drop(&mut self) {
        self.close(&mut self.device.context(Arc::default()));
    }
}

impl Context<'_> {
    /// Names the operations that the next launches compute together.
    pub fn trace_group(&mut self, operations: impl Fn() -> Vec<&'static str>) {
        self.in_traces(|trace| {
            let operations = operations().into_iter().map(fitted_text).collect();
            trace.group = Group { operations, ..Group::default() };
        });
    }

    /// Adds a line to the reasons of the next launch.
    pub fn trace_note(&mut self, note: impl Fn() -> String) {
        self.in_traces(|trace| push_new(&mut trace.group.notes, fitted_text(&note())));
    }

    /// Notes why the current group's next launches are not on another route.
    pub(crate) fn trace_reason(&mut self, reason: impl Fn() -> String) {
        self.in_traces(|trace| push_new(&mut trace.group.reasons, fitted_text(&reason())));
    }

    pub(crate) fn trace_record(&mut self, record: &Record) {
        self.in_traces(|trace| {
            let noted = trace.records.entry(record.problem.clone()).or_default();
            *noted = Record { winner: noted.winner.or(record.winner), ..record.clone() };
        });
    }

    pub(crate) fn trace_winner(&mut self, problem: &Problem, winner: Winner) {
        self.trace_reason(|| format!("timed on this GPU: {winner} for {problem}"));
        self.in_traces(|trace| {
            let problem = problem.to_string();
            let blank = Record { problem: problem.clone(), ..Record::default() };
            trace.records.entry(problem).or_insert(blank).winner = Some(winner);
        });
    }

    /// Notes a launch. `reason` is why it took its route; without one, those of its group say so.
    pub(crate) fn trace_launch(
        &mut self,
        route: Route,
        name: impl std::fmt::Display,
        reason: Option<&str>,
        operands: &Operands,
    ) {
        self.in_traces(|trace| trace.launch(route, &name.to_string(), reason, &operands.0));
    }

    pub(crate) fn trace_replay(&mut self, launches: usize) {
        self.trace_group(|| vec!["replay"]);
        let reason = "its routes were chosen when it was captured";
        let name = format_args!("a graph of {launches} launches");
        self.trace_launch(Route::Replay, name, Some(reason), &Operands::default());
    }

    fn in_traces(&mut self, mut note: impl FnMut(&mut Trace)) {
        // Planning, timing and checking are no part of the graph.
        if !self.caches.traces.is_empty() && !self.is_paused() {
            let traces = self.caches.traces.iter_mut();
            traces
                .filter(|it| Arc::ptr_eq(&it.faults, &self.faults) && !it.is_cut)
                .for_each(&mut note);
        }
    }
}

impl Trace {
    fn launch(
        &mut self,
        route: Route,
        name: &str,
        reason: Option<&str>,
        operands: &[(Tensor, bool)],
    ) {
        if self.nodes.len() == MOST_NODES {
            self.is_cut = true;
            return;
        }
        let mut inputs = Vec::new();
        for (tensor, written) in operands {
            // A kernel may write only a part, so what was there before counts as read.
            let known = self.contents(tensor).value;
            if let Some(value) = known.or_else(|| (!written).then(|| self.new_value(tensor))) {
                push_new(&mut inputs, value);
            }
        }
        let mut outputs = Vec::new();
        for (tensor, _) in operands.iter().filter(|(_, written)| *written) {
            if !self.contents(tensor).value.is_some_and(|value| outputs.contains(&value)) {
                outputs.push(self.new_value(tensor));
            }
        }

        let Group { operations, mut reasons, .. } = self.group.clone();
        let usual = reasons.is_empty().then_some("no call of the vendor's is tried for this step");
        reasons.extend(reason.or(usual).map(fitted_text));
        reasons.append(&mut self.group.notes);
        self.nodes.push(Node {
            operations,
            route,
            name: fitted_text(name),
            reasons,
            inputs,
            outputs,
        });
    }

    fn contents(&mut self, tensor: &Tensor) -> &mut Contents {
        let fresh = || Contents { _buffer: Arc::downgrade(tensor.buffer()), ..Contents::default() };
        self.buffers.entry(Arc::as_ptr(tensor.buffer()).addr()).or_insert_with(fresh)
    }

    fn new_value(&mut self, tensor: &Tensor) -> usize {
        let value = self.values.len();
        self.values
            .push(Value { dtype: tensor.meaning().to_string(), shape: tensor.shape().into() });
        self.contents(tensor).value = Some(value);
        value
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
