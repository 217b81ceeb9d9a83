//! Real processes: the test binary again, running only the calling test.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{self, ChildStdout, Command, Stdio};

const ROLE: &str = "CACHE_TEST_CHILD";
const MARK: &str = "child says: ";

pub struct Child {
    process: process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

pub fn is_child() -> bool {
    std::env::var_os(ROLE).is_some()
}

/// The path of the running test, for [`Child::start`].
pub fn get_test_name() -> String {
    std::thread::current().name().expect("the harness names each test's thread").to_owned()
}

pub fn send_message(text: impl std::fmt::Display) {
    println!("{MARK}{text}");
}

/// Blocks until the parent calls [`Child::go`], or has gone.
pub fn wait_for_parent() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

impl Child {
    /// `test` is the test's path. Only the given `CACHE_` variables are set.
    pub fn start(test: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", test, "--nocapture"])
            .env_remove("CACHE_AUDIT")
            .env_remove("CACHE_URL")
            .env_remove("CACHE_NAMESPACE");
        Self::spawn(command.env(ROLE, "1").envs(variables.iter().copied()))
    }

    /// Another program.
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// Sends a line, and returns the next one of its output.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.lines.next().unwrap().unwrap()
    }

    pub fn go(&mut self) {
        writeln!(self.process.stdin.as_mut().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: &str) {
        let command = format!("kill {signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    /// Waits until it has exited with success, and returns its standard error.
    pub fn finish(&mut self) -> String {
        let errors = std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap();
        assert!(self.process.wait().unwrap().success(), "{errors}");
        errors
    }

    /// The next thing that it says.
    pub fn read_message(&mut self) -> String {
        let said = self.lines.find_map(|line| Some(line.ok()?.split_once(MARK)?.1.to_owned()));
        said.unwrap_or_else(|| panic!("the child ended without saying more: {}", self.finish()))
    }
}

/// Kills it, as a crash would.
impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
