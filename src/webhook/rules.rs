//! Which requests reach the guard, and what becomes of each while it is down.
//!
//! The API server evaluates the match conditions itself, so a request that fails them never
//! depends on the guard.

use serde_json::{Value, json};

use super::options::{FailurePolicy, Mode, Options};
use crate::cluster::lookup::FIELD_MANAGER;
use crate::guard::claim::{ARRIVING, EVICTING_UNTIL};
use crate::guard::facts::Policy;
use crate::guard::hold::Autoscaler;
use crate::guard::{loss, taint};

pub const TIMEOUT_SECONDS: u64 = 10;
/// The label of the guard's dry-run Event, by which it sees that the API server calls it.
pub const PROBE: &str = "holdfast.dev/probe";

/// Their taints report on a node; they do not choose to empty it.
const CONTROL_PLANE: [&str; 4] = [
    "system:kube-controller-manager",
    "system:cloud-controller-manager",
    "system:serviceaccount:kube-system:node-controller",
    "system:serviceaccount:kube-system:cloud-node-controller",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Eviction,
    Hold,
    PodClaim,
    Arrivals,
    Binding,
    Creation,
    Taint,
    NoExecute,
    NodeClaimDeletion,
}

impl Rule {
    pub const ALL: [Self; 9] = {
        use Rule::*;
        [Eviction, Hold, PodClaim, Arrivals, Binding, Creation, Taint, NoExecute, NodeClaimDeletion]
    };

    /// In the webhook's name and path, in metrics, and as an audit record's action.
    pub fn name(self) -> &'static str {
        match self {
            Self::Eviction => "evict",
            Self::Hold => "hold",
            Self::PodClaim => "change-claim",
            Self::Arrivals => "change-arrivals",
            Self::Binding => "bind",
            Self::Creation => "create",
            Self::Taint => "taint",
            Self::NoExecute => "taint-no-execute",
            Self::NodeClaimDeletion => "delete-nodeclaim",
        }
    }

    fn resources(self) -> Value {
        let core = |operation, resources: &[&str]| rule("", &["v1"], operation, resources);
        match self {
            Self::Eviction => core("CREATE", &["pods/eviction"]),
            Self::Hold | Self::PodClaim => core("UPDATE", &["pods", "pods/status"]),
            Self::Arrivals => core("UPDATE", &["nodes", "nodes/status"]),
            Self::Binding => core("CREATE", &["pods/binding", "bindings"]),
            Self::Creation => core("CREATE", &["pods"]),
            Self::Taint | Self::NoExecute => core("UPDATE", &["nodes"]),
            Self::NodeClaimDeletion => {
                rule("karpenter.sh", &["v1", "v1beta1"], "DELETE", &["nodeclaims"])
            }
        }
    }

    fn fails_closed(self, options: &Options) -> bool {
        options.mode == Mode::Enforce
            && match self {
                Self::Eviction => options.eviction_failure_policy == FailurePolicy::Fail,
                Self::Hold | Self::Taint => true,
                _ => false,
            }
    }
}

/// A webhook without its `clientConfig`, and the end of its path.
#[derive(Debug, Clone)]
pub struct Hook {
    pub route: String,
    pub spec: Value,
}

impl Hook {
    pub fn new(name: &str, route: &str, rules: Value, fails_closed: bool) -> Self {
        let spec = json!({
            "name": format!("{name}.holdfast.dev"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "failurePolicy": if fails_closed { "Fail" } else { "Ignore" },
            "rules": [rules],
        });
        Self { route: route.to_owned(), spec }
    }

    pub fn labelled(mut self, key: &str) -> Self {
        self.spec["objectSelector"] = json!({"matchLabels": {key: "true"}});
        self
    }

    fn when(mut self, conditions: &[(&str, String)]) -> Self {
        let each = conditions.iter().map(|(name, cel)| json!({"name": name, "expression": cel}));
        self.spec["matchConditions"] = each.collect();
        self
    }
}

pub fn rule(group: &str, versions: &[&str], operation: &str, resources: &[&str]) -> Value {
    json!({
        "apiGroups": [group], "apiVersions": versions,
        "operations": [operation], "resources": resources,
    })
}

/// The guard runs in `namespace`, as `user`.
pub fn validating(options: &Options, policy: &Policy, namespace: &str, user: &str) -> Vec<Hook> {
    let scope = Scope { options, policy, namespace, user };
    let exempt = format!("request.userInfo.username in {}", json!(options.exempt_user));
    let mut hooks = Vec::new();
    for rule in Rule::ALL {
        let (name, mut conditions) = (rule.name(), scope.conditions(rule));
        if !options.exempt_user.is_empty() && matches!(rule, Rule::Eviction | Rule::Taint) {
            // An exempt caller passes a twin that cannot fail it, for the audit record alone.
            let theirs = [conditions.as_slice(), &[("exempt-caller", exempt.clone())]].concat();
            let mut twin = Hook::new(&format!("{name}-exempt"), name, rule.resources(), false);
            twin.spec["timeoutSeconds"] = 2.into();
            hooks.push(twin.when(&theirs));
            conditions.push(("caller-not-exempt", format!("!({exempt})")));
        }
        let hook = Hook::new(name, name, rule.resources(), rule.fails_closed(options));
        hooks.push(hook.when(&conditions));
    }
    hooks
}

struct Scope<'a> {
    options: &'a Options,
    policy: &'a Policy,
    namespace: &'a str,
    user: &'a str,
}

/// Text enters an expression only as JSON, whose strings and lists are CEL literals too.
impl Scope<'_> {
    fn conditions(&self, rule: Rule) -> Vec<(&'static str, String)> {
        let any_hold = |test: &dyn Fn(&str) -> String| {
            self.policy.keys.keys().map(test).collect::<Vec<_>>().join(" || ")
        };
        let present = |key: &str| format!("{} != ''", annotation("object", key));
        let changed = |key: &str| {
            format!("{} != {}", annotation("object", key), annotation("oldObject", key))
        };
        let claimed = |key| format!("{} != ''", annotation("oldObject", key));
        let erased = |key| ("claim-changed", format!("{} && {}", claimed(key), changed(key)));
        let taints = |object| format!("{object}.spec.?taints.orValue([])");
        let (new_taints, old_taints) = (taints("object"), taints("oldObject"));
        let terminating = "has(oldObject.metadata.deletionTimestamp)";
        match rule {
            Rule::Eviction | Rule::Binding => vec![self.guarded(), self.not_own_pod()],
            Rule::Hold => vec![
                self.guarded(),
                ("too-late", format!("{terminating} || {}", claimed(EVICTING_UNTIL))),
                (
                    "hold-changed",
                    any_hold(&|key| format!("({} && {})", present(key), changed(key))),
                ),
                (
                    "not-finalizing",
                    format!(
                        "!{terminating} || size(object.metadata.?finalizers.orValue([])) >= \
                         size(oldObject.metadata.?finalizers.orValue([]))"
                    ),
                ),
            ],
            Rule::PodClaim => vec![erased(EVICTING_UNTIL), self.not_own_write()],
            Rule::Arrivals => vec![erased(ARRIVING), self.not_own_write()],
            Rule::Creation => vec![
                self.guarded(),
                ("names-a-node", "object.spec.?nodeName.orValue('') != ''".to_owned()),
                ("annotated", any_hold(&present)),
            ],
            Rule::Taint => vec![
                ("node-not-deleted", format!("!{terminating}")),
                (
                    "autoscaler-taint-added",
                    format!(
                        "{new_taints}.exists(t, t.key in {} && \
                         !{old_taints}.exists(o, o.key == t.key))",
                        json!(Autoscaler::ALL.map(Autoscaler::taint))
                    ),
                ),
            ],
            Rule::NoExecute => vec![
                (
                    "not-the-control-plane",
                    format!(
                        "!(request.userInfo.username in {}) && \
                         !request.userInfo.username.startsWith('system:node:')",
                        json!(CONTROL_PLANE)
                    ),
                ),
                (
                    "no-execute-taint-added",
                    format!(
                        "{new_taints}.exists(t, t.effect == 'NoExecute' && !(t.key in {}) && \
                         !{old_taints}.exists(o, o.key == t.key && o.effect == t.effect && \
                         o.?value.orValue('') == t.?value.orValue('')))",
                        json!([loss::TAINTS.as_slice(), &taint::HEALTH_TAINTS].concat())
                    ),
                ),
            ],
            Rule::NodeClaimDeletion => vec![("not-deleted-yet", format!("!{terminating}"))],
        }
    }

    fn guarded(&self) -> (&'static str, String) {
        let mut cel = format!("!(request.namespace in {})", json!(self.policy.exempt_namespaces));
        if !self.policy.namespaces.is_empty() {
            cel += &format!(" && request.namespace in {}", json!(self.policy.namespaces));
        }
        ("guarded-namespace", cel)
    }

    /// An Eviction carries no labels, so the guard's pods are known by the name that a Deployment
    /// gives. Its random parts have no vowels, which tells them from `holdfast-worker-x7k2p`.
    fn not_own_pod(&self) -> (&'static str, String) {
        let random = "[bcdfghjklmnpqrstvwxz2456789]";
        let pattern = json!(format!("^{}-{random}{{6,10}}-{random}{{5}}$", self.options.name));
        let namespace = json!(self.namespace);
        let cel = format!(
            "!(request.namespace == {namespace} && has(request.name) && \
             request.name.matches({pattern}))"
        );
        ("not-the-guard", cel)
    }

    fn not_own_write(&self) -> (&'static str, String) {
        let cel = format!(
            "request.userInfo.username != {} || request.options.?fieldManager.orValue('') != {}",
            json!(self.user),
            json!(FIELD_MANAGER)
        );
        ("not-written-by-the-guard", cel)
    }
}

fn annotation(object: &str, key: &str) -> String {
    format!("{object}.metadata.?annotations[?{}].orValue('')", json!(key))
}
