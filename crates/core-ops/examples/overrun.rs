//! Writes one element past the end of a tensor, on purpose, to show that a memory checker is able
//! to see our kernels' mistakes. It is only with `BURN_MIOPEN_ALLOCATOR=exact`: otherwise the write
//! lands inside a cached segment.

use burn_miopen_core::hal::{Grid, Language, PlatformKind};
use burn_miopen_core::{DType, Device, Layout, Result, Settings};

const LEN: usize = 100;

fn main() -> Result<()> {
    let device = Device::open(0, Settings::from_env()?)?;
    let tensor = device.allocate(Layout::contiguous(&[LEN]), DType::F32)?;
    let on_host = device.properties().platform == PlatformKind::Host;
    let source = format!("#define ON_HOST {}\n{}", u8::from(on_host), include_str!("overrun.hip"));
    let image = device.runtime().compile("overrun", &source, Language::Whole)?;
    // SAFETY: the image and the arguments are right. The write is not, which is this program's point.
    unsafe {
        let kernel = device.runtime().load("overrun", &image)?;
        kernel.launch(Grid { blocks: 1, threads: 1 }, &[tensor.address(), LEN as u64])?;
    }
    device.synchronize()?;
    println!("wrote element {LEN} of a tensor of {LEN}");
    Ok(())
}
