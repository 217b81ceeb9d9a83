//! Each mistake is one compile error. `TRYBUILD=overwrite` records the messages anew.

use std::fs;

#[test]
fn compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn each_case_has_a_single_error() {
    let cases = fs::read_dir("tests/ui").unwrap().map(|entry| entry.unwrap().path());
    for case in cases.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        let messages = fs::read_to_string(case.with_extension("stderr")).unwrap();
        assert_eq!(
            messages.lines().filter(|line| line.starts_with("error")).count(),
            1,
            "{case:?}"
        );
    }
}
