//! Runs one block on fibers.
//!
//! A fiber runs work-items one after another until one of them has to wait, so a kernel without
//! barriers or cross-lane operations costs one switch per wave. Each wave runs as far as it can
//! before the next starts, which makes a missing barrier show.

use std::mem;
use std::ptr;

use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, Yielder};

use super::matrix::{Instruction, Lane};
use super::state::{LANE, LOCAL_ID, Register};

const STACK_BYTES: usize = 512 << 10;

/// Runs one work-item.
pub type Entry = unsafe extern "C" fn();

#[derive(Clone, Copy)]
pub struct Block {
    pub entry: Entry,
    pub size: [u32; 3],
    pub wave_width: u32,
}

/// Why a fiber gave way.
#[derive(Clone, Copy)]
enum Stop {
    Idle,
    Barrier,
    Shuffle { value: u64, from_lane: u32 },
    Ballot(bool),
    Matrix(*mut Lane, Instruction),
}

static BLOCK: Register<Option<Block>> = Register::new(None);
/// The range of work-items in the current wave that no fiber has taken yet.
static UNSTARTED: Register<(u32, u32)> = Register::new((0, 0));
static RUNNING: Register<*const Yielder<u64, Stop>> = Register::new(ptr::null());

#[derive(Clone, Copy)]
struct Waiter {
    fiber: usize,
    wave: u32,
    lane: u32,
    stop: Stop,
}

#[derive(Default)]
pub struct Scheduler {
    fibers: Vec<Coroutine<u64, Stop, (), StaggeredStack>>,
    idle: Vec<usize>,
    at_barrier: Vec<Waiter>,
    at_exchange: Vec<Waiter>,
}

// SAFETY: between blocks every fiber is idle in `work`, which holds nothing tied to a thread.
unsafe impl Send for Scheduler {}

impl Scheduler {
    pub fn run(&mut self, block: Block) {
        BLOCK.set(Some(block));
        let items: u32 = block.size.iter().product();
        for wave in 0..items.div_ceil(block.wave_width) {
            let (start, end) = (wave * block.wave_width, items.min((wave + 1) * block.wave_width));
            UNSTARTED.set((start, end));
            while UNSTARTED.get().0 < end {
                let fiber = self.idle.pop().unwrap_or_else(|| self.new_fiber());
                self.resume(fiber, wave, 0);
            }
            self.settle_exchanges();
        }
        // As on the hardware, a barrier does not wait for work-items that have returned.
        while !self.at_barrier.is_empty() {
            let released = mem::replace(&mut self.at_barrier, Vec::with_capacity(items as usize));
            for wave in released.chunk_by(|a, b| a.wave == b.wave) {
                wave.iter().for_each(|waiter| self.resume(waiter.fiber, waiter.wave, 0));
                self.settle_exchanges();
            }
        }
    }

    /// Answers one wave's cross-lane operations until each lane is at a barrier or has returned.
    fn settle_exchanges(&mut self) {
        while !self.at_exchange.is_empty() {
            let waiters = mem::replace(&mut self.at_exchange, Vec::with_capacity(64));
            // A lane that takes no part offers poison.
            let mut values = [u64::MAX; 64];
            let (mut votes, mut tiles, mut product) = (0, Vec::new(), None);
            for waiter in &waiters {
                match waiter.stop {
                    Stop::Shuffle { value, .. } => values[waiter.lane as usize] = value,
                    Stop::Ballot(vote) => votes |= u64::from(vote) << waiter.lane,
                    Stop::Matrix(registers, instruction) => {
                        // SAFETY: they lie on the stack of a fiber that waits.
                        tiles.push((waiter.lane as usize, unsafe { &mut *registers }));
                        product = Some(instruction);
                    }
                    Stop::Idle | Stop::Barrier => {}
                }
            }
            product.inspect(|it| it.execute(&mut tiles));
            for waiter in waiters {
                let answer = match waiter.stop {
                    Stop::Shuffle { from_lane, .. } => values[from_lane as usize % 64],
                    _ => votes,
                };
                self.resume(waiter.fiber, waiter.wave, answer);
            }
        }
    }

    #[inline(always)]
    fn resume(&mut self, fiber: usize, wave: u32, answer: u64) {
        let stop = self.fibers[fiber].resume(answer).as_yield().expect("fibers never return");
        let waiter = Waiter { fiber, wave, lane: LANE.get(), stop };
        match stop {
            Stop::Idle => self.idle.push(fiber),
            Stop::Barrier => self.at_barrier.push(waiter),
            Stop::Shuffle { .. } | Stop::Ballot(_) | Stop::Matrix(..) => {
                self.at_exchange.push(waiter)
            }
        }
    }

    fn new_fiber(&mut self) -> usize {
        let index = self.fibers.len();
        let stack = DefaultStack::new(STACK_BYTES).expect("no memory for a work-item's stack");
        let stack = StaggeredStack { stack, offset: index % 64 * 17 * 64 };
        self.fibers.push(Coroutine::with_stack(stack, |yielder, _| work(yielder)));
        index
    }
}

fn work(yielder: &Yielder<u64, Stop>) {
    loop {
        RUNNING.set(yielder);
        while let (item, end) = UNSTARTED.get()
            && item < end
            && let Some(Block { entry, size: [width, height, _], wave_width }) = BLOCK.get()
        {
            UNSTARTED.set((item + 1, end));
            LANE.set(item & (wave_width - 1));
            LOCAL_ID.set(if item < width {
                [item, 0, 0]
            } else {
                [item % width, item / width % height, item / width / height]
            });
            // SAFETY: whoever launched the kernel answers for what it does with its arguments.
            unsafe { entry() };
        }
        yielder.suspend(Stop::Idle);
    }
}

/// Lets other work-items run, and restores this one's identity afterwards.
#[inline(always)]
fn wait(stop: Stop) -> u64 {
    let (yielder, id, lane) = (RUNNING.get(), LOCAL_ID.get(), LANE.get());
    // SAFETY: only kernels get here, on the fiber that `RUNNING` names.
    let answer = unsafe { &*yielder }.suspend(stop);
    RUNNING.set(yielder);
    LOCAL_ID.set(id);
    LANE.set(lane);
    answer
}

#[unsafe(no_mangle)]
extern "C" fn emulator_barrier() {
    wait(Stop::Barrier);
}

#[unsafe(no_mangle)]
extern "C" fn emulator_shuffle(value: u64, from_lane: u32) -> u64 {
    wait(Stop::Shuffle { value, from_lane })
}

#[unsafe(no_mangle)]
extern "C" fn emulator_ballot(predicate: i32) -> u64 {
    wait(Stop::Ballot(predicate != 0))
}

#[unsafe(no_mangle)]
extern "C" fn emulator_matrix_product(registers: *mut Lane, factors: u32, is_bf16: u32) {
    wait(Stop::Matrix(registers, Instruction { factors: factors as usize, is_bf16: is_bf16 != 0 }));
}

/// Starts below the top, or the frames of all fibers would compete for the same cache sets.
struct StaggeredStack {
    stack: DefaultStack,
    offset: usize,
}

// SAFETY: this is part of a valid stack, with its guard page, and the offset keeps it aligned.
unsafe impl Stack for StaggeredStack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.stack.base().get() - self.offset).expect("inside the stack")
    }

    fn limit(&self) -> StackPointer {
        self.stack.limit()
    }
}
