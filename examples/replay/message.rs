//! What a JSON value means in the list/watch protocol.

use std::fmt;

use crate::node::{Fields, Node};

pub enum Message {
    Page(Page),
    Event(Event),
    /// An object on its own, as from `kubectl get -w -o json`.
    Bare(Item),
    /// The server's answer to a request that failed.
    Status(Status),
}

pub struct Page {
    pub version: Option<String>,
    pub is_last: bool,
    pub items: Vec<Item>,
}

pub enum Event {
    Added(Item),
    Modified(Item),
    Deleted(Item),
    Bookmark { version: Option<String> },
    Error(Status),
    Unknown(Flaw),
}

pub type Item = Result<Object, Flaw>;

/// All that the store keeps of a Kubernetes object.
pub struct Object {
    pub key: String,
    pub uid: Option<String>,
    pub version: Option<String>,
}

/// Valid JSON that is not what the protocol has in its place.
pub struct Flaw {
    pub line: u64,
    /// The object's key, if that much could be read.
    pub key: Option<String>,
    pub problem: String,
}

pub struct Status {
    code: Option<f64>,
    reason: Option<String>,
    message: Option<String>,
}

impl Message {
    pub fn new(value: Node<'_>) -> Self {
        let fields = value.fields().unwrap_or_default();
        if let Some(&items) = fields.get("items") {
            return Self::Page(Page::new(&fields, items));
        }
        if let (Some(&kind), Some(&object)) = (fields.get("type"), fields.get("object")) {
            return Self::Event(Event::new(kind, object));
        }
        match Object::new(value) {
            Err(_) if text(&fields, "kind").is_ok_and(|kind| kind.as_deref() == Some("Status")) => {
                Self::Status(Status::new(&fields))
            }
            item => Self::Bare(item),
        }
    }
}

impl Page {
    /// A part that cannot be read counts as an item without a key, so the list deletes nothing.
    fn new(page: &Fields<'_>, items: Node<'_>) -> Self {
        let mut items = match items.elements() {
            Some(items) => items.into_iter().map(Object::new).collect(),
            None if items.is_null() => Vec::new(),
            None => vec![Err(Flaw::mistyped("`items`", items, "an array"))],
        };
        match (metadata(page, "resourceVersion"), metadata(page, "continue")) {
            (Ok(version), Ok(token)) => Self { version, is_last: token.is_none(), items },
            (version, token) => {
                let known = version.as_ref().ok().cloned().flatten();
                items.extend(version.and(token).err().map(Err));
                Self { version: known, is_last: false, items }
            }
        }
    }
}

impl Event {
    fn new(kind: Node<'_>, object: Node<'_>) -> Self {
        let fields = || object.fields().unwrap_or_default();
        match kind.parse::<String>().as_deref() {
            Some("ADDED") => Self::Added(Object::new(object)),
            Some("MODIFIED") => Self::Modified(Object::new(object)),
            Some("DELETED") => Self::Deleted(Object::new(object)),
            Some("BOOKMARK") => {
                Self::Bookmark { version: metadata(&fields(), "resourceVersion").unwrap_or(None) }
            }
            Some("ERROR") => Self::Error(Status::new(&fields())),
            Some(name) => Self::Unknown(Flaw::new(kind, format!("unknown event type `{name}`"))),
            None => Self::Unknown(Flaw::mistyped("the event's `type`", kind, "a string")),
        }
    }
}

impl Object {
    fn new(object: Node<'_>) -> Item {
        let fields =
            object.fields().ok_or_else(|| Flaw::mistyped("the value", object, "an object"))?;
        let name = metadata(&fields, "name")?
            .ok_or_else(|| Flaw::new(object, "the object has no name".to_owned()))?;
        let key = match metadata(&fields, "namespace")? {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name,
        };
        match (metadata(&fields, "uid"), metadata(&fields, "resourceVersion")) {
            (Ok(uid), Ok(version)) => Ok(Self { key, uid, version }),
            (Err(flaw), _) | (_, Err(flaw)) => Err(Flaw { key: Some(key), ..flaw }),
        }
    }
}

impl Flaw {
    fn new(node: Node<'_>, problem: String) -> Self {
        Self { line: node.line(), key: None, problem }
    }

    fn mistyped(subject: impl fmt::Display, node: Node<'_>, expected: &str) -> Self {
        Self::new(
            node,
            match node.type_name() {
                found if found == expected => format!("{subject} has half of a surrogate pair"),
                found => format!("{subject} is {found}, not {expected}"),
            },
        )
    }
}

impl Status {
    /// The status is only printed, so a field of the wrong type is treated as missing.
    fn new(status: &Fields<'_>) -> Self {
        let code = status.get("code").and_then(|code| code.parse());
        let text = |name| text(status, name).unwrap_or(None);
        Self { code, reason: text("reason"), message: text("message") }
    }

    /// Whether the server no longer has the changes since the version that was asked for.
    pub fn is_expired(&self) -> bool {
        self.code == Some(410.0) || matches!(self.reason.as_deref(), Some("Expired" | "Gone"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(code) = self.code {
            write!(f, "{code} ")?;
        }
        f.write_str(self.reason.as_deref().unwrap_or("Unknown"))?;
        self.message.iter().try_for_each(|message| write!(f, ": {message}"))
    }
}

fn metadata(owner: &Fields<'_>, name: &str) -> Result<Option<String>, Flaw> {
    let Some(&metadata) = owner.get("metadata").filter(|it| !it.is_null()) else { return Ok(None) };
    text(
        &metadata.fields().ok_or_else(|| Flaw::mistyped("`metadata`", metadata, "an object"))?,
        name,
    )
}

/// Returns a string field. Kubernetes treats a missing, null or empty field alike.
fn text(owner: &Fields<'_>, name: &str) -> Result<Option<String>, Flaw> {
    let Some(&field) = owner.get(name) else { return Ok(None) };
    let text: Option<String> =
        field.parse().ok_or_else(|| Flaw::mistyped(format_args!("`{name}`"), field, "a string"))?;
    Ok(text.filter(|text| !text.is_empty()))
}
