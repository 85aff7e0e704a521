//! Finds the session of a key that a window joins, merging those that it bridges.

use penstock_model::time::BEGINNING;
use penstock_model::{Micros, Window};

use super::cells::Cells;
use crate::aggregate::Slot;
use crate::keys::KeyId;
use crate::prefetch::{AHEAD, prefetch};
use crate::small_map::SmallMap;

/// A key's last session, which is all that rows in about their order need to look at.
#[derive(Clone, Copy)]
struct Last {
    window: Window,
    slot: Slot,
    /// No earlier session ends after this.
    earlier_end: Micros,
}

const NO_SESSION: Last =
    Last { window: Window { start: BEGINNING, end: BEGINNING }, slot: Slot::MAX, earlier_end: BEGINNING };

impl Last {
    fn exists(&self) -> bool {
        self.slot != NO_SESSION.slot
    }
}

/// Sessions' ends and slots, by their starts.
type Timeline = SmallMap<Micros, (Micros, Slot)>;

/// Both are by key.
#[derive(Default)]
pub struct SessionIndex {
    last: Vec<Last>,
    earlier: Vec<Timeline>,
}

impl SessionIndex {
    /// Turns each key into the slot of the session that its window joins, and says which cells have merged into which.
    pub fn place(
        &mut self,
        cells: &mut Cells,
        keys: &mut [KeyId],
        windows: impl Iterator<Item = Window>,
    ) -> Vec<(Slot, Slot)> {
        self.last.resize(cells.key_limit(), NO_SESSION);
        self.earlier.resize_with(cells.key_limit(), Timeline::default);
        // What needs a timeline is left until after, and done in bulk, so that its memory can be asked for ahead.
        let (mut displaced, mut stragglers) = (Vec::new(), Vec::new());
        for (row, window) in windows.enumerate() {
            prefetch(keys.get(row + AHEAD).and_then(|&later| self.last.get(later as usize)));
            let key = keys[row];
            let last = &mut self.last[key as usize];
            keys[row] = if window.start >= last.window.end {
                displaced.extend(last.exists().then_some((key, *last)));
                *last = Last { window, slot: cells.allocate(key, window), earlier_end: last.window.end };
                last.slot
            } else if window.start >= last.earlier_end && window.end > last.window.start {
                last.window = last.window.span(window);
                cells.set_window(last.slot, last.window);
                last.slot
            } else {
                stragglers.push((key, (row, window)));
                continue;
            };
        }
        for (place, (key, session)) in displaced.iter().enumerate() {
            self.prefetch_timelines(&displaced[place..]);
            self.earlier[*key as usize].insert(session.window.start, (session.window.end, session.slot));
        }
        let mut merges = Vec::new();
        for (place, &(key, (row, window))) in stragglers.iter().enumerate() {
            self.prefetch_timelines(&stragglers[place..]);
            keys[row] = self.join_earlier(cells, key, window, &mut merges);
        }
        merges
    }

    fn prefetch_timelines<T>(&self, coming: &[(KeyId, T)]) {
        let timeline = |ahead: usize| coming.get(ahead).map(|(key, _)| &self.earlier[*key as usize]);
        prefetch(timeline(AHEAD));
        prefetch(timeline(AHEAD / 2).and_then(Timeline::last_in_place));
    }

    fn join_earlier(
        &mut self,
        cells: &mut Cells,
        key: KeyId,
        mut window: Window,
        merges: &mut Vec<(Slot, Slot)>,
    ) -> Slot {
        let (last, timeline) = (&mut self.last[key as usize], &mut self.earlier[key as usize]);
        let mut joined = last.window.overlaps(window).then_some(last.slot);
        let is_last = joined.is_some();
        while let Some((&start, (end, slot))) = timeline.last_before(&window.end)
            && *end > window.start
        {
            let slot = *slot;
            window = window.span(Window { start, end: *end });
            if joined.is_none() && start == window.start {
                // A window that starts inside a session can reach none before it.
                *end = window.end;
                last.earlier_end = last.earlier_end.max(window.end);
                cells.set_window(slot, window);
                return slot;
            }
            timeline.remove(&start);
            merges.extend(joined.replace(slot).map(|later| (later, slot)));
        }
        let slot = joined.unwrap_or_else(|| cells.allocate(key, window));
        if is_last {
            window = window.span(last.window);
            *last = Last { window, slot, earlier_end: window.start };
        } else {
            timeline.insert(window.start, (window.end, slot));
            last.earlier_end = last.earlier_end.max(window.end);
        }
        cells.set_window(slot, window);
        slot
    }

    pub fn remove(&mut self, key: KeyId, window: Window) {
        let (last, timeline) = (&mut self.last[key as usize], &mut self.earlier[key as usize]);
        if last.window != window {
            timeline.remove(&window.start);
            return;
        }
        *last = timeline.pop_last().map_or(NO_SESSION, |(start, (end, slot))| Last {
            window: Window { start, end },
            slot,
            earlier_end: start,
        });
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let earlier = self.earlier.iter().flat_map(SmallMap::iter).map(|(_, (_, slot))| *slot);
        earlier.chain(self.last.iter().filter(|last| last.exists()).map(|last| last.slot))
    }
}
