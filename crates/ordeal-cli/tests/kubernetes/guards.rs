//! A throwaway namespace keeps the user's guards, and leaves real volumes alone.

use crate::cluster::{app, kubectl, observe};
use crate::support::assert_says;

#[test]
fn no_real_volume_is_bound() {
    let folder = app("compose_e2e", "fixed");
    folder.write(
        "real.yaml",
        "
{ apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: { name: disks }, provisioner: example.com/disks }
---
{ apiVersion: v1, kind: PersistentVolume, metadata: { name: ledger }, spec: { storageClassName: disks,
  capacity: { storage: 1Gi }, accessModes: [ReadWriteOnce], hostPath: { path: /var/lib/ledger } } }",
    );
    let real = folder.path.join("real.yaml").display().to_string();
    kubectl(&["apply", "--filename", &real]);
    folder.append(
        "kubernetes.yaml",
        "---
{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: data }, spec: { storageClassName: disks,
  volumeName: ledger, accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } } }",
    );
    assert_says(&observe(&folder, "true", 3), &["PersistentVolumeClaim data", "the available volume ledger"]);
    assert_eq!(kubectl(&["get", "persistentvolume", "ledger", "--output=jsonpath={.spec.claimRef}"]), "");
    kubectl(&["delete", "--filename", &real]);
}

#[test]
fn the_pod_security_level_and_network_policies_stay_in_force() {
    let folder = app("compose_e2e", "fixed");
    folder.append(
        "kubernetes.yaml",
        "---
{ apiVersion: v1, kind: Namespace, metadata: { name: shop, labels: { pod-security.kubernetes.io/enforce: restricted } } }
---
{ apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: { name: guard },
  spec: { podSelector: {}, ingress: [{}], egress: [{ to: [{ podSelector: {} }] }] } }",
    );
    assert_says(&observe(&folder, "true", 3), &["Deployment api", "violates PodSecurity \"restricted"]);

    folder.edit("kubernetes.yaml", "restricted", "baseline");
    observe(&folder, "kubectl get networkpolicies --output=name > policies", 0);
    assert_says(&folder.read("policies"), &["/guard", "/ordeal-nothing-comes-in"]);
}
