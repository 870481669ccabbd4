//! The tutorial's page shows the code of `examples/operator`.

use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../../../docs/tutorial.md");

/// Each block names its file in its first line, and is all of that file after its opening comment.
/// So a reader who copies the blocks, and the files that the page names, gets the code that runs.
#[test]
fn the_page_shows_or_copies_each_file_of_the_example() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/operator");
    let fenced = PAGE.split("```").skip(1).step_by(2);
    let mut files = Vec::new();
    for block in fenced.filter_map(|block| block.strip_prefix("rust\n")) {
        let (file, code) = block.strip_prefix("// src/").unwrap().split_once('\n').unwrap();
        let source = fs::read_to_string(example.join(file)).unwrap();
        let source = source.replace("include_str!(\"", "include_str!(\"../");
        assert_eq!(code, source.split_once("\n\n").unwrap().1, "{file}");
        files.push(file);
    }
    let (_, copied) = PAGE.split_once("examples/operator/{").unwrap();
    let copied = copied.split_once("}.rs src/").unwrap().0.split(',').map(|it| format!("{it}.rs"));
    let mut known = Vec::from_iter(copied.chain(files.into_iter().map(str::to_owned)));

    let all =
        fs::read_dir(example).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut all = Vec::from_iter(all.filter(|name| name.ends_with(".rs")));
    known.sort();
    all.sort();
    assert_eq!(known, all);
}
