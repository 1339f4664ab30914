//! MIOpen's own record of the calls that it was given.

use std::collections::BTreeMap;

/// Makes a child write the record.
pub const LOGGING: (&str, &str) = ("MIOPEN_ENABLE_LOGGING", "1");

/// Adds what MIOpen does inside those calls.
pub const DETAILS: (&str, &str) = ("MIOPEN_LOG_LEVEL", "6");

/// How often each function was called.
pub fn functions(log: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for line in log.lines().filter(|line| line.starts_with("MIOpen") && line.ends_with("){")) {
        let mut heads = line.split('(').filter_map(|head| head.rsplit(' ').next());
        if let Some(name) = heads.find(|name| name.starts_with("miopen")) {
            // The first version of a call is logged as the second, which it forwards to.
            *counts.entry(name.trim_end_matches("_V2").trim_end_matches("_v2")).or_default() += 1;
        }
    }
    counts
}

/// The file and options of each program that MIOpen needed anew, and would compile if its cache on
/// disk were empty. It takes [`DETAILS`].
pub fn programs(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| Some(line.split_once("Loading binary for: ")?.1)).collect()
}

/// The lines that list one call's arguments.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a>(&'a str);

/// Each call of `function`, in order.
pub fn calls<'a>(log: &'a str, function: &str) -> Vec<Call<'a>> {
    let rests = log.split(&format!(" {function}(")).skip(1).collect::<Vec<_>>();
    rests.into_iter().map(|rest| Call(rest.split_once("): }").unwrap().0)).collect()
}

impl<'a> Call<'a> {
    pub fn has(self, name: &str) -> bool {
        self.0.contains(&format!("\t{name} = "))
    }

    #[track_caller]
    pub fn argument(self, name: &str) -> &'a str {
        let Some((_, rest)) = self.0.split_once(&format!("\t{name} = ")) else {
            panic!("{name} is not in {self:?}")
        };
        rest.lines().next().unwrap()
    }
}
