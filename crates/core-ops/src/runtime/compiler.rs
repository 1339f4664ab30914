//! Compiles kernels, several in one program where their launches can wait, and keeps the code on disk.
//!
//! Two fifths of a compilation is a fixed cost, and hiprtc compiles one program at a time in a process.
//! `FAMILY-HASH.bin` holds a kernel's code, and `FAMILY-HASH.hip` its source, for reading.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::Result;
use crate::codegen::amalgamate;
use crate::hal::{Grid, Kernel, Language, Runtime};
use crate::store::Folder;

/// Each kernel of a program stores and loads the code of them all.
const MOST_IN_A_PROGRAM: usize = 12;

/// One kernel's translation unit.
pub(super) struct Unit {
    pub(super) entry: String,
    text: String,
    language: Language,
    /// The name of its files, without an extension.
    stem: String,
}

pub(super) struct Compiler {
    /// Not behind the gate, which would wait for the launch that is compiling.
    runtime: Arc<dyn Runtime>,
    disk: Option<Mutex<Folder>>,
    /// In the order of their first launches.
    postponed: Mutex<VecDeque<Arc<Mutex<Postponed>>>>,
    has_failed_together: AtomicBool,
}

struct Postponed {
    unit: Unit,
    image: Option<Arc<[u8]>>,
}

/// A kernel that is compiled at its first launch, with the others that have been asked for by then.
struct LazyKernel {
    compiler: Arc<Compiler>,
    /// Until it is loaded.
    source: Mutex<Option<Arc<Mutex<Postponed>>>>,
    loaded: OnceLock<Box<dyn Kernel>>,
}

impl Compiler {
    pub(super) fn new(runtime: Arc<dyn Runtime>, cache_dir: Option<&Path>) -> Arc<Self> {
        let disk = cache_dir.map(|it| Folder::kernels(it).into());
        let (postponed, has_failed_together) = Default::default();
        Arc::new(Self { runtime, disk, postponed, has_failed_together })
    }

    /// Its entry point has the name of its files, which no other kernel of a program can have.
    pub(super) fn generated(&self, family: &str, body: String) -> Unit {
        let stem = self.stem(family, &body);
        let entry = stem.replace('-', "_");
        Unit { text: format!("{body}ENTRY({entry})\n"), entry, language: Language::Minimal, stem }
    }

    /// A user's name stays out of the files'.
    pub(super) fn foreign(&self, entry: &str, text: &str) -> Unit {
        let stem = self.stem("user", text);
        Unit { entry: entry.into(), text: text.into(), language: Language::Whole, stem }
    }

    fn stem(&self, family: &str, text: &str) -> String {
        Folder::stem(family, &[&self.runtime.properties().compiler_identity, text])
    }

    pub(super) fn stored(&self, unit: &Unit) -> Option<Vec<u8>> {
        self.disk.as_ref()?.lock().read(&format!("{}.bin", unit.stem))
    }

    pub(super) fn compile(&self, unit: &Unit) -> Result<Vec<u8>> {
        log::debug!("compiling {}", unit.entry);
        let image = self.runtime.compile(&unit.entry, &unit.text, unit.language)?;
        self.keep(unit, &image);
        Ok(image)
    }

    pub(super) fn postpone(self: &Arc<Self>, unit: Unit) -> Arc<dyn Kernel> {
        let source = Arc::new(Mutex::new(Postponed { unit, image: None }));
        self.postponed.lock().push_back(source.clone());
        let (compiler, source) = (self.clone(), Some(source).into());
        Arc::new(LazyKernel { compiler, source, loaded: OnceLock::new() })
    }

    pub(super) fn has_postponed(&self) -> bool {
        !self.postponed.lock().is_empty()
    }

    pub(super) fn has_failed_together(&self) -> bool {
        self.has_failed_together.load(Relaxed)
    }

    /// Compiles the earliest postponed kernels as one program, if there are several.
    fn compile_postponed(&self) {
        let mut postponed = self.postponed.lock();
        let count = postponed.len().min(MOST_IN_A_PROGRAM);
        let taken: Vec<_> = postponed.drain(..count).collect();
        drop(postponed);
        if count < 2 {
            return;
        }
        let mut parts: Vec<_> = taken.iter().map(|it| it.lock()).collect();
        let text = amalgamate(parts.iter().map(|it| it.unit.text.as_str()));
        log::debug!("compiling {count} kernels in one program");
        match self.runtime.compile("program", &text, Language::Minimal).map(Arc::<[u8]>::from) {
            Ok(image) => {
                self.write(|disk| {
                    let name = format!("{}.hip", self.stem("program", &text));
                    disk.write_plain(&name, text.as_bytes())
                });
                for part in &mut parts {
                    self.keep(&part.unit, &image);
                    part.image = Some(image.clone());
                }
            }
            // Each launch then compiles its own, and gets its own error.
            Err(error) => {
                log::debug!("kernels did not compile as one program: {error}");
                self.has_failed_together.store(true, Relaxed);
            }
        }
    }

    fn keep(&self, Unit { stem, text, .. }: &Unit, image: &[u8]) {
        self.write(|disk| {
            disk.write(&format!("{stem}.bin"), image)?;
            disk.write_plain(&format!("{stem}.hip"), text.as_bytes())
        });
    }

    fn write(&self, write: impl FnOnce(&mut Folder) -> std::io::Result<()>) {
        if let Some(mut disk) = self.disk.as_ref().map(Mutex::lock) {
            let written = write(&mut disk);
            disk.tolerate(written);
        }
    }
}

impl LazyKernel {
    /// After a failure, the next launch tries again.
    #[cold]
    fn load(&self) -> Result<&dyn Kernel> {
        let (compiler, mut source) = (&self.compiler, self.source.lock());
        if let Some(own) = &*source {
            let is_waiting = || compiler.postponed.lock().iter().any(|it| Arc::ptr_eq(it, own));
            while is_waiting() {
                compiler.compile_postponed();
            }
            let Postponed { unit, image } = &*own.lock();
            let image = image.clone().map_or_else(|| compiler.compile(unit).map(Arc::from), Ok)?;
            // SAFETY: the image is fresh from this compiler.
            let kernel = unsafe { compiler.runtime.load(&unit.entry, &image) }?;
            self.loaded.get_or_init(|| kernel);
        }
        *source = None;
        Ok(&**self.loaded.get().expect("its source stays until it is loaded"))
    }
}

impl Kernel for LazyKernel {
    unsafe fn launch(&self, grid: Grid, arguments: &[u64]) -> Result<()> {
        let kernel = self.loaded.get().map_or_else(|| self.load(), |it| Ok(&**it))?;
        // SAFETY: the caller's contract is the same.
        unsafe { kernel.launch(grid, arguments) }
    }
}
