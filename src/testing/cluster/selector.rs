//! Selects objects by their labels and fields.

use serde_json::Value;

use super::json::{at, elements, text};
use super::resource::Resource;
use super::status::Status;
use crate::kube::selector::{self, Requirement};

/// Conditions that an object must all meet.
#[derive(Default)]
pub(super) struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub(super) fn parse(resource: &Resource, labels: &str, fields: &str) -> Result<Self, Status> {
        let refuse = |term: &str| match term.contains(['<', '>', '\\']) {
            true => Status::not_modelled(format_args!("the selector {term:?}")),
            false => Status::bad_request(format_args!("unable to parse requirement: {term:?}")),
        };
        let labels = selector::labels(labels).collect::<Result<_, _>>().map_err(refuse)?;
        let fields = selector::fields(fields).map(|it| supported(resource, it.map_err(refuse)?));
        Ok(Self { labels, fields: fields.collect::<Result<_, _>>()? })
    }

    pub(super) fn matches(&self, object: &Value) -> bool {
        let has_label =
            |it: &Requirement| it.accepts(at(object, &["metadata", "labels", &it.key]).as_str());
        // A missing field counts as an empty one.
        let has_field = |it: &Requirement| match it
            .key
            .split('.')
            .fold(object, |value, name| at(value, &[name]))
        {
            scalar @ (Value::Number(_) | Value::Bool(_)) => it.accepts(Some(&scalar.to_string())),
            value => it.accepts(value.as_str().or(Some(""))),
        };
        self.labels.iter().all(has_label) && self.fields.iter().all(has_field)
    }
}

fn supported(resource: &Resource, requirement: Requirement) -> Result<Requirement, Status> {
    let (key, kind) = (&requirement.key, &resource.kind);
    let declared = elements(&resource.definition, &["selectableFields"]).iter();
    let declared = declared.filter_map(|field| text(field, &["jsonPath"]).strip_prefix('.'));
    let common = ["metadata.name", "metadata.namespace"];
    if declared.chain(common).chain(resource.selectable().split(' ')).any(|it| it == key) {
        Ok(requirement)
    } else if resource.is_custom() {
        Err(Status::bad_request(format_args!("field label not supported: {key}")))
    } else {
        Err(Status::not_modelled(format_args!("the field selector {key:?} for {kind}")))
    }
}
