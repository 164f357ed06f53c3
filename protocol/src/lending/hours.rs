//! `lend.hours`: the windows of the week in which a computer lends, by its local clock.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const DAY: u32 = 24 * 3600;
const WEEK: u32 = 7 * DAY;
const MAX_WINDOWS: usize = 16;
const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Whether each day is included, from Monday.
type Days = [bool; 7];
const EVERY_DAY: Days = [true; 7];

/// A reading of the local clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LocalTime {
    /// What the clock shows, in seconds since the start of Monday.
    pub second: u32,
    /// The next change of the time zone's offset, such as the start of daylight saving time.
    pub change: Option<ClockChange>,
}

/// A jump of the local clock that is still to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockChange {
    /// How many seconds pass until then.
    pub after: u32,
    /// How many seconds the clock goes forward, or back if this is negative.
    pub by: i32,
}

/// Windows of the week, such as `mon-fri 18:00-08:00, sat,sun 00:00-24:00`. Windows that touch or
/// overlap count as one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hours {
    windows: Vec<Window>,
    longest: Option<Duration>,
}

/// It starts on each of its days, and ends on the next day unless `until` is later than `from`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Window {
    days: Days,
    /// In seconds since midnight, as is `until`.
    from: u32,
    until: u32,
}

/// Why text is not [`Hours`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HoursError {
    #[error("write a start and an end by the 24-hour clock, as in 22:00-07:30 or sat,sun 0-24")]
    Time,
    #[error(
        "write days in English and then times by the 24-hour clock, as in mon-fri 18:00-08:00 or \
         sat,sun 0-24"
    )]
    Day,
    #[error("there are more than {MAX_WINDOWS} windows")]
    TooMany,
}

impl Hours {
    /// How much real time passes until the clock is outside every window: zero if it is now, and
    /// `None` if it never is.
    pub fn time_left(&self, now: LocalTime) -> Option<Duration> {
        let by_the_clock = self.open_for(now.second)?;
        let left = match now.change {
            Some(ClockChange { after, by }) if by_the_clock > 0 && after <= by_the_clock => {
                let shown = i64::from(now.second) + i64::from(after) + i64::from(by);
                after + self.open_for(shown.rem_euclid(WEEK.into()) as u32)?
            }
            _ => by_the_clock,
        };
        Some(Duration::from_secs(left.into()))
    }

    /// The longest time without a break, or `None` if there is no break.
    pub fn longest(&self) -> Option<Duration> {
        self.longest
    }

    /// The start and the length of each window on each of its days, in seconds.
    fn spans(&self) -> impl Iterator<Item = (u32, u32)> {
        self.windows.iter().flat_map(|&Window { days, from, until }| {
            let length = if from < until { until - from } else { until + DAY - from };
            let included = (0..7_u32).filter(move |day| days[*day as usize]);
            included.map(move |day| ((day * DAY + from) % WEEK, length))
        })
    }

    /// For how many seconds from `second` of the week some window is open, if the clock runs evenly.
    fn open_for(&self, second: u32) -> Option<u32> {
        let mut open = 0;
        while open < WEEK {
            let at = (second + open) % WEEK;
            let rest =
                |(start, length): (u32, u32)| length.saturating_sub((at + WEEK - start) % WEEK);
            match self.spans().map(rest).max() {
                Some(more @ 1..) => open += more,
                _ => return Some(open),
            }
        }
        None
    }
}

impl FromStr for Hours {
    type Err = HoursError;

    /// A window that names no days has those of the window before it, or else every day.
    fn from_str(text: &str) -> Result<Self, HoursError> {
        let mut windows: Vec<Window> = Vec::new();
        let mut named: Option<Days> = None;
        for part in text.split([',', ';']) {
            let first_digit = part.find(|it: char| it.is_ascii_digit()).unwrap_or(part.len());
            let (days, times) = part.split_at(first_digit);
            if !days.trim().is_empty() {
                add_days(named.get_or_insert_default(), days).ok_or(HoursError::Day)?;
            }
            if times.is_empty() {
                continue;
            }
            if windows.len() == MAX_WINDOWS {
                return Err(HoursError::TooMany);
            }
            let (from, until) = parse_times(times).ok_or(HoursError::Time)?;
            let days = named.take().or(windows.last().map(|last| last.days)).unwrap_or(EVERY_DAY);
            windows.push(Window { days, from, until });
        }
        if windows.is_empty() || named.is_some() {
            return Err(HoursError::Time);
        }
        let hours = Self { windows, longest: None };
        let longest = hours
            .spans()
            .try_fold(0_u32, |most, (start, _)| Some(most.max(hours.open_for(start)?)));
        Ok(Self { longest: longest.map(|it| Duration::from_secs(it.into())), ..hours })
    }
}

/// Adds one day, or a range of them that may pass Sunday.
fn add_days(days: &mut Days, text: &str) -> Option<()> {
    let day = |name: &str| {
        let name = name.trim().to_ascii_lowercase();
        DAY_NAMES.iter().position(|full| name.len() >= 3 && full.starts_with(&name))
    };
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let (first, last) = (day(first)?, day(last)?);
    for step in 0..=(last + 7 - first) % 7 {
        days[(first + step) % 7] = true;
    }
    Some(())
}

fn parse_times(text: &str) -> Option<(u32, u32)> {
    let second = |time: &str| {
        let (hour, minute) = time.trim().split_once(':').unwrap_or((time.trim(), "0"));
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
        Some(u32::from(hour) * 3600 + u32::from(minute) * 60).filter(|it| minute < 60 && *it <= DAY)
    };
    let (from, until) = text.split_once(['-', '–'])?;
    second(from).zip(second(until))
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |second: u32| format!("{:02}:{:02}", second / 3600, second / 60 % 60);
        // The days are repeated for each window, unless all windows are daily.
        let is_daily = self.windows.iter().all(|window| window.days == EVERY_DAY);
        let shown = self.windows.iter().map(|&Window { days, from, until }| {
            let times = format!("{}-{}", time(from), time(until));
            if is_daily { times } else { format!("{} {times}", show_days(days)) }
        });
        f.write_str(&shown.collect::<Vec<_>>().join(", "))
    }
}

fn show_days(days: Days) -> String {
    let included: Vec<usize> = (0..7).filter(|day| days[*day]).collect();
    let name = |day: usize| &DAY_NAMES[day][..3];
    let runs = included.chunk_by(|day, next| day + 1 == *next).map(|run| match *run {
        [first, _, .., last] => format!("{}-{}", name(first), name(last)),
        _ => run.iter().map(|day| name(*day)).collect::<Vec<_>>().join(","),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONDAY: u32 = 0;
    const FRIDAY: u32 = 4;
    const SATURDAY: u32 = 5;
    const SUNDAY: u32 = 6;

    fn at(day: u32, hour: u32) -> LocalTime {
        LocalTime { second: day * DAY + hour * 3600, change: None }
    }

    fn minutes_left(hours: &str, now: LocalTime) -> Option<u64> {
        hours.parse::<Hours>().unwrap().time_left(now).map(|left| left.as_secs() / 60)
    }

    #[test]
    fn what_is_typed_is_shown_in_a_form_that_reads_back() {
        for (typed, shown) in [
            ("22 - 7:30", "22:00-07:30"),
            ("0-6; 12–13", "00:00-06:00, 12:00-13:00"),
            ("Mon-Friday 18-8, sat, sun 0-24", "mon-fri 18:00-08:00, sat,sun 00:00-24:00"),
            ("fri-mon 7-9, 20-22", "mon,fri-sun 07:00-09:00, mon,fri-sun 20:00-22:00"),
            ("1-2, wed 9-17", "mon-sun 01:00-02:00, wed 09:00-17:00"),
        ] {
            let hours: Hours = typed.parse().unwrap();
            assert_eq!(hours.to_string(), shown);
            assert_eq!(shown.parse::<Hours>(), Ok(hours));
        }
    }

    #[test]
    fn bad_hours_say_what_is_wrong() {
        for text in ["", ",", "9", "9-25", "9:60-10", "9pm-7am", "sat", "9-17, sun"] {
            assert_eq!(text.parse::<Hours>(), Err(HoursError::Time), "{text}");
        }
        for text in ["noon", "s 9-17", "mon-xyz 9-17", "mon tue 9-17"] {
            assert_eq!(text.parse::<Hours>(), Err(HoursError::Day), "{text}");
        }
        assert_eq!("1-2,".repeat(17).parse::<Hours>(), Err(HoursError::TooMany));
    }

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_on_which_it_starts() {
        let nights = [at(SUNDAY, 21), at(SUNDAY, 22), at(MONDAY, 7), at(MONDAY, 8), at(MONDAY, 23)];
        assert_eq!(nights.map(|now| minutes_left("22-7:30", now)), [0, 570, 30, 0, 510].map(Some));
        assert_eq!(
            nights.map(|now| minutes_left("sun 22-7:30", now)),
            [0, 570, 30, 0, 0].map(Some)
        );
    }

    #[test]
    fn windows_that_touch_are_one() {
        let week = "mon-fri 18-8, sat,sun 0-24";
        assert_eq!(minutes_left(week, at(FRIDAY, 19)), Some(53 * 60));
        assert_eq!(week.parse::<Hours>().unwrap().longest(), Some(Duration::from_hours(54)));
        for always in ["0-24", "9-9", "8-20, 20-8"] {
            assert_eq!(minutes_left(always, at(MONDAY, 3)), None);
            assert_eq!(always.parse::<Hours>().unwrap().longest(), None);
        }
    }

    #[test]
    fn a_change_of_daylight_saving_time_shortens_or_lengthens_the_night() {
        // The clock jumps when it reaches 02:00 on Sunday.
        let left = |hours, by| {
            let change = Some(ClockChange { after: 3 * 3600, by });
            minutes_left(hours, LocalTime { change, ..at(SATURDAY, 23) }).unwrap()
        };
        assert_eq!([left("22-7", 3600), left("22-7", -3600)], [7 * 60, 9 * 60]);
        assert_eq!([left("22-2:30", 3600), left("22-2", -3600)], [3 * 60, 4 * 60]);
        assert_eq!([left("22-1", 3600), left("22-1", -3600), left("1-7", -3600)], [120, 120, 0]);
    }
}
