//! The machine's clocks, in microseconds. Unlike the wall clock, the time since boot never steps.

use std::io;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Goes on while the machine is suspended.
pub(crate) fn since_boot() -> i64 {
    let clock = cfg_select! {
        any(target_os = "linux", target_os = "android") => ClockId::Boottime,
        _ => ClockId::Monotonic,
    };
    Duration::try_from(clock_gettime(clock)).unwrap_or_default().as_micros() as i64
}

pub(crate) fn since_1970() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// Differs for each start of the machine.
pub(crate) fn boot_id() -> io::Result<Vec<u8>> {
    cfg_select! {
        target_vendor = "apple" => {
            let output = std::process::Command::new("/usr/sbin/sysctl").args(["-n", "kern.bootsessionuuid"]).output()?;
            Some(output.stdout).filter(|id| !id.is_empty()).ok_or(io::ErrorKind::NotFound.into())
        }
        _ => std::fs::read("/proc/sys/kernel/random/boot_id"),
    }
}

/// Whether [`since_boot`] has an offset here that other processes lack, as in a restored container.
pub(crate) fn is_shifted() -> bool {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    offsets.lines().any(|line| {
        line.starts_with("boottime") && line.split_whitespace().skip(1).any(|it| it != "0")
    })
}
