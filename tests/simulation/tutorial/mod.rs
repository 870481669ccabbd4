//! The tutorial: its simulation passes, and its page shows the code and the output that are real.

#[path = "../../../examples/tutorial/operator.rs"]
mod operator;
#[path = "../../../examples/tutorial/simulation.rs"]
mod simulation;

use std::fs;
use std::path::Path;

use crate::operator::app;

const PAGE: &str = include_str!("../../../docs/tutorial.md");

/// The contents of the page's code blocks in `language`.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Each block names its file in its first line. Together, a file's blocks are all of that file
/// after its opening comment, so a reader who copies them gets the code that runs.
#[test]
fn the_page_shows_all_of_the_code_of_each_step() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/tutorial");
    let quotes: Vec<_> = blocks("rust").map(|block| block.split_once('\n').unwrap()).collect();
    let mut checked = 0;
    for file in ["watch.rs", "create.rs", "operator.rs", "simulation.rs"] {
        let heading = format!("// src/{file}");
        let parts = quotes.iter().filter(|(first, _)| first.starts_with(&heading));
        let parts: Vec<_> = parts.map(|(_, code)| *code).collect();
        let source = fs::read_to_string(examples.join(file)).unwrap();
        assert_eq!(
            parts.join("\n"),
            source.split_once("\n\n").unwrap().1.replace("../operator/", "../"),
            "{file}"
        );
        checked += parts.len();
    }

    let (_, main) = quotes.iter().find(|(first, _)| *first == "// src/main.rs").unwrap();
    assert!(fs::read_to_string(examples.join("main.rs")).unwrap().ends_with(main));
    assert_eq!(checked + 1, quotes.len(), "a block quotes no file");
}

#[test]
fn the_page_shows_the_story_of_a_write_that_lands_late() {
    let story = simulation::scenario().check(0..100).unwrap_err().to_string();
    let shown = blocks("text").last().unwrap();
    assert!(story.ends_with(shown.trim_end()), "the page should show the end of:\n{story}");
}
