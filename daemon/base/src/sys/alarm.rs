//! A sleep until a time on the wall clock, which stays right across suspend and clock changes.

pub use imp::Alarm;

#[cfg(target_os = "linux")]
mod imp {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::time::{Duration, SystemTime, UNIX_EPOCH};

    use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };

    pub struct Alarm {
        timer: OwnedFd,
        wakes: OwnedFd,
    }

    impl Alarm {
        pub fn new() -> io::Result<Self> {
            Ok(Self {
                timer: timerfd_create(
                    TimerfdClockId::Realtime,
                    TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
                )?,
                wakes: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            })
        }

        /// Ends the present wait, or else the next.
        pub fn wake(&self) {
            _ = rustix::io::write(&self.wakes, &1u64.to_ne_bytes());
        }

        /// Sleeps until woken, until the wall clock shows `at` or is set, or for `at_most`.
        pub fn wait(&self, at: Option<SystemTime>, at_most: Option<Duration>) {
            // Zero disarms the timer.
            let since_epoch =
                at.map(|at| at.duration_since(UNIX_EPOCH).unwrap_or(Duration::from_nanos(1)));
            let it_value = since_epoch.and_then(|since| since.try_into().ok()).unwrap_or_default();
            let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            if matches!(
                timerfd_settime(&self.timer, flags, &setting),
                Err(rustix::io::Errno::CANCELED)
            ) {
                return;
            }
            let sources = [&self.timer, &self.wakes];
            let timeout = at_most.and_then(|at_most| Timespec::try_from(at_most).ok());
            _ = poll(
                &mut sources.map(|source| PollFd::new(source, PollFlags::IN)),
                timeout.as_ref(),
            );
            for source in sources {
                _ = rustix::io::read(source, &mut [0; 8]);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;
    use std::time::{Duration, Instant, SystemTime};

    use crate::wakeup::Wakeup;

    /// The monotonic clock stops during suspend, so the wall clock is read again this often.
    const RECHECK: Duration = Duration::from_secs(15);

    pub struct Alarm(Wakeup);

    impl Alarm {
        pub fn new() -> io::Result<Self> {
            Ok(Self(Wakeup::default()))
        }

        pub fn wake(&self) {
            self.0.wake();
        }

        pub fn wait(&self, at: Option<SystemTime>, at_most: Option<Duration>) {
            let left =
                at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default().min(RECHECK));
            self.0.wait(left.into_iter().chain(at_most).min().map(|wait| Instant::now() + wait));
        }
    }
}
