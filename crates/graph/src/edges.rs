//! One worker's edges, between numbered vertices. What its memory won't hold is on disk.
//!
//! They pile up as they come. Before the first round they are put in the order of their sources, and cut into pages, so
//! that a round reads only the pages of its active vertices.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt32Type;
use penstock_operators::relational::pile::{Pile, Scratch, compact, weight};
use penstock_operators::select::take_rows;
use penstock_plan::{Budget, Result, hidden};

use crate::Coder;
use crate::transform::EDGE_COLUMNS;

/// A page ends with the vertex that brings it to so many edges.
const PAGE_EDGES: usize = 8192;
/// The edges that are sorted together take up this part of the budget, since sorting copies them.
const SORTED_SHARE: usize = 3;
/// The most edges that are sorted together, whose places have to fit 32 bits.
const MOST_SORTED: usize = 1 << 30;
const FRAMES_IN_BUDGET: usize = 16;

/// The edges of a run of vertices.
#[derive(Clone)]
pub struct Page<E> {
    pub targets: Vec<u32>,
    pub values: Vec<E>,
}

enum Stored<E> {
    Held(Page<E>),
    Spilled(Pile),
}

pub struct Edges<E> {
    coder: Coder<E>,
    scratch: Rc<Scratch>,
    unsorted: Pile,
    /// For each vertex: until they are sorted, how many edges it has; and then where they end.
    ends: Vec<usize>,
    pages: Vec<(Range<usize>, Stored<E>)>,
    page_bytes: usize,
}

fn numbers(batch: &RecordBatch, column: usize) -> &[u32] {
    batch.column(column).as_primitive::<UInt32Type>().values()
}

fn joined(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Option<RecordBatch>> {
    let batches = batches.collect::<Result<Vec<_>>>()?;
    Ok(batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?)
}

impl<E: Clone> Edges<E> {
    pub fn new(coder: Coder<E>, budget: Option<&Budget>) -> Self {
        let scratch = Scratch::new(budget, FRAMES_IN_BUDGET);
        let unsorted = Pile::new(&scratch.fresh());
        Self { coder, scratch, unsorted, ends: Vec::new(), pages: Vec::new(), page_bytes: 0 }
    }

    pub fn add(&mut self, sources: Vec<u32>, targets: Vec<u32>, values: ArrayRef) -> Result<()> {
        let vertices = sources.iter().max().map_or(0, |&last| last as usize + 1);
        self.ends.resize(self.ends.len().max(vertices), 0);
        sources.iter().for_each(|&source| self.ends[source as usize] += 1);
        let rows = sources.len();
        let columns = [Arc::new(UInt32Array::from(sources)) as ArrayRef, Arc::new(UInt32Array::from(targets)), values];
        self.unsorted.push(compact(&hidden::batch(rows, EDGE_COLUMNS.into_iter().zip(columns))?)?);
        if self.unsorted.held_bytes > self.scratch.limit() / 2 { self.unsorted.spill() } else { Ok(()) }
    }

    /// Makes the pages, once all edges have come.
    pub fn sort(&mut self) -> Result<()> {
        let unsorted = self.unsorted.take();
        let edge_bytes = (unsorted.bytes / unsorted.rows.max(1)).max(1);
        (1..self.ends.len()).for_each(|vertex| self.ends[vertex] += self.ends[vertex - 1]);
        let part_edges = (self.scratch.limit() / SORTED_SHARE / edge_bytes).clamp(PAGE_EDGES, MOST_SORTED);
        let parts = self.cut(0..self.ends.len(), part_edges);
        let piles = if parts.len() > 1 { self.split(unsorted, &parts)? } else { vec![unsorted] };
        for (vertices, pile) in parts.into_iter().zip(piles) {
            joined(pile.drain())?.iter().try_for_each(|edges| self.add_pages(vertices.clone(), edges))?;
        }
        Ok(())
    }

    /// Where the edges of a vertex start, among all of them in order.
    #[inline]
    pub fn start(&self, vertex: usize) -> usize {
        vertex.min(self.ends.len()).checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// Cuts vertices into runs that have about so many edges each.
    fn cut(&self, mut vertices: Range<usize>, edges: usize) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        while !vertices.is_empty() {
            let goal = self.start(vertices.start) + edges;
            let end = (self.ends.partition_point(|&end| end < goal) + 1).min(vertices.end);
            runs.push(std::mem::replace(&mut vertices.start, end)..end);
        }
        runs
    }

    /// A pile on disk for each run of sources.
    fn split(&self, mut unsorted: Pile, parts: &[Range<usize>]) -> Result<Vec<Pile>> {
        unsorted.spill()?;
        let scratch = self.scratch.fresh();
        let mut piles: Vec<Pile> = parts.iter().map(|_| Pile::new(&scratch)).collect();
        for edges in unsorted.drain() {
            let (edges, mut shares) = (edges?, vec![Vec::new(); parts.len()]);
            for (&source, row) in numbers(&edges, 0).iter().zip(0..) {
                shares[parts.partition_point(|part| part.end <= source as usize)].push(row);
            }
            for (pile, rows) in piles.iter_mut().zip(shares).filter(|(_, rows)| !rows.is_empty()) {
                pile.push(compact(&take_rows(&edges, &UInt32Array::from(rows))?)?);
            }
            if piles.iter().map(|pile| pile.held_bytes).sum::<usize>() > scratch.limit() / 2 {
                piles.iter_mut().try_for_each(Pile::spill)?;
            }
        }
        piles.iter_mut().try_for_each(Pile::spill).map(|()| piles)
    }

    fn add_pages(&mut self, vertices: Range<usize>, edges: &RecordBatch) -> Result<()> {
        let first = self.start(vertices.start);
        let mut places: Vec<u32> = vertices.clone().map(|vertex| (self.start(vertex) - first) as u32).collect();
        let mut order = vec![0_u32; edges.num_rows()];
        for (&source, row) in numbers(edges, 0).iter().zip(0..) {
            let place = &mut places[source as usize - vertices.start];
            order[*place as usize] = row;
            *place += 1;
        }
        let (order, edges) = (UInt32Array::from(order), edges.project(&[1, 2])?);
        for vertices in self.cut(vertices, PAGE_EDGES) {
            let (start, end) = (self.start(vertices.start), self.start(vertices.end));
            let page = compact(&take_rows(&edges, &order.slice(start - first, end - start))?)?;
            let stored = if self.page_bytes < self.scratch.limit() / 2 {
                self.page_bytes += weight(&page);
                Stored::Held(self.decode(Some(page))?)
            } else {
                let mut pile = Pile::new(&self.scratch);
                pile.push(page);
                pile.spill().map(|()| Stored::Spilled(pile))?
            };
            self.pages.push((vertices, stored));
        }
        Ok(())
    }

    fn decode(&self, page: Option<RecordBatch>) -> Result<Page<E>> {
        let Some(page) = page else { return Ok(Page { targets: Vec::new(), values: Vec::new() }) };
        Ok(Page { targets: numbers(&page, 0).to_vec(), values: (self.coder.read)(page.column(1))? })
    }

    /// The page that has the edges of a vertex, and all the vertices that it is for.
    pub fn page_of(&self, vertex: usize) -> Result<(Range<usize>, Cow<'_, Page<E>>)> {
        Ok(match self.pages.get(self.pages.partition_point(|(vertices, _)| vertices.end <= vertex)) {
            Some((vertices, _)) if vertex < vertices.start => (vertex..vertices.start, Cow::Owned(self.decode(None)?)),
            Some((vertices, Stored::Held(page))) => (vertices.clone(), Cow::Borrowed(page)),
            Some((vertices, Stored::Spilled(pile))) => {
                (vertices.clone(), Cow::Owned(self.decode(joined(pile.iter())?)?))
            }
            None => (vertex..usize::MAX, Cow::Owned(self.decode(None)?)),
        })
    }

    /// Gives `each` all the edges, some at a time: their sources, their targets and what they carry.
    pub fn list(&self, mut each: impl FnMut(&[u32], &[u32], ArrayRef) -> Result<()>) -> Result<()> {
        for edges in self.unsorted.iter() {
            let edges = edges?;
            each(numbers(&edges, 0), numbers(&edges, 1), edges.column(2).clone())?;
        }
        for (vertices, _) in &self.pages {
            let Page { targets, values } = self.page_of(vertices.start)?.1.into_owned();
            let repeated = |vertex| std::iter::repeat_n(vertex as u32, self.start(vertex + 1) - self.start(vertex));
            each(&vertices.clone().flat_map(repeated).collect::<Vec<_>>(), &targets, (self.coder.write)(values)?)?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.unsorted.held_bytes + self.page_bytes + size_of_val(&self.ends[..])
    }
}
