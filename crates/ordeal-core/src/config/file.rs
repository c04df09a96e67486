//! The shape of `ordeal.toml`. The JSON Schema and the keys that the parser accepts both come from here.
#![expect(dead_code, reason = "only the derived schemas are used")]

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value as Json;

use crate::FaultKind;

/// A JSON Schema of `ordeal.toml`, for editors.
pub fn json_schema() -> Json {
    // Editors' TOML support reads draft 7, and TOML has no null.
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value();
    without_null(&mut schema);
    schema
}

/// The keys of one section, in order.
pub(super) fn keys<T: JsonSchema>() -> Vec<String> {
    let schema = T::json_schema(&mut SchemaGenerator::default());
    schema.get("properties").and_then(Json::as_object).into_iter().flat_map(|it| it.keys().cloned()).collect()
}

fn without_null(schema: &mut Json) {
    match schema {
        Json::Array(items) => {
            items.retain(|item| item != "null" && item["type"] != "null");
            items.iter_mut().for_each(without_null);
        }
        Json::Object(fields) => fields.values_mut().for_each(without_null),
        _ => {}
    }
}

/// Such as "500ms", "1m30s" or a number of seconds.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Duration {
    Text(String),
    Seconds(f64),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Scalar {
    Text(String),
    Number(f64),
    Flag(bool),
}

/// A program and its arguments. No shell reads them.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Command {
    Line(String),
    Words(Vec<Scalar>),
}

type Texts = OneOrMore<String>;

fn kind(_: &mut SchemaGenerator) -> Schema {
    let names: Vec<&str> = FaultKind::BUILT_IN.iter().map(FaultKind::name).collect();
    json_schema!({ "anyOf": [{ "enum": names }, { "type": "string" }] })
}

/// A built-in kind of fault, or the name of one of your own.
#[derive(JsonSchema)]
struct Kind(#[schemars(schema_with = "kind")] String);

/// What a client does, and what must stay true after any fault.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, title = "ordeal.toml")]
pub(super) struct File {
    app: Option<App>,
    process: Option<Vec<Process>>,
    kubernetes: Option<Kubernetes>,
    outside: Option<Outside>,
    /// Values that every pass starts with.
    values: Option<BTreeMap<String, Json>>,
    operation: Vec<Operation>,
    scenario: Option<Vec<Scenario>>,
    table: Option<Vec<Table>>,
    invariant: Option<Vec<Invariant>>,
    faults: Option<Faults>,
    fault: Option<Vec<Fault>>,
    explore: Option<Explore>,
    accept: Option<Vec<Accept>>,
    exclude_mutant: Option<Vec<ExcludeMutant>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
enum Runner {
    Compose,
    Process,
    Kubernetes,
}

/// How the app is started, and when it counts as working.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct App {
    /// Where the app runs, if this file describes several ways.
    runner: Option<Runner>,
    /// Compose files. By default, what Compose finds.
    compose: Option<Texts>,
    /// Compose profiles to turn on.
    profiles: Option<Texts>,
    /// URLs that answer once the app works.
    ready: Option<Texts>,
    /// A `ready` URL must answer with a status below this. Default: 300.
    ready_below: Option<u16>,
    /// An error from an app that says it is ready again breaks `recovers` at once.
    ready_means_working: Option<bool>,
    /// How long a fresh app may take to become ready. Default: 60s.
    start_within: Option<Duration>,
    /// After the heal, the time for one wholly successful pass. Default: 30s.
    recover_within: Option<Duration>,
    /// How long the app must make no call before invariants are judged. Default: 150ms.
    settle: Option<Duration>,
    /// Hosts outside the app that requests may go to.
    allow_hosts: Option<Texts>,
    /// A PEM file of further certificates to trust.
    tls_ca: Option<String>,
    /// Whether certificates are checked. Default: true.
    tls_verify: Option<bool>,
    /// Points the services' OTEL_* variables at Ordeal.
    opentelemetry: Option<bool>,
}

/// What the copy may reach beyond its own services. By default, nothing.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Outside {
    /// What really gets the copy's calls: "host", "host:port", "*.domain", or the path of a socket or device.
    /// "*" opens every host.
    allow: Option<Texts>,
    /// Destinations that stay blocked, and cost no verdict.
    ignore: Option<Texts>,
    /// Services that keep privileges with which they could get round the seal.
    privileged: Option<Texts>,
}

/// A service that runs as a plain process.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Process {
    /// The host name that operations and tables use.
    name: String,
    run: Command,
    /// Further environment variables. They can use {port}, {data}, {PEER} and {PEER_port}.
    env: Option<BTreeMap<String, Scalar>>,
    /// Where it runs. Default: the folder of this file.
    directory: Option<String>,
    /// The ports that URLs name, if it has more than one.
    ports: Option<OneOrMore<u16>>,
    /// The path under which tables and commands name its data folder. Default: /data.
    data: Option<String>,
    /// Processes that must be ready, or have finished, before it first starts.
    needs: Option<Texts>,
    /// A command that exits 0 once it is ready.
    health: Option<Command>,
    /// Whether it is started again when it fails by itself.
    restart: Option<bool>,
}

/// The app on Kubernetes.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Kubernetes {
    /// Files or folders to apply into a throwaway namespace.
    manifests: Option<Texts>,
    /// A running namespace to attach to. It needs `context`.
    namespace: Option<String>,
    /// The kubeconfig context.
    context: Option<String>,
    /// The image from `ordeal agent-image`, as the cluster names it.
    agent_image: Option<String>,
    /// Whether Chaos Mesh injects kill, replace, partition and latency.
    chaos_mesh: Option<bool>,
    /// The links to damage where no agent sees the calls, such as "orders -> payments".
    links: Option<Texts>,
}

/// One thing that a client does.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Operation {
    /// Also the name of its view in SQL.
    name: String,
    /// A method and a URL, such as "POST http://orders:8000/orders".
    request: Option<String>,
    /// The service that `run` runs in.
    service: Option<String>,
    run: Option<Command>,
    /// Values that are made anew in each pass, such as "{uuid}" or "{int 1..3}".
    r#let: Option<BTreeMap<String, Json>>,
    /// Request headers.
    headers: Option<BTreeMap<String, Scalar>>,
    /// A JSON body.
    json: Option<Json>,
    /// A form body.
    form: Option<BTreeMap<String, Scalar>>,
    /// A plain body.
    text: Option<Scalar>,
    expect: Option<Expect>,
    success: Option<Success>,
    /// Values to take from the answer: a JSONPath, "header NAME" or "text".
    capture: Option<BTreeMap<String, String>>,
    /// How often the same request is sent again after an unknown outcome.
    #[schemars(range(max = 100))]
    retry: Option<u32>,
    /// For one attempt. Default: 10s.
    timeout: Option<Duration>,
    /// Runs once on each fresh app.
    setup: Option<bool>,
    /// It changes nothing, so Ordeal may ask again.
    read_only: Option<bool>,
    /// Whether faults are injected at it. Default: true.
    faultable: Option<bool>,
    /// Whether redirects are followed. Default: false.
    follow_redirects: Option<bool>,
}

/// What the answer must be.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Expect {
    /// Default: any 2xx.
    status: Option<OneOrMore<u16>>,
    /// A command's exit code. Default: 0.
    exit: Option<OneOrMore<u8>>,
    /// The value at each JSONPath.
    json: Option<BTreeMap<String, Json>>,
    /// The value of each header.
    headers: Option<BTreeMap<String, Scalar>>,
    /// The whole body, trimmed.
    text: Option<Scalar>,
    /// Text that the body holds.
    contains: Option<OneOrMore<Scalar>>,
    /// How long the checks may take to come true.
    within: Option<Duration>,
}

/// Which answers acknowledge the operation. Any other has an unknown outcome.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Success {
    /// The status, or a command's exit code.
    status: Option<OneOrMore<u16>>,
    /// The Location header, in which `*` stands for any text.
    location: Option<String>,
    /// The value at each JSONPath.
    json: Option<BTreeMap<String, Json>>,
    /// Text that the body holds.
    contains: Option<Scalar>,
    /// JSONPaths that match.
    has: Option<Texts>,
    /// JSONPaths that do not match.
    lacks: Option<Texts>,
}

/// What one client does, in order.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Scenario {
    name: String,
    /// Names of operations.
    steps: Texts,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
enum Format {
    Json,
    Jsonl,
    Ndjson,
    Csv,
}

/// Evidence that invariants can query.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Table {
    /// The name that queries use.
    name: String,
    /// Columns that exist even when no row has them.
    columns: Option<Texts>,
    /// A connection string.
    postgres: Option<String>,
    /// A connection string, also for MariaDB.
    mysql: Option<String>,
    /// A service and a path in it, such as "orders:/data/orders.db".
    sqlite: Option<String>,
    /// A connection string.
    redis: Option<String>,
    /// A URL that gives JSON.
    http: Option<String>,
    run: Option<Command>,
    /// The name of a collector that your harness registers.
    collector: Option<String>,
    /// By default, all of the table that has the same name.
    query: Option<String>,
    /// A glob of Redis keys.
    keys: Option<String>,
    /// Request headers.
    headers: Option<BTreeMap<String, Scalar>>,
    /// A JSONPath; each match is a row.
    rows: Option<String>,
    paging: Option<Paging>,
    /// The service that `run` runs in.
    service: Option<String>,
    /// What `run` prints.
    format: Option<Format>,
    /// The character between the fields of CSV.
    delimiter: Option<char>,
    /// The type of each column of CSV.
    types: Option<BTreeMap<String, ColumnType>>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
enum ColumnType {
    Text,
    Number,
    Boolean,
}

/// How an HTTP table continues.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Paging {
    /// The JSONPath of the next URL, or of a cursor.
    next: Option<String>,
    /// The query parameter that takes the cursor.
    param: Option<String>,
    /// The query parameter that counts pages.
    page: Option<String>,
    /// The query parameter that counts rows.
    offset: Option<String>,
}

/// A promise about the evidence.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Invariant {
    name: String,
    /// The promise in your own words.
    promise: Option<String>,
    /// How long it may take to come true.
    within: Option<Duration>,
    /// A query that selects the subjects.
    each: Option<String>,
    /// "table.column": no value occurs twice.
    unique: Option<Texts>,
    /// Two columns that are equal for each key of `by`.
    agree: Option<[String; 2]>,
    /// Columns whose sum never changes.
    conserved: Option<Texts>,
    /// Every value of the first column is in the second.
    included: Option<[String; 2]>,
    /// An operation's value, and the column that holds it once if it was acknowledged.
    acknowledged: Option<[String; 2]>,
    /// What has to be true of each subject.
    must: Option<String>,
    /// The key column of `agree`, or one for each table.
    by: Option<Texts>,
    /// The sum of `conserved`.
    total: Option<Scalar>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "snake_case")]
enum Placement {
    Before,
    InFlight,
    After,
}

/// What may be injected.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Faults {
    /// Default: all that are not opt-in.
    kinds: Option<OneOrMore<Kind>>,
    /// When faults strike, relative to a step. Default: all three.
    placements: Option<OneOrMore<Placement>>,
    /// Services that no fault touches.
    spare: Option<Texts>,
    /// Points that a run does not owe, as the report prints them. `*` stands for any text.
    exclude: Option<Texts>,
    /// How long a pause or partition lasts. Default: 3s.
    hold: Option<Duration>,
    /// How long `delay` holds a call for its caller to give up. Default: 35s.
    max_hold: Option<Duration>,
    /// How long late damage is waited for before a kill or reset can erase it. Default: 35s.
    watch: Option<Duration>,
    /// What `latency` adds to each message. Default: 300ms.
    latency: Option<Duration>,
}

/// A fault of your own, made of commands.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Fault {
    /// Its kind in reports.
    name: String,
    /// The service that the commands run in. Default: this machine.
    service: Option<String>,
    inject: Command,
    heal: Command,
    /// A command that exits 0 only while the fault is in force.
    proof: Option<Command>,
}

/// Defaults for `ordeal explore`.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Explore {
    /// As --seed.
    seed: Option<u64>,
    /// As --max-time.
    max_time: Option<Duration>,
    /// As --fail-fast.
    fail_fast: Option<bool>,
    /// As --sample.
    sample: Option<bool>,
    /// How often a finding is replayed. Default: 3.
    replay_attempts: Option<u32>,
    /// After the sweep, send operations in random order until this many have been tried.
    steps: Option<u32>,
    /// The chance that one of those has a fault. Default: 0.3.
    #[schemars(range(min = 0, max = 1))]
    fault_probability: Option<f64>,
}

/// A known finding that stays visible and does not fail the run.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Accept {
    /// The id of a finding.
    finding: Option<String>,
    /// The property that breaks.
    property: Option<String>,
    /// Only at this operation.
    operation: Option<String>,
    fault: Option<Kind>,
    /// Why it is tolerated.
    reason: String,
}

/// A wrong answer that the checks need not notice.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct ExcludeMutant {
    /// As the strength report prints it.
    id: String,
    /// Why it does not matter.
    reason: String,
}
