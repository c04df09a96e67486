//! One pod, as the API server describes it.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value as Json;

use super::api;
use super::api::{items, text};

/// Mounts whose loss no application minds.
const SCRATCH: [&str; 6] = ["/tmp", "/run", "/var/run", "/var/tmp", "/var/cache", "/dev/shm"];

#[derive(Clone)]
pub(super) struct Pod(pub(super) Json);

impl Pod {
    pub(super) fn name(&self) -> &str {
        api::name(&self.0)
    }

    pub(super) fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub(super) fn labels(&self) -> &Json {
        &self.0["metadata"]["labels"]
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        text(&self.0["status"]["podIP"]).parse().ok()
    }

    /// One in each family, the primary first.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        items(&self.0["status"]["podIPs"]).iter().filter_map(|it| text(&it["ip"]).parse().ok()).collect()
    }

    /// The kind and name of its workload.
    pub(super) fn owner(&self) -> (&str, &str) {
        let owner =
            items(&self.0["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let Some(owner) = owner else { return ("Pod", self.name()) };
        let hash = self.labels()["pod-template-hash"].as_str();
        match hash.and_then(|hash| text(&owner["name"]).strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => ("Deployment", deployment),
            None => (text(&owner["kind"]), text(&owner["name"])),
        }
    }

    /// It is not being deleted.
    pub(super) fn is_present(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_null()
    }

    pub(super) fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&text(&self.0["status"]["phase"]))
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.0["status"]["phase"] == "Succeeded"
            || self.0["spec"]["restartPolicy"] != "Always" && self.have_all_exited(|code| code == 0)
    }

    /// None of its own containers will run again. Its phase says so only once the sidecar has ended too.
    pub(super) fn is_done(&self) -> bool {
        let has_failed =
            |status: &Json| status["state"]["terminated"]["exitCode"].as_i64().is_some_and(|it| it != 0);
        let failed_to_begin = || {
            let mut once =
                items(&self.0["spec"]["initContainers"]).iter().filter(|it| it["restartPolicy"].is_null());
            once.any(|init| self.all_statuses().any(|it| it["name"] == init["name"] && has_failed(it)))
        };
        self.has_ended()
            || self.has_succeeded()
            || self.0["spec"]["restartPolicy"] == "Never"
                && (self.have_all_exited(|_| true) || failed_to_begin())
    }

    fn have_all_exited(&self, with: impl Fn(i64) -> bool) -> bool {
        let has_exited =
            |status: &Json| status["state"]["terminated"]["exitCode"].as_i64().is_some_and(&with);
        !self.statuses().is_empty() && self.statuses().iter().all(has_exited)
    }

    pub(super) fn containers(&self) -> &[Json] {
        items(&self.0["spec"]["containers"])
    }

    /// The one that commands run in, as for kubectl.
    pub(super) fn main_container(&self) -> &str {
        let chosen = self.0["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
        chosen.or_else(|| self.containers().first()?["name"].as_str()).unwrap_or_default()
    }

    pub(super) fn statuses(&self) -> &[Json] {
        items(&self.0["status"]["containerStatuses"])
    }

    pub(super) fn all_statuses(&self) -> impl Iterator<Item = &Json> {
        items(&self.0["status"]["initContainerStatuses"]).iter().chain(self.statuses())
    }

    pub(super) fn is_running(&self) -> bool {
        !self.statuses().is_empty()
            && self.statuses().iter().all(|status| status["state"]["running"].is_object())
    }

    pub(super) fn restarts(&self) -> u64 {
        self.statuses().iter().filter_map(|status| status["restartCount"].as_u64()).sum()
    }

    /// Whether each container has been started anew since `earlier`.
    pub(super) fn has_restarted_since(&self, earlier: &Self) -> bool {
        let is_new =
            |status: &Json| earlier.statuses().iter().all(|old| old["containerID"] != status["containerID"]);
        self.uid() != earlier.uid() || self.statuses().iter().all(is_new)
    }

    /// How its first container ended since `earlier`, once each of them has.
    pub(super) fn exit_code_since(&self, earlier: &Self) -> Option<i64> {
        let code = |old: &Json| {
            let ends = self
                .statuses()
                .iter()
                .flat_map(|now| [&now["state"]["terminated"], &now["lastState"]["terminated"]]);
            ends.into_iter().find(|end| end.is_object() && end["containerID"] == old["containerID"])?["exitCode"].as_i64()
        };
        earlier.statuses().iter().map(code).collect::<Option<Vec<_>>>()?.first().copied()
    }

    pub(super) fn grace(&self) -> Duration {
        Duration::from_secs(self.0["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30).min(300))
    }

    /// An emptyDir that may hold data.
    pub(super) fn own_data(&self) -> Option<&str> {
        let mounts = self.containers().iter().flat_map(|container| items(&container["volumeMounts"]));
        let is_scratch = |mount: &&Json| {
            SCRATCH.iter().any(|it| std::path::Path::new(text(&mount["mountPath"])).starts_with(it))
        };
        let mut names = mounts.filter(|mount| !is_scratch(mount)).map(|mount| text(&mount["name"]));
        names.find(|name| {
            items(&self.0["spec"]["volumes"])
                .iter()
                .any(|it| it["name"] == *name && it["emptyDir"].is_object())
        })
    }

    /// Why it will not start however long one waits, if that is so.
    pub(super) fn hopeless(&self) -> Option<String> {
        let lasting =
            ["ErrImageNeverPull", "InvalidImageName", "ImagePullBackOff", "CreateContainerConfigError"];
        let mut waits = self.all_statuses().map(|status| &status["state"]["waiting"]);
        waits
            .find(|wait| lasting.contains(&text(&wait["reason"])))
            .map(|wait| format!("cannot start: {}", said(wait)))
    }

    /// A clause that follows its instance's name, unless it is ready or has done its work.
    pub(super) fn problem(&self) -> Option<String> {
        let conditions = items(&self.0["status"]["conditions"]);
        let holds = |kind: &str| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
        if self.has_succeeded() || self.is_running() && holds("Ready") && self.owner().0 != "Job" {
            return None;
        }
        let exited =
            self.all_statuses().filter(|status| status["state"]["running"].is_null()).find_map(|status| {
                let code = ["state", "lastState"]
                    .iter()
                    .find_map(|it| status[it]["terminated"]["exitCode"].as_i64());
                code.filter(|code| *code != 0).map(|code| format!("exited with code {code}"))
            });
        let unplaced = conditions.iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let other = match self.is_running() {
            true if self.owner().0 == "Job" => "has not finished",
            true => "fails its readiness probe",
            false => "has not started",
        };
        let unplaced = unplaced.map(|it| format!("cannot be scheduled: {}", said(it)));
        self.hopeless().or(exited).or(unplaced).or_else(|| Some(other.to_owned()))
    }
}

fn said(state: &Json) -> String {
    format!("{} ({})", text(&state["reason"]), text(&state["message"]))
}
