//! The names that an operator leaves on objects. Later versions and other replicas rely on them.

use kube::api::ApiResource;
use siphasher::sip::SipHasher13;

/// The label that names the operator of a child, by which the children are watched.
pub(super) const OPERATOR: &str = "deltafifo/operator";
/// The label that names the controller, which prunes no other's children.
pub(super) const CONTROLLER: &str = "deltafifo/controller";

/// Returns `name` if a label can have that value, and otherwise what is valid of it, with its hash.
pub(super) fn label_value(name: &str) -> String {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let is_trimmed = name.trim_matches(|letter: char| !letter.is_ascii_alphanumeric()) == name;
    if (1..=63).contains(&name.len()) && name.chars().all(is_allowed) && is_trimmed {
        return name.to_owned();
    }
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(40);
    String::from_iter(letters) + &hash(name)
}

/// Returns the field manager of one owner's children.
///
/// Each owner has its own, so that its apply cannot remove another owner's reference. If two want the same
/// child at once, the server then refuses the second, because an object can have only one controller.
pub(super) fn field_manager(operator: &str, resource: &ApiResource, owner: &str) -> String {
    format!("{operator}/{}", hash(&format!("{}/{owner}", self::resource(resource))))
}

/// Returns the name of a resource, as in `deployments.apps`.
pub(super) fn resource(ApiResource { plural, group, .. }: &ApiResource) -> String {
    if group.is_empty() { plural.clone() } else { format!("{plural}.{group}") }
}

fn hash(text: &str) -> String {
    format!("{:016x}", SipHasher13::new().hash(text.as_bytes()))
}
