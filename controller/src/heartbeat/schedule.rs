//! When an entry is due: five cron fields, or an interval.
//!
//! This dialect is not cron's: both day fields must match, there are no names, and `5/10` is only 5.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use terrarium_runner::task::parse_duration;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const FIELDS: [(&str, usize, usize); 5] =
    [("minute", 0, 59), ("hour", 0, 23), ("day of month", 1, 31), ("month", 1, 12), ("day of week", 0, 7)];

#[derive(Clone, Copy, Debug)]
pub(super) enum Schedule {
    Cron(Cron),
    Every(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cron {
    /// For each field, a bit for each value.
    fields: [u64; 5],
    /// Whether it names times of day, and so is owed one run for each, however the clock is changed.
    pub(super) is_fixed: bool,
}

impl Schedule {
    pub(super) fn parse(text: &str, warn: &mut impl FnMut(String)) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        match words[..] {
            [first, ref interval @ ..] if first.eq_ignore_ascii_case("every") && !interval.is_empty() => {
                parse_duration(&interval.join(" ")).map(Self::Every)
            }
            [minute, hour, _, _, _] => {
                let mut fields = [0; 5];
                for ((bits, word), field) in fields.iter_mut().zip(&words).zip(FIELDS) {
                    for item in word.split(',') {
                        *bits |= values(item, field, warn)?;
                    }
                }
                // Sunday is both 0 and 7.
                fields[4] |= fields[4] >> 7;
                Ok(Self::Cron(Cron { fields, is_fixed: !minute.starts_with('*') && !hour.starts_with('*') }))
            }
            _ => Err(format!("{text:?} is not five cron fields, like `0 9 * * 1-5`, or like `every 30s`")),
        }
    }
}

/// The bits of one item of a field's list.
fn values(
    item: &str,
    (field, least, most): (&str, usize, usize),
    warn: &mut impl FnMut(String),
) -> Result<u64, String> {
    let bad = |why: &str| format!("the {field} {item:?} {why}");
    let number = |text: &str| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| bad(&format!("is not `*`, or a number or a range within {least}-{most}")))
    };
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let step = step.parse().ok().filter(|step| *step > 0).ok_or_else(|| bad("needs a step of 1 or more"))?;
    let (first, last) = match range.split_once('-') {
        Some((first, last)) => (number(first)?, number(last)?),
        None if range == "*" => (least, most),
        None => (number(range)?, number(range)?),
    };
    if first > last {
        return Err(bad("runs backwards; write it as two ranges with a comma"));
    } else if range != item && range.parse::<usize>().is_ok() {
        warn(bad(&format!("means only {first}; to repeat it, write `{first}-{most}/{step}`")));
    }
    Ok((first..=last).step_by(step).fold(0, |bits, value| bits | (1 << value)))
}

impl Cron {
    pub(super) fn matches(&self, time: DateTime) -> bool {
        let weekday = time.weekday().to_sunday_zero_offset();
        let values = [time.minute(), time.hour(), time.day(), time.month(), weekday];
        self.fields.iter().zip(values).all(|(bits, value)| (bits >> value) & 1 == 1)
    }

    /// Whether it is due in this minute since 1970. A time of day that a change of the zone's offset
    /// skips is due right after the change, and one that it repeats is due the first time.
    pub(super) fn fires(&self, minute: i64, zone: &TimeZone) -> bool {
        let (Ok(start), Ok(before)) =
            (Timestamp::from_second(minute * 60), Timestamp::from_second((minute - 1) * 60))
        else {
            return false;
        };
        let local = zone.to_datetime(start);
        if !self.is_fixed {
            return self.matches(local);
        }
        let passed =
            std::iter::successors(Some(zone.to_datetime(before)), |time| time.checked_add(MINUTE).ok());
        zone.to_ambiguous_timestamp(local).earlier().is_ok_and(|first| first == start)
            && passed.skip(1).take_while(|time| *time <= local).any(|time| self.matches(time))
    }
}

/// Reads a time as the local clock shows it. One with an offset is converted, and none is now.
pub fn local_time(text: Option<&str>) -> Result<DateTime, String> {
    let Some(text) = text else { return Ok(TimeZone::system().to_datetime(Timestamp::now())) };
    let converted = text.parse::<Timestamp>().map(|instant| TimeZone::system().to_datetime(instant));
    converted.or_else(|_| text.parse()).map_err(|_| format!("{text:?} is not a time like 2027-03-01T09:30"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Schedule, String> {
        Schedule::parse(text, &mut |warning| panic!("{warning}"))
    }

    /// The days of August 2027, which begins on a Sunday, on which it is due at noon.
    fn days(schedule: Schedule) -> Vec<i8> {
        let Schedule::Cron(cron) = schedule else { panic!("{schedule:?}") };
        (1..=31).filter(|day| cron.matches(DateTime::new(2027, 8, *day, 12, 0, 59, 0).unwrap())).collect()
    }

    #[test]
    fn every_field_must_match() {
        for (text, wanted) in [
            ("0 12 13 * 5", &[13][..]),
            ("0 12 14 * 5", &[]),
            ("0 12 1-7 * 1", &[2]),
            ("0  12\t1-9 8 6-7", &[1, 7, 8]),
            ("*/90 */4 */10 * *", &[1, 11, 21, 31]),
            ("00 9-15/3 3,20-26/3 * *", &[3, 20, 23, 26]),
            ("1 12 * * *", &[]),
            ("0 12 * 9 *", &[]),
        ] {
            assert_eq!(days(parse(text).unwrap()), wanted, "{text}");
        }
    }

    #[test]
    fn a_step_after_one_number_adds_nothing_and_is_warned_of() {
        let mut warnings = Vec::new();
        assert_eq!(days(Schedule::parse("0 12 5/10 * *", &mut |text| warnings.push(text)).unwrap()), [5]);
        assert!(warnings.concat().contains("`5-31/10`"));
    }

    #[test]
    fn a_bad_schedule_says_which_part_is_wrong() {
        for (text, says) in [
            ("0 0 0 * * *", "five cron fields"),
            ("@daily", "five cron fields"),
            ("every", "five cron fields"),
            ("every day", "not a duration"),
            ("every 0s", "no time"),
            ("0 0 0 * *", "day of month"),
            ("0 0 * 13 *", "month"),
            ("0 0 * * MON", "day of week"),
            ("1, * * * *", "minute"),
            ("0 22-2 * * *", "backwards"),
            ("0 1-5/ * * *", "step"),
        ] {
            assert!(parse(text).unwrap_err().contains(says), "{text}");
        }
    }
}
