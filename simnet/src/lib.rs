//! The state machines of `protocol` on a simulated network, clock and disk.
