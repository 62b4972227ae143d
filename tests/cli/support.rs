//! A temporary folder to run the binary in, and ways to read what it wrote.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

/// The example config for generated traffic. It writes to `out`.
pub const BIDS: &str = include_str!("../../examples/bids.toml");

/// A folder that is removed when dropped. Names are relative to it.
pub struct Folder(tempfile::TempDir);

/// How a command ended.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    /// A new folder that holds `config.toml`.
    pub fn with_config(config: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("config.toml", config);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn read_json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The sorted names of all files below a folder, which may be missing.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.path(folder)).into_iter().flatten() {
            let name = format!("{folder}/{}", entry.unwrap().file_name().display());
            if self.path(&name).is_dir() {
                names.extend(self.files(&name));
            } else {
                names.push(name);
            }
        }
        names.sort();
        names
    }

    /// The rows of all CSV files below a folder, less their headers.
    pub fn rows(&self, folder: &str) -> Vec<String> {
        let rows_of = |name: &String| -> Vec<String> {
            self.read(name).lines().skip(1).map(str::to_owned).collect()
        };
        self.files(folder).iter().filter(|name| name.ends_with(".csv")).flat_map(rows_of).collect()
    }

    /// The binary, to be started in this folder. `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bidtally"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_remove("BIDTALLY_TOKEN").env_remove("BIDTALLY_API");
        command
    }

    /// Runs the binary to its end, with nothing on standard input.
    pub fn bidtally(&self, arguments: &str) -> Finished {
        finish(&mut self.command(arguments), b"")
    }
}

/// Runs a command to its end, with `input` on standard input.
pub fn finish(command: &mut Command, input: &[u8]) -> Finished {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // A command that fails may not read it all.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "standard error:\n{}", self.stderr);
        self
    }

    /// Asserts that standard error holds some text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }
}

/// A file of the public sample data. Mark its test `#[ignore = "needs BIDTALLY_TEST_DATA"]`.
pub fn public_data(name: &str) -> PathBuf {
    let folder = env::var_os("BIDTALLY_TEST_DATA").expect("BIDTALLY_TEST_DATA must be set");
    Path::new(&folder).join(name)
}
