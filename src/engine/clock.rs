//! The time of a store, which does not follow a jump of the system clock.
//!
//! A live store records its time at uptime zero of the current boot. While the system clock differs
//! from that plus the uptime by more than [`MAX_STEP`], the store's time advances with the uptime.

use std::fmt;

use crate::{
    Result,
    event::Mode,
    model::{Span, Timestamp},
    store::Store,
};

/// The largest step of the system clock that a store follows.
const MAX_STEP: Span = Span::from_secs(60);

/// A smaller change of the boot time is not recorded.
const MAX_JITTER: Span = Span::from_secs(1);

/// Where the present time comes from.
#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    /// The machine's clock.
    #[default]
    System,
    /// A time that the caller sets, for demos and tests. In a live store that was written under
    /// [`Self::System`] during this boot, it counts as a reading of the machine's clock.
    Fixed(Timestamp),
}

impl Clock {
    /// The present for a store of `mode` whose last event was at `last`, with no check for jumps.
    /// Time never runs backwards, and by itself it moves only in a live store.
    pub fn now(self, mode: Mode, last: Timestamp) -> Timestamp {
        match (self, mode) {
            (Self::Fixed(now), _) => now.max(last),
            (Self::System, Mode::Live) => Timestamp::from(chrono::Utc::now()).max(last),
            (Self::System, _) => last,
        }
    }

    /// As [`Self::now`], but ignores a jump since `store` was last written.
    pub fn get_store_time(
        self,
        store: &mut Store,
        mode: Mode,
        last: Timestamp,
    ) -> Result<Timestamp> {
        JumpDetector::default().get_time(self, store, mode, last)
    }

    /// Returns how far this clock is from the time of `store`, if the store does not follow it.
    pub fn get_skew(self, store: &mut Store) -> Result<Option<ClockSkew>> {
        let Some(reading) = Reading::take(self) else { return Ok(None) };
        let boot_time = store.get_boot_time(reading.boot_id)?;
        Ok(boot_time
            .and_then(|boot_time| ClockSkew::between(reading.time, boot_time + reading.uptime)))
    }

    /// Records the boot time in a new live store. Call it inside [`Store::write`].
    pub fn record_boot_time(self, store: &mut Store) -> Result<()> {
        let mut detector = JumpDetector::default();
        detector.get_time(self, store, Mode::Live, Timestamp::EPOCH)?;
        detector.save(store)
    }
}

/// The difference between the system clock and a store's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockSkew {
    distance: Span,
    is_system_ahead: bool,
}

impl ClockSkew {
    fn between(system_time: Timestamp, store_time: Timestamp) -> Option<Self> {
        let distance = get_distance(system_time, store_time);
        (distance > MAX_STEP)
            .then_some(Self { distance, is_system_ahead: system_time > store_time })
    }
}

impl fmt::Display for ClockSkew {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.is_system_ahead { "ahead of" } else { "behind" };
        let distance = Span::from_secs((self.distance.millis() + 500) / 1000);
        write!(
            formatter,
            "the system clock has jumped, and is {distance} {direction} the store's time, which \
             timers still follow; if the system clock is right, run `fairlog round --accept-clock`"
        )
    }
}

/// Computes a store's time, and queries the store only if the system clock has been stepped.
#[derive(Debug, Default)]
pub(super) struct JumpDetector {
    /// The boot time that was last read from the store.
    stored: Option<Timestamp>,
    /// A boot id and boot time that are to replace those in the store.
    unsaved: Option<(&'static str, Timestamp)>,
    is_skewed: bool,
}

impl JumpDetector {
    /// Returns the present for `store`, whose last event was at `last`.
    pub fn get_time(
        &mut self,
        clock: Clock,
        store: &mut Store,
        mode: Mode,
        last: Timestamp,
    ) -> Result<Timestamp> {
        let (Mode::Live, Some(reading)) = (mode, Reading::take(clock)) else {
            return Ok(clock.now(mode, last));
        };
        let matches_stored = |stored: Option<Timestamp>, boot_time| {
            stored.is_some_and(|stored| get_distance(stored, boot_time) <= MAX_JITTER)
        };
        if !matches_stored(self.stored, reading.time - reading.uptime)
            || last > reading.time + MAX_STEP
        {
            let stored = store.get_boot_time(reading.boot_id)?;
            if stored != self.stored {
                (self.stored, self.unsaved) = (stored, None);
            }
        }
        if self.stored.is_none() && matches!(clock, Clock::Fixed(_)) {
            return Ok(clock.now(mode, last));
        }
        let uptime = reading.uptime;
        let known = self.unsaved.map(|(_, boot_time)| boot_time).or(self.stored);
        let now = choose_time(reading.time, known.map(|boot_time| boot_time + uptime), last);
        let boot_time = now - uptime;
        self.unsaved =
            (!matches_stored(self.stored, boot_time)).then_some((reading.boot_id, boot_time));
        self.log_change(ClockSkew::between(reading.time, now));
        Ok(now.max(last))
    }

    /// Records the boot time that [`Self::get_time`] used. Call it inside [`Store::write`].
    pub fn save(&self, store: &mut Store) -> Result<()> {
        self.unsaved.map_or(Ok(()), |(boot_id, boot_time)| store.set_boot_time(boot_id, boot_time))
    }

    fn log_change(&mut self, skew: Option<ClockSkew>) {
        match (skew, std::mem::replace(&mut self.is_skewed, skew.is_some())) {
            (Some(skew), false) => tracing::warn!("{skew}"),
            (None, true) => tracing::info!("the store's time follows the system clock again"),
            _ => {}
        }
    }
}

/// Chooses between the system clock and the time that the uptime gives. If the log is far ahead of
/// the choice, time continues from `last`, since waiting for it would stop every timer.
fn choose_time(system_time: Timestamp, expected: Option<Timestamp>, last: Timestamp) -> Timestamp {
    let now = match expected {
        Some(expected) if get_distance(system_time, expected) > MAX_STEP => expected,
        _ => system_time,
    };
    if last - now > MAX_STEP { last } else { now }
}

fn get_distance(first: Timestamp, second: Timestamp) -> Span {
    first.max(second) - first.min(second)
}

/// A time on a clock, and the uptime at that moment.
struct Reading {
    boot_id: &'static str,
    time: Timestamp,
    uptime: Span,
}

impl Reading {
    /// The uptime includes suspension, and no change of the system clock affects it.
    #[cfg(target_os = "linux")]
    fn take(clock: Clock) -> Option<Self> {
        use std::{sync::LazyLock, time::Duration};

        static BOOT_ID: LazyLock<Option<String>> =
            LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());
        let boot_id = BOOT_ID.as_deref()?.trim();
        let get_uptime = || nix::time::ClockId::CLOCK_BOOTTIME.now().ok().map(Duration::from);
        loop {
            let uptime = get_uptime()?;
            let time = clock.now(Mode::Live, Timestamp::EPOCH);
            // A process that was stopped between the two reads would take the pause for a jump.
            if get_uptime()? - uptime < Duration::from_millis(100) {
                let uptime = Span::from_millis(uptime.as_millis().try_into().ok()?);
                return Some(Self { boot_id, time, uptime });
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn take(_: Clock) -> Option<Self> {
        None
    }
}
