//! Where the time of a stretch of work went.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;

use crate::explain::Route;

/// The launches of a stretch of work, added up by kernel. `Display` gives it as a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// The costliest first.
    pub rows: Vec<Row>,
    /// What the calling thread took to run the work and to launch it, timing included.
    pub host_time: Duration,
    /// The most bytes of device memory in use at any of the launches.
    pub peak_memory: usize,
}

/// The launches of one kernel, or the calls of one plan.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The kernel's name, or the problem that the plan solves.
    pub name: String,
    /// Whose code ran.
    pub route: Route,
    /// The vendor's algorithm, where it has a choice.
    pub solver: Option<String>,
    /// How often it ran.
    pub calls: u64,
    /// Of all its calls.
    pub device_time: Duration,
    /// The size of all their operands, each counted once. A replay has none.
    pub bytes: u64,
}

impl Profile {
    /// That of all rows.
    pub fn device_time(&self) -> Duration {
        self.rows.iter().map(|row| row.device_time).sum()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (total, milliseconds) = (self.device_time(), |it: Duration| it.as_secs_f64() * 1e3);
        let over = |part: f64, time: Duration| {
            if time.is_zero() { 0.0 } else { part / time.as_secs_f64() }
        };
        writeln!(f, "  calls         ms   share      GB/s  route        kernel")?;
        for Row { name, route, solver, calls, device_time, bytes } in &self.rows {
            let (share, rate) =
                (over(device_time.as_secs_f64(), total), over(*bytes as f64, *device_time));
            write!(
                f,
                "{calls:>7} {:>10.3} {:>6.1}% {:>9.1}",
                milliseconds(*device_time),
                share * 100.0,
                rate / 1e9
            )?;
            write!(f, "  {:<11}  {name}", route.to_string())?;
            solver.iter().try_for_each(|solver| write!(f, " ({solver})"))?;
            writeln!(f)?;
        }
        write!(
            f,
            "device time {:.3} ms, host time {:.3} ms, peak memory {}",
            milliseconds(total),
            milliseconds(self.host_time),
            ByteSize(self.peak_memory as u64)
        )
    }
}
