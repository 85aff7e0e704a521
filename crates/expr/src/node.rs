//! The typed tree that an expression compiles to, and its evaluation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, UInt32Array, new_empty_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{and_kleene, concat, interleave, or_kleene, take};
use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use datafusion_expr::ColumnarValue;
use penstock_plan::{Error, ErrorKind, Result, hidden, types};

use crate::from_datafusion;
use crate::restrict::Limit;

/// More would make a long chain of conditions quadratic.
const MOST_LIMITS: usize = 32;

/// Computes a column of the given length from its operands.
type Kernel = Box<dyn Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync>;

/// What a kernel may do besides giving its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing, so it may run on rows that don't need it.
    Pure,
    /// Fail on some rows.
    Fallible,
    /// Give another value the next time.
    Volatile,
}

/// One branch of a choice.
pub struct Arm {
    /// The rows that take it. With no condition, those for which its value is not null.
    pub when: Option<Node>,
    /// Its value.
    pub then: Node,
}

enum Operation {
    Column(String),
    Literal(ScalarValue),
    Apply(Kernel, Vec<Node>),
    /// `OR` if `decisive` is true and `AND` if it is false: the value of the left side that settles the result.
    Logic {
        decisive: bool,
        left: Node,
        right: Node,
    },
    Choice(Vec<Arm>),
    /// Computes `value` once, for `body` to read as a column.
    Share {
        name: String,
        value: Node,
        body: Node,
    },
    /// Computes `body` for each item of `list`, which it reads as a column.
    Each {
        name: String,
        list: Node,
        body: Node,
    },
}

/// An operation and its operands.
#[derive(Clone)]
pub struct Node {
    operation: Arc<Operation>,
    data_type: DataType,
    effect: Effect,
    depth: usize,
    /// The column that it reads as an instant, if that is all that it does.
    pub instant_of: Option<Arc<str>>,
    /// Some of the comparisons that hold wherever it is true.
    pub limits: Arc<[Limit]>,
}

impl Node {
    fn new(operation: Operation, data_type: DataType, effect: Effect) -> Self {
        let children: Vec<&Self> = match &operation {
            Operation::Column(_) | Operation::Literal(_) => Vec::new(),
            Operation::Apply(_, operands) => operands.iter().collect(),
            Operation::Logic { left, right, .. } => vec![left, right],
            Operation::Choice(arms) => arms.iter().flat_map(|arm| arm.when.iter().chain([&arm.then])).collect(),
            Operation::Share { value, body, .. } | Operation::Each { list: value, body, .. } => vec![value, body],
        };
        let effect = children.iter().map(|child| child.effect).fold(effect, Effect::max);
        let is_leaf = matches!(operation, Operation::Column(_) | Operation::Literal(_));
        let depth = children.iter().map(|child| child.depth).max().unwrap_or(0) + usize::from(!is_leaf);
        let is_constant =
            effect != Effect::Volatile && !is_leaf && children.iter().all(|child| child.as_literal().is_some());
        let node =
            Self { operation: Arc::new(operation), data_type, effect, depth, instant_of: None, limits: Arc::default() };
        // A constant that fails is left to fail when a row reaches it, which may be never.
        is_constant.then(|| node.constant().ok()).flatten().map_or(node, Self::literal)
    }

    /// A column of the input.
    pub fn column(name: &str, data_type: DataType) -> Self {
        Self::new(Operation::Column(name.into()), data_type, Effect::Pure)
    }

    /// A constant.
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Self::new(Operation::Literal(value), data_type, Effect::Pure)
    }

    /// Constant text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::literal(ScalarValue::Utf8View(Some(text.into())))
    }

    /// The null of no type.
    pub fn null() -> Self {
        Self::literal(ScalarValue::Null)
    }

    /// A kernel over any number of operands.
    pub fn apply(
        operands: Vec<Self>,
        data_type: DataType,
        effect: Effect,
        kernel: impl Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Operation::Apply(Box::new(kernel), operands), data_type, effect)
    }

    /// A kernel over this node's values.
    pub fn map(
        self,
        data_type: DataType,
        effect: Effect,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::apply(vec![self], data_type, effect, move |operands, rows| kernel(&spread(&operands[0], rows)?))
    }

    /// `AND` of two booleans. The right side can't fail on a row for which the left is false.
    pub fn and(self, right: Self) -> Self {
        let limits = self.limits.iter().chain(&*right.limits).take(MOST_LIMITS).cloned().collect();
        let both = Self::new(Operation::Logic { decisive: false, left: self, right }, DataType::Boolean, Effect::Pure);
        both.within(limits)
    }

    /// The same node, known to be true only within these limits.
    pub fn within(self, limits: Arc<[Limit]>) -> Self {
        Self { limits, ..self }
    }

    /// `OR` of two booleans. The right side can't fail on a row for which the left is true.
    pub fn or(self, right: Self) -> Self {
        Self::new(Operation::Logic { decisive: true, left: self, right }, DataType::Boolean, Effect::Pure)
    }

    /// The value of the first arm that a row takes, or else null. Each arm sees only the rows that reach it.
    pub fn choice(arms: Vec<Arm>, data_type: DataType) -> Self {
        Self::new(Operation::Choice(arms), data_type, Effect::Pure)
    }

    /// Lets `body` use this node many times, while it is computed once.
    pub fn share(self, body: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        if self.depth == 0 {
            return body(self);
        }
        let name = unused_name();
        let body = body(Self::column(&name, self.data_type.clone()))?;
        let data_type = body.data_type.clone();
        Ok(Self::new(Operation::Share { name, value: self, body }, data_type, Effect::Pure))
    }

    /// The list of what `body` makes of each item of this list, whose items are of the type `item`.
    pub fn each(self, item: DataType, body: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let name = unused_name();
        let body = body(Self::column(&name, item))?;
        let data_type = types::list(body.data_type.clone());
        Ok(Self::new(Operation::Each { name, list: self, body }, data_type, Effect::Pure))
    }

    /// The type of its values.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// How deep its evaluation recurses.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Whether it can give two answers for one row.
    pub fn is_volatile(&self) -> bool {
        self.effect == Effect::Volatile
    }

    /// Whether some row could make it fail.
    pub fn can_fail(&self) -> bool {
        self.effect != Effect::Pure
    }

    /// Its name, if it is a column.
    pub fn as_column(&self) -> Option<&str> {
        if let Operation::Column(name) = &*self.operation { Some(name) } else { None }
    }

    /// Its value, if it is a constant.
    pub fn as_literal(&self) -> Option<&ScalarValue> {
        if let Operation::Literal(value) = &*self.operation { Some(value) } else { None }
    }

    /// The value of a node that reads no column.
    pub fn constant(&self) -> Result<ScalarValue> {
        let row = hidden::batch::<String>(1, [])?;
        ScalarValue::try_from_array(&self.values(&Rows::Batch(&row))?, 0).map_err(from_datafusion)
    }

    /// Its value for each of `rows`.
    pub fn values(&self, rows: &Rows) -> Result<ArrayRef> {
        match &*self.operation {
            _ if rows.len() == 0 => Ok(new_empty_array(&self.data_type)),
            Operation::Column(name) => rows.column(name),
            Operation::Literal(value) => value.to_array_of_size(rows.len()).map_err(from_datafusion),
            Operation::Apply(kernel, operands) => apply(kernel, operands, rows),
            Operation::Logic { decisive, left, right } => logic(*decisive, &left.values(rows)?, right, rows),
            Operation::Choice(arms) => choose(arms, &self.data_type, rows),
            Operation::Share { name, value, body } => body.values(&Rows::With(rows, name, value.values(rows)?)),
            Operation::Each { name, list, body } => each(name, list.values(rows)?.as_list(), body, rows),
        }
    }

    /// Its value for each row of `batch`, with null for the rows that fail, and their errors. A stretch that fails is
    /// halved, so no row is computed more often than the logarithm of the batch's length.
    pub fn try_values(&self, batch: &RecordBatch) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let (mut pieces, mut failed, mut waiting) = (Vec::new(), Vec::new(), vec![(0, batch.num_rows())]);
        let null = new_null_array(&self.data_type, 1);
        while let Some((start, length)) = waiting.pop() {
            match self.values(&Rows::Batch(&batch.slice(start, length))) {
                Ok(values) if length == batch.num_rows() => return Ok((values, failed)),
                Ok(values) => pieces.push(values),
                Err(error) if error.kind() != ErrorKind::Data => return Err(error),
                Err(error) if length == 1 => {
                    pieces.push(null.clone());
                    failed.push((start, error));
                }
                Err(_) => waiting.extend([(start + length / 2, length - length / 2), (start, length / 2)]),
            }
        }
        Ok((concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, failed))
    }

    fn picked_values(&self, rows: &Rows, picked: &[u32]) -> Result<ArrayRef> {
        if picked.len() == rows.len() {
            return self.values(rows);
        }
        self.values(&Rows::Picked(rows, picked.to_vec().into()))
    }
}

/// The rows that a node is evaluated on. A column is narrowed to them only if it is read.
pub enum Rows<'a> {
    /// All of a batch.
    Batch(&'a RecordBatch),
    /// Some of the rows.
    Picked(&'a Rows<'a>, UInt32Array),
    /// The same rows, with one more column.
    With(&'a Rows<'a>, &'a str, ArrayRef),
}

impl Rows<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.num_rows(),
            Self::Picked(_, picked) => picked.len(),
            Self::With(_, _, column) => column.len(),
        }
    }

    fn column(&self, name: &str) -> Result<ArrayRef> {
        match self {
            Self::Batch(batch) => hidden::column(batch, name).cloned(),
            Self::Picked(rows, picked) => Ok(take(&rows.column(name)?, picked, None)?),
            Self::With(_, added, column) if *added == name => Ok(column.clone()),
            Self::With(rows, ..) => rows.column(name),
        }
    }
}

/// An operand as a whole column.
pub fn spread(operand: &ColumnarValue, rows: usize) -> Result<ArrayRef> {
    operand.to_array(rows).map_err(from_datafusion)
}

fn apply(kernel: &Kernel, operands: &[Node], rows: &Rows) -> Result<ArrayRef> {
    let mut values = Vec::with_capacity(operands.len());
    for operand in operands {
        values.push(match operand.as_literal() {
            Some(value) => ColumnarValue::Scalar(value.clone()),
            None => ColumnarValue::Array(operand.values(rows)?),
        });
    }
    kernel(&values, rows.len())
}

fn unused_name() -> String {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    format!("\0shared{}", NAMED.fetch_add(1, Ordering::Relaxed))
}

fn each(name: &str, lists: &ListArray, body: &Node, rows: &Rows) -> Result<ArrayRef> {
    // A null list may span items, on which nothing must fail.
    let spans = lists.offsets().windows(2).enumerate();
    let spans = spans.map(|(row, ends)| if lists.is_valid(row) { ends[0] as u32..ends[1] as u32 } else { 0..0 });
    let pairs = spans.clone().zip(0_u32..).flat_map(|(span, row)| span.map(move |item| (item, row)));
    let (items, owners): (Vec<u32>, Vec<u32>) = pairs.unzip();
    let items = take(lists.values(), &UInt32Array::from(items), None)?;
    let results = body.values(&Rows::With(&Rows::Picked(rows, owners.into()), name, items))?;
    let field = Arc::new(Field::new_list_field(body.data_type.clone(), true));
    let offsets = OffsetBuffer::from_lengths(spans.map(|span| span.len()));
    Ok(Arc::new(ListArray::try_new(field, offsets, results, lists.nulls().cloned())?))
}

fn logic(decisive: bool, left: &ArrayRef, right: &Node, rows: &Rows) -> Result<ArrayRef> {
    let left = left.as_boolean();
    let combine = if decisive { or_kleene } else { and_kleene };
    if right.effect == Effect::Pure {
        return Ok(Arc::new(combine(left, right.values(rows)?.as_boolean())?));
    }
    let open = if decisive { !left.values() } else { left.values().clone() };
    let open = left.nulls().map_or_else(|| open.clone(), |valid| &open | &!valid.inner());
    let open: Vec<u32> = open.set_indices_u32().collect();
    let right = right.picked_values(rows, &open)?;
    Ok(Arc::new(combine(left, &scatter(right.as_boolean(), &open, left.len()))?))
}

/// Puts each of `values` at its place in a longer column. The other rows hold anything.
fn scatter(values: &BooleanArray, places: &[u32], rows: usize) -> BooleanArray {
    if values.len() == rows {
        return values.clone();
    }
    let place = |bits: &BooleanBuffer| {
        let mut words = vec![0_u64; rows.div_ceil(64)];
        bits.set_indices().map(|index| places[index] as usize).for_each(|row| words[row / 64] |= 1 << (row % 64));
        BooleanBuffer::new(words.into(), 0, rows)
    };
    BooleanArray::new(place(values.values()), values.nulls().map(|valid| place(valid.inner()).into()))
}

fn choose(arms: &[Arm], data_type: &DataType, rows: &Rows) -> Result<ArrayRef> {
    let mut pieces = vec![new_null_array(data_type, 1)];
    let mut sources = vec![(0, 0); rows.len()];
    let mut waiting: Vec<u32> = (0..rows.len() as u32).collect();
    for Arm { when, then } in arms {
        let mut taken = std::mem::take(&mut waiting);
        if let Some(when) = when {
            (taken, waiting) = divide(&taken, when.picked_values(rows, &taken)?.as_boolean());
        }
        // A constant is made once, not once a row.
        let stride = usize::from(then.as_literal().is_none());
        let piece = then.picked_values(rows, if stride == 0 { &[0] } else { &taken })?;
        for (index, &row) in taken.iter().enumerate() {
            sources[row as usize] = (pieces.len(), index * stride);
        }
        if let (None, Some(valid)) = (when, piece.logical_nulls()) {
            waiting =
                (0..taken.len()).filter(|index| valid.is_null(index * stride)).map(|index| taken[index]).collect();
        }
        pieces.push(piece);
        if waiting.is_empty() {
            break;
        }
    }
    Ok(interleave(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &sources)?)
}

/// The rows for which `condition` is true, and the others.
fn divide(rows: &[u32], condition: &BooleanArray) -> (Vec<u32>, Vec<u32>) {
    let holds = crate::kernels::is_true(condition);
    let pick = |bits: &BooleanBuffer| bits.set_indices().map(|index| rows[index]).collect();
    (pick(&holds), pick(&!&holds))
}
