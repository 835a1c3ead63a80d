//! Moments, as schedulers and spreadsheets write them.

use chrono::{
    DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Utc, offset::MappedLocalTime,
};
use chrono_tz::Tz;

use super::{
    Options,
    cell::{Unit, bare_number},
};
use crate::{
    Error, Result,
    import::text::not,
    model::{Timestamp, words},
};

words! {
    /// How to read dates that could be read in two ways.
    pub enum DateOrder {
        /// 01/02/2026 is the first of February.
        DayFirst = "dmy",
        /// 01/02/2026 is the second of January.
        MonthFirst = "mdy",
        /// 46083.5 is a spreadsheet's count of days.
        Days = "days",
        /// 46083.5 is in seconds.
        Seconds = "seconds",
    }
}

/// Dates that can be read in only one way.
const DATES: [&str; 8] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y.%m.%d",
];
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// As seconds this is in the year 5138, so a larger number counts something finer.
const SECONDS_MAX: f64 = 1e11;

/// A spreadsheet's numbers for the days of 1990 to 2069, and for the first of 1970.
const DAYS: std::ops::Range<f64> = 32_874.0..62_094.0;
const EPOCH_DAY: f64 = 25_569.0;

/// Reads the times of one file.
#[derive(Clone, Debug)]
pub struct Calendar {
    zone: Option<Tz>,
    order: Option<DateOrder>,
    /// Whether any time was taken as UTC for want of a zone.
    pub assumed_utc: bool,
    /// Whether every time so far could be a count of days, and whether any had a fraction.
    like_days: (bool, bool),
}

impl Calendar {
    pub fn new(options: &Options) -> Self {
        Self {
            zone: options.zone,
            order: options.dates,
            assumed_utc: false,
            like_days: (true, false),
        }
    }

    /// Refuses a file whose times were read as seconds but all look like a spreadsheet's days.
    pub fn check(&self) -> Result<()> {
        if self.like_days == (true, true) && self.order.is_none() {
            return Err(Error::bad_input("its times could be seconds, or a spreadsheet's days")
                .hint("add --dates seconds or --dates days"));
        }
        Ok(())
    }

    /// Reads a moment. In the hour that repeats when clocks go back, it is the first that is not
    /// before `after`.
    pub fn read(&mut self, text: &str, unit: Unit, after: Timestamp) -> Result<Timestamp> {
        let like_days = std::mem::take(&mut self.like_days);
        let millis = if let Some(local) = iso(text) {
            self.in_zone(local, after, text)?
        } else if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            time.timestamp_millis()
        } else if let Some(number) = number(text)? {
            self.like_days =
                (like_days.0 && DAYS.contains(&number), like_days.1 || number.fract() != 0.0);
            self.counted(unit.apply(number), after, text)?
        } else {
            self.spelled_out(text, after)?
        };
        let time = Timestamp::from_millis(millis);
        if time.millis() == millis { Ok(time) } else { Err(not("between 1970 and 9999", text)) }
    }

    fn counted(&mut self, mut number: f64, after: Timestamp, text: &str) -> Result<i64> {
        if self.order == Some(DateOrder::Days) {
            let local =
                DateTime::from_timestamp(((number - EPOCH_DAY) * 86_400.0).round() as i64, 0);
            return self.in_zone(local.ok_or_else(|| not("a day", text))?.naive_utc(), after, text);
        }
        for _finer in ["milli", "micro", "nano"] {
            number /= if number > SECONDS_MAX { 1000.0 } else { 1.0 };
        }
        Ok((number * 1000.0).round() as i64)
    }

    fn spelled_out(&mut self, text: &str, after: Timestamp) -> Result<i64> {
        if let Ok(time) = DateTime::parse_from_rfc2822(text) {
            return Ok(time.timestamp_millis());
        }
        let malformed = || not("a time, such as 90 or 2026-03-01T14:30:00Z", text);
        let (date, rest) = self.date(text)?.ok_or_else(malformed)?;
        let rest = rest.trim_start_matches(['T', ',', ' ']);
        let clock = TIMES.iter().find_map(|form| NaiveTime::parse_and_remainder(rest, form).ok());
        let (time, zone) = clock.unwrap_or((NaiveTime::MIN, rest));
        let local = date.and_time(time);
        match zone.trim() {
            "" => self.in_zone(local, after, text),
            "Z" | "z" | "UTC" | "GMT" => Ok(local.and_utc().timestamp_millis()),
            offset => DateTime::parse_from_str(&format!("{local} {offset}"), "%F %T%.f %#z")
                .map(|time| time.timestamp_millis())
                .map_err(|_| malformed()),
        }
    }

    fn date<'t>(&mut self, text: &'t str) -> Result<Option<(NaiveDate, &'t str)>> {
        let parse = |form: &str| {
            let found = NaiveDate::parse_and_remainder(text, form).ok();
            let recent = found.filter(|(date, _)| chrono::Datelike::year(date) >= 1000);
            let short = || NaiveDate::parse_and_remainder(text, &form.replace("%Y", "%y")).ok();
            recent.or_else(|| short().filter(|_| form.ends_with("%Y")))
        };
        if let Some(found) = DATES.into_iter().find_map(parse) {
            return Ok(Some(found));
        }
        let day_first = parse("%d/%m/%Y").or_else(|| parse("%d-%m-%Y"));
        let month_first = parse("%m/%d/%Y").or_else(|| parse("%m-%d-%Y"));
        self.order = match (self.order, day_first, month_first) {
            (None, Some(_), None) => Some(DateOrder::DayFirst),
            (None, None, Some(_)) => Some(DateOrder::MonthFirst),
            (None, Some((one, _)), Some((other, _))) if one != other => {
                return Err(Error::bad_input(format!("`{text}` could be on {one} or {other}"))
                    .hint("add --dates dmy or --dates mdy"));
            }
            (order, ..) => order,
        };
        Ok(if self.order == Some(DateOrder::MonthFirst) { month_first } else { day_first })
    }

    fn in_zone(&mut self, local: NaiveDateTime, after: Timestamp, text: &str) -> Result<i64> {
        let Some(zone) = self.zone else {
            self.assumed_utc = true;
            return Ok(local.and_utc().timestamp_millis());
        };
        match zone.from_local_datetime(&local) {
            MappedLocalTime::Ambiguous(first, time) if first < DateTime::<Utc>::from(after) => {
                Ok(time.timestamp_millis())
            }
            MappedLocalTime::Single(time) | MappedLocalTime::Ambiguous(time, _) => {
                Ok(time.timestamp_millis())
            }
            MappedLocalTime::None => {
                Err(not(&format!("a time that clocks showed in {zone}"), text))
            }
        }
    }
}

/// A date such as 1.2.2026 is no number, rather than one with its digits badly grouped.
fn number(text: &str) -> Result<Option<f64>> {
    bare_number(text).or_else(|error| if error.hint.is_some() { Err(error) } else { Ok(None) })
}

/// The spelling of nearly every large history, read without a format string for speed.
fn iso(text: &str) -> Option<NaiveDateTime> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] =
        text.as_bytes()
    else {
        return None;
    };
    let two = |at: usize| text[at..at + 2].parse().ok();
    let date = NaiveDate::from_ymd_opt(text[..4].parse().ok()?, two(5)?, two(8)?)?;
    date.and_hms_opt(two(11)?, two(14)?, two(17)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(calendar: &mut Calendar, text: &str) -> Result<String> {
        calendar.read(text, Unit::Base, Timestamp::EPOCH).map(|time| time.to_string())
    }

    #[test]
    fn one_moment_is_read_in_every_spelling() {
        for text in [
            "2026-03-14T15:09:00",
            "2026-03-14 16:09:00+01:00",
            "2026-03-14 10:09:00 -0500",
            "2026-03-14 15:09:00.000 UTC",
            "2026/03/14 15:09",
            "14.03.2026 15:09",
            "14/03/2026 15:09:00",
            "3/14/26 3:09 PM",
            "14 Mar 2026 15:09",
            "March 14, 2026, 3:09:00 PM",
            "Sat, 14 Mar 2026 15:09:00 GMT",
            "1773500940",
            "1773500940000",
        ] {
            let time = read(&mut Calendar::new(&Options::default()), text);
            assert_eq!(time.as_deref(), Ok("2026-03-14T15:09:00.000Z"), "{text}");
        }
    }

    #[test]
    fn a_date_that_reads_both_ways_needs_an_earlier_one_that_does_not() {
        let mut calendar = Calendar::new(&Options::default());
        assert!(read(&mut calendar, "01/02/2026").unwrap_err().hint.is_some());
        read(&mut calendar, "31/01/2026").unwrap();
        assert_eq!(read(&mut calendar, "01/02/2026").unwrap(), "2026-02-01T00:00:00.000Z");
    }

    #[test]
    fn a_job_that_runs_as_clocks_go_back_ends_after_it_starts() {
        let mut calendar =
            Calendar::new(&Options { zone: Some(Tz::Europe__Berlin), ..Options::default() });
        let start = calendar.read("2026-10-25T02:50:00", Unit::Base, Timestamp::EPOCH).unwrap();
        let end = calendar.read("2026-10-25T02:10:00", Unit::Base, start).unwrap();
        assert_eq!((end - start).to_string(), "20m");
    }
}
