//! The `BURN_MIOPEN_*` variables, and the defaults that they change.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;

use super::{AllocatorMode, Guards, Settings};
use crate::hal::{Format, PlanOptions, PlatformKind, Search};
use crate::{Error, Result};

const LIBRARY_PATH: &str = burn_miopen_ffi::LIBRARY_PATH_VARIABLE;
/// After `BURN_MIOPEN_`.
const NAMES: [&str; 17] = [
    "ALLOCATOR",
    "CACHE_DIR",
    "COLLECTIVE_TIMEOUT",
    "DETERMINISTIC",
    "DRIVER_GRAPHS",
    "FUSION",
    "GUARDS",
    "LAUNCH_THREAD",
    "LAYOUT",
    "LIBRARY_PATH",
    "PLAN_STORE",
    "PLATFORM",
    "SEARCH",
    "TF32",
    "TRACE",
    "VERIFY_FUSION",
    "WORKSPACE_LIMIT",
];
/// How the names start that the emulator, the build and the tests read.
const OF_TOOLS: [&str; 4] = ["EMULATOR_", "DEBIAN_", "ROCM_HINT", "TEST_"];

pub(super) fn read(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Settings> {
    use Guards::{After, Before, Both, Off};
    use PlatformKind::{Cuda, Hip, Host};
    use Search::{Auto, Exhaustive, Find, Immediate};
    let env = Variables(lookup);
    let libraries = env.0(LIBRARY_PATH).unwrap_or_default();
    std::env::split_paths(&libraries).try_for_each(|it| check_expanded(LIBRARY_PATH, &it))?;
    let platforms = [("hip", Hip), ("cuda", Cuda), ("host", Host)];
    let allocators = [("caching", AllocatorMode::Caching), ("exact", AllocatorMode::Exact)];
    let guards = [("off", Off), ("before", Before), ("after", After), ("both", Both)];
    let formats =
        [("channels-first", Format::ChannelsFirst), ("channels-last", Format::ChannelsLast)];
    let searches =
        [("auto", Auto), ("immediate", Immediate), ("find", Find), ("exhaustive", Exhaustive)];
    Ok(Settings {
        platform: env.choice("BURN_MIOPEN_PLATFORM", &platforms, "hip, cuda or host")?,
        allocator: env
            .choice("BURN_MIOPEN_ALLOCATOR", &allocators, "caching or exact")?
            .unwrap_or(AllocatorMode::Caching),
        guards: env
            .choice("BURN_MIOPEN_GUARDS", &guards, "off, before, after or both")?
            .unwrap_or(Off),
        fusion: env.switch("BURN_MIOPEN_FUSION")?.unwrap_or(true),
        verify_fusion: env.switch("BURN_MIOPEN_VERIFY_FUSION")?.unwrap_or(true),
        launch_thread: env.switch("BURN_MIOPEN_LAUNCH_THREAD")?.unwrap_or(true),
        format: env.choice("BURN_MIOPEN_LAYOUT", &formats, "channels-first or channels-last")?,
        driver_graphs: env.switch("BURN_MIOPEN_DRIVER_GRAPHS")?,
        stream: None,
        cache_dir: env.cache_dir()?,
        trace: env.path("BURN_MIOPEN_TRACE")?,
        plan_store: env.switch("BURN_MIOPEN_PLAN_STORE")?.unwrap_or(true),
        engines: Vec::new(),
        plans: PlanOptions {
            search: env
                .choice("BURN_MIOPEN_SEARCH", &searches, "auto, immediate, find or exhaustive")?
                .unwrap_or(Auto),
            workspace_limit: env.size("BURN_MIOPEN_WORKSPACE_LIMIT")?.unwrap_or(1 << 30),
            deterministic: env.switch("BURN_MIOPEN_DETERMINISTIC")?.unwrap_or(false),
            tf32: env.switch("BURN_MIOPEN_TF32")?.unwrap_or(false),
            solver: None,
        },
        collective_timeout: env
            .parse("BURN_MIOPEN_COLLECTIVE_TIMEOUT", "a number of seconds above 0", |text| {
                Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|it| !it.is_zero())
            })?
            .unwrap_or(Duration::from_secs(600)),
        long_search: Duration::from_secs(10),
        plan_capacity: const { NonZeroUsize::new(16_384).unwrap() },
        // Many of both vendors' kernels index with an `int`.
        largest_convolution: i32::MAX as usize,
        wide_indices: false,
        templates: true,
        does_nothing: false,
        default_winner: None,
        clock: None,
    })
}

/// A service file or a container passes on what only a shell would have replaced.
fn check_expanded(name: &'static str, path: &Path) -> Result<()> {
    let value = path.to_string_lossy().into_owned();
    let expected = "the full path, since no shell has replaced its ~, $ or quotes";
    match value.starts_with(['~', '$', '"', '\'']) {
        true => Err(Error::Setting { name, value, expected }),
        false => Ok(()),
    }
}

/// The warning for a variable that looks like one of ours, and is none.
pub(super) fn misspelling(variable: &str) -> Option<String> {
    let capitals = variable.to_uppercase().replace('-', "_");
    let name = capitals.strip_prefix("BURN_MIOPEN")?.trim_start_matches('_');
    let is_known = variable.strip_prefix("BURN_MIOPEN_").is_some_and(|it| NAMES.contains(&it));
    if is_known || OF_TOOLS.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    let likeness = |known: &str| strsim::jaro_winkler(name, known);
    let nearest =
        NAMES.into_iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)))?;
    Some(format!(
        "{variable:?} is no setting, and has no effect: the nearest is BURN_MIOPEN_{nearest}"
    ))
}

/// An empty variable counts as unset.
struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    fn path(&self, name: &'static str) -> Result<Option<PathBuf>> {
        let path = self.0(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        path.map(|it| check_expanded(name, &it).map(|()| it)).transpose()
    }

    fn cache_dir(&self) -> Result<Option<PathBuf>> {
        let places = [
            ("BURN_MIOPEN_CACHE_DIR", None),
            ("XDG_CACHE_HOME", Some("burn-miopen")),
            ("HOME", Some(".cache/burn-miopen")),
        ];
        for (name, below) in places {
            if let Some(mut path) = self.path(name)? {
                path.extend(below);
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn switch(&self, name: &'static str) -> Result<Option<bool>> {
        let spellings = [["on", "off"], ["true", "false"], ["1", "0"]];
        let options = spellings.map(|[yes, no]| [(yes, true), (no, false)]);
        self.choice(name, options.as_flattened(), "on or off")
    }

    fn size(&self, name: &'static str) -> Result<Option<usize>> {
        self.parse(name, "a size, such as 0, 65536, 500MB or 1.5GiB", |text| {
            Some(text.parse::<ByteSize>().ok()?.as_u64().try_into().unwrap_or(usize::MAX))
        })
    }

    /// The option that a variable names, in any case.
    fn choice<T: Copy>(
        &self,
        name: &'static str,
        options: &[(&str, T)],
        expected: &'static str,
    ) -> Result<Option<T>> {
        self.parse(name, expected, |text| {
            let text = text.replace('_', "-");
            options.iter().find(|(option, _)| option.eq_ignore_ascii_case(&text)).map(|it| it.1)
        })
    }

    fn parse<T>(
        &self,
        name: &'static str,
        expected: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.0(name).unwrap_or_default().to_string_lossy().trim().to_owned();
        if value.is_empty() {
            return Ok(None);
        }
        parse(&value).map(Some).ok_or(Error::Setting { name, value, expected })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        read(|asked| (asked.strip_prefix("BURN_MIOPEN_") == Some(name)).then(|| value.into()))
    }

    const CHANGES: [(&str, &str, &str, &str); 9] = [
        ("SEARCH", " Find ", "Auto", "Find"),
        ("WORKSPACE_LIMIT", "1k", "1073741824", "1000"),
        ("DETERMINISTIC", "1", "false", "true"),
        ("TF32", "true", "false", "true"),
        ("FUSION", "off", "true", "false"),
        ("VERIFY_FUSION", "0", "true", "false"),
        ("LAYOUT", "channels_last", "its default", "ChannelsLast"),
        ("ALLOCATOR", "EXACT", "Caching", "Exact"),
        ("GUARDS", "before", "Off", "Before"),
    ];

    #[test]
    fn each_variable_changes_its_own_default_and_no_other() {
        for (name, value, default, changed) in CHANGES {
            let [unset, set] = ["", value].map(|value| with(name, value).unwrap().choices());
            let changes: Vec<_> = unset.into_iter().zip(set).filter(|(a, b)| a != b).collect();
            let setting = &*name.to_lowercase();
            assert_eq!(changes, [((setting, default.into()), (setting, changed.into()))]);
        }
    }

    #[test]
    fn a_bad_value_is_named_with_its_variable() {
        for name in CHANGES.map(|change| change.0).into_iter().chain(["PLATFORM", "PLAN_STORE"]) {
            let error = with(name, "perhaps").unwrap_err().to_string();
            let start = format!("BURN_MIOPEN_{name}=\"perhaps\" is not valid: expected ");
            assert!(error.starts_with(&start), "{error}");
        }
    }

    #[test]
    fn a_path_that_no_shell_has_expanded_is_refused() {
        for value in ["~/cache", "~", "$HOME/cache", "${HOME}/cache", "\"/srv/cache\""] {
            for error in [with("CACHE_DIR", value), with("LIBRARY_PATH", &format!("/lib:{value}"))]
            {
                assert!(
                    error.unwrap_err().to_string().contains("no shell has replaced"),
                    "{value}"
                );
            }
        }
        assert_eq!(with("CACHE_DIR", "./~").unwrap().cache_dir, Some("./~".into()));
        assert!(read(|name| (name == "XDG_CACHE_HOME").then(|| "~/.cache".into())).is_err());
    }

    #[test]
    fn exactly_the_variables_that_are_read_are_no_misspellings() {
        let asked = std::cell::RefCell::new(Vec::new());
        let lookup = |name: &str| {
            asked.borrow_mut().extend(name.strip_prefix("BURN_MIOPEN_").map(String::from));
            assert_eq!(misspelling(name), None);
            None
        };
        read(lookup).unwrap();
        asked.borrow_mut().sort();
        assert_eq!(asked.into_inner(), NAMES);
        for (wrong, right) in [
            ("BURN_MIOPEN_SERACH", "SEARCH"),
            ("BURN_MIOPEN_CACHE", "CACHE_DIR"),
            ("BURN_MIOPEN_WORKSPACE", "WORKSPACE_LIMIT"),
            ("burn_miopen_tf32", "TF32"),
        ] {
            assert!(misspelling(wrong).unwrap().ends_with(&format!("is BURN_MIOPEN_{right}")));
        }
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let limit = |text| with("WORKSPACE_LIMIT", text).ok().map(|it| it.plans.workspace_limit);
        let sizes = ["0", "4096", "64 KiB", "500mb", "1.5GiB", "2G"].map(limit);
        assert_eq!(sizes, [0, 4096, 64 << 10, 500_000_000, 3 << 29, 2_000_000_000].map(Some));
        assert_eq!(["-1", "1.5", "GiB", "1,5GiB", "2 gallons", "1e9"].map(limit), [None; 6]);
    }
}
