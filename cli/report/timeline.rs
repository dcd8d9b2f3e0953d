//! Spans of signed time, laid out so that their overlap shows.

use terrarium_receipt::{RunId, RunResult};

use super::{Mark, body};
use crate::output::summary;

/// Up to here each span has a row of its own, with its name. More share lanes.
const MOST_ROWS: usize = 30;
/// In per cent of the whole, so that a short span can still be seen.
const THINNEST: f64 = 0.25;

pub(super) struct Span {
    pub(super) name: String,
    pub(super) mark: Mark,
    pub(super) run: Option<RunId>,
    /// In milliseconds.
    pub(super) from: i64,
    pub(super) to: i64,
}

pub(super) struct Bar {
    pub(super) span: Span,
    pub(super) took: String,
    pub(super) x: String,
    pub(super) width: String,
}

pub(super) struct Timeline {
    pub(super) rows: Vec<Vec<Bar>>,
    pub(super) is_packed: bool,
    /// The most spans at one time.
    pub(super) overlap: usize,
    pub(super) axis: [String; 3],
}

/// From a run's first program to the end of its last. The time in a batch's queue is left out.
pub(super) fn busy(result: &RunResult) -> Option<(i64, i64)> {
    of_programs(result)
        .into_iter()
        .map(|span| (span.from, span.to))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

pub(super) fn of_programs(result: &RunResult) -> Vec<Span> {
    let spans = body::phases(result).into_iter().map(|(step, phase)| {
        let from = phase.started_at.as_millisecond();
        let to = from.saturating_add_unsigned(phase.wall_ms);
        Span { name: step.name().to_owned(), mark: body::mark(step, phase), run: None, from, to }
    });
    spans.collect()
}

impl Timeline {
    pub(super) fn of(mut spans: Vec<Span>) -> Option<Self> {
        spans.sort_by_key(|span| span.from);
        let start = spans.first()?.from;
        let length = spans.iter().map(|span| span.to.abs_diff(start)).max()?.max(1);
        let share = |milliseconds: u64| milliseconds as f64 * 100.0 / length as f64;
        let is_packed = spans.len() > MOST_ROWS;
        // When each lane is free again. Taking the first free one needs no more lanes than the overlap.
        let (mut lanes, mut rows) = (Vec::new(), Vec::<Vec<Bar>>::new());
        for span in spans {
            let lane = lanes.iter().position(|free| *free <= span.from).unwrap_or(lanes.len());
            lanes.resize(lanes.len().max(lane + 1), 0);
            lanes[lane] = span.to;
            let row = if is_packed { lane } else { rows.len() };
            rows.resize_with(rows.len().max(row + 1), Vec::new);
            let took = span.to.abs_diff(span.from);
            let width = share(took).max(THINNEST);
            let x = share(span.from.abs_diff(start)).min(100.0 - width);
            let (x, width) = (format!("{x:.2}%"), format!("{width:.2}%"));
            rows[row].push(Bar { span, took: summary::duration(took), x, width });
        }
        // What failed is drawn last, so that nothing covers it.
        rows.iter_mut().for_each(|row| row.sort_by_key(|bar| std::cmp::Reverse(bar.span.mark)));
        let axis = ["0".to_owned(), summary::duration(length / 2), summary::duration(length)];
        Some(Self { rows, is_packed, overlap: lanes.len(), axis })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(times: impl IntoIterator<Item = (i64, i64)>) -> Timeline {
        let span = |(from, to)| Span { name: String::new(), mark: Mark::UNTRUSTED, run: None, from, to };
        Timeline::of(times.into_iter().map(span).collect()).unwrap()
    }

    #[test]
    fn bars_are_placed_by_their_times_and_share_no_lane_while_they_overlap() {
        let few = laid_out([(150, 200), (100, 150), (125, 175)]);
        let bars: Vec<_> = few.rows.iter().map(|row| format!("{} {}", row[0].x, row[0].width)).collect();
        assert_eq!(bars, ["0.00% 50.00%", "25.00% 50.00%", "50.00% 50.00%"]);
        assert_eq!(few.overlap, 2);
        let many = laid_out((0..90).map(|n| (n * 10, n * 10 + 30)));
        assert_eq!(many.rows.iter().map(Vec::len).collect::<Vec<_>>(), [30, 30, 30]);
        assert_eq!(laid_out([(i64::MIN, i64::MAX), (5, 5)]).rows.len(), 2);
    }
}
