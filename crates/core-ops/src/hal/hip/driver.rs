//! What the kernel's driver shows, with no ROCm library loaded.

use std::fs;
use std::path::Path;

/// The state of `/dev/kfd`, the entry to AMD's compute driver.
#[derive(Debug, PartialEq, Eq)]
pub enum Driver {
    /// There is no such file, or no GPU behind it.
    NoGpu,
    /// There is a GPU that this process may not use, for this reason.
    Forbidden(String),
    /// There is a GPU.
    Ready,
    /// There is only `/dev/dxg`, which WSL has whoever made the GPU.
    Wsl,
}

impl Driver {
    /// Reads `dev` and `sys` under `root`.
    pub fn inspect(root: &Path) -> Self {
        // A container sees its host's topology, also when it was given no GPU.
        let entry = root.join("dev/kfd");
        if !entry.exists() && root.join("dev/dxg").exists() {
            return Self::Wsl;
        }
        if !entry.exists() || !has_gpu_node(&root.join("sys/class/kfd/kfd/topology/nodes")) {
            return Self::NoGpu;
        }
        match fs::OpenOptions::new().read(true).write(true).open(&entry) {
            Ok(_) => Self::Ready,
            Err(error) => Self::Forbidden(format!(
                "{} does not open: {error}. Access usually comes with the `render` group",
                entry.display()
            )),
        }
    }
}

/// CPUs are nodes too, with no SIMD units.
fn has_gpu_node(nodes: &Path) -> bool {
    let nodes = nodes.read_dir().into_iter().flatten().flatten();
    nodes.filter_map(|node| fs::read_to_string(node.path().join("properties")).ok()).any(|text| {
        text.lines().any(|line| line.strip_prefix("simd_count ").is_some_and(|count| count != "0"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wsl_is_known_by_its_own_device_file() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        fs::write(root.path().join("dev/dxg"), "").unwrap();
        assert_eq!(Driver::inspect(root.path()), Driver::Wsl);
    }

    #[test]
    fn a_gpu_needs_both_a_node_and_the_device_file() {
        let root = tempfile::tempdir().unwrap();
        let (root, entry) = (root.path(), root.path().join("dev/kfd"));
        let add_node = |index: usize, units: usize| {
            let node = root.join(format!("sys/class/kfd/kfd/topology/nodes/{index}"));
            fs::create_dir_all(&node).unwrap();
            fs::write(node.join("properties"), format!("cpu_cores_count 8\nsimd_count {units}\n"))
                .unwrap();
        };
        assert_eq!(Driver::inspect(root), Driver::NoGpu);

        fs::create_dir(root.join("dev")).unwrap();
        fs::write(&entry, "").unwrap();
        add_node(0, 0);
        assert_eq!(Driver::inspect(root), Driver::NoGpu);
        add_node(1, 120);
        assert_eq!(Driver::inspect(root), Driver::Ready);

        fs::remove_file(&entry).unwrap();
        assert_eq!(Driver::inspect(root), Driver::NoGpu);
        // A folder cannot be opened for writing, not even by root.
        fs::create_dir(&entry).unwrap();
        assert!(matches!(Driver::inspect(root), Driver::Forbidden(why) if why.contains("dev/kfd")));
    }
}
