//! Parses and formats sizes, cores and durations.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Text that is not a quantity.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}; write it like {examples}")]
pub struct ParseError {
    text: String,
    what: &'static str,
    examples: &'static str,
}

/// Gives an integer newtype saturating arithmetic, so that no number from a peer can overflow it.
macro_rules! saturating {
    ($name:ident) => {
        impl std::ops::Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl std::ops::Sub for $name {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl std::iter::Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, std::ops::Add::add)
            }
        }
    };
}
pub(crate) use saturating;

macro_rules! quantity {
    ($(#[$meta:meta])* $name:ident($integer:ty)) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $integer);

        impl $name {
            pub const ZERO: Self = Self(0);
        }

        saturating!($name);
    };
}

quantity! {
    /// A size in bytes.
    Bytes(u64)
}

quantity! {
    /// Processor time, in thousandths of a core.
    Cpus(u32)
}

impl Bytes {
    /// `count` × 1024².
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// `count` × 1024³.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.checked_ilog(1024).unwrap_or(0);
        let number = format!("{:.1}", self.0 as f64 / 1024_f64.powi(power as i32));
        f.pad(&format!("{} {}", number.trim_end_matches(".0"), UNITS[power as usize]))
    }
}

/// `512m`, `2GB` and `2 GiB` all count in 1024s, as they do for Docker.
impl FromStr for Bytes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let lower = text.trim().to_ascii_lowercase();
            let (number, unit) = split_number(&lower);
            let unit = unit.strip_suffix('b').unwrap_or(unit);
            let power = match unit {
                "" => 0,
                "k" | "ki" => 1,
                "m" | "mi" => 2,
                "g" | "gi" => 3,
                "t" | "ti" => 4,
                "p" | "pi" => 5,
                _ => return None,
            };
            scaled(number, 1 << (10 * power))
        };
        parse().map(Self).ok_or_else(|| ParseError {
            text: text.into(),
            what: "a size",
            examples: "512m or 2GiB",
        })
    }
}

impl Cpus {
    /// `count` whole cores.
    pub const fn cores(count: u32) -> Self {
        Self(count.saturating_mul(1000))
    }

    /// The number of cores, with its fraction.
    pub fn as_cores(self) -> f64 {
        f64::from(self.0) / 1000.0
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.as_cores().to_string())
    }
}

impl FromStr for Cpus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let thousandths = scaled(text.trim(), 1000).and_then(|count| count.try_into().ok());
        thousandths.map(Self).ok_or_else(|| ParseError {
            text: text.into(),
            what: "a number of cores",
            examples: "4 or 0.5",
        })
    }
}

/// Reads `90`, `90s`, `1.5h`, `1h30m` or `2 days`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let parse = || {
        let lower = text.trim().to_ascii_lowercase();
        if let Some(total) = scaled(&lower, 1000) {
            return Some(total);
        }
        let (mut total, mut rest) = (0_u64, lower.as_str());
        loop {
            let (number, after) = split_number(rest);
            let letters = after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len());
            let (unit, after) = after.split_at(letters);
            let unit_ms = match unit {
                "ms" => 1,
                "s" | "sec" | "secs" | "second" | "seconds" => 1000,
                "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
                "d" | "day" | "days" => 86_400_000,
                _ => return None,
            };
            total = total.checked_add(scaled(number, unit_ms)?)?;
            rest = after.trim_start();
            if rest.is_empty() {
                return Some(total);
            }
        }
    };
    parse().map(Duration::from_millis).ok_or_else(|| ParseError {
        text: text.into(),
        what: "a duration",
        examples: "90s or 1h30m",
    })
}

/// `duration` in its two largest units, in a form that [`parse_duration`] reads.
pub fn show_duration(duration: Duration) -> String {
    let pair = |large: u64, large_unit, small: u64, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{}s", (duration.as_millis() / 100) as f64 / 10.0),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        seconds @ 3600..172_800 => pair(seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
        seconds => pair(seconds / 86_400, 'd', seconds % 86_400 / 3600, 'h'),
    }
}

/// Splits off a leading decimal number, and the spaces after it.
fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, rest) = text.split_at(end);
    (number, rest.trim_start())
}

/// A decimal `number` times `scale`, rounded up so that a small quantity never becomes zero.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.parse::<u128>().ok()?.checked_mul(scale.into())?.div_ceil(divisor).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        for text in ["512m", "512M", "512 MiB", "512MB", "0.5g", " 524288k ", "536870912"] {
            assert_eq!(text.parse(), Ok(Bytes::mib(512)), "{text}");
        }
        for text in ["", "m", "-1g", "1,5g", "1.2.3", "2 bananas", "99999999999p", "1e3"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_shown_briefly() {
        let shown = [0, 1000, 1536, 10 << 20, u64::MAX].map(|size| Bytes(size).to_string());
        assert_eq!(shown, ["0 B", "1000 B", "1.5 KiB", "10 MiB", "16 EiB"]);
    }

    #[test]
    fn cores_have_fractions() {
        assert_eq!("0.5".parse(), Ok(Cpus(500)));
        assert_eq!([Cpus(500).to_string(), Cpus::cores(2).to_string()], ["0.5", "2"]);
        assert!("two".parse::<Cpus>().is_err());
    }

    #[test]
    fn durations_are_read_as_typed() {
        for text in ["5400", "5400s", "90m", "1h30m", "1.5H", "1 hour 30 min"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in ["", "h", "1h30", "-5s", "soon", "999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_shown_as_they_are_read() {
        for text in ["250ms", "1.5s", "45s", "2m", "1m30s", "24h", "1h30m", "3d"] {
            assert_eq!(show_duration(parse_duration(text).unwrap()), text);
        }
    }
}
