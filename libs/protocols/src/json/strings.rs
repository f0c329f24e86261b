//! Finds where a JSON string ends. Nearly all of a body's bytes are in strings, so this sets the
//! speed of everything else.

use wide::u8x16;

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

#[inline(always)]
fn is(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

/// Quotes and control characters: either ends a string, well or badly.
#[inline(always)]
fn stops(lanes: u8x16) -> u8x16 {
    // Flipping one bit moves the quote next to the controls, so one comparison finds both.
    let moved = lanes ^ u8x16::splat(0x02);
    moved.min(u8x16::splat(0x20)).simd_eq(moved)
}

/// One bit for each byte of the block that passes the test.
#[inline(always)]
fn mask(block: &[u8x16; 4], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let bits = |index: usize| u64::from(test(block[index]).to_bitmask()) << (index * LANES);
    bits(0) | bits(1) | bits(2) | bits(3)
}

/// The first of `marks` from `at` on. Unlike `memchr`, it costs little when that is near.
#[inline(always)]
pub(crate) fn find_any<const N: usize>(
    bytes: &[u8],
    mut at: usize,
    marks: [u8; N],
) -> Option<usize> {
    while at < bytes.len() {
        let lanes = u8x16::from_array(load(bytes, at));
        let found = marks.iter().fold(u8x16::splat(0), |found, mark| found | is(lanes, *mark));
        match found.to_bitmask() {
            0 => at += LANES,
            bits => return Some(at + bits.trailing_zeros() as usize),
        }
    }
    None
}

/// The closing quote of a string that starts at `at`, if it is short and has no escapes.
#[inline(always)]
pub(super) fn short_end(bytes: &[u8], at: usize) -> Option<usize> {
    let lanes = u8x16::from_array(load(bytes, at));
    let found = (stops(lanes) | is(lanes, b'\\')).to_bitmask();
    let end = at + found.trailing_zeros() as usize;
    (found != 0 && bytes.get(end) == Some(&b'"')).then_some(end)
}

/// The closing quote of a string whose text starts at `at`, or else where it goes wrong.
pub(super) fn end(bytes: &[u8], mut at: usize) -> Result<usize, usize> {
    // 1 if the block before ended in a backslash that escapes this block's first byte.
    let mut carry = 0;
    loop {
        let raw: [u8; BLOCK] = load(bytes, at);
        let (lanes, _) = raw.as_chunks();
        let block = [0, 1, 2, 3].map(|index| u8x16::from_array(lanes[index]));
        let special = |index: usize| stops(block[index]) | is(block[index], b'\\');
        if carry != 0 || (special(0) | special(1) | special(2) | special(3)).to_bitmask() != 0 {
            let escaped = escaped(mask(&block, |lanes| is(lanes, b'\\')), &mut carry);
            let ends = mask(&block, stops) & !escaped;
            let inside = ends.wrapping_sub(1) & !ends;
            let mut unusual =
                escaped & inside & !mask(&block, |lanes| is(lanes, b'n') | is(lanes, b'"'));
            if unusual != 0 {
                unusual &= !other_escapes(&block);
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
fn other_escapes(block: &[u8x16; 4]) -> u64 {
    let within = |lanes: u8x16, low: u8, high: u8| {
        let offset = lanes - u8x16::splat(low);
        offset.min(u8x16::splat(high - low)).simd_eq(offset)
    };
    let hex = mask(block, |lanes| {
        within(lanes, b'0', b'9') | within(lanes | u8x16::splat(0x20), b'a', b'f')
    });
    let unicode = mask(block, |lanes| is(lanes, b'u')) & hex >> 1 & hex >> 2 & hex >> 3 & hex >> 4;
    unicode | mask(block, |lanes| is(lanes, b'\\') | is(lanes, b't') | is(lanes, b'r'))
}

#[inline(always)]
fn is_escape(bytes: &[u8], at: usize) -> bool {
    match load::<5>(bytes, at) {
        [b'u', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
        [byte, ..] => matches!(byte, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'),
    }
}
