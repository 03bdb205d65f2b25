//! Measuring a function's process, and holding it to its share of a CPU.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// The memory that buys one whole vCPU, in MB.
const WHOLE_VCPU: f64 = 1769.0;
const CHECK_EVERY: Duration = Duration::from_millis(1);
/// An idle process saves up no more than its share of this many seconds.
const PERIOD: f64 = 0.02;

/// What a process has used so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl Usage {
    pub(crate) fn most_of(processes: &[u32]) -> Self {
        let most = |measure: fn(u32) -> Option<f64>| processes.iter().copied().filter_map(measure).fold(0.0, f64::max);
        Self { cpu_seconds: most(cpu_seconds), peak_mib: most(|id| figure(id, "status", "VmHWM:")) / 1024.0 }
    }
}

/// The functions work on their main thread.
fn cpu_seconds(process: u32) -> Option<f64> {
    figure(process, "schedstat", "").map(|nanoseconds| nanoseconds / 1e9)
}

fn figure(process: u32, file: &str, prefix: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(prefix))?.split_whitespace().next()?.parse().ok()
}

/// Stops the process whenever it is ahead of its share, until this is dropped. A cgroup would need root.
pub(crate) struct Ration {
    _until_dropped: mpsc::Sender<()>,
}

impl Ration {
    pub(crate) fn for_memory(process: u32, memory_mb: f64) -> Option<Self> {
        let share = Some(memory_mb / WHOLE_VCPU).filter(|share| *share < 1.0)?;
        let (pid, (sender, dropped)) = (Pid::from_raw(process as i32)?, mpsc::channel());
        std::thread::spawn(move || {
            let (mut allowed, mut last) = (0.0f64, Instant::now());
            while let (Err(RecvTimeoutError::Timeout), Some(used)) =
                (dropped.recv_timeout(CHECK_EVERY), cpu_seconds(process))
            {
                let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
                allowed = (allowed + share * elapsed).min(used + share * PERIOD);
                if used > allowed {
                    _ = kill_process(pid, Signal::STOP);
                    std::thread::sleep(Duration::from_secs_f64((used - allowed) / share));
                    if dropped.try_recv() == Err(mpsc::TryRecvError::Empty) {
                        _ = kill_process(pid, Signal::CONT);
                    }
                }
            }
        });
        Some(Self { _until_dropped: sender })
    }
}
