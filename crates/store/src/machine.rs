//! What this machine has to offer, for settings that the config leaves open.

use std::fs;
use std::path::Path;

/// For a system that does not say how much memory it has.
const ASSUMED_MEMORY_BYTES: u64 = 4 << 30;

/// One per core that the process may use.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Half of the memory that the machine has, or that the process's cgroup allows.
pub fn default_memory_limit() -> u64 {
    memory_bytes(&|path| fs::read_to_string(path).ok()) / 2
}

fn memory_bytes(read: &dyn Fn(&Path) -> Option<String>) -> u64 {
    let meminfo = read(Path::new("/proc/meminfo")).unwrap_or_default();
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"));
    let total_kib = total.and_then(|text| text.split_whitespace().next()?.parse::<u64>().ok());
    let mut bytes = total_kib.map_or(ASSUMED_MEMORY_BYTES, |kib| kib << 10);

    for line in read(Path::new("/proc/self/cgroup")).unwrap_or_default().lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // Any ancestor may set the limit. In a container the root is the only one to be seen.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read(&Path::new(root).join(group).join(file));
            bytes = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(bytes).min(bytes);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> u64 {
        memory_bytes(&|path| {
            let meminfo = [("/proc/meminfo", "MemTotal:  2048 kB\nMemFree: 1 kB\n")];
            let found = files.iter().chain(&meminfo).find(|(name, _)| Path::new(name) == path);
            found.map(|(_, text)| text.to_string())
        })
    }

    #[test]
    fn the_lowest_limit_counts() {
        assert_eq!(memory_with(&[]), 2 << 20);
        let nested = [
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "5000\n"),
        ];
        assert_eq!(memory_with(&nested), 5000);
        let first_version = [
            ("/proc/self/cgroup", "3:cpu:/x\n2:memory:/docker/x\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
        ];
        assert_eq!(memory_with(&first_version), 7000);
    }
}
