//! Looks at many bytes at once.

use wide::u8x16;

/// How many bytes follow the text in every buffer that is parsed, so that a wide load near its end stays in bounds.
pub const PADDING: usize = 80;

/// The `N` bytes from `at`.
#[inline(always)]
pub fn load<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut loaded = [0; N];
    loaded.copy_from_slice(&bytes[at..at + N]);
    loaded
}

/// The sixteen bytes from `at`, as a vector.
#[inline(always)]
pub fn lane(bytes: &[u8], at: usize) -> u8x16 {
    u8x16::from_array(load(bytes, at))
}

/// Sixty-four bytes, which give a bit each.
pub struct Block([u8x16; 4]);

impl Block {
    /// How many bytes it holds.
    pub const LEN: usize = 64;

    /// The block that starts at `at`.
    #[inline(always)]
    pub fn at(bytes: &[u8], at: usize) -> Self {
        let block = load::<64>(bytes, at);
        Self([lane(&block, 0), lane(&block, 16), lane(&block, 32), lane(&block, 48)])
    }

    /// A bit for each place where `byte` is.
    #[inline(always)]
    pub fn find(&self, byte: u8) -> u64 {
        let wanted = u8x16::splat(byte);
        let bits = |lane: usize| u64::from(self.0[lane].simd_eq(wanted).to_bitmask()) << (16 * lane);
        bits(0) | bits(1) | bits(2) | bits(3)
    }
}

/// The first `count` bits, or all of them.
#[inline(always)]
pub fn first_bits(count: usize) -> u64 {
    if count < 64 { (1 << count) - 1 } else { u64::MAX }
}

/// Appends `place` of each set bit's index. Working in fixed groups spares a branch that no processor could predict.
#[inline(always)]
pub fn push_bits<const GROUP: usize>(mut bits: u64, out: &mut Vec<u32>, place: impl Fn(u32) -> u32) {
    let len = out.len() + bits.count_ones() as usize;
    loop {
        let mut group = [0; GROUP];
        for slot in &mut group {
            *slot = place(bits.trailing_zeros());
            bits &= bits.wrapping_sub(1);
        }
        out.extend_from_slice(&group);
        if bits == 0 {
            return out.truncate(len);
        }
    }
}

/// Runs `work`, and whatever is inlined into it, with newer vector and bit instructions if this processor has them.
#[inline(always)]
pub fn accelerated<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
            // SAFETY: every feature that `run` is compiled for has just been detected.
            return unsafe { run(work) };
        }
    }
    work()
}
