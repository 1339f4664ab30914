//! Compiles kernels, and keeps their code on disk.
//!
//! Two fifths of a compilation is a fixed cost, and hiprtc compiles one program at a time in a process.
//! So the kernel of a deferred launch is *postponed*, and the launch thread compiles those together.
//!
//! `FAMILY-HASH.bin` holds a kernel's code, and `FAMILY-HASH.hip` its source, for reading.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::Result;
use crate::base::exit::Compilation;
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

pub(crate) struct Compiler {
    /// Not behind the gate, which would wait for the launches that wait for this.
    runtime: Arc<dyn Runtime>,
    disk: Option<Mutex<Folder>>,
    /// In the order of their first launches, each until it has had its turn.
    postponed: Mutex<Vec<Arc<Postponed>>>,
    /// Held by whoever compiles those.
    turn: Mutex<()>,
    has_failed_together: AtomicBool,
}

struct Postponed {
    unit: Unit,
    image: OnceLock<Arc<[u8]>>,
}

/// A postponed kernel, which is loaded at its first launch.
struct LazyKernel {
    compiler: Arc<Compiler>,
    /// Until it is loaded.
    source: Mutex<Option<Arc<Postponed>>>,
    loaded: OnceLock<Box<dyn Kernel>>,
}

impl Compiler {
    pub(super) fn new(runtime: Arc<dyn Runtime>, cache_dir: Option<&Path>) -> Arc<Self> {
        let disk = cache_dir.map(|it| Folder::kernels(it).into());
        let (postponed, turn, has_failed_together) = Default::default();
        Arc::new(Self { runtime, disk, postponed, turn, has_failed_together })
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

    /// Also says whether it is new. Two signatures may have one text, which a program can have only once.
    pub(super) fn postpone(self: &Arc<Self>, unit: Unit) -> (Arc<dyn Kernel>, bool) {
        let postponed = &mut *self.postponed.lock();
        let known = postponed.iter().position(|it| it.unit.stem == unit.stem);
        let source = match known {
            Some(at) => &postponed[at],
            None => postponed.push_mut(Arc::new(Postponed { unit, image: OnceLock::new() })),
        };
        let (compiler, source) = (self.clone(), Some(source.clone()).into());
        (Arc::new(LazyKernel { compiler, source, loaded: OnceLock::new() }), known.is_none())
    }

    pub(crate) fn has_postponed(&self) -> bool {
        !self.postponed.lock().is_empty()
    }

    pub(super) fn has_failed_together(&self) -> bool {
        self.has_failed_together.load(Relaxed)
    }

    /// Returns once no kernel is postponed. One that fails here is compiled again by its launch,
    /// which then gets an error of its own.
    pub(super) fn catch_up(&self) {
        if !self.has_postponed() {
            return;
        }
        let (_visit, _turn) = (Compilation::begin(), self.turn.lock());
        loop {
            let parts =
                Vec::from_iter(self.postponed.lock().iter().take(MOST_IN_A_PROGRAM).cloned());
            let compiled = match &parts[..] {
                [] => return,
                [alone] => self.compile(&alone.unit),
                _ => self.compile_together(&parts),
            };
            match compiled.map(Arc::<[u8]>::from) {
                Ok(image) => parts.iter().for_each(|it| _ = it.image.set(image.clone())),
                Err(error) => log::warn!("a compilation is tried again, since {error}"),
            }
            self.postponed.lock().drain(..parts.len());
        }
    }

    fn compile_together(&self, parts: &[Arc<Postponed>]) -> Result<Vec<u8>> {
        log::debug!("compiling one program of {} kernels", parts.len());
        let text = amalgamate(parts.iter().map(|it| it.unit.text.as_str()));
        let compiled = self.runtime.compile("program", &text, Language::Minimal);
        let image = compiled.inspect_err(|_| self.has_failed_together.store(true, Relaxed))?;
        let name = format!("{}.hip", self.stem("program", &text));
        self.write(|disk| disk.write_plain(&name, text.as_bytes()));
        parts.iter().for_each(|it| self.keep(&it.unit, &image));
        Ok(image)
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
        if let Some(Postponed { unit, image }) = source.as_deref() {
            compiler.catch_up();
            let alone = || compiler.compile(unit).map(Arc::from);
            let image = image.get().cloned().map_or_else(alone, Ok)?;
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
