//! What can be done with rows that are a key and a value.

use std::sync::Arc;

use penstock_expr::Expr;
use penstock_operators::grouping::{Combiner, Grouping};
use penstock_plan::Result;

use crate::combine::combiner;
use crate::row::{KEY, VALUE};
use crate::{Collection, CombineFn, Row};

impl<K: Row, V: Row> Collection<(K, V)> {
    fn grouped<W>(&self, name: &str, combiner: impl Fn(Expr) -> Result<Combiner> + 'static) -> Collection<(K, W)> {
        self.transform(name, move |input| {
            Grouping::combine(input, &[KEY.into()], vec![(VALUE.into(), combiner(Expr::column(input.field(VALUE)?))?)])
        })
    }

    /// Each key's values, for each window and pane.
    pub fn group_by_key(&self) -> Collection<(K, Vec<V>)> {
        self.grouped("GroupByKey", |value| Combiner::named("group", value))
    }

    /// The number of each key's values.
    pub fn count_per_key(&self) -> Collection<(K, u64)> {
        self.grouped("CountPerKey", |value| Combiner::named("count", value))
    }

    /// The sum of each key's values, which must be numbers. One that does not fit a `V` fails the job.
    #[must_use]
    pub fn sum_per_key(&self) -> Self {
        self.grouped("SumPerKey", |value| Combiner::named("sum", value))
    }

    /// Each key's values, combined by a function of your own, on each worker first and then across them.
    pub fn combine_per_key<F: CombineFn<V>>(&self, function: F) -> Collection<(K, F::Output)> {
        let function = Arc::new(function);
        self.grouped("CombinePerKey", move |value| combiner(function.clone(), value))
    }

    /// Each key's values from this and from `other`, which must be windowed alike.
    #[expect(clippy::type_complexity, reason = "it is the plainest way to say what comes out")]
    pub fn co_group_by_key<W: Row>(&self, other: &Collection<(K, W)>) -> Collection<(K, (Vec<V>, Vec<W>))> {
        let ours = self.map(|(key, value)| (key, (vec![value], Vec::new())));
        let theirs = other.map(|(key, value)| (key, (Vec::new(), vec![value])));
        let sides = |parts: Vec<(Vec<V>, Vec<W>)>| {
            let (ours, theirs): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            (ours.into_iter().flatten().collect(), theirs.into_iter().flatten().collect())
        };
        ours.flatten(&[&theirs]).group_by_key().named("CoGroupByKey").map(move |(key, parts)| (key, sides(parts)))
    }
}

impl<T: Row> Collection<T> {
    /// How many times each row is there.
    pub fn count_per_row(&self) -> Collection<(T, u64)> {
        let keyed: Collection<(T, ())> = self.transform("AsKey", crate::rowwise::as_key::<T>);
        keyed.count_per_key()
    }
}
