//! Checks a custom resource against the constraints in its schema.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use super::json::at;
use super::schema::{Place, Schema};

impl Schema {
    /// Returns the first constraint that `value` breaks. What is the same in `old` is not checked again.
    pub(super) fn check(&self, value: &Value, old: &Value, place: Place<'_>) -> Result<(), String> {
        if self.is_built_in() || if value.is_null() { self.nullable } else { value == old } {
            return Ok(());
        } else if let Some(why) = self.mismatch(value).or_else(|| self.broken(value)) {
            return Err(format!("{place}: {why}"));
        }
        match value {
            Value::Object(members) => {
                if let Some(name) = self.required.iter().find(|name| !members.contains_key(*name)) {
                    return Err(format!("{}: Required value", Place::Member(&place, name)));
                }
                members.iter().try_for_each(|(name, member)| {
                    self.member_or_any(name).check(
                        member,
                        at(old, &[name]),
                        Place::Member(&place, name),
                    )
                })
            }
            Value::Array(elements) => {
                let mut keys = BTreeSet::new();
                elements.iter().enumerate().try_for_each(|(index, element)| {
                    let place = Place::Element(&place, index);
                    if self.is_granular(value) && !keys.insert(self.key_of(element)) {
                        return Err(format!("{place}: Duplicate value"));
                    }
                    self.element().check(element, &Value::Null, place)
                })
            }
            _ => Ok(()),
        }
    }

    /// Returns a field that is null although it must not be, and has no default.
    pub(super) fn stray_null(&self, value: &Value, place: Place<'_>) -> Option<String> {
        match value {
            _ if self.is_built_in() => None,
            Value::Null => (!self.nullable && self.default.is_none()).then(|| place.to_string()),
            Value::Object(members) => members.iter().find_map(|(name, it)| {
                self.member(name)?.stray_null(it, Place::Member(&place, name))
            }),
            Value::Array(all) => (all.iter().enumerate()).find_map(|(index, it)| {
                self.element().stray_null(it, Place::Element(&place, index))
            }),
            _ => None,
        }
    }

    /// Describes a constraint that `value` itself breaks, and not a part of it.
    fn broken(&self, value: &Value) -> Option<String> {
        let length = match value {
            Value::String(text) => Some(text.chars().count()),
            Value::Array(elements) => Some(elements.len()),
            Value::Object(members) => Some(members.len()),
            _ => None,
        };
        let passes = |schema: &Self| schema.check(value, &Value::Null, Place::Root).is_ok();
        let limit = |limit: Option<f64>, is_broken: &dyn Fn(f64, f64) -> bool| {
            limit.filter(|&limit| value.as_f64().is_some_and(|number| is_broken(number, limit)))
        };
        let is_below =
            |number: f64, min: f64| number < min || (self.exclusive_minimum && number == min);
        let is_above =
            |number: f64, max: f64| number > max || (self.exclusive_maximum && number == max);
        let is_between =
            |number: f64, step: f64| (number / step - (number / step).round()).abs() > 1e-9;
        let regex = || self.regex.get_or_init(|| Regex::new(self.pattern.as_ref()?).ok()).as_ref();

        Some(if !self.allowed.is_empty() && !self.allowed.contains(value) {
            format!("must be one of {}", Value::from(self.allowed.as_slice()))
        } else if let Some(minimum) = limit(self.minimum, &is_below) {
            format!("is too small for the minimum of {minimum}")
        } else if let Some(maximum) = limit(self.maximum, &is_above) {
            format!("is too large for the maximum of {maximum}")
        } else if let Some(step) = limit(self.multiple_of, &is_between) {
            format!("must be a multiple of {step}")
        } else if length.is_some_and(|length| length < self.min_length) {
            format!("must have a length of at least {}", self.min_length)
        } else if let Some(most) = self.max_length.filter(|&most| length > Some(most)) {
            format!("must have a length of at most {most}")
        } else if let Some(regex) =
            value.as_str().and_then(|text| regex().filter(|it| !it.is_match(text)))
        {
            format!("must match '{regex}'")
        } else if !self.all_of.iter().all(passes)
            || !(self.any_of.is_empty() || self.any_of.iter().any(passes))
            || !(self.one_of.is_empty() || self.one_of.iter().filter(|it| passes(it)).count() == 1)
            || self.not.as_deref().is_some_and(passes)
        {
            "must meet the schema's allOf, anyOf, oneOf and not".to_owned()
        } else {
            return None;
        })
    }
}
