//! The version of HIP that the emulator reports, and the behaviours that go with it.

use crate::config::Config;
use crate::sabotage::Sabotage;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct HipVersion {
    pub major: i32,
    pub minor: i32,
    /// In AMD's releases this is a build number, not the last part of ROCm's version.
    patch: i32,
}

impl HipVersion {
    const fn new(major: i32, minor: i32, patch: i32) -> Self {
        Self { major, minor, patch }
    }

    /// The one asked for, or else that of Debian's packages.
    pub fn get() -> Self {
        Sabotage::get().hip_version.unwrap_or_else(|| match Config::get().release {
            6 => Self::new(6, 4, 43_484),
            _ => Self::new(7, 2, 53_211),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts: Option<Vec<_>> = text.split('.').map(|part| part.parse().ok()).collect();
        match parts?[..] {
            [major @ 1..100, minor @ 0..100, patch @ 0..100_000] => {
                Some(Self::new(major, minor, patch))
            }
            _ => None,
        }
    }

    /// The form of `hipRuntimeGetVersion`.
    pub fn number(self) -> i32 {
        self.major * 10_000_000 + self.minor * 100_000 + self.patch
    }
}
