//! Parses the attribute `Caller`, which is `FUNCTION, FILE:LINE`, or `FUNCTION+0xOFFSET` without debug information.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallSite<'a> {
    pub function: &'a str,
    /// Such as "+0x4c", or empty.
    pub offset: &'a str,
    /// Such as "grid.c:12", without the folder.
    pub source: Option<&'a str>,
}

impl<'a> CallSite<'a> {
    /// Both a C++ function's name and the file's path may contain commas.
    pub fn parse(text: &'a str) -> Self {
        let has_line = text.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        if let Some(at) = text.find(", /").or_else(|| text.rfind(", ")).filter(|_| has_line) {
            return Self { function: &text[..at], offset: "", source: text[at + 2..].rsplit('/').next() };
        }
        let at = text.rfind("+0x").filter(|&at| u64::from_str_radix(&text[at + 3..], 16).is_ok());
        let (function, offset) = text.split_at(at.unwrap_or(text.len()));
        Self { function, offset, source: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_comma_before_a_file_splits_a_site() {
        let table = [
            ("solve, /src/heat.c:41", "solve", "", Some("heat.c:41")),
            ("f(a*, float*, int)+0x714", "f(a*, float*, int)", "+0x714", None),
            ("f<a, b>(int, int) const, ./src/f.cpp:7", "f<a, b>(int, int) const", "", Some("f.cpp:7")),
            ("operator,(a, b), /one, two/f, g.cpp:7", "operator,(a, b)", "", Some("f, g.cpp:7")),
            ("f(int, int)", "f(int, int)", "", None),
        ];
        for (text, function, offset, source) in table {
            assert_eq!(CallSite::parse(text), CallSite { function, offset, source });
        }
    }
}
