//! What is known of one firing of a window.

/// When a pane came out, against the watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Before the watermark reached the window's end.
    Early,
    /// In the step in which it did.
    OnTime,
    /// After that.
    Late,
}

impl Timing {
    /// Beam's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Early => "EARLY",
            Self::OnTime => "ON_TIME",
            Self::Late => "LATE",
        }
    }
}

/// One firing's place among those of its key and window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pane {
    /// When it came out.
    pub timing: Timing,
    /// Whether the window closed with it.
    pub is_last: bool,
    /// How many panes came before it.
    pub index: u64,
    /// How many of those were not early.
    pub nonspeculative_index: u64,
}

impl Pane {
    /// The pane of a window that fires once.
    pub const ONLY: Self = Self { timing: Timing::OnTime, is_last: true, index: 0, nonspeculative_index: 0 };

    /// The pane as one number, for a column.
    pub fn pack(self) -> i128 {
        i128::from(self.index) << 64
            | i128::from(self.nonspeculative_index) << 3
            | i128::from(self.is_last) << 2
            | self.timing as i128
    }

    /// The reverse of [`Pane::pack`].
    pub fn unpack(packed: i128) -> Self {
        let timing = match packed & 3 {
            0 => Timing::Early,
            1 => Timing::OnTime,
            _ => Timing::Late,
        };
        Self {
            timing,
            is_last: packed & 4 != 0,
            index: (packed >> 64) as u64,
            nonspeculative_index: packed as u64 >> 3,
        }
    }
}
