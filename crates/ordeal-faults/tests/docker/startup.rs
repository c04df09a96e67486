//! When a service counts as started, and when waiting for it is of no use.

use crate::support::*;

#[tokio::test]
async fn a_broker_is_healthy_only_once_it_takes_clients() {
    // As RabbitMQ does, it opens another port first, and passes its check from then on.
    let files = Files::new(
        r#"
services:
  broker:
    <<: *idle
    command: sh -c 'httpd -p 4369; sleep 3; exec httpd -f -p 5672'
    expose: [4369, 5672]
    healthcheck: {test: "true"}
  client:
    <<: *idle
    command: sh -c 'nc broker 5672 </dev/null'
    depends_on: {broker: {condition: service_healthy}}
  app: {<<: *idle, depends_on: {client: {condition: service_completed_successfully}}}
"#,
    );
    let copy = files.start().await;
    assert_eq!(copy.finished(), ["client"]);
    copy.finish().await;
}

#[tokio::test]
async fn only_a_service_that_nothing_restarts_is_down_for_good() {
    let files = Files::new(
        r#"
services:
  quitter: {<<: *idle, command: "sh -c 'until test -e /quit; do sleep 0.1; done; exit 1'"}
  struck: *idle
"#,
    );
    let copy = files.start().await;
    let kill = copy.hit(ordeal_core::FaultKind::Kill, "struck").await;
    // The service may end under the command.
    copy.succeeds("quitter", "touch /quit").await;
    until("both are down", async || copy.problems().await.len() == 2).await;
    let unready = copy.unready().await.unwrap();
    let for_good: Vec<_> = unready.iter().filter(|it| it.is_final).map(|it| it.service.as_str()).collect();
    assert_eq!(for_good, ["quitter"]);
    proof(kill).await;
    copy.finish().await;
}
