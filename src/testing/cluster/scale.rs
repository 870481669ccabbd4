//! The `scale` subresource.

use http::Method;
use serde_json::{Value, json};

use super::json::{
    CREATION, NAME, NAMESPACE, REPLICAS, UID, VERSION, at, copy, members, put, text,
};
use super::objects::Stored;
use super::request::Request;
use super::resource::Resource;
use super::server::ApiServer;
use super::status::Status;
use super::writes::APPLY_PATCH;

impl ApiServer {
    pub(super) fn scale(&mut self, request: &Request) -> Result<Value, Status> {
        let (resource, old) = (&request.resource, self.stored(request)?);
        let is_apply = request.content_type == APPLY_PATCH;
        let wanted = match request.method {
            Method::GET => return Ok(scale_of(&old)),
            Method::PATCH if is_apply => request.body.clone(),
            Method::PATCH => {
                request.check_patch_type().and_then(|()| request.patched(&scale_of(&old)))?
            }
            _ => request.body.clone(),
        };
        let replicas =
            Some(at(&wanted, REPLICAS)).filter(|it| !it.is_null()).map_or(Some(0), Value::as_u64);
        let replicas = replicas
            .ok_or_else(|| Status::invalid("spec.replicas: must be an integer of at least 0"))?;
        let mut new = match is_apply {
            true => json!({"apiVersion": resource.api_version, "kind": resource.kind}),
            false => old.json.clone(),
        };
        put(&mut new, &path(resource, "specReplicasPath", ".spec.replicas"), replicas);
        for path in [VERSION, UID].into_iter().filter(|path| !text(&wanted, path).is_empty()) {
            copy(&wanted, &mut new, path);
        }
        let (_, new) = match is_apply {
            true => self.apply(&Request { body: new, ..request.clone() })?,
            false => self.update(request, &old, new, None)?,
        };
        Ok(scale_of(&new))
    }
}

fn path<'a>(resource: &'a Resource, name: &str, built_in: &'a str) -> Vec<&'a str> {
    let path =
        if resource.is_custom() { text(&resource.definition, &["scale", name]) } else { built_in };
    path.split('.').skip(1).collect()
}

fn scale_of(Stored { resource, json, .. }: &Stored) -> Value {
    let count = |name: &str, built_in: &str| at(json, &path(resource, name, built_in)).as_u64();
    let replicas = count("statusReplicasPath", ".status.replicas").unwrap_or(0);
    let mut scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {}, "status": {"replicas": replicas}});
    [NAME, NAMESPACE, UID, VERSION, CREATION].iter().for_each(|path| copy(json, &mut scale, path));
    put(
        &mut scale,
        REPLICAS,
        count("specReplicasPath", ".spec.replicas").filter(|&count| count > 0),
    );
    let labels = at(json, &path(resource, "labelSelectorPath", ".spec.selector"));
    let terms = members(labels.get("matchLabels").unwrap_or(labels), &[]);
    let terms = terms.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    let selector = match resource.is_custom() {
        true => labels.as_str().unwrap_or_default().to_owned(),
        false => Vec::from_iter(terms).join(","),
    };
    put(&mut scale, &["status", "selector"], Some(selector).filter(|it| !it.is_empty()));
    scale
}
