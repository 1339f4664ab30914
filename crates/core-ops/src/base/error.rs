//! The one error type of the backend.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a device could not be opened, or why work on it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `BURN_MIOPEN_*` variable, or one of a job's launcher, holds a value that means nothing.
    #[error("{name}={value:?} is not valid: expected {expected}")]
    #[non_exhaustive]
    Setting {
        /// The variable.
        name: &'static str,
        /// What it holds.
        value: String,
        /// What it may hold.
        expected: &'static str,
    },

    /// A device keeps the settings that it was first opened with, and another was asked for.
    #[error(
        "device {index} is already open with {setting} set to {current}, and cannot change to \
         {wanted}: give the settings before the device's first use"
    )]
    #[non_exhaustive]
    AlreadyOpen {
        /// The device's index.
        index: usize,
        /// The first setting that differs.
        setting: &'static str,
        /// Its value on the open device.
        current: String,
        /// The value that was asked for.
        wanted: String,
    },

    /// The requested platform or device does not exist on this machine.
    #[error("{0}")]
    NoDevice(String),

    /// A library or compiler that the platform needs could not be loaded. The text names it and
    /// the places tried.
    #[error("{0}")]
    Library(String),

    /// A call into a driver, library or compiler failed. The text names the call.
    #[error("{0}")]
    Call(String),

    /// The device has no room for an allocation, even after the cache was released.
    #[error(
        "out of device memory: {requested} bytes requested, {in_use} in use, \
         {reserved} reserved, {free} free on the device"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// Bytes asked for.
        requested: usize,
        /// Bytes held by live tensors.
        in_use: usize,
        /// Bytes that the allocator holds from the driver.
        reserved: usize,
        /// Bytes that the driver reports as free.
        free: usize,
    },

    /// Operands or settings that cannot be worked with, such as an index out of range.
    #[error("{0}")]
    Invalid(String),

    /// A collective failed, because of another rank or of the connection to it.
    #[error("{0}")]
    Collective(String),

    /// A kernel wrote outside its tensors, into a guard buffer.
    #[error("a guard buffer is broken: byte {offset} of an allocation of {bytes} was written")]
    #[non_exhaustive]
    BrokenGuard {
        /// The first changed byte, counted from the start of the guarded allocation.
        offset: isize,
        /// The size of that allocation.
        bytes: usize,
    },

    /// A tensor operation failed.
    #[error("{op}: {cause}")]
    #[non_exhaustive]
    Op {
        /// The operation's name.
        op: &'static str,
        /// What went wrong in it.
        cause: Box<Error>,
    },
}

impl Error {
    /// Names the operation in which this happened, unless one is named already.
    #[doc(hidden)]
    pub fn during(self, op: &'static str) -> Self {
        match self {
            named @ Self::Op { .. } => named,
            cause => Self::Op { op, cause: Box::new(cause) },
        }
    }
}
