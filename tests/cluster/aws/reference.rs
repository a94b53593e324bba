//! Holds calls against AWS's API reference, as the models that botocore ships have it, and against
//! the IAM policy in `deploy/aws`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::front::Call;
use super::needed;

/// By service, its shapes.
static MODELS: LazyLock<BTreeMap<&str, Value>> = LazyLock::new(|| {
    let versions = [
        ("ec2", "2016-11-15"),
        ("iam", "2010-05-08"),
        ("pricing", "2017-10-15"),
        ("sqs", "2012-11-05"),
        ("ssm", "2014-11-06"),
    ];
    let data = needed("HOLDFAST_MOTO").join("lib/python3.12/site-packages/botocore/data");
    let load = |(service, version)| {
        let file = data.join(service).join(version).join("service-2.json.gz");
        let output = std::process::Command::new("gzip").arg("-dc").arg(file).output().unwrap();
        (service, serde_json::from_slice::<Value>(&output.stdout).unwrap()["shapes"].take())
    };
    versions.map(load).into()
});

/// The actions that the policy allows.
pub fn allowed() -> BTreeSet<String> {
    let policy: Value =
        serde_json::from_str(include_str!("../../../deploy/aws/policy.json")).unwrap();
    let statements = policy["Statement"].as_array().unwrap().iter();
    let actions = statements.flat_map(|it| it["Action"].as_array().unwrap());
    actions.map(|it| it.as_str().unwrap().to_owned()).collect()
}

pub fn check(calls: &[Arc<Call>]) {
    let allowed = allowed();
    for call in calls {
        assert!(allowed.contains(&call.action), "the policy lacks {}", call.action);
        within_bounds(call);
        within_stated_limits(call);
        if ["ec2:CreateFleet", "ec2:CreateLaunchTemplate", "iam:CreateInstanceProfile"]
            .contains(&&*call.action)
        {
            // The policy's conditions.
            assert_eq!(call.tag("kubernetes.io/cluster/my-cluster"), Some("owned"), "{call:?}");
            assert!(call.tag("karpenter.k8s.aws/ec2nodeclass").is_some(), "{call:?}");
        }
    }
}

/// The bounds that a model gives to a request's own fields.
fn within_bounds(call: &Call) {
    let (service, name) = call.action.split_once(':').unwrap();
    let Some(shapes) = MODELS.get(service) else { return };
    let request = &shapes[format!("{name}Request")];
    for (field, value) in &call.fields {
        let Some(shape) = request["members"][field]["shape"].as_str() else { continue };
        let size = match shapes[shape]["type"].as_str() {
            Some("integer") => value.parse().unwrap(),
            Some("string") => value.len() as u64,
            _ => continue,
        };
        let bound = |key: &str| shapes[shape][key].as_u64();
        let range = bound("min").unwrap_or(0)..=bound("max").unwrap_or(u64::MAX);
        assert!(range.contains(&size), "{}: {field} is {value}, outside {range:?}", call.action);
    }
}

/// The limits that the reference gives only in words.
fn within_stated_limits(call: &Call) {
    let number = |field| call.field(field).parse::<u32>().unwrap();
    match &*call.action {
        "ec2:CreateFleet" => {
            assert!(call.field("ClientToken").len() <= 64 && call.field("ClientToken").is_ascii());
            assert!(call.all(".InstanceType").len() <= 300);
            assert!(call.all(".SubnetId").iter().all(|it| !it.contains(',')));
            let kinds = call.all(".ResourceType");
            assert!(call.all(".Key").len() <= 50 * kinds.len());
        }
        "ec2:CreateLaunchTemplate" => {
            let user_data = BASE64_STANDARD.decode(call.field("LaunchTemplateData.UserData"));
            assert!(user_data.unwrap().len() <= 16 * 1024);
            let fits = |c: char| c.is_ascii_alphanumeric() || "().-/_".contains(c);
            assert!(call.field("LaunchTemplateName").chars().all(fits));
        }
        "ec2:DescribeInstances" => {
            assert!(!call.fields.contains_key("InstanceId.1"), "IDs rule out MaxResults");
            assert!(call.fields.keys().filter(|it| it.contains(".Value.")).count() <= 200);
        }
        "iam:CreateInstanceProfile" => {
            let fits = |c: char| c.is_alphanumeric() || " _.:/=+-@".contains(c);
            assert!(call.all(".Value").concat().chars().all(fits), "{call:?}");
        }
        "sqs:ReceiveMessage" => {
            assert!((1..=10).contains(&number("MaxNumberOfMessages")));
            assert!(number("WaitTimeSeconds") <= 20);
        }
        _ => {}
    }
}

#[test]
fn the_reference_says_what_the_provider_assumes() {
    let cases = [
        ("ec2", "RequestLaunchTemplateData", "UserData", "limited to 16 KB"),
        ("ec2", "FleetLaunchTemplateConfigRequest", "Overrides", "a maximum of 300 items"),
        ("ec2", "FleetLaunchTemplateOverridesRequest", "SubnetId", "only one subnet ID"),
        (
            "ec2",
            "FleetLaunchTemplateOverridesRequest",
            "Priority",
            "The lower the number, the higher",
        ),
        ("ec2", "CreateFleetResult", "Errors", "could not be launched by the fleet"),
        ("ec2", "CreateFleetRequest", "ClientToken", "to ensure the idempotency"),
        ("ec2", "RunInstancesRequest", "ClientToken", "Maximum 64 ASCII characters"),
        ("ec2", "DescribeInstancesRequest", "MaxResults", "and the instance IDs parameter"),
        ("ec2", "Tag", "Key", "a maximum of 127 Unicode characters"),
        ("ec2", "Tag", "Value", "a maximum of 256 Unicode characters"),
        (
            "ec2",
            "LaunchTemplateInstanceMetadataOptionsRequest",
            "HttpPutResponseHopLimit",
            "1 to 64",
        ),
        ("ec2", "LaunchTemplateEbsBlockDeviceRequest", "VolumeSize", "65,536 GiB"),
        ("sqs", "ReceiveMessageRequest", "MaxNumberOfMessages", "1 to 10"),
        ("sqs", "CreateQueueRequest", "Attributes", "from 0 to 20 (seconds)"),
    ];
    for (service, shape, member, words) in cases {
        let text = MODELS[service][shape]["members"][member]["documentation"].as_str();
        assert!(text.is_some_and(|it| it.contains(words)), "{shape}.{member} says {text:?}");
    }
    assert_eq!(MODELS["iam"]["tagListType"]["max"], 50);
    assert_eq!(MODELS["iam"]["tagValueType"]["pattern"], r"[\p{L}\p{Z}\p{N}_.:/=+\-@]*");
}
