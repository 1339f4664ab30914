//! A process's place in a job, from the variables of its launcher.

use std::hash::Hasher;

use crate::{Error, Result};

/// Where the libraries look for rank 0.
const MEETING_POINT: &str = "NCCL_COMM_ID";
const MOST_RANKS: usize = 1 << 16;

/// The names of the world's size, the rank, and the rank on this machine. The first two launchers
/// also run inside Slurm. `SLURM_NTASKS` would not do, since a batch script has that without `srun`.
const LAUNCHERS: [[&str; 3]; 3] = [
    ["WORLD_SIZE", "RANK", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"],
];

/// Those of them that are set tell one job from another.
const JOB_NAMES: [&str; 4] =
    ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// One of the processes of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// From zero.
    pub rank: usize,
    /// How many there are.
    pub size: usize,
    /// Its rank among those of its machine.
    pub local_rank: usize,
    /// `host:port` of rank 0, unless it is alone.
    pub address: Option<String>,
}

impl Membership {
    /// Also tells the libraries the address, so it has to come before any thread is started.
    pub fn from_env() -> Result<Self> {
        let variable = |name: &str| {
            let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
            Some(value).filter(|it| !it.is_empty())
        };
        let membership = Self::read(variable)?;
        if let (Some(address), None) = (&membership.address, variable(MEETING_POINT)) {
            if std::fs::read_dir("/proc/self/task").map(Iterator::count).ok() != Some(1) {
                return Err(Error::Invalid(format!(
                    "this process has started threads, so it cannot safely set {MEETING_POINT}: join \
                     the world first in `main`, or start each rank with {MEETING_POINT}={address}"
                )));
            }
            // SAFETY: this is the process's only thread.
            unsafe { std::env::set_var(MEETING_POINT, address) };
        }
        Ok(membership)
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let is_set = |names: &&[&str; 3]| variable(names[0]).is_some();
        let Some(&[size_name, rank_name, local_name]) = LAUNCHERS.iter().find(is_set) else {
            return Ok(Self { rank: 0, size: 1, local_rank: 0, address: None });
        };
        let number = |name, fits: &dyn Fn(usize) -> bool, expected| {
            let value = variable(name).unwrap_or_default();
            value.parse().ok().filter(|&it| fits(it)).ok_or(Error::Setting {
                name,
                value,
                expected,
            })
        };
        let size = number(size_name, &|it| (1..=MOST_RANKS).contains(&it), "1 to 65536 ranks")?;
        let below = |name| match variable(name) {
            None if size == 1 => Ok(0),
            _ => number(name, &|it| it < size, "a number from 0, below the size of the world"),
        };
        let (rank, local_rank) = (below(rank_name)?, below(local_name)?);
        let address = match variable(MEETING_POINT) {
            _ if size == 1 => None,
            None => Some(format!("{}:{}", host(&variable, size)?, port(&variable)?)),
            given => given,
        };
        Ok(Self { rank, size, local_rank, address })
    }

    /// One GPU for each rank. A launcher may also show each rank only its own.
    pub fn device_index(&self, devices: usize) -> Result<usize> {
        match self.local_rank {
            _ if devices == 1 => Ok(0),
            index if index < devices => Ok(index),
            index => Err(Error::NoDevice(format!(
                "rank {} is number {index} on its machine, which has {devices} GPUs: start one rank \
                 for each GPU",
                self.rank
            ))),
        }
    }
}

fn host(variable: impl Fn(&str) -> Option<String>, size: usize) -> Result<String> {
    let is_one_machine = ["OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE"]
        .iter()
        .any(|name| variable(name) == Some(size.to_string()));
    match variable("MASTER_ADDR") {
        Some(host) if host.contains(':') && !host.starts_with('[') => Ok(format!("[{host}]")),
        Some(host) => Ok(host),
        None if is_one_machine => Ok("127.0.0.1".into()),
        None => variable("SLURM_STEP_NODELIST").map(|it| first_node(&it)).ok_or_else(|| {
            Error::Invalid(format!(
                "a world of {size} needs the address of rank 0: set MASTER_ADDR for every rank"
            ))
        }),
    }
}

/// `torchrun` itself listens at `MASTER_PORT`.
fn port(variable: impl Fn(&str) -> Option<String>) -> Result<u16> {
    let Some(value) = variable("MASTER_PORT") else {
        let mut job = twox_hash::XxHash64::with_seed(0);
        JOB_NAMES.into_iter().filter_map(&variable).for_each(|it| job.write(it.as_bytes()));
        // Below the ports that Linux hands out.
        return Ok(20_000 + (job.finish() % 9_000) as u16);
    };
    let next = value.parse().ok().and_then(|it: u16| it.checked_add(1)).filter(|&it| it > 1);
    next.ok_or(Error::Setting { name: "MASTER_PORT", value, expected: "a port from 1 to 65534" })
}

/// The first of a list such as `gpu[07-09,12],login1`.
fn first_node(list: &str) -> String {
    let (mut node, mut rest) = (String::new(), list);
    while let Some((before, numbers)) = rest.split_once('[').filter(|it| !it.0.contains(',')) {
        node.push_str(before);
        node.extend(numbers.chars().take_while(char::is_ascii_digit));
        rest = numbers.split_once(']').map_or("", |it| it.1);
    }
    node + rest.split(',').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Membership> {
        let pairs = || variables.split(' ').filter_map(|it| it.split_once('='));
        Membership::read(|name| pairs().find(|it| it.0 == name).map(|it| it.1.to_owned()))
    }

    const SRUN: &str =
        "SLURM_STEP_NUM_TASKS=16 SLURM_PROCID=9 SLURM_LOCALID=1 SLURM_STEP_NODELIST=gpu[07-08]";
    const MPIRUN: &str =
        "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_LOCAL_RANK=3";
    const TORCHRUN: &str = "WORLD_SIZE=8 RANK=5 LOCAL_RANK=1";

    #[test]
    fn each_launcher_gives_a_place_and_an_address() {
        for (variables, place, address) in [
            (
                format!("{TORCHRUN} MASTER_ADDR=head MASTER_PORT=29500 {SRUN}"),
                [5, 8, 1],
                "head:29501",
            ),
            (format!("{TORCHRUN} MASTER_ADDR=::1 MASTER_PORT=80"), [5, 8, 1], "[::1]:81"),
            (format!("{TORCHRUN} NCCL_COMM_ID=other:7 MASTER_ADDR=head"), [5, 8, 1], "other:7"),
            (format!("{MPIRUN} OMPI_COMM_WORLD_LOCAL_SIZE=4"), [3, 4, 3], "127.0.0.1:2"),
            (SRUN.to_owned(), [9, 16, 1], "gpu07:2"),
        ] {
            let found = read(&variables).unwrap();
            assert_eq!([found.rank, found.size, found.local_rank], place, "{variables}");
            assert!(found.address.unwrap().starts_with(address), "{variables}");
        }
        for alone in ["", "WORLD_SIZE=1", "SLURM_NTASKS=8 SLURM_PROCID=0"] {
            assert_eq!(
                read(alone).unwrap(),
                Membership { rank: 0, size: 1, local_rank: 0, address: None }
            );
        }
    }

    #[test]
    fn two_jobs_on_one_machine_get_two_ports() {
        let address = |job| read(&format!("{SRUN} SLURM_JOB_ID={job}")).unwrap().address;
        assert!(address(41) == address(41) && address(41) != address(42));
    }

    #[test]
    fn a_bad_or_missing_variable_is_named() {
        for (variables, cause) in [
            ("WORLD_SIZE=0", "WORLD_SIZE=\"0\""),
            ("WORLD_SIZE=two", "WORLD_SIZE=\"two\""),
            ("WORLD_SIZE=2 RANK=2", "RANK=\"2\""),
            ("WORLD_SIZE=2 RANK=1", "LOCAL_RANK=\"\""),
            (MPIRUN, "set MASTER_ADDR"),
            (&format!("{TORCHRUN} MASTER_ADDR=head MASTER_PORT=65535"), "MASTER_PORT=\"65535\""),
        ] {
            let error = read(variables).unwrap_err().to_string();
            assert!(error.contains(cause), "{variables}: {error}");
        }
    }

    #[test]
    fn the_first_node_of_slurms_lists() {
        let lists = ["solo", "a1,b[2-3]", "gpu[007-009,12],login1", "rack[1-2]-node[03,05]x,other"];
        assert_eq!(lists.map(first_node), ["solo", "a1", "gpu007", "rack1-node03x"]);
    }

    #[test]
    fn a_rank_takes_the_gpu_of_its_number_or_the_only_one() {
        let rank = read(&format!("{MPIRUN} MASTER_ADDR=head")).unwrap();
        assert_eq!([1, 4].map(|it| rank.device_index(it).unwrap()), [0, 3]);
        assert!(rank.device_index(2).unwrap_err().to_string().contains("has 2 GPUs"));
    }
}
