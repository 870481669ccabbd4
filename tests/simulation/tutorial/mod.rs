//! The tutorial: its simulation passes, and its page shows the code and the output that are real.

#[path = "../../../examples/operator/app.rs"]
#[expect(dead_code, reason = "the tutorial's operator has no finalizer")]
#[allow(clippy::duplicate_mod, reason = "the example operator's test loads it too")]
mod app;
#[path = "../../../examples/tutorial/reconcile.rs"]
mod reconcile;
#[path = "../../../examples/tutorial/simulation.rs"]
mod simulation;

use std::fs;
use std::path::Path;

use app::{App, AppStatus};
use deltafifo::controller::Failure;
use k8s_openapi::api::core::v1::ConfigMap;
use reconcile::{Cx, Stores, Writer, controller, reconcile};
use simulation::{Simulated, scenario};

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
    for file in ["watch.rs", "create.rs", "reconcile.rs", "server.rs", "simulation.rs"] {
        let heading = format!("// src/{file}");
        let parts = quotes.iter().filter(|(first, _)| first.starts_with(&heading));
        let parts: Vec<_> = parts.map(|(_, code)| *code).collect();
        let source = fs::read_to_string(examples.join(file)).unwrap();
        assert_eq!(parts.join("\n"), source.split_once("\n\n").unwrap().1, "{file}");
        checked += parts.len();
    }

    let (_, main) = quotes.iter().find(|(first, _)| *first == "// src/main.rs").unwrap();
    assert!(fs::read_to_string(examples.join("main.rs")).unwrap().ends_with(main));
    assert_eq!(checked + 1, quotes.len(), "a block quotes no file");
}

/// The bug that the page tells the reader to make: a create that bypasses the context.
struct Careless(Simulated);

impl Writer for Careless {
    fn stores(&self) -> &Stores {
        self.0.stores()
    }

    async fn create(&self, _: &Cx, mut child: ConfigMap) -> Result<(), Failure> {
        child.metadata.name = Some(self.0.client.generate_name("child-"));
        self.0.client.create(child).await?;
        Ok(())
    }

    async fn delete(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure> {
        self.0.delete(cx, child).await
    }

    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure> {
        self.0.set_status(cx, app, status).await
    }
}

#[test]
fn the_page_shows_the_story_of_a_create_that_bypasses_the_context() {
    let careless = scenario(|process| {
        let stores = Stores { apps: process.reader(), maps: process.reader() };
        let writer = Careless(Simulated { stores, client: process.client() });
        process.run(controller(writer.stores()), async move |_, cx| reconcile(&cx, &writer).await);
    });
    let story = careless.check(0..200).unwrap_err().to_string();
    let shown = blocks("text").last().unwrap();
    assert!(story.ends_with(shown.trim_end()), "the page should show the end of:\n{story}");
}
