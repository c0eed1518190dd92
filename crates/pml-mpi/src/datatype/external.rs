//! The representation external32: big-endian, with sizes that the standard fixes, and IEEE's quadruple for `long double`.

use super::pack::advance;
use super::{Basic, Data, Datatype, Number, datatype, product};
use crate::abi::*;
use crate::arguments::{self, Array, Input, List, Memory, Ref, Text};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::long_double::LongDouble;

/// The program's `count` of a datatype, and their size in external32.
fn measure(representation: Text, count: Wide, of: Handle) -> Result<(std::sync::Arc<Datatype>, usize)> {
    ensure!(
        representation.bytes() == b"external32",
        ERR_UNSUPPORTED_DATAREP,
        "the only representation is external32"
    );
    let of = datatype(of)?;
    product(arguments::count(count)?, of.external_size as Wide).map(|size| (of, size as usize))
}

/// Shows `visit` each number in `count` of a datatype: its kind, its size here, and its size in external32.
fn for_each_number(count: usize, of: &Datatype, mut visit: impl FnMut(Option<Number>, usize, usize)) {
    // For each level, what is left of the repeat under way, and how many are to follow.
    let mut levels = Vec::new();
    let mut next = Some((count, of));
    loop {
        match next.filter(|&(count, part)| count > 0 && part.elements > 0) {
            Some((count, part)) if part.contents.types.is_empty() => {
                let (kind, numbers) = match part.typemap.basic {
                    Some(Basic::Number(kind)) => (Some(kind), 1),
                    Some(Basic::Complex(size)) => (Some(Number::Float(size)), 2),
                    Some(Basic::Opaque(size, alignment)) => (None, size / alignment),
                    _ => (None, 1),
                };
                (0..count * numbers)
                    .for_each(|_| visit(kind, part.typemap.size() / numbers, part.external_size / numbers));
            }
            Some((count, part)) => levels.push((part.parts(), count - 1, part)),
            None => {}
        }
        let Some((parts, repeats, whole)) = levels.last_mut() else { return };
        next = parts.next();
        if next.is_none() {
            next = Some((*repeats, *whole));
            levels.pop();
        }
    }
}

/// Turns the bytes of a number between the processor's order and big-endian.
fn swap(number: &mut [u8]) {
    if cfg!(target_endian = "little") {
        number.reverse();
    }
}

export! {
    fn Pack_external | Pack_external_c(
        representation: Text, buf: Input, count: Int, of: MPI_Datatype, packed: Array<u8>, size: Bytes, position: Ref<Bytes>,
    ) {
        let (data, (of, len)) = (Data::new((buf, count.into(), of))?, measure(representation, count.into(), of)?);
        let (native, packed) = (data.read(), packed.write(size)?);
        let (mut from, mut to) = (&native[..], &mut packed[advance(&position, len, size)?]);
        for_each_number(count as usize, &of, |kind, size, external| {
            let mut number = [0; 16];
            number[..size].copy_from_slice(from.split_off(..size).expect("the sizes add up"));
            if kind == Some(Number::Float(16)) {
                number = LongDouble(number).to_quadruple();
            }
            swap(&mut number[..size]);
            to.split_off_mut(..external).expect("the sizes add up").copy_from_slice(&number[size - external..size]);
        });
        Ok(())
    }

    fn Unpack_external | Unpack_external_c(
        representation: Text, packed: List<u8>, size: Bytes, position: Ref<Bytes>, buf: Memory, count: Int, of: MPI_Datatype,
    ) {
        let (mut data, (of, len)) = (Data::new((buf, count.into(), of))?, measure(representation, count.into(), of)?);
        let mut from = &packed.read(size)?[advance(&position, len, size)?];
        data.fill(|mut to| {
            for_each_number(count as usize, &of, |kind, size, external| {
                let bytes = from.split_off(..external).expect("the sizes add up");
                let is_negative = matches!(kind, Some(Number::Signed(_))) && bytes[0] >= 0x80;
                let mut number = [if is_negative { 0xff } else { 0 }; 16];
                number[size - external..size].copy_from_slice(bytes);
                swap(&mut number[..size]);
                if kind == Some(Number::Float(16)) {
                    number = LongDouble::from_quadruple(number).0;
                }
                to.split_off_mut(..size).expect("the sizes add up").copy_from_slice(&number[..size]);
            });
        });
        Ok(())
    }

    fn Pack_external_size | Pack_external_size_c(representation: Text, count: Int, of: MPI_Datatype, size: Ref<Bytes>) {
        size.set(measure(representation, count.into(), of)?.1 as Wide)
    }
}
