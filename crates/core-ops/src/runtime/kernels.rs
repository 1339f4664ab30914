//! Loaded kernels by signature.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::compiler::Unit;
use crate::base::exit;
use crate::codegen::Source;
use crate::codegen::signature::Signature;
use crate::hal::{Kernel, Search};
use crate::{Context, Device, Result, Track};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The entry point and the translation unit of a kernel that a user wrote.
pub(crate) type Code = [String; 2];

pub(crate) struct KernelCache {
    loaded: LruCache<Signature, Arc<dyn Kernel>, foldhash::fast::RandomState>,
    foreign: LruCache<Arc<Code>, Arc<dyn Kernel>, foldhash::fast::RandomState>,
}

impl KernelCache {
    pub(crate) fn new() -> Self {
        Self { loaded: crate::lru(CAPACITY), foreign: crate::lru(CAPACITY) }
    }
}

impl Device {
    /// A thread that ends calls this, since the process may end with it while kernels are compiled.
    pub fn prepare_for_exit(&self) {
        if self.compiler().has_postponed() {
            exit::precede_destructors();
        }
    }
}

impl Context<'_> {
    pub(crate) fn kernel(
        &mut self,
        source: Source,
        signature: &Signature,
    ) -> Result<Arc<dyn Kernel>> {
        if let Some(loaded) = self.caches.kernels.loaded.get(signature) {
            return Ok(loaded.clone());
        }
        let compiler = self.device.compiler();
        let body = signature.render(source, self.device.properties().platform);
        let unit = compiler.generated(source.name, body);
        let kernel = match compiler.stored(&unit) {
            None if self.may_postpone_compiling() => {
                let (kernel, is_new) = compiler.postpone(unit);
                self.caches.stats.kernels_compiled += u64::from(is_new);
                kernel
            }
            stored => self.load(&unit, stored)?,
        };
        self.caches.kernels.loaded.put(signature.clone(), kernel.clone());
        Ok(kernel)
    }

    /// Also gives the cache's own copy of the code, for all who keep it to share.
    pub(crate) fn foreign_kernel(
        &mut self,
        code: Arc<Code>,
    ) -> Result<(Arc<Code>, Arc<dyn Kernel>)> {
        if let Some((known, loaded)) = self.caches.kernels.foreign.get_key_value(&code) {
            return Ok((known.clone(), loaded.clone()));
        }
        let compiler = self.device.compiler();
        let unit = compiler.foreign(&code[0], &code[1]);
        let kernel = self.load(&unit, compiler.stored(&unit))?;
        self.caches.kernels.foreign.put(code.clone(), kernel.clone());
        Ok((code, kernel))
    }

    /// Whether planning goes on while the launch thread compiles. A user's engine may do anything,
    /// and a search needs the pool's memory.
    pub(crate) fn overtakes_launches(&self) -> bool {
        self.device.compiler().has_postponed()
            && self.device.settings().engines.is_empty()
            && matches!(self.device.options.search, Search::Auto | Search::Immediate)
    }

    /// Other threads would have to wait behind a launch that compiles.
    fn may_postpone_compiling(&mut self) -> bool {
        if !self.defers_launches() || self.can_step_aside() {
            return false;
        }
        let has_failed = self.device.compiler().has_failed_together();
        if has_failed {
            let reason = "kernels are compiled one by one, since several in one program failed";
            self.count_fallback("compilation", reason);
        }
        !has_failed
    }

    fn load(&mut self, unit: &Unit, stored: Option<Vec<u8>>) -> Result<Arc<dyn Kernel>> {
        let (device, compiler) = (self.device, self.device.compiler());
        let image = match stored {
            Some(image) => image,
            None => {
                let compile = || {
                    let _span = device.span(Track::Compilations, || unit.entry.clone());
                    compiler.compile(unit)
                };
                let image = if self.can_step_aside() { self.aside(compile) } else { compile() }?;
                self.caches.stats.kernels_compiled += 1;
                image
            }
        };
        // SAFETY: the image is fresh from this compiler, or its checksum says that it once was.
        unsafe { device.runtime().load(&unit.entry, &image) }.map(Arc::from)
    }
}
