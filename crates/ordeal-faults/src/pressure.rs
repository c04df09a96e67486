//! How long programs on this machine have had to wait, as Linux counts it.

use std::time::Duration;

/// `None` where the kernel keeps no such count.
pub(crate) fn stalled() -> Option<Duration> {
    let of = |resource: &str| total(&std::fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?);
    ["cpu", "io", "memory"].into_iter().map(of).sum()
}

/// In bytes.
pub(crate) fn free_memory() -> Option<u64> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = report.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}

fn total(report: &str) -> Option<Duration> {
    let some = report.lines().find(|line| line.starts_with("some "))?;
    some.rsplit_once("total=")?.1.parse().ok().map(Duration::from_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_time_in_which_any_program_waited() {
        let report = "some avg10=4.17 avg60=6.24 avg300=5.95 total=31247295\n\
                      full avg10=0.00 avg60=0.00 avg300=0.00 total=12\n";
        assert_eq!(total(report), Some(Duration::from_micros(31_247_295)));
        assert_eq!(total(""), None);
    }
}
