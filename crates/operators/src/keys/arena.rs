//! The bytes of long keys, by id, packed into blocks that never move.

use super::KeyId;

/// Blocks double in size from the first to the last of these.
const BLOCK_BYTES: (usize, usize) = (256, 1 << 20);

#[derive(Clone, Copy, Default)]
pub struct Span {
    block: u32,
    start: u32,
    length: u32,
}

#[derive(Default)]
pub struct Arena {
    blocks: Vec<Vec<u8>>,
    /// By id; it reaches only as far as the last long key.
    pub spans: Vec<Span>,
    live_bytes: usize,
    dead_bytes: usize,
}

impl Arena {
    #[inline]
    fn bytes_at(&self, span: Span) -> &[u8] {
        let block = self.blocks.get(span.block as usize).map_or(&[][..], Vec::as_slice);
        &block[span.start as usize..][..span.length as usize]
    }

    /// The bytes of a key; none if it is not long.
    #[inline]
    pub fn get(&self, id: KeyId) -> &[u8] {
        self.spans.get(id as usize).map_or(&[], |span| self.bytes_at(*span))
    }

    /// Keeps a key's long texts, end to end.
    pub fn insert<'a>(&mut self, id: KeyId, texts: impl Iterator<Item = &'a [u8]> + Clone) {
        let length: usize = texts.clone().map(<[u8]>::len).sum();
        if length == 0 {
            return;
        }
        if self.blocks.last().is_none_or(|last| last.capacity() - last.len() < length) {
            let size = self.blocks.last().map_or(0, |last| 2 * last.capacity()).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1);
            self.blocks.push(Vec::with_capacity(size.max(length)));
        }
        let last = self.blocks.len() - 1;
        self.spans.resize(self.spans.len().max(id as usize + 1), Span::default());
        self.spans[id as usize] =
            Span { block: last as u32, start: self.blocks[last].len() as u32, length: length as u32 };
        texts.for_each(|text| self.blocks[last].extend_from_slice(text));
        self.live_bytes += length;
    }

    /// Forgets a key, if it is long. The rest are packed anew once that frees more than it costs.
    #[inline]
    pub fn remove(&mut self, id: KeyId) {
        let Some(Span { length, .. }) = self.spans.get_mut(id as usize).map(std::mem::take) else { return };
        self.live_bytes -= length as usize;
        self.dead_bytes += length as usize;
        if self.dead_bytes > self.live_bytes + size_of_val(&self.spans[..]) + BLOCK_BYTES.0 {
            self.repack();
        }
    }

    fn repack(&mut self) {
        let old = std::mem::take(self);
        (0..old.spans.len() as KeyId).for_each(|id| self.insert(id, [old.get(id)].into_iter()));
    }

    pub fn bytes(&self) -> usize {
        self.live_bytes + self.dead_bytes
    }
}
