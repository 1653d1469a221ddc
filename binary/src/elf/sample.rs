//! Compiles `sample.c` for the unit tests.

use super::{image::Image, symbols::FunctionSymbol};
use std::{fs, path::PathBuf, process::Command};
use tempfile::TempDir;

const SOURCE: &str = include_str!("sample.c");

/// A temporary folder with the compiled program, `app`.
pub struct Sample(TempDir);

impl Sample {
    pub fn build(options: &str) -> Self {
        let sample = Self(TempDir::new().unwrap());
        fs::write(sample.path("sample.c"), SOURCE).unwrap();
        sample.run(&format!("cc -g -O1 -fPIC {options} sample.c -o app"));
        sample
    }

    /// Assembles a library with one function, and runs `work` on it with that function's address.
    pub fn with_function<T>(code: &str, work: impl FnOnce(&Image<'_>, u64) -> T) -> T {
        let sample = Self(TempDir::new().unwrap());
        let source = format!(".text\n.type f, %function\nf: .cfi_startproc\n{code}\n.cfi_endproc\n");
        fs::write(sample.path("f.s"), source).unwrap();
        sample.run("cc -shared -nostdlib f.s -o app");
        let bytes = sample.bytes();
        let image = Image::parse(&bytes).unwrap();
        work(&image, function(&image, "f").address)
    }

    /// Runs a command in the folder.
    pub fn run(&self, command: &str) {
        let words: Vec<_> = command.split_whitespace().collect();
        let status = Command::new(words[0]).args(&words[1..]).current_dir(&self.0).status();
        assert!(status.is_ok_and(|status| status.success()), "`{command}` failed");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(self.path("app")).unwrap()
    }
}

pub fn function<'a>(image: &Image<'a>, name: &str) -> FunctionSymbol<'a> {
    image.functions().find(|function| function.name == name).unwrap()
}

/// The number of the first line of `sample.c` that contains `text`.
pub fn line_of(text: &str) -> u32 {
    (1..).zip(SOURCE.lines()).find(|(_, line)| line.contains(text)).unwrap().0
}
