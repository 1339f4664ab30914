//! The ROCm releases that the emulator runs, and what differs between them.

use std::fmt;

use anyhow::{Result, ensure};

/// Every architecture, with the first release that supports it.
const ARCHITECTURES: [(&str, Release); 7] = [
    ("gfx90a", Release::Six),
    ("gfx942", Release::Six),
    ("gfx950", Release::Seven),
    ("gfx1030", Release::Six),
    ("gfx1100", Release::Six),
    ("gfx1151", Release::Seven),
    ("gfx1201", Release::Six),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Release {
    /// Debian sid's.
    #[default]
    Six = 6,
    /// Debian experimental's, on sid's compiler and C library.
    Seven = 7,
}

impl Release {
    pub const ALL: [Self; 2] = [Self::Six, Self::Seven];
    pub const NEWEST: Self = Self::Seven;

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let named = Self::ALL.into_iter().find(|release| release.major().to_string() == text);
        named.ok_or("the releases are 6 and 7")
    }

    pub fn major(self) -> u32 {
        self as u32
    }

    pub fn architectures(self) -> Vec<&'static str> {
        ARCHITECTURES.iter().filter(|(_, first)| *first <= self).map(|(arch, _)| *arch).collect()
    }

    pub fn require(self, arch: &str) -> Result<()> {
        let newest = Self::NEWEST.major();
        ensure!(
            self.architectures().contains(&arch),
            "{self} does not support {arch}: add `--rocm {newest}`"
        );
        Ok(())
    }

    /// The libraries that the emulator stands in for.
    pub fn stand_ins(self) -> &'static [&'static str] {
        match self {
            Self::Six => &[
                "libamdhip64.so.6",
                "libhiprtc.so.6",
                "librocblas.so.4",
                "libhipblaslt.so.0",
                "librccl.so.1",
            ],
            Self::Seven => &[
                "libamdhip64.so.7",
                "libhiprtc.so.7",
                "librocblas.so.5",
                "libhipblaslt.so.1",
                "librccl.so.1",
                "libamd_comgr.so.3",
            ],
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "ROCm {}", self.major())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_is_too_new_names_the_flag_that_helps() {
        let error = Release::Six.require("gfx950").unwrap_err().to_string();
        assert_eq!(error, "ROCm 6 does not support gfx950: add `--rocm 7`");
        assert!(Release::Seven.require("gfx950").is_ok() && Release::Six.require("gfx942").is_ok());
    }
}
