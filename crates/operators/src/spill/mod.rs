//! Lets a keyed operator of a batch job outgrow the cache, and then its memory.
//!
//! A spill is a snapshot. When the state is over budget it is written out, split into parts by key, and the operator
//! starts again empty. At the end each part is restored and finished by itself, and split again if it is too large.
//!
//! Where most keys are new, the rows are no larger than the state that they make, and each costs several waits for
//! memory. Then the rows themselves are put off in the same parts, each of which is later finished within the cache. One
//! part goes on being worked, as a sample that shows whether keys have begun to repeat.

mod parts;

use arrow::array::RecordBatch;
use penstock_plan::{Budget, Flow, Operator, Output, Progress, Result};

pub use self::parts::disk_error;
use self::parts::{PARTS, Parts};
use crate::keys::Keys;
use crate::relational::pile::{compact, weight};

/// A part that is too large after this many splits is a few huge keys, which no split can help.
const MAX_LEVEL: u32 = 3;
/// State up to this size is near enough at hand.
const CACHED_BYTES: usize = 8 << 20;
/// Rows are put off if their state is at least the first of these shares of their own size, until it is under the second.
const STATE_SHARES: (f64, f64) = (0.75, 0.35);
const SAMPLED_PART: usize = 0;

/// An operator whose state is by key, and which can restore several snapshots of the same keys as one. Restoring the
/// rows that it is pushed has to do what pushing them does.
pub trait Keyed: Operator + Sized + 'static {
    /// The keys of a batch of its snapshot; `None` for a batch that a batch job can do without.
    fn keys_of_state(&self, batch: &RecordBatch) -> Result<Option<Keys>>;

    /// Restores a batch that has keys, all of them its own.
    fn take_up(&mut self, batch: RecordBatch) -> Result<()>;

    /// Whether a batch stands for many more rows than it has, and so says nothing of how often keys repeat.
    fn is_summary(_batch: &RecordBatch) -> bool {
        false
    }

    /// The same operator with no state.
    fn blank(&self) -> Result<Self>;
}

/// The operator, made to spill if its input is a batch.
pub fn spilling(operator: impl Keyed, flow: Flow, budget: Option<&Budget>) -> Result<Box<dyn Operator>> {
    Ok(match budget.filter(|_| flow == Flow::Batch) {
        Some(budget) => Box::new(Spilling::new(operator, budget, 0)?),
        None => Box::new(operator),
    })
}

/// What becomes of the rows that come.
enum Intake {
    /// They go to the operator, which is still small. So many of them have made so much state.
    Trial {
        rows: usize,
        bytes: usize,
    },
    PutOff,
    Direct,
}

struct Spilling<K> {
    operator: K,
    parts: Parts<K>,
    intake: Intake,
}

/// Takes a snapshot into parts.
struct Splitter<'a, K> {
    parts: &'a mut Parts<K>,
    to_disk: bool,
}

impl<K: Keyed> Output for Splitter<'_, K> {
    fn emit(&mut self, _: usize, batch: RecordBatch) -> Result<()> {
        self.parts.add(batch)?;
        if self.to_disk { self.parts.write_out() } else { Ok(()) }
    }
}

impl<K: Keyed> Spilling<K> {
    fn new(operator: K, budget: &Budget, level: u32) -> Result<Self> {
        Ok(Self {
            parts: Parts::new(operator.blank()?, budget.clone(), level),
            operator,
            intake: Intake::Trial { rows: 0, bytes: 0 },
        })
    }

    /// Moves the operator's state to the parts.
    fn set_state_aside(&mut self, to_disk: bool) -> Result<()> {
        self.operator.snapshot(&mut Splitter { parts: &mut self.parts, to_disk })?;
        self.operator = self.operator.blank()?;
        self.parts.split_all()?;
        if to_disk { self.parts.write_out() } else { Ok(()) }
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        let (state, budget) = (self.operator.state_bytes(), self.parts.budget.bytes);
        if state > budget && self.parts.level <= MAX_LEVEL {
            self.set_state_aside(true)
        } else if state + self.parts.held_bytes() > budget {
            self.parts.write_out()
        } else {
            Ok(())
        }
    }

    fn take_up(&mut self, batch: RecordBatch) -> Result<()> {
        self.operator.take_up(batch)?;
        self.keep_to_budget()
    }

    /// Decides what becomes of further rows, given how many have come, their state and the last of them.
    fn judge(&mut self, rows: usize, state: usize, last: &RecordBatch) -> Result<Intake> {
        if state <= CACHED_BYTES.min(self.parts.budget.bytes / 4) {
            return Ok(Intake::Trial { rows, bytes: state });
        }
        let input = weight(&compact(last)?) as f64 / last.num_rows() as f64 * rows as f64;
        if (state as f64) < input * STATE_SHARES.0 {
            return Ok(Intake::Direct);
        }
        self.set_state_aside(false).map(|()| Intake::PutOff)
    }

    fn put_off(&mut self, batch: RecordBatch) -> Result<()> {
        self.parts.add(batch)?;
        self.parts.take_held(SAMPLED_PART).into_iter().try_for_each(|batch| self.operator.take_up(batch))?;
        if ((self.operator.state_bytes() * PARTS) as f64) < self.parts.total_bytes as f64 * STATE_SHARES.1 {
            self.intake = Intake::Direct;
            self.parts.split_all()?;
            for part in 0..PARTS {
                self.parts.take_held(part).into_iter().try_for_each(|batch| self.take_up(batch))?;
            }
        }
        Ok(())
    }

    fn finish_parts(&mut self, progress: Progress, output: &mut dyn Output) -> Result<()> {
        self.set_state_aside(self.parts.is_on_disk())?;
        for part in 0..PARTS {
            let mut share = Self::new(self.operator.blank()?, &self.parts.budget, self.parts.level + 1)?;
            self.parts.read_written(part, |batch| share.take_up(batch))?;
            self.parts.take_held(part).into_iter().try_for_each(|batch| share.take_up(batch))?;
            share.advance(progress, output)?;
        }
        self.parts.clear();
        Ok(())
    }
}

impl<K: Keyed> Operator for Spilling<K> {
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        match self.intake {
            Intake::PutOff => self.put_off(batch)?,
            Intake::Trial { rows, bytes } if !K::is_summary(&batch) => {
                let before = self.operator.state_bytes();
                self.operator.push(input, batch.clone(), output)?;
                let bytes = (bytes + self.operator.state_bytes()).saturating_sub(before);
                self.intake = self.judge(rows + batch.num_rows(), bytes, &batch)?;
            }
            Intake::Trial { .. } | Intake::Direct => self.operator.push(input, batch, output)?,
        }
        self.keep_to_budget()
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() && !self.parts.is_empty() {
            self.finish_parts(progress, output)?;
        }
        self.operator.advance(progress, output)
    }

    fn state_bytes(&self) -> usize {
        self.operator.state_bytes() + self.parts.held_bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        self.parts.save(output)?;
        self.operator.snapshot(output)
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.operator.restore(batch)?;
        self.keep_to_budget()
    }
}
