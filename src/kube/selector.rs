//! Parses label selectors and field selectors.

/// One condition of a selector.
pub(crate) struct Requirement {
    /// A label's name, or a field's path.
    pub(crate) key: String,
    /// The values that are accepted, or `None` if any is.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Requirement {
    pub(crate) fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed =
            |value: &str| self.values.as_ref().is_none_or(|all| all.iter().any(|it| it == value));
        value.is_some_and(is_listed) != self.is_negated
    }

    /// Returns `true` if it compares with a number or a boolean, which JSON leaves out when it is zero.
    pub(super) fn is_of_scalar(&self) -> bool {
        let is_scalar =
            |value: &String| value.parse::<i64>().is_ok() || value.parse::<bool>().is_ok();
        self.values.iter().flatten().any(is_scalar)
    }
}

/// Returns each requirement of a label selector, or its text if that is not understood.
pub(crate) fn labels(selector: &str) -> impl Iterator<Item = Result<Requirement, &str>> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let terms = selector.split(is_separator).filter(|_| !selector.trim().is_empty());
    terms.map(str::trim).map(|term| label(term).ok_or(term))
}

/// Like [`labels`], for a field selector. It does not understand escapes.
pub(crate) fn fields(selector: &str) -> impl Iterator<Item = Result<Requirement, &str>> {
    selector.split_terminator(',').map(|term| {
        let (key, is_negated, value) =
            comparison(term).filter(|_| !term.contains('\\')).ok_or(term)?;
        Ok(Requirement { key: key.to_owned(), values: Some(vec![value.to_owned()]), is_negated })
    })
}

/// Splits a term into its key, whether it is negated, and its value.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    let split = |operator: &str| {
        term.split_once(operator).map(|(key, value)| (key.trim(), operator == "!=", value.trim()))
    };
    ["!=", "==", "="].into_iter().find_map(split)
}

fn label(term: &str) -> Option<Requirement> {
    let set = term.strip_suffix(')').and_then(|term| term.split_once('('));
    let set = set.and_then(|(start, values)| Some((start.trim_end().rsplit_once(' ')?, values)));
    let (key, is_negated, values): (_, _, Option<Vec<&str>>) = match (set, comparison(term)) {
        (Some(((key, operator @ ("in" | "notin")), values)), _) => {
            (key.trim(), operator == "notin", Some(values.split(',').map(str::trim).collect()))
        }
        (_, Some((key, is_negated, value))) => (key, is_negated, Some(vec![value])),
        _ => (term.strip_prefix('!').unwrap_or(term).trim(), term.starts_with('!'), None),
    };
    let is_word = |word: &&str| {
        word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter))
    };
    let is_valid = !key.is_empty() && values.iter().flatten().chain([&key]).all(is_word);
    let values = values.map(|values| values.into_iter().map(str::to_owned).collect());
    is_valid.then(|| Requirement { key: key.to_owned(), values, is_negated })
}
