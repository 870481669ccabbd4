//! Judges a page of metrics with Prometheus's own tool, and with the example's `alerts.yaml`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use super::manifests::{EXAMPLE, example};
use super::{Scratch, eventually};

/// Waits until exactly these alerts would fire if what `scrape` returns went on for half an hour.
pub async fn alerts_become(alerts: &[&str], mut scrape: impl AsyncFnMut() -> String) {
    let what = format!("the alerts are {alerts:?}");
    eventually(&what, async || would_fire(alerts, &scrape().await)).await;
}

/// Gauges keep their values, and counters rise by theirs each minute.
fn would_fire(alerts: &[&str], metrics: &str) -> Result<(), String> {
    let input = samples(metrics).filter(|(series, _)| !series.contains("_bucket{"));
    let input = Vec::from_iter(input.map(|(series, value)| {
        let step = if series.split('{').next().unwrap().ends_with("_total") { value } else { 0.0 };
        json!({"series": series, "values": format!("{value}+{step}x30")})
    }));
    assert!(!input.is_empty(), "there are no metrics");
    let expected =
        alerts.iter().map(|it| json!({"labels": format!("{{alertname=\"{it}\"}}"), "value": 1}));
    let query = json!({
        "expr": r#"group by (alertname) (ALERTS{alertstate="firing"})"#,
        "eval_time": "30m",
        "exp_samples": Vec::from_iter(expected),
    });
    let test = json!({
        "rule_files": [format!("{EXAMPLE}/alerts.yaml")],
        "tests": [{"interval": "1m", "input_series": input, "promql_expr_test": [query]}],
    });
    promtool(&["test", "rules", "input"], &test.to_string())
}

pub fn lint_metrics(metrics: &str) -> Result<(), String> {
    promtool(&["check", "metrics"], metrics)
}

/// `input` is both its stdin and a file of that name.
fn promtool(arguments: &[&str], input: &str) -> Result<(), String> {
    let scratch = Scratch::new();
    let file = scratch.path().join("input");
    fs::write(&file, input).unwrap();
    let mut command = Command::new("promtool");
    command.args(arguments).current_dir(scratch.path()).stdin(File::open(file).unwrap());
    let output = command.output().expect("this test needs promtool, which comes with Prometheus");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(said) }
}

/// The metric with which an alert's expression begins.
pub fn metric_of(alert: &str) -> String {
    let [file] = example("alerts.yaml");
    let rules = file["groups"][0]["rules"].as_array().unwrap();
    let rule = rules.iter().find(|rule| rule["alert"] == alert).unwrap();
    rule["expr"].as_str().unwrap().split([' ', '{']).next().unwrap().to_owned()
}

/// Adds up the series that begin with `prefix`, if there are any.
pub fn sum(metrics: &str, prefix: &str) -> Option<f64> {
    let matching = samples(metrics).filter(|(series, _)| series.starts_with(prefix));
    matching.map(|(_, value)| value).reduce(|sum, value| sum + value)
}

fn samples(metrics: &str) -> impl Iterator<Item = (&str, f64)> {
    let lines = metrics.lines().filter(|line| !line.starts_with('#'));
    let samples = lines.filter_map(|line| line.rsplit_once(' '));
    samples.map(|(series, value)| (series, value.parse().unwrap()))
}
