//! A kernel with its grid and arguments.

use std::sync::{Arc, LazyLock, Mutex};

use super::block::{Block, Scheduler};
use super::state::{self, ARGUMENT_BYTES, GROUP_ID};
use super::{Function, LARGEST_BLOCK, SHARED_BYTES};
use crate::config::Config;
use crate::error::{Error, Result};

/// Work-items find their state in globals, so one launch runs at a time.
static SCHEDULER: LazyLock<Mutex<Scheduler>> = LazyLock::new(Mutex::default);

pub struct Grid {
    /// Work-items per axis. The last block along an axis may be partial.
    pub items: [u32; 3],
    pub block: [u32; 3],
}

impl Grid {
    pub fn blocks(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.items[axis].div_ceil(self.block[axis]))
    }

    pub fn block_items(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }
}

pub struct Launch {
    pub function: Arc<Function>,
    grid: Grid,
    shared_bytes: usize,
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn new(
        function: Arc<Function>,
        grid: Grid,
        shared_bytes: usize,
        arguments: Vec<u8>,
    ) -> Result<Self> {
        if grid.items.contains(&0) || !(1..=LARGEST_BLOCK).contains(&grid.block_items()) {
            return Err(Error::InvalidConfiguration);
        }
        if shared_bytes > SHARED_BYTES || arguments.len() > ARGUMENT_BYTES {
            return Err(Error::InvalidValue);
        }
        Ok(Self { function, grid, shared_bytes, arguments })
    }

    pub fn run(&self) {
        let entry = self.function.entry.expect("stubs load only where nothing runs");
        let mut scheduler = SCHEDULER.lock().expect("a panic here aborts the process");
        state::begin_launch(&self.grid, &self.arguments);
        let Grid { items, block } = self.grid;
        let wave_width = Config::get().wave_width();
        let [columns, rows, layers] = self.grid.blocks();
        for z in 0..layers {
            for y in 0..rows {
                for x in 0..columns {
                    let id = [x, y, z];
                    let size = [0, 1, 2].map(|i| block[i].min(items[i] - id[i] * block[i]));
                    GROUP_ID.set(id);
                    self.function.module.poison_shared_memory(self.shared_bytes);
                    scheduler.run(Block { entry, size, wave_width });
                }
            }
        }
    }
}
