//! Reads the landing pads from a function's exception table, the language-specific data area of the Itanium C++ ABI.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants::*};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

fn read_number(bytes: &mut Bytes<'_>, encoding: DwEhPe) -> Option<u64> {
    #[allow(non_upper_case_globals)]
    match encoding.format() {
        DW_EH_PE_uleb128 | DW_EH_PE_sleb128 => bytes.read_uleb128().ok(),
        DW_EH_PE_udata2 | DW_EH_PE_sdata2 => bytes.read_u16().ok().map(u64::from),
        DW_EH_PE_udata4 | DW_EH_PE_sdata4 => bytes.read_u32().ok().map(u64::from),
        _ => bytes.read_u64().ok(),
    }
}

/// `table` starts at the table of the function at `function`, and may go on beyond it.
pub(super) fn landing_pads(function: u64, table: &[u8]) -> Vec<u64> {
    let (mut bytes, mut pads) = (Bytes::new(table, LittleEndian), vec![]);
    let mut read = || {
        // Pads that count from an address of their own are in a section that clang gives a symbol for each block.
        DwEhPe(bytes.read_u8().ok()?).is_absent().then_some(())?;
        if !DwEhPe(bytes.read_u8().ok()?).is_absent() {
            bytes.read_uleb128().ok()?;
        }
        let (encoding, length) = (DwEhPe(bytes.read_u8().ok()?), bytes.read_uleb128().ok()?);
        let mut call_sites = bytes.split(length.try_into().ok()?).ok()?;
        while !call_sites.is_empty() {
            let [_start, _length, pad] = [(); 3].map(|()| read_number(&mut call_sites, encoding));
            pads.push(function.wrapping_add(pad?));
            call_sites.read_uleb128().ok()?;
        }
        Some(())
    };
    read();
    pads
}
