//! What is learnt of the rows as they arrive.

use std::collections::{BTreeMap, BTreeSet};

use penstock_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::moments::Moments;
use super::{Kind, TrainOptions};
use crate::class::Class;

const MOST_CLASSES: usize = 100;

/// The sample has this many points, or more for many clusters.
const SAMPLE_POINTS: usize = 4096;
const POINTS_PER_CLUSTER: usize = 8;

/// Checkpoints keep it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Of the features, and then of a linear model's label.
    pub moments: Moments,
    pub classes: BTreeSet<Class>,
    /// For clusters: the distinct points of the least hashes, and how often each came. So it does not depend on the
    /// order of the rows, or on which worker had them.
    pub sample: BTreeMap<u64, (Vec<f64>, u64)>,
}

fn sample_points(options: &TrainOptions) -> usize {
    if let Kind::KMeans(clusters) = options.kind { SAMPLE_POINTS.max(clusters * POINTS_PER_CLUSTER) } else { 0 }
}

fn mix(hash: u64, value: f64) -> u64 {
    let product =
        u128::from(hash.rotate_left(29) ^ (value + 0.0).to_bits() ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xa409_3822_299f_31d1)
}

impl Survey {
    pub fn add(&mut self, options: &TrainOptions, columns: &[&[f64]], classes: &[Class]) -> Result<()> {
        let points = sample_points(options);
        if points > 0 {
            self.add_to_sample(columns, points);
        }
        self.merge(
            options,
            Self { moments: Moments::of(columns), classes: classes.iter().cloned().collect(), ..Self::default() },
        )
    }

    fn add_to_sample(&mut self, columns: &[&[f64]], points: usize) {
        let mut hashes = vec![0; columns[0].len()];
        for column in columns {
            hashes.iter_mut().zip(*column).for_each(|(hash, &value)| *hash = mix(*hash, value));
        }
        let bar =
            self.sample.last_key_value().filter(|_| self.sample.len() >= points).map_or(u64::MAX, |(hash, _)| *hash);
        for (row, hash) in hashes.into_iter().enumerate().filter(|(_, hash)| *hash <= bar) {
            self.sample.entry(hash).or_insert_with(|| (columns.iter().map(|column| column[row]).collect(), 0)).1 += 1;
        }
    }

    pub fn merge(&mut self, options: &TrainOptions, more: Self) -> Result<()> {
        self.moments.merge(more.moments);
        self.classes.extend(more.classes);
        for (hash, (point, count)) in more.sample {
            self.sample.entry(hash).or_insert((point, 0)).1 += count;
        }
        while self.sample.len() > sample_points(options) {
            self.sample.pop_last();
        }
        if self.classes.len() > MOST_CLASSES {
            let label = options.label.as_deref().unwrap_or_default();
            let error = Error::data(format!("the label `{label}` has more than {MOST_CLASSES} different values"));
            return Err(error.with_help("`logistic` predicts a class: for an amount, use `model: linear`"));
        }
        Ok(())
    }
}
