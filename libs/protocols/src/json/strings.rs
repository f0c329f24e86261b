//! Finds where a JSON string ends. Nearly all of a body's bytes are in strings, so this sets the
//! speed of everything else.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x64};

const LANES: usize = 16;
const BLOCK: usize = 64;

/// Up to `N` bytes from `at`. Past the end come NULs, which no string may hold.
#[inline(always)]
fn load<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    #[cold]
    fn padded<const N: usize>(rest: &[u8]) -> [u8; N] {
        let mut block = [0; N];
        block[..rest.len()].copy_from_slice(rest);
        block
    }
    let rest = bytes.get(at..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| padded(rest))
}

/// One bit for each byte that is this one.
#[inline(always)]
fn is<S: Simd>(lanes: impl SimdInt<S, Element = u8>, byte: u8) -> u64 {
    lanes.simd_eq(byte).to_bitmask()
}

/// Quotes and control characters: either ends a string, well or badly.
#[inline(always)]
fn stops<S: Simd>(lanes: impl SimdInt<S, Element = u8>) -> u64 {
    // Flipping one bit moves the quote next to the controls, so one comparison finds both.
    (lanes ^ 0x02).simd_le(0x20).to_bitmask()
}

/// The first of `marks` from `at` on. Unlike `memchr`, it costs little when that is near.
#[inline(always)]
pub(crate) fn find_any<const N: usize>(
    bytes: &[u8],
    mut at: usize,
    marks: [u8; N],
) -> Option<usize> {
    while at < bytes.len() {
        let found = dispatch!(Level::baseline(), simd => {
            let lanes = u8x16::simd_from(simd, load::<LANES>(bytes, at));
            marks.iter().fold(0, |found, mark| found | is(lanes, *mark))
        });
        match found {
            0 => at += LANES,
            bits => return Some(at + bits.trailing_zeros() as usize),
        }
    }
    None
}

/// The closing quote of a string that starts at `at`, if it is short and has no escapes.
#[inline(always)]
pub(super) fn short_end(bytes: &[u8], at: usize) -> Option<usize> {
    let found = dispatch!(Level::baseline(), simd => {
        let lanes = u8x16::simd_from(simd, load::<LANES>(bytes, at));
        stops(lanes) | is(lanes, b'\\')
    });
    let end = at + found.trailing_zeros() as usize;
    (found != 0 && bytes.get(end) == Some(&b'"')).then_some(end)
}

/// The closing quote of a string whose text starts at `at`, or else where it goes wrong.
pub(super) fn end(bytes: &[u8], at: usize) -> Result<usize, usize> {
    dispatch!(Level::new(), simd => end_with(simd, bytes, at))
}

#[inline(always)]
fn end_with<S: Simd>(simd: S, bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    // 1 if the block before ended in a backslash that escapes this block's first byte.
    let mut carry = 0;
    loop {
        let block = u8x64::simd_from(simd, load::<BLOCK>(bytes, at));
        // Prose has escapes at random, so a branch around this would cost more than it saved.
        let escaped = escaped(is(block, b'\\'), &mut carry);
        let ends = stops(block) & !escaped;
        let inside = ends.wrapping_sub(1) & !ends;
        let mut unusual = escaped & inside & !(is(block, b'n') | is(block, b'"'));
        if unusual != 0 {
            unusual &= !other_escapes(block);
        }
        while unusual != 0 {
            let escape = at + unusual.trailing_zeros() as usize;
            if !is_escape(bytes, escape) {
                return Err(escape);
            }
            unusual &= unusual - 1;
        }
        if ends != 0 {
            let end = at + ends.trailing_zeros() as usize;
            return if bytes.get(end) == Some(&b'"') { Ok(end) } else { Err(end) };
        }
        at += BLOCK;
    }
}

/// The bytes that follow an odd run of backslashes. Subtraction borrows along each run, which
/// tells runs that start on even bits from those that start on odd ones without a loop.
#[inline(always)]
fn escaped(backslashes: u64, carry: &mut u64) -> u64 {
    const ODD_BITS: u64 = 0xAAAA_AAAA_AAAA_AAAA;
    let free = backslashes & !*carry;
    let runs = ((free << 1) | ODD_BITS).wrapping_sub(free) ^ ODD_BITS;
    let escaped = runs ^ (backslashes | *carry);
    *carry = (runs & backslashes) >> 63;
    escaped
}

/// Bytes that would make a valid escape and are common in code or in text escaped to ASCII.
#[inline(always)]
fn other_escapes<S: Simd>(block: u8x64<S>) -> u64 {
    let hex = ((block - b'0').simd_le(9) | ((block | 0x20) - b'a').simd_le(5)).to_bitmask();
    let unicode = is(block, b'u') & hex >> 1 & hex >> 2 & hex >> 3 & hex >> 4;
    unicode | is(block, b'\\') | is(block, b't') | is(block, b'r')
}

#[inline(always)]
fn is_escape(bytes: &[u8], at: usize) -> bool {
    match load::<5>(bytes, at) {
        [b'u', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        [byte, ..] => matches!(byte, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'),
    }
}
