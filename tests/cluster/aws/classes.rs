//! Classes as users write them.

use serde_json::{Value, json};

use super::account::ROLE;
use super::estate::{EC2_CLASSES, Estate, class, ground};
use super::world::{ARM_IMAGE, CLUSTER, NEW_IMAGE, OLD_IMAGE, ZONES};
use crate::harness::pools::{condition, fixture, name};
use crate::harness::{Cluster, eventually};

/// The message of the class's Ready condition, which is empty if it is ready, and its status.
async fn verdict(estate: &Estate, object: &Value) -> (String, Value) {
    let (api, path) = (&estate.site.api, format!("{EC2_CLASSES}/{}", name(object)));
    let created = api.post(EC2_CLASSES, object).await;
    if !created.succeeded() {
        return (created.message().to_owned(), Value::Null);
    }
    let found = eventually("the class is judged", async || {
        let class = api.get(&path).await.ok();
        Some((condition(&class, "Ready")["message"].as_str()?.to_owned(), class["status"].clone()))
    });
    let found = found.await;
    api.delete(&path).await.ok();
    found
}

#[tokio::test]
async fn each_class_resolves_or_is_refused_by_name() {
    let estate = Estate::on(ground(Cluster::bare()).await).await;
    selectors(&estate).await;
    published_files(&estate).await;
    estate.check_calls();
}

async fn selectors(estate: &Estate) {
    let account = &estate.account;
    let parameter = account.ssm.put_parameter().name("/mine/image").r#type("String".into());
    parameter.value(NEW_IMAGE).send().await.unwrap();
    let images = |terms: Value| json!({"amiFamily": "Custom", "amiSelectorTerms": terms});
    let found = [
        (images(json!([{"ssmParameter": "/mine/image"}])), vec![NEW_IMAGE]),
        (images(json!([{"id": OLD_IMAGE}, {"name": "ami-*c"}])), vec![OLD_IMAGE, ARM_IMAGE]),
        (json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}), vec![OLD_IMAGE; 2]),
    ];
    for ((patch, ids), number) in found.into_iter().zip(0..) {
        let (message, status) = verdict(estate, &class(&format!("found-{number}"), &patch)).await;
        assert_eq!(message, "");
        assert!(status["amis"].as_array().unwrap().iter().map(|it| &it["id"]).eq(&ids), "{status}");
    }
    let refused = [
        (json!({"subnetSelectorTerms": [{"id": "subnet-0"}]}), "spec.subnetSelectorTerms: they"),
        (json!({"securityGroupSelectorTerms": [{"name": "x"}]}), "spec.securityGroupSelectorTerms"),
        (
            images(json!([{"name": "ami-*", "owner": "111111111111"}])),
            "spec.amiSelectorTerms: they",
        ),
        (json!({"amiSelectorTerms": [{"alias": "al2023@v1"}]}), "standard-1.34-v1/image_id"),
        (json!({"amiSelectorTerms": [{"alias": "al2@latest"}]}), "\"al2@latest\" is of a family"),
        (json!({"role": "absent"}), "iam:AddRoleToInstanceProfile: NoSuchEntity"),
        (json!({"ipPrefixCount": 1}), "spec.ipPrefixCount: this version of Holdfast does not"),
    ];
    for ((patch, words), number) in refused.into_iter().zip(0..) {
        let (message, _) = verdict(estate, &class(&format!("refused-{number}"), &patch)).await;
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

async fn published_files(estate: &Estate) {
    let account = &estate.account;
    account.add_role(&format!("KarpenterNodeRole-{CLUSTER}")).await;
    let tags = [
        ("Name", "my-cluster-private-secondary-1"),
        ("kubernetes.io/role/internal-elb", "1"),
        ("karpenter.sh/discovery", CLUSTER),
    ];
    account.add_subnet(ZONES[0], 7, &tags).await;
    account.add_group("named", &[("Name", "my-cluster-node")]).await;
    let placeholders = [
        ("KARPENTER_NODE_IAM_ROLE_NAME", ROLE),
        ("KARPENTER_NODE_ROLE", ROLE),
        ("NODE_ROLE", ROLE),
        ("EKS_CLUSTER_NAME", CLUSTER),
        ("CLUSTER_NAME", CLUSTER),
    ];
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/aws").into();
    let folders = fixture("nodepools").into_iter().chain([examples]);
    let entries = folders.flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let mut files: Vec<_> = entries.map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "yaml"));
    files.sort();
    let (mut resolved, mut refused) = (0, 0);
    for file in files {
        let mut text =
            std::fs::read_to_string(&file).unwrap().replace("ami-PLACEHOLDER", OLD_IMAGE);
        for (key, value) in placeholders {
            for form in [format!("${{{key}}}"), format!("<<{key}>>"), format!("${key}")] {
                text = text.replace(&form, value);
            }
        }
        for document in text.split("\n---").filter(|it| it.contains("\nkind: EC2NodeClass")) {
            let mut object: Value = serde_saphyr::from_str(document).unwrap();
            let written = name(&object).to_owned();
            object["metadata"] = json!({"name": format!("published-{}", resolved + refused)});
            let (message, _) = verdict(estate, &object).await;
            eprintln!("{} {written}: {message:?}", file.file_name().unwrap().display());
            let field = message.strip_prefix("spec.").and_then(|it| it.split(':').next());
            match field {
                _ if message.is_empty() => resolved += 1,
                // Only what the file has, or what Karpenter requires too, may be refused.
                Some(field) if !object["spec"][field].is_null() => refused += 1,
                _ if message.contains("amiFamily") && object["spec"]["amiFamily"].is_null() => {
                    refused += 1;
                }
                _ => panic!("{written} is refused with {message:?}"),
            }
        }
    }
    eprintln!("{resolved} classes resolve, and {refused} are refused");
    assert!(resolved > refused);
}
