//! Shortens long names, such as those of C++ templates, without making different names equal.

use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

const TABLE_WIDTH: usize = 60;
const ELLIPSIS: &str = "...";
/// Text nested in more brackets than this is dropped in the first step.
const MAX_DEPTH: u32 = 8;

/// Maps names to their short forms. A name loses its parameters first, then its template arguments from the innermost
/// outwards, and then its middle. Names that would become equal keep the words in which they differ, even if that
/// exceeds the width.
#[derive(Default)]
pub struct ShortNames(FxHashMap<String, String>);

impl ShortNames {
    pub fn for_tables<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(names, TABLE_WIDTH)
    }

    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Self {
        let mut alike = FxHashMap::<String, Vec<Name<'_>>>::default();
        for text in names.into_iter().collect::<FxHashSet<_>>() {
            let name = Name::fit(text, width);
            alike.entry(name.render()).or_default().push(name);
        }
        alike.values_mut().for_each(|group| keep_differences(group));
        let all: Vec<_> = alike.values().flatten().map(|name| (name.text, name.render())).collect();
        let mut uses = FxHashMap::<&str, usize>::default();
        all.iter().for_each(|(_, short)| *uses.entry(short).or_default() += 1);
        let usable = all.iter().filter(|(text, short)| text != short && uses[&**short] == 1);
        Self(usable.map(|(text, short)| ((*text).into(), short.clone())).collect())
    }

    /// Returns the short form, or the name itself if it has none.
    pub fn get(&self, name: &str) -> String {
        self.0.get(name).map_or(name, String::as_str).into()
    }
}

struct Name<'a> {
    text: &'a str,
    /// A flag for each byte of `text`. A character is kept if its first byte is.
    kept: Vec<bool>,
}

impl<'a> Name<'a> {
    fn fit(text: &'a str, width: usize) -> Self {
        let mut name = Self { text, kept: vec![true; text.len()] };
        if text.chars().count() <= width {
            return name;
        }
        let nesting = nesting(text);
        for max_depth in (0..=MAX_DEPTH).rev() {
            name.kept = nesting.iter().map(|&(depth, is_parameter)| !is_parameter && depth <= max_depth).collect();
            if name.render().chars().count() <= width {
                return name;
            }
        }
        // Keep more of the end than of the start, because the unqualified name is at the end.
        let kept: Vec<_> = text.char_indices().map(|(at, _)| at).filter(|&at| name.kept[at]).collect();
        let room = width.saturating_sub(ELLIPSIS.len());
        let middle = kept.get(room / 3..kept.len().saturating_sub(room - room / 3));
        middle.into_iter().flatten().for_each(|&at| name.kept[at] = false);
        name
    }

    fn render(&self) -> String {
        let (mut short, mut gap) = (String::new(), 0..0);
        let close = |short: &mut String, gap: Range<usize>| {
            short.push_str(if gap.len() > ELLIPSIS.len() { ELLIPSIS } else { &self.text[gap] });
        };
        for (at, letter) in self.text.char_indices() {
            gap.end = at + letter.len_utf8();
            if self.kept[at] {
                close(&mut short, gap.start..at);
                short.push(letter);
                gap.start = gap.end;
            }
        }
        close(&mut short, gap);
        short
    }

    /// Keeps the whole word that contains the byte at `at`.
    fn keep_word(&mut self, at: usize) {
        let bytes = self.text.as_bytes();
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_' || !byte.is_ascii();
        let start = at - bytes[..at].iter().rev().take(TABLE_WIDTH / 2).take_while(is_letter).count();
        let end = at + bytes[at..].iter().take(TABLE_WIDTH / 2).take_while(is_letter).count().max(1);
        let word = self.text.floor_char_boundary(start)..end.min(bytes.len());
        self.kept[word].fill(true);
    }
}

/// Makes the names distinct. Finds the first byte at which any two differ, keeps that word in all of them, and repeats
/// for each subgroup that has the same byte there.
fn keep_differences(names: &mut [Name<'_>]) {
    names.sort_unstable_by_key(|name| name.text);
    let mut pending = vec![names];
    while let Some(group) = pending.pop() {
        let [first, .., last] = &*group else { continue };
        let at = first.text.bytes().zip(last.text.bytes()).take_while(|(one, other)| one == other).count();
        group.iter_mut().for_each(|name| name.keep_word(at));
        pending.extend(group.chunk_by_mut(|one, other| one.text.as_bytes().get(at) == other.text.as_bytes().get(at)));
    }
}

/// For each byte, the number of brackets around it, and whether the outermost are parentheses.
fn nesting(text: &str) -> Vec<(u32, bool)> {
    let (mut depth, mut is_parameter) = (0u32, false);
    let bytes = text.as_bytes();
    let classify = |(at, &byte): (usize, &u8)| {
        // The brackets in `operator<<`, `operator->` and `operator<=>` open and close nothing.
        let symbols = bytes[..at].iter().rev().take(2).take_while(|byte| b"<>-=".contains(byte)).count();
        let is_operator = b"<>".contains(&byte) && bytes[..at - symbols].ends_with(b"operator");
        match byte {
            b'<' | b'(' | b'[' if !is_operator => {
                let outside = (depth, is_parameter);
                is_parameter |= depth == 0 && byte == b'(';
                depth += 1;
                return outside;
            }
            b'>' | b')' | b']' if !is_operator => {
                depth = depth.saturating_sub(1);
                is_parameter &= depth > 0;
            }
            _ => {}
        }
        (depth, is_parameter)
    };
    bytes.iter().enumerate().map(classify).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short<const N: usize>(names: [&str; N], width: usize) -> [String; N] {
        let all = ShortNames::new(names, width);
        names.map(|name| all.get(name))
    }

    #[test]
    fn the_functions_own_name_goes_last() {
        let name = "mesh::Grid<std::vector<double>, 3>::refine(int, double) const";
        assert_eq!(short([name], 70), [name]);
        assert_eq!(short([name], 55), ["mesh::Grid<std::vector<double>, 3>::refine(...) const"]);
        assert_eq!(short([name], 50), ["mesh::Grid<std::vector<...>, 3>::refine(...) const"]);
        assert_eq!(short([name], 40), ["mesh::Grid<...>::refine(...) const"]);
        assert_eq!(short(["io::operator<<(std::ostream&, Row const&)"], 30), ["io::operator<<(...)"]);
        assert_eq!(short(["ääääääääää_öööööööööö_solve"], 12), ["äää..._solve"]);
    }

    #[test]
    fn names_keep_the_words_in_which_they_differ() {
        let names = ["A, Serial", "A, OpenMP", "B, Serial", "B, OpenMP"]
            .map(|arguments| format!("For<Policy<long long, Tag{arguments}, unsigned> >::execute()"));
        let expected =
            ["A, Serial", "A, OpenMP", "B, Serial", "B, OpenMP"].map(|it| format!("For<...Tag{it}...>::execute()"));
        assert_eq!(short(names.each_ref().map(String::as_str), 25), expected);
        assert_eq!(
            short(["f(long long, int)", "f(long long, int, int)", "f(...)"], 10).iter().collect::<FxHashSet<_>>().len(),
            3
        );
    }
}
