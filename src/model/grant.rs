//! The life of a grant.

use super::words;

words! {
    /// Where a live grant stands. In every state it takes room on its host.
    pub enum GrantState {
        /// A driver is launching it.
        Building = "building",
        /// Warm and unclaimed.
        Ready = "ready",
        /// A demand has it.
        InUse = "in-use",
        /// Kept for inspection and handed to nobody.
        Held = "held",
        /// Over, but its room is not free yet.
        Ending = "ending",
    }
}

words! {
    /// How a grant ended.
    pub enum Outcome {
        /// Its holder gave it back, or it was warm and no longer wanted.
        Released = "released",
        /// It was taken back for another demand.
        Preempted = "preempted",
        /// Its limit, lease, hold or ready age ran out.
        Expired = "expired",
        /// It could not be launched, or failed in use.
        Failed = "failed",
    }
}
