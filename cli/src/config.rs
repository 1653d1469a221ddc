//! `--config`: a TOML file whose keys are the long names of the options.

use crate::{arguments::Cli, values::DEFAULT};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgAction, CommandFactory};
use std::{collections::BTreeMap, error::Error, ffi::OsString, fs::File, io::Read, path::Path};
use toml::{Spanned, Value};

const MAX_BYTES: u64 = 1 << 20;

/// The command line with the file's options inserted. They come first, so the user's own options override them.
pub fn apply(path: &Path, subcommand: &str) -> Result<Vec<OsString>> {
    let options = read(path, subcommand).with_context(|| path.display().to_string())?;
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let after = words.iter().skip(1).position(|word| word == subcommand).map_or(words.len(), |at| at + 2);
    words.splice(after..after, options.into_iter().map(OsString::from));
    Ok(words)
}

fn read(path: &Path, subcommand: &str) -> Result<Vec<String>> {
    let mut bytes = vec![];
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).context("cannot read it")?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB, and so is no config file");
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8, as TOML must be; save it as that")?;
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text)?;
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter().try_fold(vec![], |words, (key, value)| {
        let line = || text[..key.span().start].matches('\n').count() + 1;
        add_words(words, subcommand, key.get_ref(), value).with_context(|| format!("line {}", line()))
    })
}

/// Appends the options for one key. clap parses the options so far, so that an error can name the key's line.
fn add_words(mut words: Vec<String>, subcommand: &str, key: &str, value: &Value) -> Result<Vec<String>> {
    let mut cli = Cli::command();
    // This gives the subcommands the global options.
    cli.build();
    let command = cli.find_subcommand(subcommand).context("no such command")?;
    let options = || {
        command
            .get_arguments()
            .filter(|option| option.get_long().is_some_and(|long| !["config", "help"].contains(&long)))
    };
    let Some(option) = options().find(|option| option.get_long() == Some(key)) else {
        let known: Vec<_> = options().filter_map(|option| option.get_long()).collect();
        bail!("unknown key {key:?}; the keys are {}", known.join(", "));
    };
    let (is_flag, has_default) =
        (!option.get_action().takes_values(), option.get_num_args().is_some_and(|count| count.min_values() == 0));
    let word = |value: &Value| match value {
        Value::Boolean(set) if is_flag => Ok(set.then(|| format!("--{key}"))),
        Value::Boolean(set) if has_default => Ok(set.then(|| format!("--{key}={DEFAULT}"))),
        _ if is_flag => Err(anyhow!("{key} must be true or false")),
        Value::String(text) => Ok(Some(format!("--{key}={text}"))),
        Value::Integer(number) => Ok(Some(format!("--{key}={number}"))),
        Value::Float(number) => Ok(Some(format!("--{key}={number}"))),
        _ => Err(anyhow!("{key} must be a string or a number, not of the type {}", value.type_str())),
    };
    let values = match value {
        Value::Array(values) if matches!(option.get_action(), ArgAction::Append) => values.as_slice(),
        value => std::slice::from_ref(value),
    };
    words.extend(values.iter().filter_map(|value| word(value).transpose()).collect::<Result<Vec<_>>>()?);
    let line = ["rtrace", subcommand]
        .into_iter()
        .chain(words.iter().map(String::as_str))
        .chain(if subcommand == "attach" { ["--config", "file"] } else { ["--", "true"] });
    match cli.try_get_matches_from_mut(line) {
        Ok(_) => Ok(words),
        Err(error) => bail!("{key}: {}", error.source().map_or_else(|| error.kind().to_string(), ToString::to_string)),
    }
}
