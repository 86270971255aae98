//! A report beside the same report on the period before.

use foldhash::HashMap;

use super::field::Field;
use super::history::History;
use super::line::Line;
use super::timeframe::PeriodBefore;
use crate::db::DbError;
use crate::types::{Name, Time};

impl History {
    /// A report whose lines also have the figures of the period before, if one is given. A group that had calls in
    /// either period has a line. An hour, a day or a month is compared with the one in the same place.
    pub async fn compare(&self, by: &[Field], before: Option<&PeriodBefore>) -> Result<Vec<Line>, DbError> {
        let lines = self.report(by).await?;
        let Some(before) = before else { return Ok(lines) };
        let compared = |line: Line| (line.values.clone(), Line { previous: Some(Box::default()), ..line });
        let mut lines: HashMap<_, _> = lines.into_iter().map(compared).collect();
        let mut starts: HashMap<_, _> = lines.values().map(|line| (dates_of(line), line.start)).collect();

        for mut earlier in self.within(before.window).report(by).await? {
            // The days that the later month lacks share a line with no date, which comes last.
            let start = before.counterpart(earlier.start);
            let in_zone = start.map(|start| start.in_zone(&self.zone));
            for (field, value) in by.iter().zip(&mut earlier.values).filter(|(field, _)| field.label().is_none()) {
                *value = in_zone.as_ref().and_then(|time| field.date_at(time));
            }
            let start = *starts.entry(dates_of(&earlier)).or_insert(start.unwrap_or(Time::FAR_FUTURE));
            let Line { values, parent, figures, .. } = earlier;
            let line = lines.entry(values.clone());
            let line = line.or_insert_with(|| Line { start, values, parent, ..Line::blank(by, true) });
            line.previous.get_or_insert_default().add(&figures, 1);
        }
        let mut lines: Vec<_> = lines.into_values().collect();
        lines.sort_unstable_by(Line::order);
        Ok(lines)
    }
}

/// The line's hour, day and month, as far as it has them.
fn dates_of(line: &Line) -> Vec<Option<Name>> {
    let dates = line.fields.iter().zip(&line.values).filter(|(field, _)| field.label().is_none());
    dates.map(|(_, date)| date.clone()).collect()
}
