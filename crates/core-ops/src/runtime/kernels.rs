//! Loaded kernels by signature, and compiled ones on disk.
//!
//! `FAMILY-HASH.bin` holds the code, and `FAMILY-HASH.hip` the source, for reading.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;

use crate::codegen::Source;
use crate::codegen::signature::Signature;
use crate::hal::{Kernel, Language};
use crate::store::Folder;
use crate::{Context, Result, Track};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// The entry point and the translation unit of a kernel that a user wrote.
pub(crate) type Code = [String; 2];

pub(crate) struct KernelCache {
    loaded: LruCache<Signature, Arc<dyn Kernel>, foldhash::fast::RandomState>,
    foreign: LruCache<Arc<Code>, Arc<dyn Kernel>, foldhash::fast::RandomState>,
    disk: Option<Folder>,
}

impl KernelCache {
    pub(crate) fn new(cache_dir: Option<&Path>) -> Self {
        Self {
            loaded: LruCache::with_hasher(CAPACITY, Default::default()),
            foreign: LruCache::with_hasher(CAPACITY, Default::default()),
            disk: cache_dir.map(Folder::kernels),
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
        let text = signature.render(source, self.device.properties().platform);
        let kernel = self.load([source.name; 2], &text, Language::Minimal)?;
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
        // A user's name stays out of the file's.
        let kernel = self.load(["user", &code[0]], &code[1], Language::Whole)?;
        self.caches.kernels.foreign.put(code.clone(), kernel.clone());
        Ok((code, kernel))
    }

    fn load(
        &mut self,
        [family, name]: [&str; 2],
        text: &str,
        language: Language,
    ) -> Result<Arc<dyn Kernel>> {
        let (device, runtime) = (self.device, self.device.runtime());
        let key = [&runtime.properties().compiler_identity, text];
        let file = |extension| Folder::name(family, &key, extension);
        let image = match self.caches.kernels.disk.as_ref().and_then(|disk| disk.read(&file("bin")))
        {
            Some(image) => image,
            None => {
                let compile = || {
                    log::debug!("compiling {name}");
                    let _span = device.span(Track::Compilations, || name.to_owned());
                    runtime.compile(name, text, language)
                };
                let image = if self.can_step_aside() { self.aside(compile) } else { compile() }?;
                self.caches.stats.kernels_compiled += 1;
                if let Some(disk) = &mut self.caches.kernels.disk {
                    let written = disk
                        .write(&file("bin"), &image)
                        .and_then(|()| disk.write_plain(&file("hip"), text.as_bytes()));
                    disk.tolerate(written);
                }
                image
            }
        };
        // SAFETY: the image is fresh from this compiler, or its checksum says that it once was.
        unsafe { runtime.load(name, &image) }.map(Arc::from)
    }
}
