//! A grouping as a step of the plan: what it may be asked, what it gives, and what it reads.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use penstock_expr::{Expr, Language};
use penstock_model::time::FOREVER;
use penstock_model::{Accumulation, TimestampCombiner, Trigger, TriggerMachine, WindowFn, Windowing};
use penstock_plan::{
    Budget, Demand, Error, Flow, Hidden, Kept, Operator, Port, Result, Role, Shape, Transform, Use, Worker, types,
};

use super::late;
use super::receiver::Receiver;
use super::recipe::Recipe;
use super::sender::Sender;
use crate::aggregate::{Argument, Combiner, Measure};
use crate::keys::{KeyCodec, signature};
use crate::rowwise::guard;
use crate::spill::spilling;

/// Groups rows by key and window, and gives a result for each pane.
pub struct Grouping {
    input: Shape,
    output: Shape,
    keys: Vec<FieldRef>,
    job: Job,
    /// The trigger's predicates.
    predicates: Vec<Expr>,
    recipe: Option<Arc<Recipe>>,
    budget: Option<Budget>,
}

enum Job {
    /// A row of named aggregates.
    Combine(Vec<(String, Combiner)>),
    /// The first rows in some order.
    Top { limit: usize, order: Vec<(FieldRef, bool)> },
    /// The earliest row, with its own time and window.
    First,
}

fn fields(input: &Shape, names: &[String]) -> Result<Vec<FieldRef>> {
    names.iter().map(|name| input.field(name).cloned()).collect()
}

impl Grouping {
    /// `Combine`: the keys, and then an aggregate under each name.
    pub fn combine(input: &Shape, group_by: &[String], combine: Vec<(String, Combiner)>) -> Result<Self> {
        let keys = fields(input, group_by)?;
        let result =
            |(name, combiner): &(String, Combiner)| Ok(types::field(name, combiner.measure(input)?.data_type).into());
        let output = keys.iter().cloned().map(Ok).chain(combine.iter().map(result)).collect::<Result<Fields>>()?;
        Self::new(input, keys, Job::Combine(combine), output)
    }

    /// `Top`: each group's first `limit` rows by `order_by`, each of which ascends unless `descending` says otherwise.
    pub fn top(
        input: &Shape,
        limit: usize,
        order_by: &[String],
        descending: &[bool],
        group_by: &[String],
    ) -> Result<Self> {
        if limit == 0 {
            return Err(Error::pipeline("`n` is 0, so no row would be kept").with_help("make it 1 or more").about("n"));
        }
        let order: Vec<_> = fields(input, order_by)?.into_iter().zip(descending.iter().copied()).collect();
        Self::new(input, fields(input, group_by)?, Job::Top { limit, order }, input.fields.clone())
    }

    /// The earliest row of each key that has not been taken back, kept up to date in every step.
    pub(crate) fn first(input: &Shape, keys: Vec<FieldRef>) -> Result<Self> {
        let windowing = Windowing {
            trigger: Trigger::each_step(),
            allowed_lateness: FOREVER,
            accumulation: Some(Accumulation::Retracting),
            ..Windowing::default()
        };
        let unwindowed =
            Shape { windowing, in_windows: false, repeats: false, mixed_windowing: false, ..input.clone() };
        let grouping = Self::new(&unwindowed, keys, Job::First, input.fields.clone())?;
        Ok(Self { output: Shape { ordered: false, sorted: false, ..input.clone() }, ..grouping })
    }

    fn new(input: &Shape, keys: Vec<FieldRef>, job: Job, fields: Fields) -> Result<Self> {
        KeyCodec::new(&keys)?;
        check_windowing(input)?;
        let mode = input.windowing.accumulation.filter(|_| input.windowing.can_fire_twice());
        let output = Shape {
            fields,
            time_column: None,
            in_windows: true,
            in_panes: true,
            retracts: mode == Some(Accumulation::Retracting) && input.flow != Flow::Batch,
            repeats: mode == Some(Accumulation::Accumulating),
            ordered: false,
            sorted: false,
            ..input.clone()
        };
        let machine = TriggerMachine::new(&trigger(input));
        let predicates = machine
            .predicates()
            .iter()
            .map(|text| Expr::predicate(text, Language::Generic, input))
            .collect::<Result<_>>();
        let predicates = predicates.map_err(|error| error.within("in the trigger's `when`"))?;
        Ok(Self { input: input.clone(), output, keys, job, predicates, recipe: None, budget: None })
    }

    /// The aggregates that the output needs, with their names. Retracting panes keep all theirs, since whether a pane
    /// changes anything must not depend on which columns are read later; and so does an unbounded job, which may be
    /// edited to read more.
    fn results(&self, wanted: &Demand) -> Result<Vec<(String, Measure)>> {
        let is_kept = |name: &str| self.output.retracts || self.input.flow == Flow::Unbounded || wanted.has(name);
        let visible = self.input.fields.iter().filter(|field| is_kept(field.name())).cloned();
        let rows = match &self.job {
            Job::Combine(combine) => {
                let kept = combine.iter().filter(|(name, _)| is_kept(name));
                return kept.map(|(name, combiner)| Ok((name.clone(), combiner.measure(&self.input)?))).collect();
            }
            Job::Top { limit, order } => {
                let order = order.iter().map(|(field, descending)| {
                    (Argument::Expr(Expr::column(field).sort_key(), Use::Computed), *descending)
                });
                // Without an input order, all columns settle ties, read or not.
                let fields = if self.input.ordered { visible.collect() } else { self.input.fields.clone() };
                Measure::top(*limit, order.collect(), fields, &self.input)?
            }
            Job::First => {
                let own = [Hidden::Time, Hidden::WindowStart, Hidden::WindowEnd, Hidden::Pane]
                    .into_iter()
                    .filter(|hidden| self.output.has(*hidden));
                let fields = own.map(|hidden| types::field(hidden.name(), hidden.data_type()).into()).chain(visible);
                let order = self.input.timed.then(|| (Argument::hidden(Hidden::Time), false));
                Measure::top(1, order.into_iter().collect(), fields.collect(), &self.input)?
            }
        };
        Ok(vec![(String::new(), rows)])
    }

    fn recipe(&self, wanted: &Demand, late: &Demand) -> Result<Recipe> {
        let Shape { windowing, retracts, .. } = &self.input;
        let (names, mut measures): (Vec<_>, Vec<_>) = self.results(wanted)?.into_iter().unzip();
        let mut add = |measure| {
            measures.push(measure);
            measures.len() - 1
        };
        let is_stamped = self.input.timed && windowing.timestamp_combiner != TimestampCombiner::EndOfWindow;
        let latest = windowing.timestamp_combiner == TimestampCombiner::Latest;
        let stamp =
            is_stamped.then(|| Measure::extreme(Argument::Stamp, latest, &self.input)).transpose()?.map(&mut add);
        let net_rows = retracts.then(|| add(Measure::count()));
        let is_stream = self.input.flow != Flow::Batch;
        let needs_trigger = match windowing.windows {
            WindowFn::Count { .. } if !self.input.in_windows => false,
            _ if merges(&self.input) => is_stream,
            _ => is_stream && (windowing.can_fire_twice() || is_stamped),
        };
        let step_measures = measures.len();
        if needs_trigger {
            measures.push(Measure::count());
            measures.extend(self.predicates.iter().map(|predicate| Measure::truth(predicate.clone(), None, false)));
        }
        Ok(Recipe {
            keys: self.keys.clone(),
            windowing: Windowing { trigger: trigger(&self.input), ..windowing.clone() },
            in_windows: self.input.in_windows,
            merges: merges(&self.input),
            judges_time: self.can_be_late() || (is_stream && is_stamped && !is_regrouping(&self.input)),
            takes_retractions: *retracts,
            is_ordered: self.input.ordered,
            needs_trigger,
            gives_rows: !matches!(self.job, Job::Combine(_)),
            names,
            measures,
            stamp,
            net_rows,
            step_measures,
            wanted: wanted.clone(),
            late: late.clone(),
        })
    }

    fn can_be_late(&self) -> bool {
        self.input.flow != Flow::Batch
            && self.input.windowing.windows != WindowFn::Global
            && !is_regrouping(&self.input)
    }

    fn ready_recipe(&self) -> Result<Arc<Recipe>> {
        self.recipe.clone().ok_or_else(|| Error::internal("a grouping was opened before the plan was optimised"))
    }
}

/// Whether the rows are panes, whose windows an earlier grouping has judged and triggered.
fn is_regrouping(input: &Shape) -> bool {
    input.in_panes && input.in_windows
}

/// Whether this grouping merges windows. Those of an earlier one's panes are not merged again.
fn merges(input: &Shape) -> bool {
    match input.windowing.windows {
        WindowFn::Sessions { .. } => !input.in_windows,
        WindowFn::Custom { merges } => merges && !input.in_panes,
        _ => false,
    }
}

fn trigger(input: &Shape) -> Trigger {
    match (input.windowing.can_fire_twice(), is_regrouping(input)) {
        (false, _) => Trigger::default(),
        (true, true) => Trigger::each_step(),
        (true, false) => input.windowing.trigger.clone(),
    }
}

fn check_windowing(input: &Shape) -> Result<()> {
    let Windowing { windows, trigger, accumulation, .. } = &input.windowing;
    let refuse = |message: String, help: &str| Err(Error::pipeline(message).with_help(help));
    if input.mixed_windowing {
        return refuse(
            "its inputs are windowed in different ways".into(),
            "give this step a `windowing`, or put a `WindowInto` before it",
        );
    }
    if !input.timed && *windows != WindowFn::Global {
        let help = "put `AssignTimestamps` before this step, or give the source an `event_time`";
        return refuse(format!("its rows have no event time, so they can't be grouped in {windows}"), help);
    }
    if !input.in_windows && matches!(windows, WindowFn::Custom { .. }) {
        return refuse("its rows have lost their custom windows".into(), "assign the windows after the timestamps");
    }
    if input.repeats {
        let message = "its input is `accumulating` panes, and grouping them again would count rows twice";
        return refuse(message.into(), "use `accumulation: retracting` for the earlier grouping");
    }
    if input.flow == Flow::Unbounded && *windows == WindowFn::Global && !trigger.can_fire_early() {
        let help = "add a `WindowInto` with windows that end, or a `trigger` such as `{repeat: {period: 1m}}`";
        return refuse("it groups a stream in the global window with no trigger, so it would never fire".into(), help);
    }
    if input.retracts && *accumulation == Some(Accumulation::Discarding) && input.windowing.can_fire_twice() {
        let message = "its input has retractions, which can't be taken out of `discarding` panes that are already gone";
        return refuse(message.into(), "use `accumulation: retracting`");
    }
    if input.retracts && (merges(input) || (!input.in_windows && matches!(windows, WindowFn::Count { .. }))) {
        let help =
            "use fixed, sliding or calendar windows here, or put `ToChangelog` first to group the changes as rows";
        return refuse(format!("its input has retractions, which would split {windows}"), help);
    }
    Ok(())
}

impl Transform for Grouping {
    fn describe(&self) -> String {
        let list = |items: Vec<String>| items.join(", ");
        let job = match &self.job {
            Job::Combine(combine) => {
                list(combine.iter().map(|(name, combiner)| format!("{name} = {combiner}")).collect())
            }
            Job::Top { limit, order } => {
                let term = |(field, descending): &(FieldRef, bool)| {
                    format!("{}{}", field.name(), if *descending { " descending" } else { "" })
                };
                format!("the first {limit} by {}", list(order.iter().map(term).collect()))
            }
            Job::First => "the first row".into(),
        };
        let keys = list(self.keys.iter().map(|key| key.name().clone()).collect());
        let windowing = &self.input.windowing;
        if keys.is_empty() {
            format!("{job}, in {windowing}")
        } else {
            format!("{job} for each {keys}, in {windowing}")
        }
    }

    fn ports(&self) -> Vec<Port> {
        let flow = if self.can_be_late() { self.input.flow } else { Flow::Batch };
        let late = Port { tag: "late".into(), role: Role::Late, shape: Shape { flow, ..late::shape(&self.input) } };
        vec![Port::main(self.output.clone()), late]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let late = if self.can_be_late() { outputs[1].clone() } else { Demand::default() };
        let recipe = self.recipe(&outputs[0], &late)?;
        let mut demand = recipe.demand();
        demand.extend(&late);
        // A key or a whole row passes through as it is, so what is done with it later is done with the input.
        let passed = if recipe.gives_rows { &self.input.fields[..] } else { &self.keys[..] };
        for name in passed.iter().map(|field| field.name()) {
            outputs[0].usage(name).into_iter().for_each(|usage| demand.add(name, usage));
        }
        self.recipe = Some(Arc::new(recipe));
        Ok(vec![demand])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        spilling(Receiver::new(self.ready_recipe()?, worker)?, self.input.flow, self.budget.as_ref())
    }

    fn state_signature(&self) -> Option<String> {
        let recipe = self.recipe.as_ref()?;
        let job = match &self.job {
            Job::Combine(combine) => combine
                .iter()
                .filter(|(name, _)| recipe.names.contains(name))
                .map(|(_, combiner)| format!("{combiner:#}"))
                .collect(),
            Job::Top { limit, order } => {
                order.iter().map(|(field, descending)| format!("top {limit} {:?} {descending}", field.name())).collect()
            }
            Job::First => Vec::new(),
        };
        let states: Vec<String> = recipe.measures.iter().map(Measure::signature).collect();
        // A window may be kept open for longer or shorter from now on, and hold the same state.
        let Windowing { windows, trigger, timestamp_combiner, .. } = &recipe.windowing;
        let strategy = format!("{windows}; {trigger}; {:?}; {timestamp_combiner:?}", recipe.accumulation());
        let input = (recipe.in_windows, recipe.takes_retractions, recipe.needs_trigger);
        Some(format!(
            "keys {}; {}; states {}; {strategy}; input {input:?}",
            signature(&self.keys),
            job.join(", "),
            states.join(", ")
        ))
    }

    fn grows_without_bound(&self) -> bool {
        let Windowing { windows, allowed_lateness, .. } = &self.input.windowing;
        let piles_up = if *windows == WindowFn::Global { !self.keys.is_empty() } else { *allowed_lateness == FOREVER };
        self.input.flow == Flow::Unbounded && piles_up
    }

    fn guard(&self, _input: usize, kept: Kept) -> Option<Box<dyn Transform>> {
        let results = self.results(&Demand::default()).ok()?;
        guard(&self.input, results.iter().flat_map(|(_, measure)| measure.exprs()).chain(&self.predicates), kept)
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Sender::new(self.ready_recipe()?, worker, self.budget.as_ref())?))
    }
}
