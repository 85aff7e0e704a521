//! Line charts, bar charts and histograms as SVG, to put inside an HTML page that also holds [`STYLE`].
//!
//! A chart needs no script and has no inline style. All text that it is given stays text.
//!
//! ```
//! use penstock_charts::{Chart, Point, Scale};
//!
//! let points = [Point::new(0.0, 3.0, "3 rows"), Point::new(60.0, 9.0, "9 rows").marked(true)];
//! let svg = Chart::new("Rows a minute").x_scale(Scale::Time).threshold(8.0, "limit").line(&points);
//! assert!(svg.0.contains("<title>9 rows</title>"));
//! ```

mod axis;
mod canvas;

pub use axis::Scale;
use maud::Markup;
use plotters::prelude::{Circle, LineSeries, Rectangle};

use axis::Axis;
use canvas::{Drawn, Plot, Tip, colour};

/// The rules that give charts the page's colours. A page may set `--chart-mark`, `--chart-alert`, `--chart-text` and
/// `--chart-grid`; without them a chart follows the reader's light or dark theme.
pub const STYLE: &str = include_str!("charts.css");

/// A line with more points than this shows only the marked ones as dots.
const MOST_DOTS: usize = 40;
/// About how wide a character of a label is.
const CHARACTER_WIDTH: u32 = 7;

/// One point of a line. One whose `y` is not finite breaks the line.
#[derive(Clone, Debug)]
pub struct Point {
    x: f64,
    y: f64,
    tooltip: String,
    is_marked: bool,
}

impl Point {
    /// A point, and what pointing at it shows.
    pub fn new(x: f64, y: f64, tooltip: impl Into<String>) -> Self {
        Self { x, y, tooltip: tooltip.into(), is_marked: false }
    }

    /// Whether it stands out, in the alert colour.
    #[must_use]
    pub fn marked(self, is_marked: bool) -> Self {
        Self { is_marked, ..self }
    }
}

/// One bar of a bar chart.
#[derive(Clone, Debug)]
pub struct Bar {
    label: String,
    value: f64,
    tooltip: String,
    is_marked: bool,
}

impl Bar {
    /// A bar, and what pointing at it shows.
    pub fn new(label: impl Into<String>, value: f64, tooltip: impl Into<String>) -> Self {
        Self { label: label.into(), value, tooltip: tooltip.into(), is_marked: false }
    }

    /// Whether it stands out, in the alert colour.
    #[must_use]
    pub fn marked(self, is_marked: bool) -> Self {
        Self { is_marked, ..self }
    }
}

/// One bin of a histogram.
#[derive(Clone, Debug)]
pub struct Bin {
    /// Its lower bound.
    pub from: f64,
    /// Its upper bound.
    pub to: f64,
    /// Its height.
    pub count: f64,
    /// What pointing at it shows.
    pub tooltip: String,
}

/// What all kinds of chart share. The last call draws it.
#[derive(Clone, Debug)]
pub struct Chart {
    description: String,
    size: (u32, u32),
    x_scale: Scale,
    y_scale: Scale,
    threshold: Option<(f64, String)>,
    reach: f64,
}

impl Chart {
    /// A chart that a screen reader announces as `description`.
    pub fn new(description: impl Into<String>) -> Self {
        let (x_scale, y_scale) = (Scale::Number, Scale::Number);
        Self { description: description.into(), size: (560, 200), x_scale, y_scale, threshold: None, reach: 0.0 }
    }

    /// Its size in pixels. It shrinks to fit a narrower page.
    #[must_use]
    pub fn size(self, width: u32, height: u32) -> Self {
        Self { size: (width, height), ..self }
    }

    /// What the positions of points and bins are.
    #[must_use]
    pub fn x_scale(self, x_scale: Scale) -> Self {
        Self { x_scale, ..self }
    }

    /// What the values of points and bars are.
    #[must_use]
    pub fn y_scale(self, y_scale: Scale) -> Self {
        Self { y_scale, ..self }
    }

    /// Adds a dashed line across it, at a value. A [`Chart::ranking`] shows none.
    #[must_use]
    pub fn threshold(self, value: f64, label: impl Into<String>) -> Self {
        Self { threshold: value.is_finite().then(|| (value, label.into())), ..self }
    }

    /// Has its axis of values go at least this far, so that small values look small.
    #[must_use]
    pub fn reach(self, reach: f64) -> Self {
        Self { reach, ..self }
    }

    /// Draws a line through points that are in order of `x`.
    pub fn line(&self, points: &[Point]) -> Markup {
        let x = Axis::over(points.iter().map(|point| point.x), self.x_scale, self.size.0 / 90);
        let is_shown = |point: &Point| point.x.is_finite() && point.y.is_finite();
        self.draw(x, self.value_axis(points.iter().map(|point| point.y)), |plot| {
            let mut tips = Vec::new();
            for stretch in points.split(|point| !is_shown(point)).filter(|stretch| !stretch.is_empty()) {
                let line = stretch.iter().map(|point| (point.x, point.y));
                plot.draw_series(LineSeries::new(line, colour(false).stroke_width(2)))?;
                let has_dots = points.len() <= MOST_DOTS || stretch.len() == 1;
                let dot = |point: &Point| {
                    Circle::new((point.x, point.y), 3 + i32::from(point.is_marked), colour(point.is_marked))
                };
                plot.draw_series(stretch.iter().filter(|point| has_dots || point.is_marked).map(dot))?;
                for (place, point) in stretch.iter().enumerate() {
                    let (before, after) = (&stretch[place.saturating_sub(1)], stretch.get(place + 1).unwrap_or(point));
                    tips.push(Tip::column(plot, point.x.midpoint(before.x), point.x.midpoint(after.x), &point.tooltip));
                }
            }
            Ok(tips)
        })
    }

    /// Draws upright bars, with as many of their labels below as fit.
    pub fn bars(&self, bars: &[Bar]) -> Markup {
        let longest = bars.iter().map(|bar| bar.label.chars().count()).max().unwrap_or(0).min(16);
        let fitting = self.size.0 / (CHARACTER_WIDTH * (longest as u32 + 4));
        let x = Axis::of_labels(bars.iter().map(|bar| &*bar.label).collect(), longest, fitting as usize);
        let spans = (0..).zip(bars).map(|(place, bar)| {
            (f64::from(place) - 0.4, f64::from(place) + 0.4, bar.value, bar.is_marked, &*bar.tooltip)
        });
        self.draw(x, self.value_axis(bars.iter().map(|bar| bar.value)), |plot| columns(plot, spans))
    }

    /// Draws a histogram.
    pub fn histogram(&self, bins: &[Bin]) -> Markup {
        let x = Axis::over(bins.iter().flat_map(|bin| [bin.from, bin.to]), self.x_scale, self.size.0 / 80);
        let spans = bins.iter().map(|bin| (bin.from, bin.to, bin.count, false, &*bin.tooltip));
        self.draw(x, self.value_axis(bins.iter().map(|bin| bin.count)), |plot| columns(plot, spans))
    }

    /// Draws level bars from the top down, each with its label beside it.
    pub fn ranking(&self, bars: &[Bar]) -> Markup {
        let x = Axis::over(bars.iter().map(|bar| bar.value).chain([0.0]), self.y_scale, self.size.0 / 110);
        let longest = (self.size.0 / 3 / CHARACTER_WIDTH) as usize;
        let y = Axis::of_labels(bars.iter().rev().map(|bar| &*bar.label).collect(), longest, bars.len());
        Self { threshold: None, ..self.clone() }.draw(x, y, |plot| {
            let mut tips = Vec::new();
            for (place, bar) in (0..).zip(bars.iter().rev()).filter(|(_, bar)| bar.value.is_finite()) {
                let (low, high) = (f64::from(place) - 0.36, f64::from(place) + 0.36);
                plot.draw_series([Rectangle::new([(0.0, low), (bar.value, high)], colour(bar.is_marked))])?;
                tips.push(Tip::between(plot, (0.0, high), (plot.x_range().end, low), &bar.tooltip));
            }
            Ok(tips)
        })
    }

    /// An axis that takes in zero, the values and the threshold.
    fn value_axis(&self, values: impl Iterator<Item = f64>) -> Axis {
        let values = values.chain([0.0, self.reach]).chain(self.threshold.as_ref().map(|(value, _)| *value));
        Axis::over(values.map(|value| value * 1.08), self.y_scale, self.size.1 / 40)
    }
}

/// Draws upright bars, each given as its two sides, its height, whether it is marked, and its tooltip.
fn columns<'t>(plot: &mut Plot, spans: impl Iterator<Item = (f64, f64, f64, bool, &'t str)>) -> Drawn<Vec<Tip<'t>>> {
    let mut tips = Vec::new();
    for (from, to, height, is_marked, tooltip) in spans.filter(|span| (span.0 + span.1 + span.2).is_finite()) {
        let ((left, base), (right, top)) = (plot.backend_coord(&(from, 0.0)), plot.backend_coord(&(to, height)));
        // What is there at all must show, however small beside the rest.
        let top = if top == base && height != 0.0 { base - height.signum() as i32 } else { top };
        let corners = [(left, top.min(base)), ((right - 1).max(left + 1), top.max(base))];
        let style = colour(is_marked);
        plot.plotting_area().use_screen_coord().draw(&Rectangle::new(corners, style))?;
        tips.push(Tip::column(plot, from, to, tooltip));
    }
    Ok(tips)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let text = "</svg><script>\"";
        let chart = Chart::new(text).threshold(1.0, text);
        let bars = [Bar::new(text, 2.0, text)];
        for svg in [chart.bars(&bars), chart.ranking(&bars), chart.line(&[Point::new(1.0, 2.0, text)])] {
            assert!(!svg.0.contains("<script") && svg.0.matches("</svg>").count() == 1, "{}", svg.0);
            assert!(svg.0.contains("<title>&lt;/svg&gt;&lt;script&gt;&quot;</title>"), "{}", svg.0);
        }
    }

    #[test]
    fn every_colour_is_one_that_the_style_themes() {
        let svg = Chart::new("").threshold(1.0, "limit").line(&[Point::new(1.0, 2.0, ""), Point::new(2.0, 0.5, "")]);
        let colours: Vec<&str> = svg.0.match_indices("=\"#").map(|(at, _)| &svg.0[at + 2..at + 9]).collect();
        assert!(colours.len() > 4 && colours.iter().all(|colour| STYLE.contains(colour)), "{colours:?}");
    }

    #[test]
    fn any_numbers_can_be_drawn() {
        let odd = [0.0, 1e-320, 1.0, 1.0 + f64::EPSILON, 1e18, f64::MAX, f64::MIN, f64::INFINITY, f64::NAN];
        for (one, other) in odd.iter().flat_map(|one| odd.map(|other| (*one, other))) {
            for scale in [Scale::Number, Scale::Count, Scale::Time, Scale::Seconds] {
                let chart = Chart::new("").x_scale(scale).y_scale(scale);
                let line = chart.line(&[Point::new(one, other, ""), Point::new(other, one, "")]);
                let histogram = chart.histogram(&[Bin { from: one, to: other, count: one, tooltip: String::new() }]);
                for svg in [line, histogram, chart.bars(&[]), chart.ranking(&[Bar::new("", one, "")])] {
                    assert!(svg.0.contains("<line") && !svg.0.contains("NaN"), "{one} {other} {}", svg.0);
                }
            }
        }
    }
}
