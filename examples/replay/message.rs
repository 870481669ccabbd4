//! What a JSON value means in the list/watch protocol.

use std::fmt;

use crate::node::{Json, Node};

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
    pub fn new(value: &Node) -> Self {
        if let Some(items) = value.get("items") {
            return Self::Page(Page::new(value, items));
        }
        if let (Some(kind), Some(object)) = (value.get("type"), value.get("object")) {
            return Self::Event(Event::new(kind, object));
        }
        match Object::new(value) {
            Err(_) if text(value, "kind").is_ok_and(|kind| kind.as_deref() == Some("Status")) => {
                Self::Status(Status::new(value))
            }
            item => Self::Bare(item),
        }
    }
}

impl Page {
    /// A part that cannot be read counts as an item without a key, so the list deletes nothing.
    fn new(page: &Node, items: &Node) -> Self {
        let mut items = match &items.json {
            Json::Array(items) => items.iter().map(Object::new).collect(),
            Json::Null => Vec::new(),
            _ => vec![Err(Flaw::mistyped("`items`", items, "an array"))],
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
    fn new(kind: &Node, object: &Node) -> Self {
        let Json::String(name) = &kind.json else {
            return Self::Unknown(Flaw::mistyped("the event's `type`", kind, "a string"));
        };
        match name.as_str() {
            "ADDED" => Self::Added(Object::new(object)),
            "MODIFIED" => Self::Modified(Object::new(object)),
            "DELETED" => Self::Deleted(Object::new(object)),
            "BOOKMARK" => {
                Self::Bookmark { version: metadata(object, "resourceVersion").unwrap_or(None) }
            }
            "ERROR" => Self::Error(Status::new(object)),
            _ => Self::Unknown(Flaw::new(kind, format!("unknown event type `{name}`"))),
        }
    }
}

impl Object {
    fn new(object: &Node) -> Item {
        if !matches!(object.json, Json::Object(_)) {
            return Err(Flaw::mistyped("the value", object, "an object"));
        }
        let name = metadata(object, "name")?
            .ok_or_else(|| Flaw::new(object, "the object has no name".to_owned()))?;
        let key = match metadata(object, "namespace")? {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name,
        };
        match (metadata(object, "uid"), metadata(object, "resourceVersion")) {
            (Ok(uid), Ok(version)) => Ok(Self { key, uid, version }),
            (Err(flaw), _) | (_, Err(flaw)) => Err(Flaw { key: Some(key), ..flaw }),
        }
    }
}

impl Flaw {
    fn new(node: &Node, problem: String) -> Self {
        Self { line: node.line, key: None, problem }
    }

    fn mistyped(subject: impl fmt::Display, node: &Node, expected: &str) -> Self {
        Self::new(node, format!("{subject} is {}, not {expected}", node.type_name()))
    }
}

impl Status {
    /// The status is only printed, so a field of the wrong type is treated as missing.
    fn new(status: &Node) -> Self {
        let code = match status.get("code").map(|code| &code.json) {
            Some(Json::Number(code)) => Some(*code),
            _ => None,
        };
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

fn metadata(owner: &Node, name: &str) -> Result<Option<String>, Flaw> {
    let Some(metadata) = owner.get("metadata") else { return Ok(None) };
    match metadata.json {
        Json::Object(_) | Json::Null => text(metadata, name),
        _ => Err(Flaw::mistyped("`metadata`", metadata, "an object")),
    }
}

/// Returns a string field. Kubernetes treats a missing, null or empty field alike.
fn text(owner: &Node, name: &str) -> Result<Option<String>, Flaw> {
    let Some(field) = owner.get(name) else { return Ok(None) };
    match &field.json {
        Json::Null => Ok(None),
        Json::String(text) => Ok((!text.is_empty()).then(|| text.clone())),
        _ => Err(Flaw::mistyped(format_args!("`{name}`"), field, "a string")),
    }
}
