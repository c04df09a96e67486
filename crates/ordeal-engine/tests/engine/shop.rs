//! Orders that are charged, with the ways of getting that wrong.

use ordeal_engine::fake::{Context, FakeRuntime, Request, Response};
use serde_json::{Value as Json, json};

use crate::support::{insert, rows};

pub(crate) const OPERATIONS: &str = r#"
[app]
recover_within = "3s"

[[operation]]
name = "place_order"
request = "POST http://orders/orders"
let = { ref = "{uuid}", qty = "{int 1..9}" }
json = { ref = "{ref}", qty = "{qty}" }
expect = { status = 201, json = { "$.ref" = "{ref}" } }
capture = { id = "$.id" }
retry = 1

[[operation]]
name = "read_order"
request = "GET http://orders/orders/{id}"
expect = { status = 200, json = { "$.ref" = "{ref}", "$.qty" = "{qty}" } }

[[table]]
name = "charges"
http = "http://payments/charges"
columns = ["ref", "qty"]
"#;

pub(crate) const CHARGED_ONCE: &str = r#"
[[invariant]]
name = "charged_once"
unique = "charges.ref"
"#;

pub(crate) const PAID: &str = r#"
[[invariant]]
name = "paid"
each = "select o.ref, o.qty, c.qty as charged from place_order o left join charges c using (ref) where o.outcome = 'ok'"
must = "charged = qty"
"#;

pub(crate) fn config() -> String {
    [OPERATIONS, CHARGED_ONCE, PAID].concat()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variant {
    Correct,
    /// Asks again after a lost reply, and payments cannot tell.
    DoubleCharge,
    /// Correct, through a call with another name.
    OtherCall,
    /// The double charge, through that other call.
    OtherCallDoubleCharge,
    /// Answers 201 when the charge got no reply.
    Optimistic,
    /// Wrong only if the second try at a charge fails as well.
    GivesUpAtLast,
    /// Charges nothing through any call.
    NoCalls,
}

pub(crate) fn shop(variant: Variant) -> FakeRuntime {
    FakeRuntime::new().service("orders", move |service, request| orders(variant, service, request)).service(
        "payments",
        move |service, request| async move {
            if request.line == "GET /charges" {
                return Response::new(200, rows(&service, "charges"));
            }
            let repeats = matches!(variant, Variant::DoubleCharge | Variant::OtherCallDoubleCharge);
            if repeats || !rows(&service, "charges").contains(&request.body) {
                insert(&service, "charges", request.body);
            }
            Response::new(201, Json::Null)
        },
    )
}

async fn orders(variant: Variant, service: Context, request: Request) -> Response {
    let find =
        |field: &str, value: &Json| rows(&service, "orders").into_iter().find(|order| order[field] == *value);
    if let Some(id) = request.line.strip_prefix("GET /orders/") {
        return find("id", &json!(id))
            .map_or(Response::new(404, Json::Null), |order| Response::new(200, order));
    }
    if let Some(order) = find("ref", &request.body["ref"]) {
        return Response::new(201, order);
    }
    let line = match variant {
        Variant::OtherCall | Variant::OtherCallDoubleCharge => "PUT /payments",
        _ => "POST /charges",
    };
    let charge =
        async || service.call("payments", line, request.body.clone()).await.is_ok_and(|it| it.status < 300);
    let is_paid = match variant {
        Variant::NoCalls => true,
        Variant::Optimistic => charge().await | true,
        Variant::GivesUpAtLast => charge().await || charge().await | true,
        _ => charge().await,
    };
    if !is_paid {
        return Response::new(503, Json::Null);
    }
    // Ids depend on the wall clock, so no two copies of the app give out the same ones.
    let id = format!("order-{:?}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let order = json!({ "id": id, "ref": request.body["ref"], "qty": request.body["qty"] });
    insert(&service, "orders", order.clone());
    Response::new(201, order)
}
