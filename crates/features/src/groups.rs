//! State for each group of rows that [`arrange`](crate::arrange) has put in order.

use std::ops::{Index, IndexMut};

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use penstock_model::Micros;
use penstock_operators::keys::{KeyCodec, KeyId, KeyTable, Keys, keep_own, signature};
use penstock_operators::tagged;
use penstock_plan::{BATCH_ROWS, Flow, Operator, Output, Progress, Result, Shape, Use, Worker, hidden};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::steps::{Local, Made, Setting, State, select};

const STATE: &str = "\0state";

pub struct Keyer {
    fields: Vec<FieldRef>,
    codec: KeyCodec,
}

impl Keyer {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        Ok(Self { codec: KeyCodec::new(fields)?, fields: fields.to_vec() })
    }

    pub fn keys(&self, batch: &RecordBatch) -> Result<Keys> {
        self.codec.encode(&hidden::columns(batch, &self.fields)?, batch.num_rows())
    }
}

pub struct Groups<S> {
    keyer: Keyer,
    table: KeyTable,
    /// What a group starts with.
    blank: S,
    /// By id: whether the group is in use, and its state.
    states: Vec<(bool, S)>,
}

impl<S: Clone> Groups<S> {
    pub fn new(keys: &[FieldRef], blank: S) -> Result<Self> {
        Ok(Self { keyer: Keyer::new(keys)?, table: KeyTable::default(), blank, states: Vec::new() })
    }

    /// Each row's group.
    pub fn ids(&mut self, batch: &RecordBatch) -> Result<Vec<KeyId>> {
        let ids = self.table.intern(&self.keyer.keys(batch)?);
        self.states.resize_with(self.table.id_limit(), || (false, self.blank.clone()));
        for &id in &ids {
            if !std::mem::replace(&mut self.states[id as usize].0, true) {
                self.table.retain(id);
            }
        }
        Ok(ids)
    }

    fn live(&self) -> Vec<KeyId> {
        (0..).zip(&self.states).filter(|(_, (is_live, _))| *is_live).map(|(id, _)| id).collect()
    }

    /// Forgets a group that is in use.
    pub fn forget(&mut self, id: KeyId) {
        self.states[id as usize] = (false, self.blank.clone());
        self.table.release(id);
    }

    /// Forgets the groups that fail `test`.
    pub fn retain(&mut self, test: impl Fn(KeyId, &S) -> bool) {
        for id in self.live() {
            if !test(id, &self[id]) {
                self.forget(id);
            }
        }
    }

    /// Roughly its memory, if each state holds on to `more` bytes.
    pub fn bytes(&self, more: usize) -> usize {
        self.table.bytes() + self.states.len() * (size_of::<S>() + more)
    }

    pub fn snapshot(&self, output: &mut dyn Output) -> Result<()>
    where
        S: Serialize,
    {
        // One state may be a window of thousands of values.
        for ids in self.live().chunks(BATCH_ROWS / 16) {
            let keys =
                self.keyer.fields.iter().map(|key| key.name().as_str()).zip(self.keyer.codec.decode(&self.table, ids)?);
            let states = tagged::encode(ids.iter().map(|id| &self[*id]))?;
            output.emit(0, hidden::batch(ids.len(), keys.chain([(STATE, states)]))?)?;
        }
        Ok(())
    }

    /// The rows of a snapshot's batch that are this worker's.
    pub fn own(&self, batch: &RecordBatch, worker: Worker) -> Result<RecordBatch> {
        keep_own(batch, &self.keyer.keys(batch)?, worker)
    }

    /// Gives the groups that it took up.
    pub fn restore(&mut self, batch: &RecordBatch, worker: Worker) -> Result<Vec<KeyId>>
    where
        S: DeserializeOwned,
    {
        let own = self.own(batch, worker)?;
        let ids = self.ids(&own)?;
        ids.iter().zip(tagged::decode(hidden::column(&own, STATE)?)?).for_each(|(id, state)| self[*id] = state);
        Ok(ids)
    }
}

impl<S> Index<KeyId> for Groups<S> {
    type Output = S;

    fn index(&self, id: KeyId) -> &S {
        &self.states[id as usize].1
    }
}

impl<S> IndexMut<KeyId> for Groups<S> {
    fn index_mut(&mut self, id: KeyId) -> &mut S {
        &mut self.states[id as usize].1
    }
}

/// Makes columns for each row from the rows of its group that came before.
pub trait Scan: Clone + Send + Sync + 'static {
    /// Checkpoints hold it.
    type State: Clone + Serialize + DeserializeOwned;

    fn blank(&self) -> Self::State;

    /// Roughly the memory that a state holds on to.
    fn state_bytes(&self) -> usize;

    fn scan(&self, batch: &RecordBatch, ids: &[KeyId], groups: &mut Groups<Self::State>) -> Result<Made>;

    /// For how long after [`Scan::last_time`] a state matters, if not for ever.
    fn lifetime(&self) -> Option<Micros> {
        None
    }

    fn last_time(&self, _state: &Self::State) -> Option<Micros> {
        None
    }
}

/// The step that runs a scan. Its `description` says all that gives the state its meaning.
pub fn scanning(description: String, shapes: (&Shape, Shape), keys: &[FieldRef], scan: impl Scan) -> Local {
    let (flow, fields) = (shapes.0.flow, keys.to_vec());
    let state = stream_state(flow, &description, keys, scan.lifetime().is_none());
    let open = move |setting| {
        let groups = Groups::new(&fields, scan.blank())?;
        Ok(Scanner { scan: scan.clone(), groups, setting, flow, expiry: Expiry::default() })
    };
    reading_keys(Local::new(description, shapes, open).keeping(state), keys)
}

pub fn reading_keys(step: Local, keys: &[FieldRef]) -> Local {
    keys.iter().fold(step, |step, key| step.reading(key.name(), Use::Carried))
}

/// A batch keeps none, since all its rows come in the last step.
pub fn stream_state(flow: Flow, description: &str, keys: &[FieldRef], keeps_groups: bool) -> Option<State> {
    (flow != Flow::Batch).then(|| State {
        signature: format!("{description}; keys {}", signature(keys)),
        holds_rows: false,
        grows_without_bound: flow == Flow::Unbounded && keeps_groups && !keys.is_empty(),
    })
}

/// Says when to look for states that have had their time, so seldom that each is looked at about twice.
#[derive(Default)]
pub struct Expiry(Option<Micros>);

impl Expiry {
    /// If it is time to look: the time before which states have expired.
    pub fn due(&mut self, watermark: Micros, lifetime: Option<Micros>) -> Option<Micros> {
        let line = watermark.saturating_sub(lifetime?);
        self.0.is_none_or(|last| line > last).then(|| {
            self.0 = Some(watermark);
            line
        })
    }
}

struct Scanner<S: Scan> {
    scan: S,
    groups: Groups<S::State>,
    setting: Setting,
    flow: Flow,
    expiry: Expiry,
}

impl<S: Scan> Operator for Scanner<S> {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let ids = self.groups.ids(&batch)?;
        let made = self.scan.scan(&batch, &ids, &mut self.groups)?;
        if self.flow == Flow::Batch {
            self.groups.retain(|id, _| ids.last() == Some(&id));
        }
        output.emit(0, select(&batch, &self.setting.wanted, &made)?)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() {
            self.groups.retain(|_, _| false);
        } else if let Some(line) = self.expiry.due(progress.watermark, self.scan.lifetime()) {
            self.groups.retain(|_, state| self.scan.last_time(state) >= Some(line));
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.groups.bytes(self.scan.state_bytes())
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        self.groups.snapshot(output)
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.groups.restore(batch, self.setting.worker).map(drop)
    }
}
