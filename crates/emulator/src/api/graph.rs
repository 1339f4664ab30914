//! Stream capture, and graphs.

use std::ffi::c_uint;
use std::sync::Arc;

use super::{Out, Status, call, produce};
use crate::device::{self, Graph, Handle, Mode, Work};
use crate::error::Error;
use crate::sabotage::Sabotage;

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, mode: c_uint) -> Status {
    call(|| {
        let mode = [Mode::Global, Mode::ThreadLocal, Mode::Relaxed].get(mode as usize);
        device::current().streams.begin_capture(stream, *mode.ok_or(Error::InvalidValue)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    // The capture ends even if the call then fails on request.
    let work = device::current().streams.captures.end(stream);
    produce(graph, || {
        let device = &mut *device::current();
        let captured = Graph::new(device.streams.owner(stream)?, work?, &device.memory);
        Ok(device.graphs.insert(Arc::new(captured)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphInstantiate(
    executable: Out<Handle>,
    graph: Handle,
    _error_node: usize,
    _log: usize,
    _log_bytes: usize,
) -> Status {
    produce(executable, || {
        let device = &mut *device::current();
        Ok(device.executables.insert(device.graphs.get(graph)?.clone()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Handle, stream: Handle) -> Status {
    call(|| {
        let device = &mut *device::current();
        let graph = device.executables.get(executable)?.clone();
        graph.owner.require(device.streams.owner(stream)?, "a graph", Error::InvalidDevice)?;
        graph.check(&device.memory, &device.functions)?;
        if let Err(why) = Sabotage::get().replay.check() {
            eprintln!("emulator: {why}: it runs nothing, and reports success");
            return Ok(());
        }
        device.streams.submit(stream, Work::Graph(graph))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphDestroy(graph: Handle) -> Status {
    call(|| device::current().graphs.remove(graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Handle) -> Status {
    call(|| device::current().executables.remove(executable).map(drop))
}
