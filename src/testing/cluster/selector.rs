//! Label selectors and field selectors.

use serde_json::Value;

use super::json::{at, elements, text};
use super::resource::Resource;
use super::status::Status;

/// Conditions that an object must all meet.
#[derive(Default)]
pub(super) struct Selector(Vec<Term>);

struct Term {
    path: Vec<String>,
    /// The values that are accepted, or `None` if any is.
    values: Option<Vec<String>>,
    is_negated: bool,
    /// A missing field counts as an empty one, but a missing label does not.
    is_field: bool,
}

impl Selector {
    pub(super) fn parse(resource: &Resource, labels: &str, fields: &str) -> Result<Self, Status> {
        let mut depth = 0;
        let is_separator = |character: char| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            character == ',' && depth == 0
        };
        let labels = labels.split(is_separator).filter(|_| !labels.trim().is_empty()).map(label);
        let fields = fields.split_terminator(',').map(|term| field(resource, term));
        labels.chain(fields).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Term { path, values, is_negated, is_field }| {
            let value = path.iter().fold(object, |value, name| at(value, &[name]));
            let number = (value.is_number() || value.is_boolean()).then(|| value.to_string());
            let value = value.as_str().or(number.as_deref());
            let is_accepted = |value: &str| {
                values.as_ref().is_none_or(|all| all.iter().any(|listed| listed == value))
            };
            value.or(is_field.then_some("")).is_some_and(is_accepted) != *is_negated
        })
    }
}

/// Splits a term into its key, whether it is negated, and its value.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    let split = |operator: &str| {
        term.split_once(operator).map(|(key, value)| (key.trim(), operator == "!=", value.trim()))
    };
    ["!=", "==", "="].into_iter().find_map(split)
}

fn label(term: &str) -> Result<Term, Status> {
    let term = term.trim();
    let set = term.strip_suffix(')').and_then(|term| term.split_once('('));
    let set = set.and_then(|(start, values)| Some((start.trim_end().rsplit_once(' ')?, values)));
    let (key, is_negated, values): (_, _, Option<Vec<&str>>) = match (set, comparison(term)) {
        (Some(((key, operator @ ("in" | "notin")), values)), _) => {
            (key.trim(), operator == "notin", Some(values.split(',').map(str::trim).collect()))
        }
        (_, Some((key, is_negated, value))) => (key, is_negated, Some(vec![value])),
        _ if term.contains(['<', '>']) => {
            return Err(Status::not_modelled("selectors with < or >"));
        }
        _ => (term.strip_prefix('!').unwrap_or(term).trim(), term.starts_with('!'), None),
    };
    let is_word = |word: &&str| {
        word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter))
    };
    if key.is_empty() || !values.iter().flatten().chain([&key]).all(is_word) {
        return Err(Status::bad_request(format_args!("unable to parse requirement: {term:?}")));
    }
    let values = values.map(|values| values.into_iter().map(str::to_owned).collect());
    let path = ["metadata", "labels", key].map(str::to_owned).into();
    Ok(Term { path, values, is_negated, is_field: false })
}

fn field(resource: &Resource, term: &str) -> Result<Term, Status> {
    let invalid = || Status::bad_request(format_args!("invalid field selector: {term:?}"));
    let (key, is_negated, value) = comparison(term).ok_or_else(invalid)?;
    let declared = elements(&resource.definition, &["selectableFields"]).iter();
    let declared = declared.filter_map(|field| text(field, &["jsonPath"]).strip_prefix('.'));
    let common = ["metadata.name", "metadata.namespace"];
    let is_known =
        declared.chain(common).chain(resource.selectable().split(' ')).any(|it| it == key);
    if !is_known && resource.is_custom() {
        return Err(Status::bad_request(format_args!("field label not supported: {key}")));
    } else if !is_known || term.contains('\\') {
        let kind = &resource.kind;
        return Err(Status::not_modelled(format_args!("the field selector {term:?} for {kind}")));
    }
    let path = key.split('.').map(str::to_owned).collect();
    Ok(Term { path, values: Some(vec![value.to_owned()]), is_negated, is_field: true })
}
