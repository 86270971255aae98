//! Covering any window of time with whole rollups, so that as few rows as possible are read.

use crate::rollups::Span;
use crate::types::{Time, Window};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Piece {
    /// The span of the rollups to read. With `None`, rows are read.
    pub span: Option<Span>,
    pub window: Window,
    /// 1 if the piece is added to the total, and -1 if it is subtracted.
    pub sign: i64,
}

/// Splits a window into pieces. Each edge moves to the nearest edge of the longest span, and shorter spans then correct
/// the difference. So a month in New York is the UTC month, less five hours at its start and plus five at its end.
/// Quarters of an hour are used only from `first_quarter` on.
pub(super) fn pieces(window: Window, spans: &[Span], first_quarter: Time) -> Vec<Piece> {
    let mut pieces = Vec::new();
    cover(window.start, window.end, 1, spans, &mut pieces);
    for piece in &mut pieces {
        piece.span = piece.span.filter(|&span| span != Span::Quarter || piece.window.start >= first_quarter);
    }
    pieces
}

fn cover(start: Time, end: Time, sign: i64, spans: &[Span], pieces: &mut Vec<Piece>) {
    if start > end {
        return cover(end, start, -sign, spans, pieces);
    }
    if start == end {
        return;
    }
    let Some((&span, shorter)) = spans.split_first() else {
        return pieces.push(Piece { span: None, window: Window { start, end }, sign });
    };
    let nearest = |time: Time| {
        let around = span.around(time);
        if time.since(around.start) <= around.end.since(time) { around.start } else { around.end }
    };
    let whole = Window { start: nearest(start), end: nearest(end) };
    // A short window that happens to cross the middle of a span is cheaper to cover with shorter spans.
    if whole.start == whole.end || end.since(start) < whole.end.since(whole.start) / 2 {
        return cover(start, end, sign, shorter, pieces);
    }
    pieces.push(Piece { span: Some(span), window: whole, sign });
    cover(start, whole.start, sign, shorter, pieces);
    cover(whole.end, end, sign, shorter, pieces);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SPANS: [Span; 4] = [Span::Month, Span::Day, Span::Hour, Span::Quarter];

    #[test]
    fn a_month_in_new_york_is_a_utc_month_and_ten_hours() {
        let [start, end] = ["2027-01-01T05:00:00Z", "2027-02-01T05:00:00Z"].map(|text| text.parse().unwrap());
        let found = pieces(Window { start, end }, &SPANS, Time::EPOCH);
        let hours = |piece: &Piece| {
            (piece.span, piece.sign * piece.window.end.since(piece.window.start).as_secs() as i64 / 3600)
        };
        let expected = [(Some(Span::Month), 744), (Some(Span::Hour), -5), (Some(Span::Hour), 5)];
        assert_eq!(found.iter().map(hours).collect::<Vec<_>>(), expected);
    }

    proptest! {
        #[test]
        fn every_instant_counts_once_inside_and_never_outside(
            [start, length, probe] in [0..100 * Time::DAY_MS, 0..100 * Time::DAY_MS, 0..200 * Time::DAY_MS],
            shorten in 0..16_u32,
        ) {
            let window = Window { start: Time::from_unix_ms(start), end: Time::from_unix_ms(start + (length >> shorten)) };
            let found = pieces(window, &SPANS, Time::EPOCH);
            for time in [probe, start - 1, start, window.end.unix_ms() - 1, window.end.unix_ms()].map(Time::from_unix_ms) {
                let count: i64 = found.iter().filter(|piece| piece.window.contains(time)).map(|piece| piece.sign).sum();
                prop_assert_eq!(count, i64::from(window.contains(time)));
            }
        }
    }
}
