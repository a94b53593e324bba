//! Boots moto's instances: each registers a simulated Node, as its user data tells a kubelet to.

use std::collections::HashSet;
use std::time::Duration;

use aws_sdk_ec2::types::InstanceAttributeName;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::account::instance_id;
use crate::harness::Api;
use crate::harness::objects::{NODES, merged, node};
use crate::harness::pools::CLAIMS;

pub fn start(api: Api, ec2: aws_sdk_ec2::Client) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut booted = HashSet::new();
        loop {
            for claim in api.list(CLAIMS).await {
                if claim["status"]["providerID"].is_string()
                    && booted.insert(instance_id(&claim).to_owned())
                    && let Some(config) = node_config(&ec2, instance_id(&claim)).await
                {
                    api.post(NODES, &registration(&claim, &config["kubelet"])).await.ok();
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }))
}

/// The spec of the last NodeConfig in the instance's user data.
pub async fn node_config(ec2: &aws_sdk_ec2::Client, id: &str) -> Option<Value> {
    let request = ec2.describe_instance_attribute().attribute(InstanceAttributeName::UserData);
    let encoded = request.instance_id(id).send().await.unwrap().user_data?.value?;
    let user_data = BASE64_STANDARD.decode(encoded).unwrap();
    let body = mailparse::parse_mail(&user_data).unwrap().subparts.last()?.get_body().unwrap();
    Some(serde_json::from_str::<Value>(&body).unwrap()["spec"].take())
}

/// A real machine's resources cannot be had here, so the Node reports the claim's estimate.
fn registration(claim: &Value, kubelet: &Value) -> Value {
    let flag = kubelet["flags"][0].as_str().unwrap().strip_prefix("--node-labels=").unwrap();
    let pairs = flag.split(',').map(|pair| pair.split_once('=').unwrap());
    let labels: Value = pairs.collect();
    let status = &claim["status"];
    assert_eq!(status["allocatable"]["pods"], kubelet["config"]["maxPods"].to_string());
    let own = json!({
        "metadata": {"labels": labels},
        "spec": {"providerID": status["providerID"], "taints": kubelet["config"]["registerWithTaints"]},
        "status": {"capacity": status["capacity"], "allocatable": status["allocatable"]},
    });
    merged(node(instance_id(claim)), own)
}
