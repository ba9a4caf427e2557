//! Finds subscribers that have gone. A channel shows that only to a send, so when they pile up while
//! there is no news, they are sent something harmless.

const SWEEP_EVERY: u64 = 256;

/// Counts subscriptions.
#[derive(Default)]
pub struct SubscriptionCount(u64);

/// When a subscriber came, by that count.
#[derive(Clone, Copy)]
pub struct Arrival(u64);

impl SubscriptionCount {
    pub fn arrive(&mut self) -> Arrival {
        self.0 += 1;
        Arrival((self.0 - 1) / SWEEP_EVERY)
    }

    pub fn is_due(&self) -> bool {
        self.0.is_multiple_of(SWEEP_EVERY)
    }

    /// A subscriber that stays is disturbed ever more seldom: at the 1st sweep, the 2nd, the 4th.
    pub fn should_probe(&self, arrival: Arrival) -> bool {
        (self.0 / SWEEP_EVERY - arrival.0).is_power_of_two()
    }
}
