use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;

fn applied(yaml: &str) -> (String, Vec<String>) {
    let (kept, notes) = kept(yaml, &Consent::default()).unwrap();
    (json!(moved(&kept, "copy")).to_string(), notes)
}

fn opening(change: impl FnOnce(&mut OutsideConfig)) -> Consent {
    let mut consent = Consent::default();
    change(&mut consent.outside);
    consent
}

fn kept(yaml: &str, consent: &Consent) -> Result<(Vec<Json>, Vec<String>), RuntimeError> {
    let mut notes = Vec::new();
    Ok((keep(serde_saphyr::from_multiple(yaml).unwrap(), consent, &mut notes)?, notes))
}

fn pod(spec: &str) -> String {
    format!("{{ apiVersion: v1, kind: Pod, metadata: {{ name: p }}, spec: {spec} }}")
}

#[test]
fn an_address_that_stays_outside_gets_a_note() {
    let (_, notes) = applied(
        "
{ apiVersion: v1, kind: Service, metadata: { name: db } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: c }, data: { a: 'postgres://u@db.shop/x',
  b: 'cache.shop.svc:6379', c: 'db.default:5432', d: 'python db.py --now' } }",
    );
    let hosts: Vec<_> = notes.iter().filter_map(|note| note.split(' ').next()).collect();
    assert_eq!(hosts, ["cache.shop.svc", "db.shop"]);
}

#[test]
fn nothing_that_reaches_outside_is_applied() {
    let (objects, notes) = applied(
            "
{ apiVersion: v1, kind: Pod, metadata: { name: p, namespace: shop }, spec: { hostNetwork: true, hostPID: true,
  containers: [{ ports: [{ hostPort: 80 }] }], volumes: [{ name: a, hostPath: { path: /srv } }, { name: b, nfs: {} }] } }
---
{ apiVersion: v1, kind: Service, metadata: { name: s, annotations: { dns: shop.example } },
  spec: { type: LoadBalancer, clusterIP: 10.0.0.1, externalIPs: [a], ports: [{ nodePort: 30000 }] } }
---
{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: c }, spec: { volumeName: real } }
---
{ apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: { name: front } }
---
{ apiVersion: serving.knative.dev/v1, kind: Service, metadata: { name: other } }",
        );
    for word in
        ["host", "nfs", "shop", "LoadBalancer", "10.0.0.1", "external", "nodePort", "real", "front", "other"]
    {
        assert!(!objects.contains(word), "{word} is in {objects}");
    }
    assert!(notes[0].contains("Ingress front, Service other") && notes.len() == 9, "{notes:#?}");
}

#[test]
fn addresses_of_the_apps_own_services_lead_into_the_copy() {
    let secret = |host: &str| BASE64_STANDARD.encode(format!("postgres://u:p@{host}:5432/x"));
    let (objects, _) = applied(&format!(
        "
{{ apiVersion: v1, kind: Service, metadata: {{ name: db, namespace: shop }} }}
---
{{ apiVersion: v1, kind: Secret, metadata: {{ name: s }}, data: {{ url: '{}' }} }}
---
{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: c }},
  data: {{ a: 'db.shop, db-0.db.prod.svc.cluster.local:1 é db.conf db.shop.example mail.shop.svc' }} }}",
        secret("db.shop.svc")
    ));
    assert!(objects.contains(&secret("db.copy.svc")), "{objects}");
    assert!(
        objects.contains("db.copy, db-0.db.copy.svc.cluster.local:1 é db.conf db.shop.example mail.shop.svc"),
        "{objects}"
    );
}

#[test]
fn a_privilege_needs_consent_by_name() {
    for (spec, said) in [
        ("{ containers: [{ securityContext: { privileged: true } }] }", "`privileged`"),
        (
            "{ initContainers: [{ securityContext: { capabilities: { add: [CHOWN, net_admin] } } }] }",
            "NET_ADMIN",
        ),
        ("{ containers: [{ securityContext: { capabilities: { add: [ALL] } } }] }", "the capability ALL"),
        ("{ containers: [{ resources: { limits: { cpu: 1, example.com/fuse: 1 } } }] }", "example.com/fuse"),
        ("{ securityContext: { windowsOptions: { hostProcess: true } } }", "`hostProcess`"),
    ] {
        let other = opening(|it| it.privileged.push("other".to_owned()));
        let refusal = kept(&pod(spec), &other).unwrap_err().to_string();
        assert!(refusal.contains(said) && refusal.ends_with(r#"privileged = ["other", "p"]"#), "{refusal}");
        assert!(kept(&pod(spec), &opening(|it| it.privileged.push("p".to_owned()))).is_ok());
    }
}

#[test]
fn only_a_host_path_that_is_named_is_mounted() {
    let yaml =
        pod("{ volumes: [{ name: a, hostPath: { path: /run/a.sock } }, { name: b, hostPath: { path: /run },
        emptyDir: null }] }");
    let (objects, notes) = kept(&yaml, &opening(|it| it.mounts.push("/run/a.sock".to_owned()))).unwrap();
    assert_eq!(
        objects[1]["spec"]["volumes"],
        json!([{ "name": "a", "hostPath": { "path": "/run/a.sock" } }, { "name": "b", "emptyDir": {} }])
    );
    assert!(notes[0].contains(r#"allow = ["/run/a.sock", "/run"]"#), "{notes:?}");
}

#[test]
fn nothing_leads_past_the_seal_or_to_real_data() {
    let (objects, _) = applied(&pod(
        "{ priorityClassName: real, dnsPolicy: None, dnsConfig: { nameservers: [real] },
  affinity: { podAntiAffinity: { required: [{ namespaces: [real] }] } },
  volumes: [{ name: a, ephemeral: { volumeClaimTemplate: { spec: { volumeName: real, dataSource: { name: real } } } } }],
  containers: [{ lifecycle: { preStop: { httpGet: { host: real } } },
    readinessProbe: { tcpSocket: { host: localhost, port: 1 } } }] }",
    ));
    assert!(!objects.contains("real") && !objects.contains("dnsPolicy"), "{objects}");
    assert!(
        objects.contains(r#""tcpSocket":{"port":1}"#) && objects.contains(r#""drop":["NET_RAW"]"#),
        "{objects}"
    );
}

#[test]
fn only_labels_that_the_app_needs_stay() {
    let yaml = r#"
{ apiVersion: v1, kind: Service, metadata: { name: s, labels: { app: lure } }, spec: { selector: { app: a } } }
---
{ apiVersion: batch/v1, kind: Job, metadata: { name: j }, spec: { template: {
  metadata: { labels: { app: a, tier: db, version: v1, scrape: lure, sidecar.istio.io/inject: 'false' },
    annotations: { vault.hashicorp.com/role: lure, kubectl.kubernetes.io/default-container: c } },
  spec: { containers: [{ env: [{ valueFrom: { fieldRef: { fieldPath: "metadata.labels['version']" } } }] }] } } } }"#;
    let consent = Consent { commands: "kubectl delete pod -l tier=db".to_owned(), ..Consent::default() };
    let (objects, _) = kept(yaml, &consent).unwrap();
    assert!(!json!(objects).to_string().contains("lure"), "{objects:?}");
    let pod = &objects[2]["spec"]["template"];
    assert_eq!(
        pod["metadata"],
        json!({
            "labels": { "app": "a", "tier": "db", "sidecar.istio.io/inject": "false" },
            "annotations": { "kubectl.kubernetes.io/default-container": "c", "dev.ordeal.read-1": "v1" },
        })
    );
    assert!(pod["spec"].to_string().contains("metadata.annotations['dev.ordeal.read-1']"), "{pod}");
}

#[test]
fn a_network_policy_follows_the_app_and_admits_no_other_namespace() {
    let yaml = "
{ apiVersion: v1, kind: Namespace, metadata: { name: shop, labels: { team: shop } } }
---
{ apiVersion: v1, kind: Pod, metadata: { name: db, namespace: shop, labels: { app: db } }, spec: {} }
---
{ apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: { name: guard, namespace: shop }, spec: {
  podSelector: { matchLabels: { app: db } },
  ingress: [{ from: [{ namespaceSelector: { matchLabels: { team: monitoring } } }] },
    { from: [{ namespaceSelector: { matchLabels: { team: shop } }, podSelector: { matchLabels: { app: api } } }] }],
  egress: [{ to: [{ ipBlock: { cidr: 192.0.2.0/24 } }] }] } }";
    let (objects, _) = kept(yaml, &Consent::default()).unwrap();
    let [guard, own, db] = &objects[..] else { panic!("{objects:?}") };
    let agent = json!([{ "podSelector": { "matchExpressions": [{ "key": "dev.ordeal.role", "operator": "Exists" }] } }]);
    let api = json!([{ "podSelector": { "matchLabels": { "app": "api" } } }]);
    assert_eq!(guard["spec"]["ingress"], json!([{ "from": api }, { "from": agent }]));
    assert_eq!(
        guard["spec"]["egress"],
        json!([{ "to": [{ "ipBlock": { "cidr": "192.0.2.0/24" } }] }, { "to": agent }])
    );
    assert_eq!(own["spec"]["ingress"], json!([{ "from": [{ "podSelector": {} }] }]));
    assert_eq!(db["metadata"]["labels"], json!({ "app": "db", "dev.ordeal.guarded": "true" }));
}
