//! One of the two servers, and what they must agree on.

use std::collections::HashMap;
use std::pin::pin;

use futures_util::{AsyncBufReadExt, StreamExt};
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use super::script::Call;
use crate::harness::within;

/// The fields that the real server fills in with the defaults of built-in kinds, which are not modelled.
const DEFAULTS: &str = "managedFields progressDeadlineSeconds revisionHistoryLimit strategy updateStrategy \
    podManagementPolicy persistentVolumeClaimRetentionPolicy dnsPolicy restartPolicy schedulerName securityContext \
    terminationGracePeriodSeconds imagePullPolicy terminationMessagePath terminationMessagePolicy enableServiceLinks \
    preemptionPolicy priority tolerations phase qosClass clusterIPs internalTrafficPolicy ipFamilies ipFamilyPolicy \
    sessionAffinity targetPort backoffLimit completionMode completions podReplacementPolicy suspend availableReplicas \
    volumeMode deprecatedFirstTimestamp deprecatedLastTimestamp";

fn strip(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|name, member| {
            strip(member);
            !DEFAULTS.split_whitespace().any(|it| it == name)
                && !member.is_null()
                && (name != "replicas" || member != 0)
        }),
        Value::Array(elements) => elements.iter_mut().for_each(strip),
        _ => {}
    }
}

/// One server, and the names that it has given to versions and uids.
pub struct Side {
    client: Client,
    aliases: HashMap<String, String>,
}

impl Side {
    pub fn new(client: Client) -> Self {
        Self { client, aliases: HashMap::new() }
    }

    pub async fn send(&mut self, collection: &str, call: &Call) -> (u16, Value) {
        let mut body = if call.body.is_null() { String::new() } else { call.body.to_string() };
        for (value, alias) in &self.aliases {
            body = body.replace(&json!(alias).to_string(), &json!(value).to_string());
        }
        let request =
            http::Request::builder().method(&call.method).uri(format!("{collection}{}", call.rest));
        let request = request
            .header("content-type", format!("application/{}", call.content_type))
            .body(Body::from(body.into_bytes()));
        let (head, body) = self.client.send(request.unwrap()).await.unwrap().into_parts();
        (
            head.status.as_u16(),
            serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap(),
        )
    }

    /// Returns what the two servers must agree on.
    pub fn essence(&mut self, answer: &Value) -> Value {
        if answer["kind"] == "Status" {
            return json!({"outcome": [answer["status"], answer["reason"]]});
        } else if let Some(items) = answer["items"].as_array() {
            let has_more = answer["metadata"]["continue"].as_str().is_some_and(|it| !it.is_empty());
            return json!([has_more, Vec::from_iter(items.iter().map(|item| self.essence(item)))]);
        }
        let mut object = answer.clone();
        strip(&mut object);
        object.as_object_mut().unwrap().retain(|name, _| name != "kind" && name != "apiVersion");
        let metadata = object["metadata"].as_object_mut().unwrap();
        for (name, value) in metadata {
            match name.as_str() {
                "creationTimestamp" | "deletionTimestamp" => *value = "a time".into(),
                "uid" | "resourceVersion" => {
                    let next = format!("@{}{}", &name[..1], self.aliases.len());
                    *value = self
                        .aliases
                        .entry(value.as_str().unwrap().to_owned())
                        .or_insert(next)
                        .as_str()
                        .into();
                }
                _ => {}
            }
        }
        object
    }

    /// Returns the events after `version`, up to the one for the object `end`.
    pub async fn events(&mut self, collection: &str, version: &str, selector: &str) -> Vec<Value> {
        let uri =
            format!("{collection}?watch=true&resourceVersion={version}&labelSelector={selector}");
        let body =
            self.client.request_stream(http::Request::get(uri).body(Vec::new()).unwrap()).await;
        let (mut lines, mut events) = (pin!(body.unwrap().lines()), Vec::new());
        loop {
            let event: Value =
                serde_json::from_str(&within("an event", lines.next()).await.unwrap().unwrap())
                    .unwrap();
            if event["object"]["metadata"]["name"].as_str().unwrap().ends_with("end") {
                return events;
            }
            events.push(json!([event["type"], self.essence(&event["object"])]));
        }
    }
}
