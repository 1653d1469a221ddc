//! Extracts the few kernel types that the probes use. For each of the probes' types, aya searches all the BTF that it
//! is given. With a whole kernel's BTF, that takes longer than the rest of the start-up.

use anyhow::{Context, Result};
use aya::{Btf, Endianness};
use aya_obj::{Object, generated::*};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ffi::CStr;
use zerocopy::{FromBytes, IntoBytes, native_endian::U32};

pub const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
/// The magic number, and version 1.
const MAGIC: u32 = 0x1_eb9f;
const HEADER_BYTES: u32 = 24;

/// Parsed BTF. A type's id is its position in `all`, counted from 1.
struct Types<'a> {
    all: Vec<&'a [U32]>,
    strings: &'a [u8],
}

/// The kernel's types that a build of the probes names, and the types that those contain by value.
pub fn kernel_types_for(build: &[u8]) -> Result<Btf> {
    let own = Object::parse(build)?.btf.context("the probes have no BTF")?.to_bytes();
    let kernel = std::fs::read(KERNEL_TYPES).with_context(|| format!("cannot read {KERNEL_TYPES}"))?;
    let excerpt = Types::parse(&own).zip(Types::parse(&kernel)).and_then(|(own, kernel)| kernel.excerpt(&own));
    let excerpt = excerpt.with_context(|| format!("{KERNEL_TYPES} has an unknown format; use a newer rtrace"))?;
    Ok(Btf::parse(&excerpt, Endianness::default())?)
}

/// A type's kind, and the number of its members.
fn kind(words: &[U32]) -> Option<(u32, usize)> {
    words.get(1).map(|info| (info.get() >> 24 & 0x7f, info.get() as usize & 0xff_ffff))
}

impl<'a> Types<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [_, header, types_at, types_bytes, strings_at, strings_bytes] = <[u32; 6]>::read_from_prefix(bytes).ok()?.0;
        let part = |at: u32, length: u32| bytes.get(header as usize + at as usize..)?.get(..length as usize);
        let (mut words, mut all) = (<[U32]>::ref_from_bytes(part(types_at, types_bytes)?).ok()?, vec![]);
        while let Some((kind, members)) = kind(words) {
            let more = match kind {
                BTF_KIND_INT | BTF_KIND_VAR | BTF_KIND_DECL_TAG => 1,
                BTF_KIND_ARRAY => 3,
                BTF_KIND_ENUM | BTF_KIND_FUNC_PROTO => 2 * members,
                BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_DATASEC | BTF_KIND_ENUM64 => 3 * members,
                ..=BTF_KIND_TYPE_TAG => 0,
                _ => return None,
            };
            all.push(words.split_off(..3 + more)?);
        }
        Some(Self { all, strings: part(strings_at, strings_bytes)? })
    }

    /// The ids and names of the types that a relocation can start from.
    fn named(&self) -> impl Iterator<Item = (u32, &'a str)> {
        (1..).zip(&self.all).filter_map(|(id, words)| {
            let (BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_ENUM | BTF_KIND_ENUM64, _) = kind(words)? else {
                return None;
            };
            let name = CStr::from_bytes_until_nul(self.strings.get(words[0].get() as usize..)?).ok()?;
            Some((id, name.to_str().ok().filter(|name| !name.is_empty())?))
        })
    }

    fn excerpt(&self, own: &Types<'_>) -> Option<Vec<u8>> {
        // By CO-RE's convention, a suffix after three underscores names one version of a struct.
        let names: FxHashSet<&str> = own.named().filter_map(|(_, name)| name.split("___").next()).collect();
        let mut kept: Vec<u32> = self.named().filter(|(_, name)| names.contains(name)).map(|(id, _)| id).collect();
        let mut new_ids: FxHashMap<u32, u32> = kept.iter().copied().zip(1..).chain([(0, 0)]).collect();
        let (mut words, mut done) = (vec![], 0);
        while let Some(&id) = kept.get(done) {
            let mut entry = self.all.get(id as usize - 1)?.to_vec();
            let references = match kind(&entry)? {
                (BTF_KIND_STRUCT | BTF_KIND_UNION, members) => (0..members).map(|nth| 4 + 3 * nth).collect(),
                (BTF_KIND_ARRAY, _) => vec![3, 4],
                (BTF_KIND_TYPEDEF..=BTF_KIND_RESTRICT | BTF_KIND_TYPE_TAG, _) => vec![2],
                // No relocation follows a pointer.
                (BTF_KIND_PTR, _) => {
                    entry[2].set(0);
                    vec![]
                }
                _ => vec![],
            };
            for at in references {
                let keep = |&id: &u32| {
                    kept.push(id);
                    kept.len() as u32
                };
                entry[at] = (*new_ids.entry(entry[at].get()).or_insert_with_key(keep)).into();
            }
            words.extend(entry);
            done += 1;
        }
        let [types, strings] = [words.as_bytes(), self.strings].map(|part| part.len() as u32);
        Some([[MAGIC, HEADER_BYTES, 0, types, types, strings].as_bytes(), words.as_bytes(), self.strings].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_probes_are_relocated_as_with_all_types() {
        let code = |build, types: Option<&Btf>| {
            let mut object = Object::parse(build).unwrap();
            types.inspect(|types| object.relocate_btf(types).unwrap());
            let code: Vec<_> = object.functions.values().map(|function| &function.instructions).collect();
            format!("{code:?}")
        };
        let all = Btf::from_sys_fs().unwrap();
        for build in [rtrace_probes::object(), rtrace_probes::plain_object()] {
            let relocated = code(build, Some(&kernel_types_for(build).unwrap()));
            assert!(relocated == code(build, Some(&all)) && relocated != code(build, None));
        }
    }
}
