//! Dates in the Gregorian calendar.

/// Whether February has 29 days in `year`.
pub fn is_leap_year(year: u32) -> bool {
    year % 4 == 0 && year % 100 != 0
}

/// The length of a month, from 1 to 12.
pub fn days_in_month(year: u32, month: u32) -> Option<u32> {
    match month {
        2 if is_leap_year(year) => Some(29),
        2 => Some(28),
        4 | 6 | 9 | 11 => Some(30),
        1..=12 => Some(31),
        _ => None,
    }
}

/// Reads `YYYY-MM-DD` as a year, a month and a day, if there is such a date.
pub fn parse(text: &str) -> Option<(u32, u32, u32)> {
    let mut parts = text.splitn(3, '-').map(|part| part.parse().ok());
    let (year, month, day) = (parts.next()??, parts.next()??, parts.next()??);
    (1..=days_in_month(year, month)?).contains(&day).then_some((year, month, day))
}
