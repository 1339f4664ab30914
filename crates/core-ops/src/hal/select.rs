//! Which platform a process runs on.

use std::env;
use std::path::Path;
use std::sync::OnceLock;

use burn_miopen_ffi::rccl;

use super::{Platform, PlatformKind, Presence, RawStream, host};
use crate::{Error, Result};

/// A platform that has devices.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    /// The platform.
    pub kind: PlatformKind,
    /// How many devices it has.
    pub devices: usize,
}

/// The wanted platform or an error; with none wanted, the first that has a device.
pub fn select(wanted: Option<PlatformKind>) -> Result<Selection> {
    static FIRST: OnceLock<Result<Selection>> = OnceLock::new();
    let Some(kind) = wanted else {
        return FIRST.get_or_init(first_with_a_device).clone();
    };
    match probe(kind)? {
        Presence::Devices(devices) => Ok(Selection { kind, devices }),
        Presence::Absent(reason) => Err(Error::NoDevice(format!(
            "the {kind} platform was asked for, but has no device: {reason}"
        ))),
    }
}

/// Opens a device of a platform, on the given stream or one of its own.
pub fn open(kind: PlatformKind, index: usize, stream: Option<RawStream>) -> Result<Platform> {
    let devices = select(Some(kind))?.devices;
    if index >= devices {
        return Err(Error::NoDevice(format!(
            "there is no device {index}: the {kind} platform has {devices}, counted from 0"
        )));
    }
    if stream.is_some() && kind == PlatformKind::Host {
        return Err(Error::Invalid("the host platform takes no stream".into()));
    }
    if stream.is_some_and(RawStream::is_per_thread) {
        let reason = "the per-thread stream cannot serve: all threads must share a device's stream";
        return Err(Error::Invalid(reason.into()));
    }
    match kind {
        PlatformKind::Hip => super::hip::open(index, stream),
        #[cfg(feature = "cuda")]
        PlatformKind::Cuda => super::cuda::open(index, stream),
        _ => host::open(),
    }
}

/// A platform's library for collectives between processes.
pub fn collectives(kind: PlatformKind) -> Result<rccl::Library> {
    match kind {
        PlatformKind::Hip => super::hip::load_rccl(),
        #[cfg(feature = "cuda")]
        PlatformKind::Cuda => super::cuda::load_nccl(),
        _ => Err(Error::NoDevice(format!("the {kind} platform has no collectives"))),
    }
}

fn probe(kind: PlatformKind) -> Result<Presence> {
    match kind {
        PlatformKind::Hip => super::hip::probe(),
        #[cfg(feature = "cuda")]
        PlatformKind::Cuda => super::cuda::probe(),
        #[cfg(not(feature = "cuda"))]
        PlatformKind::Cuda => Ok(Presence::Absent("built without the `cuda` feature".to_owned())),
        PlatformKind::Host => Ok(Presence::Devices(1)),
    }
}

fn first_with_a_device() -> Result<Selection> {
    let mut reasons = Vec::new();
    for kind in [PlatformKind::Hip, PlatformKind::Cuda] {
        match probe(kind)? {
            Presence::Devices(devices) => return Ok(Selection { kind, devices }),
            Presence::Absent(reason) => reasons.push(format!("{kind}: {reason}")),
        }
    }
    let gpus = [
        (PlatformKind::Hip, super::hip::has_gpu(), &super::hip::VISIBILITY[..]),
        (PlatformKind::Cuda, Path::new("/dev/nvidiactl").exists(), &["CUDA_VISIBLE_DEVICES"]),
    ];
    for (kind, _, variables) in gpus.into_iter().filter(|it| it.1) {
        check_visibility(kind, variables, |name| env::var(name).ok())?;
    }
    // Not a log line: with no logger installed, a CPU run must still not pass for a GPU run.
    eprintln!("burn-miopen: no GPU found, running on the CPU ({})", reasons.join("; "));
    Ok(Selection { kind: PlatformKind::Host, devices: 1 })
}

/// For a machine that has a GPU of which the runtime shows none. Only an empty list or -1 asks for that.
fn check_visibility(
    kind: PlatformKind,
    variables: &[&str],
    read: impl Fn(&str) -> Option<String>,
) -> Result<()> {
    let set: Vec<_> = variables.iter().filter_map(|name| Some((name, read(name)?))).collect();
    let is_meant = set.iter().any(|(_, value)| matches!(value.trim(), "" | "-1"));
    match set.first() {
        Some((name, value)) if !is_meant => Err(Error::NoDevice(format!(
            "this machine has a GPU for {kind}, but {name}={value:?} selects none. To run on the \
             CPU, set BURN_MIOPEN_PLATFORM=host"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiding_every_gpu_is_an_error_unless_it_is_plainly_meant() {
        let check = |values: [Option<&str>; 2]| {
            let read = |name: &str| values[usize::from(name == "SECOND")].map(String::from);
            check_visibility(PlatformKind::Hip, &["FIRST", "SECOND"], read)
        };
        let error = check([None, Some("7")]).unwrap_err().to_string();
        assert!(error.contains("SECOND=\"7\" selects none"), "{error}");
        for meant in [[None, None], [Some(""), None], [Some("0"), Some("-1")]] {
            check(meant).unwrap();
        }
    }
}
