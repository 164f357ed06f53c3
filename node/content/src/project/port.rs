//! `[LOCAL:]PORT`.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// A port of a sandbox, and the port on this computer's loopback that leads to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct PortMapping {
    /// 0 asks for any free port.
    pub local: u16,
    pub remote: u16,
}

/// Why text is not a [`PortMapping`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not PORT or LOCAL:PORT, such as 8888, 9000:80, or 0:80 for any free local port; \
     only TCP on this computer's loopback is forwarded"
)]
pub struct PortMappingError(String);

impl FromStr for PortMapping {
    type Err = PortMappingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        match (local.parse::<u16>(), remote.parse::<u16>()) {
            (Ok(local), Ok(remote @ 1..)) => Ok(Self { local, remote }),
            _ => Err(PortMappingError(text.into())),
        }
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { local, remote } = self;
        if local == remote { write!(f, "{remote}") } else { write!(f, "{local}:{remote}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_local_port_may_be_left_open() {
        for (text, local, remote) in [("80", 80, 80), ("9000:80", 9000, 80), ("0:80", 0, 80)] {
            assert_eq!(text.parse(), Ok(PortMapping { local, remote }));
            assert_eq!(PortMapping { local, remote }.to_string(), text);
        }
        for text in ["", "0", "80:0", ":80", "65536", "80/udp", "0.0.0.0:80:80"] {
            assert!(text.parse::<PortMapping>().is_err(), "{text}");
        }
    }
}
