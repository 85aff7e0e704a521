//! What both sources do with a batch of messages: decode them, stamp them, and set the poison aside.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewArray, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Field;
use parking_lot::RwLock;
use penstock_io::read::escape_invalid;
use penstock_model::Micros;
use penstock_model::time::BEGINNING;
use penstock_plan::{Demand, Error, Flow, Hidden, Output, Port, Result, Role, Shape, hidden, types};
use penstock_values::{all_event_times, can_be_event_time};

use crate::format::{Decoder, Faults, note};

/// A batch is cut once its payloads come to this much.
pub const BATCH_BYTES: usize = 4 << 20;

/// Where a source's event times come from, and how far out of order they may be. What is not given has a default.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// The field that holds the time, if it is not the message's own.
    pub field: Option<String>,
    /// A `strftime` pattern for that field.
    pub format: Option<String>,
    /// How far the watermark stays behind the newest message.
    pub max_delay: Option<Micros>,
    /// How long input may be empty before the watermark moves on without it.
    pub idle_after: Option<Micros>,
}

/// The settings that both sources have.
pub struct Reception {
    /// For the payloads.
    pub decoder: Decoder,
    /// For the watermark.
    pub timing: Timing,
    /// The tag of the output that takes the messages that can't be read.
    pub error_output: Option<String>,
}

/// A batch of one system's messages.
pub trait Messages {
    fn payloads(&self) -> Vec<Option<&[u8]>>;

    /// The column of the numbered field that the source adds.
    fn added(&self, field: usize, faults: &mut Faults) -> Result<ArrayRef>;

    fn own_times(&self, faults: &mut Faults) -> Vec<Micros>;

    fn order(&self) -> Vec<u64>;

    /// Which message this is, for a person.
    fn locate(&self, row: usize) -> String;

    /// The columns that keep these messages whole, given what is wrong with each.
    fn whole(&self, rows: &[usize], reasons: &ArrayRef) -> Result<Vec<ArrayRef>>;
}

/// What came of a batch of messages.
pub struct Taken {
    /// For each message, its event time; or the beginning of time, if it was set aside.
    pub times: Vec<Micros>,
    rows: RecordBatch,
    rejected: Option<RecordBatch>,
}

impl Taken {
    pub fn emit(self, output: &mut dyn Output) -> Result<()> {
        self.rejected.map_or(Ok(()), |rejected| output.emit(1, rejected))?;
        output.emit(0, self.rows)
    }
}

pub struct Intake {
    pub decoder: Decoder,
    pub timing: Timing,
    added: Vec<Field>,
    main: Shape,
    rejects: Option<Port>,
    demand: RwLock<Demand>,
}

impl Intake {
    /// `added` follow the payload's fields, and `whole` follow the usual fields of an error output.
    pub fn new(reception: Reception, flow: Flow, added: Vec<Field>, whole: Vec<Field>) -> Result<Self> {
        let Reception { decoder, mut timing, error_output } = reception;
        let fields = decoder.fields().iter().cloned().chain(added.iter().cloned().map(Arc::new)).collect();
        let mut main = Shape::of_source(fields, flow, true);
        if let Some(name) = &mut timing.field {
            let field = main.field(name).map_err(|error| error.within("in `event_time`"))?;
            if !can_be_event_time(field.data_type()) {
                let error = Error::pipeline(format!("`{name}` is {}, not a time", types::name(field.data_type())));
                return Err(error.with_help("give a timestamp, epoch seconds or date-time text").about(name.clone()));
            }
            name.clone_from(field.name());
        }
        main.time_column = timing.field.clone().filter(|_| timing.format.is_none());
        let usual = ["element", "msg", "stack"].map(|name| types::field(name, types::TEXT));
        let shape = Shape { fields: usual.into_iter().chain(whole).collect(), flow, ..Shape::default() };
        let tag = error_output.or((flow == Flow::Unbounded).then(|| "errors".into()));
        let rejects = tag.map(|tag| Port { tag, role: Role::Rejected, shape });
        Ok(Self { decoder, timing, added, main, rejects, demand: RwLock::default() })
    }

    pub fn ports(&self) -> Vec<Port> {
        [Port::main(self.main.clone())].into_iter().chain(self.rejects.clone()).collect()
    }

    pub fn prune(&self, outputs: &[Demand]) {
        self.demand.write().clone_from(&outputs[0]);
    }

    /// Every field is decoded, whatever is wanted, so that which messages are poison does not depend on it.
    pub fn take(&self, messages: &impl Messages) -> Result<Taken> {
        let demand = self.demand.read();
        let (payloads, mut faults) = (messages.payloads(), Faults::new());
        let decoded = self.decoder.decode(&payloads, &mut faults)?;
        let names = self.decoder.fields().iter().map(|field| field.name().as_str());
        let mut columns: Vec<(&str, ArrayRef)> = names.zip(decoded.columns().iter().cloned()).collect();
        for (place, field) in self.added.iter().enumerate() {
            columns.push((field.name(), messages.added(place, &mut faults)?));
        }
        let mut times = match columns.iter().find(|(name, _)| Some(*name) == self.timing.field.as_deref()) {
            Some((_, column)) => self.times_in(column, &mut faults),
            None => messages.own_times(&mut faults),
        };
        columns.retain(|(name, _)| demand.has(name));
        if demand.has(Hidden::Time.name()) {
            columns.push((Hidden::Time.name(), hidden::instants(times.clone())));
        }
        if demand.has(Hidden::Order.name()) {
            columns.push((Hidden::Order.name(), Arc::new(UInt64Array::from(messages.order()))));
        }
        let rows = hidden::batch(payloads.len(), columns)?;
        if faults.is_empty() {
            return Ok(Taken { times, rows, rejected: None });
        }
        let mut kept = vec![true; payloads.len()];
        faults.keys().for_each(|row| (kept[*row], times[*row]) = (false, BEGINNING));
        let rejected = Some(self.set_aside(messages, &payloads, faults)?);
        Ok(Taken { times, rows: filter_record_batch(&rows, &BooleanArray::from(kept))?, rejected })
    }

    fn times_in(&self, column: &ArrayRef, faults: &mut Faults) -> Vec<Micros> {
        let (times, bad) = all_event_times(column, self.timing.format.as_deref());
        bad.into_iter().for_each(|bad| note(faults, bad.row, Error::data(bad.problem)));
        times
    }

    fn set_aside(&self, messages: &impl Messages, payloads: &[Option<&[u8]>], faults: Faults) -> Result<RecordBatch> {
        let rows: Vec<usize> = faults.keys().copied().collect();
        let mut errors = faults.into_iter().map(|(row, error)| error.within(messages.locate(row)));
        let Some(port) = &self.rejects else {
            let first = errors.next().unwrap_or_else(|| Error::internal("no message has failed"));
            return Err(first.with_help("set such messages aside with `error_handling`"));
        };
        let reasons = texts(errors.map(|error| error.message().to_owned()));
        let elements = texts(rows.iter().map(|row| escape_invalid(payloads[*row].unwrap_or_default())));
        let whole = messages.whole(&rows, &reasons)?;
        let columns = [elements, reasons, texts(rows.iter().map(|_| ""))].into_iter().chain(whole);
        hidden::batch(rows.len(), port.shape.fields.iter().map(|field| field.name()).zip(columns))
    }
}

pub fn texts(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(values))
}
