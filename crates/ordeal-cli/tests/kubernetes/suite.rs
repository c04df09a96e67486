//! A team's own tests as the workload, in a pod.

use crate::cluster::{AGENT, app};

const TESTER: &str = "---
apiVersion: apps/v1
kind: Deployment
metadata: { name: tester }
spec:
  selector: { matchLabels: { app: tester } }
  template:
    metadata: { labels: { app: tester } }
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{ name: tester, image: ordeal-fixture/base, imagePullPolicy: Never, command: [sleep, '9999'] }]
";

const WORKLOAD: &str = r#"
[faults]
kinds = ['lose_reply']
[[operation]]
name = 'api_tests'
service = 'tester'
tests = ['sh', '-c', '''wget -qO- --header content-type:application/json ${ORDEAL_URL}/orders \
    --post-data "{{\"ref\": \"$(cat /proc/sys/kernel/random/uuid)\", \"qty\": 1}}"''']
[[operation]]
name = 'place_order'
sent_by = 'api_tests'
request = 'POST http://orders:8000/orders'
json = { ref = '{ref}' }
[[table]]
name = 'orders'
sqlite = 'orders:/data/orders.db'
[[table]]
name = 'charges'
sqlite = 'payments:/data/payments.db'
[[invariant]]
name = 'charged_once'
each = '''select p.ref, count(*) as charges from place_order p
          join orders o on o.ref = p.ref join charges c on c.order_id = o.id group by p.ref'''
must = 'charges = 1'
"#;

#[test]
fn a_request_that_tests_in_a_pod_make_is_an_operation_with_its_values() {
    let folder = app("shop", "double_charge");
    folder.append("kubernetes.yaml", TESTER);
    let own = folder.read("ordeal.toml");
    let context = own.lines().find(|line| line.starts_with("context")).unwrap();
    let start = format!(
        "[app]\nrunner = 'kubernetes'\n[kubernetes]\nmanifests = 'kubernetes.yaml'\n{context}\n{AGENT}"
    );
    folder.write("ordeal.toml", &(start + WORKLOAD));

    let result = folder.json(&["explore", "--fail-fast", "--replay-attempts=1"], 1);
    assert_eq!(result["findings"][0]["property"], "charged_once", "{result:#}");
}
