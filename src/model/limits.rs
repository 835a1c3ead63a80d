//! The most that fairlog accepts. Each is far above real use, and exists so that a slip of the
//! keyboard is refused at once instead of filling memory or the disk.
//!
//! A limit may be raised and never lowered: what a store already holds is checked again by the next
//! `apply`, and by the import of its export.

/// Units in one demand.
pub const UNITS_PER_DEMAND: u32 = 1_000_000;
/// Units in all the demands of one request. One round may have to grant them all.
pub const UNITS_PER_REQUEST: u64 = 5_000_000;
/// Asks in one demand.
pub const ASKS_PER_DEMAND: usize = 1_000;
/// Hosts in a config, after `count` is expanded.
pub const HOSTS: usize = 1_000_000;
/// Filters in a config.
pub const FILTERS: usize = 256;
/// Weighers in a config.
pub const WEIGHERS: usize = 64;
/// Warm grants that all labels together may ask to keep.
pub const STOCK: usize = 1_000_000;
/// Hosts times labels. Each label keeps a set of the hosts that could serve it.
pub const HOSTS_TIMES_LABELS: usize = 1_000_000_000;
/// Hosts, labels and groups, times the resources that hosts have. Each keeps an amount of each.
pub const AMOUNTS: usize = 100_000_000;
/// Hosts that the `hosts` of all aggregates stand for.
pub const MEMBERSHIPS: usize = 10_000_000;
/// Devices, counting hosts that differ only in name as one.
pub const DEVICES: usize = 10_000_000;
/// Bytes of JSON that hosts take from aggregates and defaults, counted in the same way.
pub const INHERITED_BYTES: usize = 256 << 20;
/// Warm grants that one label may ask to keep.
pub const MIN_READY: u32 = 100_000;
/// Resources named by one host, label or ask.
pub const RESOURCES: usize = 64;
/// One quantity, in its smallest unit: 64 PiB of memory. A host's use can then be summed over
/// many grants without overflow; sums over the pool are taken in 128 bits.
pub const QUANTITY: i64 = 1 << 56;
/// Bytes in the name of a host, label, group, user, resource or key.
pub const NAME_BYTES: usize = 255;
/// Bytes in a reason or other free text.
pub const TEXT_BYTES: usize = 4_096;
/// The smallest and largest weight of a label.
pub const WEIGHT: std::ops::RangeInclusive<f64> = 0.001..=1_000_000.0;
