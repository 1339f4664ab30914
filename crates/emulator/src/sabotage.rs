//! The failures and the hardware that a test asks for through the environment.

use std::cell::Cell;
use std::env;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::version::HipVersion;

const PREFIX: &str = "BURN_MIOPEN_EMULATOR_";

thread_local! {
    /// How many more calls this thread makes until one fails, that one included.
    pub static CALLS_TO_FAILURE: Cell<u64> = const { Cell::new(0) };
}

pub fn check_call() -> Result<(), &'static str> {
    match CALLS_TO_FAILURE.replace(CALLS_TO_FAILURE.get().saturating_sub(1)) {
        1 => Err("a call fails on request"),
        _ => Ok(()),
    }
}

pub struct Sabotage {
    pub allocation: Countdown,
    pub launch: Countdown,
    pub replay: Countdown,
    compile: Countdown,
    uncompilable_kernel: Option<String>,
    pub unknown_option: Option<String>,
    careless_kernel: Option<String>,
    damaged_kernels: [(Damage, Option<String>); 3],
    pub skips_execution: bool,
    /// Nothing is compiled either, so MIOpen may choose any solver, as it would on the real card.
    pub acts_as_real_card: bool,
    pub hip_version: Option<HipVersion>,
    pub memory: Option<usize>,
    pub devices: i32,
    pub has_peer_access: bool,
}

impl Sabotage {
    /// A bad value ends the process, since a test must not pass without the failure it asked for.
    pub fn get() -> &'static Self {
        static SABOTAGE: LazyLock<Sabotage> = LazyLock::new(|| {
            Sabotage::read().unwrap_or_else(|complaint| {
                eprintln!("emulator: {complaint}");
                std::process::exit(2)
            })
        });
        &SABOTAGE
    }

    fn read() -> Result<Self, String> {
        let countdown = |name, what| {
            let expected = "N for the N-th alone or N.. for all from there on, counting from 1";
            let failing = variable(name, expected, Failing::parse)?;
            Ok::<_, String>(Countdown { what, failing, calls: AtomicU64::new(0) })
        };
        let kernel = |name| {
            variable(name, "part of a kernel's name, in letters, digits and _", |part| {
                part.chars().all(|it| it.is_ascii_alphanumeric() || it == '_').then(|| part.into())
            })
        };
        let switch = |text: &str| match text {
            "on" | "1" => Some(true),
            "off" | "0" => Some(false),
            _ => None,
        };
        let skipped = variable("SKIP_EXECUTION", "on, only or off", |text| match text {
            "only" => Some((true, false)),
            _ => switch(text).map(|is_on| (is_on, is_on)),
        })?;
        let (skips_execution, acts_as_real_card) = skipped.unwrap_or_default();
        Ok(Self {
            allocation: countdown("FAIL_ALLOCATION", "allocation")?,
            launch: countdown("FAIL_LAUNCH", "launch")?,
            replay: countdown("STALE_REPLAY", "graph replay")?,
            compile: countdown("FAIL_COMPILE", "compile")?,
            uncompilable_kernel: kernel("FAIL_COMPILE_OF")?,
            unknown_option: variable("UNKNOWN_OPTION", "an option", |text| Some(text.into()))?,
            careless_kernel: kernel("LEAVE_ERROR")?,
            damaged_kernels: [
                (Damage::Corruption, kernel("CORRUPT")?),
                (Damage::Overrun, kernel("OVERRUN")?),
                (Damage::Underrun, kernel("UNDERRUN")?),
            ],
            skips_execution,
            acts_as_real_card,
            hip_version: variable(
                "HIP_VERSION",
                "a release of ROCm, such as 7.2.1",
                HipVersion::parse,
            )?,
            devices: variable("DEVICES", "a number from 1 to 64", |text| {
                text.parse().ok().filter(|count| (1..=64).contains(count))
            })?
            .unwrap_or(1),
            has_peer_access: variable("PEER_ACCESS", "on or off", switch)?.unwrap_or(true),
            memory: variable("MEMORY_MIB", "a whole number of MiB", |text| {
                text.parse::<u32>().ok().map(|mib| (mib as usize) << 20)
            })?,
        })
    }

    pub fn damage(&self, kernel: &str) -> Option<Damage> {
        let is_chosen = |part: &Option<String>| part.as_ref().is_some_and(|it| kernel.contains(it));
        self.damaged_kernels.iter().find(|(_, part)| is_chosen(part)).map(|&(damage, _)| damage)
    }

    /// Whether launching this kernel trips over the thread's last error, and leaves one.
    pub fn leaves_error(&self, kernel: &str) -> bool {
        self.careless_kernel.as_ref().is_some_and(|part| kernel.contains(part))
    }

    /// Turns a finished compile into a failed one, if asked to.
    pub fn check_compile(&self, image: &[u8]) -> Result<(), String> {
        self.compile.check()?;
        let Some(part) = &self.uncompilable_kernel else { return Ok(()) };
        // `compiler::signature` exports `launch.NAME` for each kernel.
        let symbols = image.split(|&byte| byte == 0).filter_map(|it| str::from_utf8(it).ok());
        let mut kernels = symbols.filter_map(|symbol| symbol.strip_prefix("launch."));
        let chosen = kernels.find(|kernel| kernel.contains(part));
        chosen.map_or(Ok(()), |kernel| Err(format!("the compile of {kernel} fails on request")))
    }
}

/// What goes wrong when a kernel runs.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Corruption,
    Overrun,
    Underrun,
}

impl Damage {
    /// Flips the top bit of some words of an allocation. In every floating-point type that turns
    /// the sign and keeps the value finite, so only a comparison can tell.
    pub fn apply(self, words: &mut [u16], before_kernel: &[u16]) {
        let mut changed = (0..words.len()).filter(|&index| words[index] != before_kernel[index]);
        let victims: Vec<_> = match self {
            Self::Corruption => changed.collect(),
            Self::Overrun => changed.next_back().map(|last| last + 1).into_iter().collect(),
            Self::Underrun => changed.next().and_then(|it| it.checked_sub(1)).into_iter().collect(),
        };
        for victim in victims.into_iter().filter(|&index| index < before_kernel.len()) {
            words[victim] ^= 0x8000;
        }
    }
}

/// Counts the calls of one kind, and fails the chosen ones.
pub struct Countdown {
    what: &'static str,
    failing: Option<Failing>,
    calls: AtomicU64,
}

impl Countdown {
    pub fn check(&self) -> Result<(), String> {
        let call = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        match self.failing {
            Some(Failing { first, last }) if (first..=last).contains(&call) => {
                Err(format!("{} {call} fails on request", self.what))
            }
            _ => Ok(()),
        }
    }
}

struct Failing {
    first: u64,
    last: u64,
}

impl Failing {
    fn parse(text: &str) -> Option<Self> {
        let open_ended = text.strip_suffix("..");
        let first = open_ended.unwrap_or(text).parse().ok().filter(|&first| first > 0)?;
        Some(Self { first, last: open_ended.map_or(first, |_| u64::MAX) })
    }
}

/// An empty variable counts as unset.
fn variable<T>(
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let value = env::var_os(format!("{PREFIX}{name}")).filter(|value| !value.is_empty());
    let parse = |value: std::ffi::OsString| {
        let parsed = value.to_str().and_then(&parse);
        parsed.ok_or_else(|| format!("{PREFIX}{name}={value:?} is not valid: expected {expected}"))
    };
    value.map(parse).transpose()
}
