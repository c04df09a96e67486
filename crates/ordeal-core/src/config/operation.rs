//! `[[operation]]`: what a client does, and what it expects.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::parse::format::{Captures, Equalities, Name, Values, Wait, seconds, yes};
use super::parse::operation::{ActionKeys, unread_action};
use super::{JsonPath, Located, Selector};
use crate::Step;
use crate::template::{JsonTemplate, Template};

/// One thing that a client of the application does.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Operation {
    /// Its name, which is also the name of its view in SQL.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// What is sent.
    #[serde(skip, default = "unread_action")]
    #[schemars(!skip, flatten, with = "ActionKeys")]
    pub action: Action,
    /// Values that are made anew in each pass, in order, such as "{uuid}" or "{int 1..3}".
    #[serde(default, rename = "let", with = "Values")]
    pub lets: IndexMap<String, JsonTemplate>,
    /// What the answer must be. The first is always the status or the exit code.
    #[serde(skip)]
    pub checks: Vec<Check>,
    /// How long the checks may take to become true; it is asked again meanwhile.
    #[serde(skip)]
    pub within: Option<Duration>,
    /// Which answers acknowledge it. Any other has an unknown outcome.
    pub success: Option<Success>,
    /// Values that are taken from the answer: a JSONPath, "header NAME", "cookie NAME", "field NAME" or "text",
    /// each perhaps followed by "matching PATTERN".
    #[serde(default, rename = "capture", with = "Captures")]
    pub captures: IndexMap<String, Selector>,
    /// How many times it is sent again after an unknown outcome.
    #[serde(default)]
    #[schemars(range(max = Step::MOST_RETRIES))]
    pub retry: u32,
    /// How long one attempt may take.
    #[serde(default = "seconds::<10>", with = "Wait")]
    pub timeout: Duration,
    /// It runs once on each fresh app, and in no scenario.
    #[serde(default)]
    pub setup: bool,
    /// It changes nothing, so it may be asked again.
    #[serde(skip)]
    pub read_only: bool,
    /// `read_only` was not written, and the request's method decided it.
    #[serde(skip)]
    pub read_only_is_guessed: bool,
    /// Faults may be anchored to it.
    #[serde(default = "yes")]
    pub faultable: bool,
    /// A redirect is followed, and the last answer is checked.
    #[serde(default)]
    pub follow_redirects: bool,
    /// The operation with `tests` that makes this request. Ordeal then only recognises it, and each placeholder
    /// takes the value that was sent.
    pub sent_by: Option<Located<String>>,
}

/// What an operation sends.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "nearly every action is the large one")]
pub enum Action {
    /// An HTTP or HTTPS request.
    Http {
        /// In upper case.
        method: String,
        /// The URL.
        url: Located<Template>,
        /// The headers.
        headers: IndexMap<String, Template>,
        /// The body.
        body: Option<Body>,
    },
    /// A command that runs in a service.
    Command {
        /// The service.
        service: Located<String>,
        /// The program and its arguments. No shell reads them.
        run: Vec<Template>,
    },
    /// A test suite, whose requests are recorded.
    Tests {
        /// The service that it runs in. `None` is this machine.
        service: Option<Located<String>>,
        /// The program and its arguments. No shell reads them.
        run: Vec<Template>,
    },
}

impl Action {
    /// Whether its answer has a status, and not an exit code.
    pub fn is_http(&self) -> bool {
        matches!(self, Self::Http { .. })
    }

    /// Whether it runs a test suite.
    pub fn is_tests(&self) -> bool {
        matches!(self, Self::Tests { .. })
    }

    /// The service that it runs in.
    pub fn service(&self) -> Option<&Located<String>> {
        match self {
            Self::Http { .. } => None,
            Self::Command { service, .. } => Some(service),
            Self::Tests { service, .. } => service.as_ref(),
        }
    }

    /// The URL of a request.
    pub fn url(&self) -> Option<&Located<Template>> {
        if let Self::Http { url, .. } = self { Some(url) } else { None }
    }
}

/// The body of a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// `application/json`.
    Json(JsonTemplate),
    /// `application/x-www-form-urlencoded`.
    Form(Fields),
    /// `multipart/form-data`.
    Multipart(Fields, Vec<(String, Upload)>),
    /// `text/plain`, unless a header says otherwise.
    Text(Template),
}

/// The fields of a form. One with several values is sent once for each.
pub type Fields = IndexMap<String, Vec<Template>>;

/// A file that is sent with a form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    /// The file's name.
    pub name: Template,
    /// Its media type. Default: "text/plain".
    #[serde(rename = "type")]
    pub media_type: Option<Template>,
    /// What it holds.
    pub text: Template,
}

impl Body {
    /// Each field of a form with each of its values.
    pub fn fields(&self) -> impl Iterator<Item = (&String, &Template)> {
        let fields = match self {
            Self::Form(fields) | Self::Multipart(fields, _) => Some(fields),
            _ => None,
        };
        fields.into_iter().flatten().flat_map(|(name, values)| values.iter().map(move |value| (name, value)))
    }

    fn templates(&self) -> Vec<&Template> {
        let others = match self {
            Self::Json(json) => json.templates(),
            Self::Text(text) => vec![text],
            Self::Form(_) => Vec::new(),
            Self::Multipart(_, files) => files
                .iter()
                .flat_map(|(_, it)| [&it.name, &it.text].into_iter().chain(&it.media_type))
                .collect(),
        };
        self.fields().map(|(_, value)| value).chain(others).collect()
    }
}

/// The answers that acknowledge an operation: those of which all this is true. Any other has an unknown outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Success {
    /// The status or the exit code is one of these, if there are any.
    pub status: Vec<i64>,
    /// The `Location` header matches this, in which `*` stands for any text.
    pub location: Option<Template>,
    /// What each JSONPath matches equals its value.
    #[serde(with = "Equalities")]
    pub json: Vec<(JsonPath, JsonTemplate)>,
    /// The body or the standard output contains this.
    pub contains: Option<Template>,
    /// Each of these JSONPaths matches.
    pub has: Vec<JsonPath>,
    /// None of these JSONPaths matches.
    pub lacks: Vec<JsonPath>,
}

impl Success {
    /// Every template in it.
    pub fn templates(&self) -> Vec<&Template> {
        let values = self.json.iter().flat_map(|(_, value)| value.templates());
        self.location.iter().chain(values).chain(&self.contains).collect()
    }
}

/// One expectation about an answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The HTTP status is one of these; any 2xx if there are none.
    Status(Vec<i64>),
    /// The exit code is one of these.
    Exit(Vec<i64>),
    /// Part of the answer equals a value.
    Equals(Selector, JsonTemplate),
    /// The body or the standard output contains a text.
    Contains(Template),
}

impl Check {
    /// The templates of its expected value.
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Status(_) | Self::Exit(_) => Vec::new(),
            Self::Equals(_, expected) => expected.templates(),
            Self::Contains(text) => vec![text],
        }
    }
}

impl Operation {
    /// The name of the property that each check stands for: `read_order.status`, `read_order.$.qty`.
    pub fn properties(&self) -> Vec<String> {
        let name = &self.name.value;
        let property = |check: &Check| match check {
            Check::Status(_) => format!("{name}.status"),
            Check::Exit(_) => format!("{name}.exit"),
            Check::Equals(selector, _) => format!("{name}.{selector}"),
            Check::Contains(text) => format!("{name}.contains {text}"),
        };
        self.checks.iter().map(property).collect()
    }

    /// The name of the property that each capture stands for: `place_order.capture id`.
    pub fn capture_properties(&self) -> Vec<String> {
        self.captures.keys().map(|capture| format!("{}.capture {capture}", self.name.value)).collect()
    }

    /// The properties of its checks, then those of its captures.
    pub fn all_properties(&self) -> Vec<String> {
        if self.sent_by.is_some() {
            Vec::new()
        } else {
            [self.properties(), self.capture_properties()].concat()
        }
    }

    /// Whether a scenario can have it.
    pub fn is_step(&self) -> bool {
        !self.setup && self.sent_by.is_none()
    }

    /// The templates of what it sends.
    pub fn sent_templates(&self) -> Vec<&Template> {
        match &self.action {
            Action::Command { run, .. } | Action::Tests { run, .. } => run.iter().collect(),
            Action::Http { url, headers, body, .. } => {
                let body = body.iter().flat_map(Body::templates);
                [&url.value].into_iter().chain(headers.values()).chain(body).collect()
            }
        }
    }

    /// Every template in it.
    pub fn templates(&self) -> Vec<&Template> {
        let lets = self.lets.values().flat_map(JsonTemplate::templates);
        lets.chain(self.sent_templates()).chain(self.answer_templates()).collect()
    }

    /// The templates that its answer is compared with.
    fn answer_templates(&self) -> impl Iterator<Item = &Template> {
        self.checks.iter().flat_map(Check::templates).chain(self.success.iter().flat_map(Success::templates))
    }

    /// The names that an earlier step has to bind.
    pub fn inputs(&self) -> IndexSet<&str> {
        let mut inputs = IndexSet::new();
        for (position, value) in self.lets.values().enumerate() {
            let used = value.templates().into_iter().flat_map(Template::variables);
            inputs.extend(
                used.filter(|name| self.lets.get_index_of(*name).is_none_or(|index| index >= position)),
            );
        }
        let used =
            self.sent_templates().into_iter().chain(self.answer_templates()).flat_map(Template::variables);
        inputs.extend(used.filter(|name| !self.lets.contains_key(*name)));
        inputs
    }

    /// The names that it binds.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.lets.keys().chain(self.captures.keys()).map(String::as_str)
    }

    /// The columns that its view has beside those of `history`: what it binds, then what it uses.
    pub fn value_names(&self) -> IndexSet<&str> {
        self.outputs().chain(self.inputs()).collect()
    }
}
