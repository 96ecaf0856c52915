//! What the janitor may do in the cluster. Unless a test says otherwise, that is what the Helm chart grants.

use std::process::Command;

use serde::Deserialize;

use super::{Kube, Value, control_plane::ADMIN_TOKEN, elements, json, output_of, text, until};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/ebs-janitor");
const NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    Admin,
    /// What the chart grants to one of `drill.subjects`.
    Drill,
    /// What the chart of release 0.1.0 granted out of dry run.
    FirstRelease,
    /// The chart's roles under these `--set` values, with the `withheld` resources removed from every rule.
    Chart {
        values: Vec<String>,
        withheld: Vec<String>,
    },
}

impl Rights {
    pub fn chart(values: &[&str]) -> Self {
        Self::Chart { values: values.iter().map(|&value| value.to_owned()).collect(), withheld: Vec::new() }
    }

    pub fn audit() -> Self {
        Self::chart(&[])
    }

    pub fn enforce() -> Self {
        Self::chart(&["config.dryRun=false"])
    }

    pub fn without(mut self, resource: &str) -> Self {
        let Self::Chart { withheld, .. } = &mut self else { panic!("nothing can be withheld from the admin") };
        withheld.push(resource.to_owned());
        self
    }

    /// Installs the roles under this release name, and returns a token of its service account.
    pub(super) fn grant(&self, kube: &Kube, release: &str) -> String {
        let (mut objects, withheld) = match self {
            Self::Admin => return ADMIN_TOKEN.to_owned(),
            Self::Chart { values, withheld } => (render(release, values), withheld.clone()),
            Self::FirstRelease => (objects_in(include_str!("../../golden/rights-0.1.0/roles.yaml")), Vec::new()),
            // The Helm release is in dry run, so its service account gets only the audit's roles and the drill's.
            Self::Drill => {
                let subject = [("kind", "ServiceAccount"), ("name", release), ("namespace", NAMESPACE)];
                (render(release, &subject.map(|(key, value)| format!("drill.subjects[0].{key}={value}"))), Vec::new())
            }
        };
        objects.retain(|object| object["kind"] == "ServiceAccount" || text(&object["kind"]).contains("Role"));
        for rules in objects.iter_mut().filter_map(|object| object.get_mut("rules")?.as_array_mut()) {
            for rule in rules.iter_mut() {
                rule["resources"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|resource| !withheld.iter().any(|name| resource == name));
            }
            rules.retain(|rule| !elements(&rule["resources"]).is_empty());
        }
        let handles = kube.create_all(objects.clone());
        let account = handles.iter().find(|handle| handle.path.contains("/serviceaccounts/")).unwrap();
        for role in objects.iter().filter(|role| !elements(&role["rules"]).is_empty()) {
            until("the authorizer has seen the role", || is_in_force(kube, &account.name, role));
        }
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        text(&kube.send("POST", &format!("{}/token", account.path), Some(&request))["status"]["token"]).to_owned()
    }
}

/// The chart's objects under these `--set` values.
pub fn render(release: &str, values: &[String]) -> Vec<Value> {
    let mut helm = Command::new("helm");
    helm.args(["template", release, CHART, "--namespace", NAMESPACE]).env("KUBECONFIG", "/dev/null");
    objects_in(&output_of(helm.args(values.iter().flat_map(|value| ["--set", value]))))
}

fn objects_in(manifests: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(manifests).map(|document| Value::deserialize(document).unwrap());
    documents.filter(Value::is_object).collect()
}

fn is_in_force(kube: &Kube, account: &str, role: &Value) -> bool {
    let rule = &role["rules"][0];
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{NAMESPACE}:{account}"),
        "resourceAttributes": {
            "namespace": role["metadata"]["namespace"],
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "name": rule["resourceNames"][0],
            "verb": rule["verbs"][0],
        },
    }});
    kube.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", Some(&review))["status"]["allowed"] == true
}
