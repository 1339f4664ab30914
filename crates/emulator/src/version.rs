//! The release of HIP that the emulator reports, and the behaviours that go with it.

use crate::config::Config;
use crate::sabotage::Sabotage;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct HipVersion {
    pub major: i32,
    pub minor: i32,
    patch: i32,
}

impl HipVersion {
    const fn new(major: i32, minor: i32, patch: i32) -> Self {
        Self { major, minor, patch }
    }

    /// The one asked for, or else that of Debian's packages.
    pub fn get() -> Self {
        Sabotage::get().hip_version.unwrap_or_else(|| match Config::get().release {
            6 => Self::new(6, 4, 3),
            _ => Self::new(7, 2, 4),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts: Option<Vec<_>> = text.split('.').map(|part| part.parse().ok()).collect();
        match parts?[..] {
            [major @ 1..100, minor @ 0..100, patch @ 0..100] => {
                Some(Self::new(major, minor, patch))
            }
            _ => None,
        }
    }

    /// What `hipRuntimeGetVersion` gives. It ends in a build number, which patch releases share.
    pub fn number(self) -> i32 {
        let build = if self.major < 7 { 43_484 } else { 53_211 };
        self.major * 10_000_000 + self.minor * 100_000 + build
    }

    /// In AMD's packages, only this shows the patch release.
    pub fn file_name(self) -> String {
        let Self { major, minor, patch } = self;
        format!("libamdhip64.so.{major}.{minor}.{major}{minor:02}{patch:02}")
    }

    /// Whether a captured launch forgets the partial block at the end of each axis.
    pub fn captures_whole_blocks(self) -> bool {
        self < Self::new(7, 0, 2)
    }

    /// Whether a thread's last error outlives later calls that succeed.
    pub fn keeps_errors(self) -> bool {
        self.major >= 7
    }
}
