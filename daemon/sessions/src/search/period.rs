//! The month or the year that a query names, as in "the invoice from March 2026".

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::query::Query;

const MONTHS: &str =
    "january february march april may june july august september october november december";

pub struct Period {
    months: Vec<i8>,
    years: Vec<i16>,
    zone: TimeZone,
}

impl Period {
    pub fn named_in(query: &Query) -> Option<Self> {
        let (mut months, mut years) = (Vec::new(), Vec::new());
        for (place, term) in query.sought().enumerate().filter(|(_, term)| !term.quoted) {
            let word = &term.pieces[0];
            let is_verb = word == "may" || word == "May" && place == 0;
            let month = (1..).zip(MONTHS.split(' ')).find(|it| it.1.eq_ignore_ascii_case(word));
            months.extend(month.filter(|_| !is_verb).map(|(number, _)| number));
            years.extend(word.parse::<i16>().ok().filter(|year| (1970..2100).contains(year)));
        }
        (months.len() + years.len() > 0).then(|| Self { months, years, zone: TimeZone::system() })
    }

    pub fn contains(&self, time: f64) -> bool {
        Timestamp::from_second(time as i64).is_ok_and(|time| {
            let date = self.zone.to_datetime(time);
            (self.months.is_empty() || self.months.contains(&date.month()))
                && (self.years.is_empty() || self.years.contains(&date.year()))
        })
    }
}
