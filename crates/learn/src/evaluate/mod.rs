//! `Evaluate`: how well predictions match labels.
//!
//! It is an aggregate of the one grouping operator, so it works by key, in windows and on streams as `Combine` does.

mod figures;
mod scores;
mod states;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, FieldRef, Fields, Float64Type};
use penstock_expr::Expr;
use penstock_operators::grouping::{Combiner, Grouping, States};
use penstock_operators::rowwise::{Computed, Fallible, Number, Screen};
use penstock_plan::{Demand, Error, Result, Shape, Transform, Use, hidden, types};

use crate::class::Labels;
use crate::predict::{DEFAULT_INTO, probability_name};
use figures::Wanted;
use states::Tallies;

/// The column that holds what is judged of a row, and then the figures of a group.
const PACKED: &str = "evaluation";

/// The fields of that column on the way in. Each is there only if some figure needs it.
const AMOUNT: &str = "amount";
const ESTIMATE: &str = "estimate";
const CLASS: &str = "class";
const GUESS: &str = "guess";
const CHANCE: &str = "chance";

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Amounts.
    Regression,
    /// Classes.
    Classification,
}

/// What to evaluate.
pub struct EvaluateOptions {
    /// The column of true values.
    pub label: String,
    /// The column of predicted ones, if it is not the one that `Predict` gives by default.
    pub prediction: Option<String>,
    /// The column of probabilities, if it is not the one that `Predict` gives with the prediction.
    pub probability: Option<String>,
    /// Which figures to give, if the columns' types are not to decide.
    pub task: Option<Task>,
    /// The class that probabilities, precision and recall are of, if it is not the greater of two.
    pub positive: Option<String>,
    /// The columns whose values are judged apart.
    pub group_by: Vec<String>,
}

/// The columns that are read of each row.
struct Inputs {
    /// The label and the prediction, as numbers.
    amounts: Option<[Number; 2]>,
    /// The same as classes. With no prediction, the probability decides.
    classes: Option<(Labels, Option<Labels>)>,
    chances: Option<Chances>,
}

enum Chances {
    OfPositive(Number),
    /// A row with a field for each class.
    OfEach(FieldRef),
}

/// The step that checks the rows of `input`, and the steps that follow it.
pub fn plan(input: &Shape, options: &EvaluateOptions) -> Result<(Computed, Vec<Box<dyn Transform>>)> {
    if input.retracts {
        let error = Error::pipeline("it can't take back rows, and its input has retractions");
        return Err(error.with_help("evaluate the predictions before the step that revises them"));
    }
    let inputs = Inputs::new(input, options)?;
    let wanted = Wanted {
        regression: inputs.amounts.is_some(),
        classification: inputs.classes.is_some(),
        log_loss: inputs.chances.is_some(),
        auc: matches!(inputs.chances, Some(Chances::OfPositive(_))),
        positive: options.positive.clone(),
    };
    let keys = options.group_by.iter().map(|name| input.field(name).cloned()).collect::<Result<Vec<_>>>()?;
    let (reads, judged) = (inputs.demand(), inputs.fields());
    let packed: FieldRef = types::field(PACKED, DataType::Struct(judged.clone())).into();
    let check = Computed::new(
        input,
        "check the predictions".into(),
        (reads, &keys),
        vec![packed.clone()],
        move |batch, screen| {
            Ok(vec![Arc::new(StructArray::try_new(judged.clone(), inputs.read(batch, screen)?, None)?)])
        },
    );
    let (fields, wanted) = (wanted.fields(), Arc::new(wanted));
    let open = Arc::new(move || Ok(Box::new(Tallies::new(wanted.clone())) as Box<dyn States>));
    let figures = Combiner::with_states(Expr::column(&packed), DataType::Struct(fields.clone()), open);
    let grouping = Grouping::combine(check.shape(), &options.group_by, vec![(PACKED.into(), figures)])?;
    let reads = Demand::carried([PACKED]);
    let grouped = grouping.ports().swap_remove(0).shape;
    let spread =
        Computed::new(&grouped, "give each figure a field".into(), (reads, &keys), fields.to_vec(), |batch, _| {
            Ok(hidden::column(batch, PACKED)?.as_struct().columns().to_vec())
        });
    Ok((check, vec![Box::new(grouping), spread.handling_errors(&Shape::default(), None)?]))
}

impl Inputs {
    fn new(input: &Shape, options: &EvaluateOptions) -> Result<Self> {
        let (label, mut probability) = (input.field(&options.label)?, options.probability.as_deref());
        let mut prediction = match (&options.prediction, input.field(DEFAULT_INTO)) {
            (Some(name), _) => Some(input.field(name)?),
            (None, Err(_)) if probability.is_some() => None,
            (None, default) => Some(default?),
        };
        let is_float = |field: &&FieldRef| field.data_type().is_numeric() && !field.data_type().is_integer();
        let is_amount = |field: &FieldRef| field.data_type().is_numeric() || *field.data_type() == types::ANY;
        let is_of_booleans = *label.data_type() == DataType::Boolean && options.task != Some(Task::Regression);
        if let Some(chance) = prediction.take_if(|field| is_float(field) && is_of_booleans) {
            probability = probability.or(Some(chance.name()));
        }
        let beside =
            prediction.map(|field| probability_name(field.name())).filter(|name| input.fields.find(name).is_some());
        let probability = probability.or(beside.as_deref());
        // Whole numbers may be amounts or classes.
        let may_be_amounts = is_amount(label) && prediction.is_some_and(is_amount) && probability.is_none();
        let is_regression = options.task.map_or(may_be_amounts, |task| task == Task::Regression);
        let are_amounts = may_be_amounts && prediction.as_ref().is_some_and(is_float);
        let is_classification = options.task.map_or(!are_amounts, |task| task == Task::Classification);
        let mut inputs = Self { amounts: None, classes: None, chances: None };
        if is_regression {
            let estimate = prediction.map_or(DEFAULT_INTO, |field| field.name());
            inputs.amounts =
                Some([Number::new(input, label.name(), "label")?, Number::new(input, estimate, "prediction")?]);
        }
        if is_classification {
            check_comparable(label, prediction)?;
            let guesses = prediction.map(|field| Labels::new(input, field.name(), "prediction")).transpose()?;
            inputs.classes = Some((Labels::new(input, label.name(), "label")?, guesses));
            inputs.chances = probability.map(|name| Chances::new(input, name, prediction.is_some())).transpose()?;
        }
        Ok(inputs)
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand::default();
        self.amounts.iter().flatten().for_each(|number| number.add_to(&mut demand));
        let labels = self.classes.iter().flat_map(|(labels, guesses)| [labels].into_iter().chain(guesses));
        labels.for_each(|labels| demand.add(labels.field.name(), Use::Carried));
        self.chances.iter().for_each(|chances| demand.add(chances.field().name(), Use::Computed));
        demand
    }

    fn fields(&self) -> Fields {
        let amounts = self.amounts.iter().flat_map(|_| [(AMOUNT, DataType::Float64), (ESTIMATE, DataType::Float64)]);
        let classes = self.classes.iter().flat_map(|(labels, guesses)| {
            [(CLASS, labels.data_type()), (GUESS, guesses.as_ref().map_or(DataType::Boolean, Labels::data_type))]
        });
        let chances = self.chances.iter().map(|chances| match chances {
            Chances::OfPositive(_) => (CHANCE, DataType::Float64),
            Chances::OfEach(field) => (CHANCE, field.data_type().clone()),
        });
        amounts.chain(classes).chain(chances).map(|(name, data_type)| types::field(name, data_type)).collect()
    }

    /// A column for each of [`Inputs::fields`].
    fn read(&self, batch: &RecordBatch, screen: &mut Screen<'_>) -> Result<Vec<ArrayRef>> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for number in self.amounts.iter().flatten() {
            columns.push(Arc::new(number.finite(batch, screen)?));
        }
        let chances = self.chances.as_ref().map(|chances| chances.read(batch, screen)).transpose()?;
        if let Some((labels, guesses)) = &self.classes {
            columns.push(labels.read(batch, screen)?);
            columns.extend(guesses.as_ref().map(|guesses| guesses.read(batch, screen)).transpose()?);
            let likely = |chances: &ArrayRef| {
                BooleanArray::from_unary(chances.as_primitive::<Float64Type>(), |chance| chance > 0.5)
            };
            columns.extend(
                chances.iter().filter(|_| guesses.is_none()).map(|chances| Arc::new(likely(chances)) as ArrayRef),
            );
        }
        columns.extend(chances);
        Ok(columns)
    }
}

/// Refuses text on one side and numbers on the other, which would never match.
fn check_comparable(label: &FieldRef, prediction: Option<&FieldRef>) -> Result<()> {
    let kinds = [label.data_type(), prediction.map_or(&DataType::Boolean, |field| field.data_type())];
    if kinds.contains(&&types::ANY)
        || kinds.contains(&&DataType::Null)
        || (*kinds[0] == types::TEXT) == (*kinds[1] == types::TEXT)
    {
        return Ok(());
    }
    let [ours, theirs] = kinds.map(types::name);
    let error =
        Error::pipeline(format!("the label `{}` is of type {ours}, and the prediction of type {theirs}", label.name()));
    Err(error.with_help("cast one of them with `MapToFields`").about(label.name()))
}

impl Chances {
    fn new(input: &Shape, name: &str, has_prediction: bool) -> Result<Self> {
        let field = input.field(name)?;
        match field.data_type() {
            DataType::Struct(classes)
                if has_prediction && classes.iter().all(|class| *class.data_type() == DataType::Float64) =>
            {
                Ok(Self::OfEach(field.clone()))
            }
            _ => Number::new(input, name, "probability").map(Self::OfPositive),
        }
    }

    fn field(&self) -> &FieldRef {
        match self {
            Self::OfPositive(number) => &number.field,
            Self::OfEach(field) => field,
        }
    }

    fn read(&self, batch: &RecordBatch, screen: &mut Screen<'_>) -> Result<ArrayRef> {
        let title = format!("the probability `{}`", self.field().name());
        let column: ArrayRef = match self {
            Self::OfPositive(number) => Arc::new(number.finite(batch, screen)?),
            Self::OfEach(field) => hidden::column(batch, field.name())?.clone(),
        };
        Number::reject_nulls(&title, &column, screen)?;
        for floats in column.as_struct_opt().map_or(std::slice::from_ref(&column), StructArray::columns) {
            Number::reject_nulls(&title, floats, screen)?;
            let chances = floats.as_primitive::<Float64Type>().values().iter().enumerate();
            for (row, chance) in chances.filter(|(_, chance)| !(0.0..=1.0).contains(*chance)) {
                screen.reject(row, Number::fault(&title, format_args!("{chance}, which is not from 0 to 1")))?;
            }
        }
        Ok(column)
    }
}
