//! `Split`: a stable hash of each row's key picks its output.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::FieldRef;
use penstock_operators::keys::with_one_zero;
use penstock_operators::select::take_rows;
use penstock_plan::{Demand, Error, Operator, Output, Port, Result, Shape, Transform, Use, Worker, hidden};
use penstock_values::Encoder;

use crate::fingerprint::fingerprint;
use crate::steps::fields;

/// How far from 1 the fractions may add up to, which lets thirds be written as 0.333.
const TOLERANCE: f64 = 0.0011;

/// Divides rows among named outputs. A key has the same output in every run and release, on any machine.
#[derive(Clone)]
pub struct Split {
    shape: Shape,
    by: Vec<FieldRef>,
    seed: u64,
    /// Each output's name, and the share of keys that it and those before it take.
    outputs: Vec<(String, f64)>,
    wanted: Vec<Demand>,
}

impl Split {
    /// With no `by`, the key is the whole row.
    pub fn new(input: &Shape, by: &[String], fractions: Vec<(String, f64)>, seed: u64) -> Result<Self> {
        let refuse = |message: String, help| Err(Error::pipeline(message).with_help(help).about("fractions"));
        if let Some((name, share)) = fractions.iter().find(|(_, share)| !(0.0..=1.0).contains(share)) {
            return refuse(format!("the fraction of `{name}` is {share}"), "give a share of the rows, from 0 to 1");
        }
        if let Some((name, _)) = fractions.iter().find(|(name, _)| name.is_empty() || name.contains('.')) {
            return refuse(format!("`{name}` can't name an output"), "give a name with no dot");
        }
        let total = fractions.iter().fold(0.0, |total, (_, share)| total + share);
        if (total - 1.0).abs() > TOLERANCE {
            let message = format!("the fractions add up to {}, not 1", (total * 1e9).round() / 1e9);
            return refuse(message, "give every row an output, as in {train: 0.8, test: 0.2}");
        }
        let outputs = fractions.into_iter().scan(0.0, |sum, (name, share)| {
            *sum += share;
            Some((name, *sum / total))
        });
        let mut by = if by.is_empty() { input.fields.to_vec() } else { fields(input, by)? };
        by.sort_by(|one, other| one.name().cmp(other.name()));
        Ok(Self { shape: input.clone(), by, seed, outputs: outputs.collect(), wanted: Vec::new() })
    }

    /// Each row's key as a number from 0 up to 1. Keys go by their text, so 7, 7.0 and "7" are one key, whichever of
    /// them a reader made of a file.
    fn draws(&self, batch: &RecordBatch) -> Result<Vec<f64>> {
        let encoder = |key: &FieldRef| Encoder::new(&with_one_zero(hidden::column(batch, key.name())?));
        let (columns, mut key) = (self.by.iter().map(encoder).collect::<Result<Vec<_>>>()?, Vec::new());
        let draw = |row| {
            key.clear();
            key.extend(self.seed.to_le_bytes());
            for column in &columns {
                column.text(row, &mut key);
                key.truncate(key.strip_suffix(b".0").map_or(key.len(), <[u8]>::len).max(size_of::<u64>()));
                key.push(0xff);
            }
            (fingerprint(&key) >> 11) as f64 / (1u64 << 53) as f64
        };
        Ok((0..batch.num_rows()).map(draw).collect())
    }
}

impl Transform for Split {
    fn describe(&self) -> String {
        format!("split by a hash of {}", self.by.iter().map(|key| key.name().as_str()).collect::<Vec<_>>().join(", "))
    }

    fn ports(&self) -> Vec<Port> {
        self.outputs.iter().map(|(tag, _)| Port { tag: tag.clone(), ..Port::main(self.shape.clone()) }).collect()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let mut needed = Demand::default();
        outputs.iter().for_each(|wanted| needed.extend(wanted));
        self.by.iter().for_each(|key| needed.add(key.name(), Use::Carried));
        self.wanted = outputs.to_vec();
        Ok(vec![needed])
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Operator for Split {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut rows_of = vec![Vec::new(); self.outputs.len()];
        for (row, draw) in (0..).zip(self.draws(&batch)?) {
            rows_of[self.outputs.partition_point(|(_, bound)| *bound <= draw)].push(row);
        }
        for (port, rows) in rows_of.into_iter().enumerate() {
            output.emit(port, take_rows(&self.wanted[port].project(&batch)?, &UInt32Array::from(rows))?)?;
        }
        Ok(())
    }
}
