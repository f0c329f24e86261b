//! Bar charts, drawn on the server.

use std::fmt::Write;

/// Each bar has a slot this wide, in a drawing this high. The page stretches it to fit.
const SLOT: usize = 10;
const HEIGHT: f64 = 100.0;
/// However small a count is beside the others, it shows.
const LEAST: f64 = 3.0;

/// Bars, of which a part is drawn again in a second colour.
pub struct Bars {
    pub whole: String,
    pub part: String,
    pub width: usize,
    /// What a bar of full height stands for.
    pub top: i64,
    pub total: i64,
    pub part_total: i64,
}

impl Bars {
    pub fn new(whole: &[i64], part: &[i64]) -> Self {
        let top = round_up(whole.iter().copied().max().unwrap_or(0));
        let outline = |counts: &[i64]| {
            let bars = counts.iter().enumerate().filter(|(_, count)| **count > 0);
            bars.fold(String::new(), |mut path, (at, &count)| {
                let height = (count as f64 / top as f64 * HEIGHT).max(LEAST);
                write!(path, "M{}.5 {HEIGHT}v-{height:.1}h7V{HEIGHT}z", at * SLOT + 1).ok();
                path
            })
        };
        Self {
            whole: outline(whole),
            part: outline(part),
            width: whole.len() * SLOT,
            top,
            total: whole.iter().sum(),
            part_total: part.iter().sum(),
        }
    }
}

/// The next number that has one significant digit.
fn round_up(count: i64) -> i64 {
    let unit = 10_i64.pow(count.max(1).ilog10());
    ((count.max(1) - 1) / unit + 1).saturating_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_the_smallest_still_shows() {
        let bars = Bars::new(&[0, 1, 3500], &[0, 0, 1000]);
        assert_eq!((bars.top, bars.total, bars.width), (4000, 3501, 30));
        assert_eq!(bars.whole, "M11.5 100v-3.0h7V100zM21.5 100v-87.5h7V100z");
        assert_eq!(bars.part, "M21.5 100v-25.0h7V100z");
        assert_eq!([0, 1, 10, 11, 999].map(round_up), [1, 1, 10, 20, 1000]);
    }
}
