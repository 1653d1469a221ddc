//! Finds the functions that StarPU 1.4 no longer exports. In a stripped library, a function still passes its own name
//! to its assertions.

use crate::sites::address_of;
use anyhow::{Context, Result, ensure};
use rtrace_binary::{
    code::{addresses_taken, callees, calls_to},
    elf::Image,
};
use std::collections::BTreeSet;

const ACCESS_DATA: &str = "_starpu_detect_implicit_data_deps_with_handle";
const FORGET_DATA: &str = "_starpu_data_clear_implicit";
const DECLARE_TAG: &str = "_starpu_tag_declare";

pub struct HiddenFunctions {
    pub access_data: u64,
    pub forget_data: u64,
    pub declare_tag: u64,
}

impl HiddenFunctions {
    pub fn find(image: &Image<'_>) -> Result<Self> {
        let [access_data, forget_data, declare_tag] =
            match [ACCESS_DATA, FORGET_DATA, DECLARE_TAG].map(|name| address_of(image, name)) {
                [Ok(access_data), Ok(forget_data), Ok(declare_tag)] => [access_data, forget_data, declare_tag],
                _ => find_without_symbols(image).context("it is stripped")?,
            };
        Ok(Self { access_data, forget_data, declare_tag })
    }
}

fn find_without_symbols(image: &Image<'_>) -> Result<[u64; 3]> {
    let taken = addresses_taken(image);
    let named = |name: &str| {
        let text = [name.as_bytes(), b"\0"].concat();
        let is_name = |address| image.bytes_from(address).is_some_and(|bytes| bytes.starts_with(&text));
        let users = taken.iter().filter(|&&(_, address)| is_name(address));
        only(users.filter_map(|&(code, _)| Some(image.function_around(code)?.start)), name)
    };
    // This one has no assertion. It is the function by which a new job looks up its tag.
    let look_up_tag = named("gettag_struct")?;
    let looks_up_tag = |&function: &u64| callees(image, function).any(|callee| callee == look_up_tag);
    let declare_tag = only(callees(image, named("_starpu_job_create")?).filter(looks_up_tag), DECLARE_TAG)?;
    let found = [named(ACCESS_DATA)?, named(FORGET_DATA)?, declare_tag];
    // A compiler may move the assertions to a part of their own, which is reached by jumps.
    ensure!(calls_to(image, found).iter().all(|calls| !calls.is_empty()), "its functions are split into parts");
    Ok(found)
}

fn only(candidates: impl Iterator<Item = u64>, name: &str) -> Result<u64> {
    let mut all: BTreeSet<u64> = candidates.collect();
    all.pop_first().filter(|_| all.is_empty()).with_context(|| format!("rtrace cannot tell which function is {name}"))
}
