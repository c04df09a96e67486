//! Reads `[[process]]` and `[kubernetes]`.

use super::reader::{Node, Read};
use crate::config::{KubernetesConfig, Located, ProcessConfig, file};

pub(super) fn process(node: Node<'_>) -> Read<ProcessConfig> {
    let section = node.section::<file::Process>("[[process]]")?;
    let located_command = |node: Node<'_>| node.command().map(|words| node.locate(words));
    let variable = |node: Node<'_>| node.template().map(|value| node.locate(value));
    let port = |node: Node<'_>| node.integer_in(1, u16::MAX.into()).map(|port| port as u16);
    Ok(ProcessConfig {
        name: section.required("name", Node::name)?,
        run: section.required("run", located_command)?,
        env: section.or_default("env", |node| node.map(variable))?,
        directory: section.optional("directory", Node::text)?,
        ports: section.or_default("ports", |node| node.list(port))?,
        data: section.optional("data", data)?.unwrap_or_else(|| "/data".to_owned()),
        needs: section.or_default("needs", |node| node.list(Node::located_text))?,
        health: section.optional("health", located_command)?,
        restart: section.or_default("restart", Node::flag)?,
    })
}

fn data(node: Node<'_>) -> Read<String> {
    let path = node.text()?.trim_end_matches('/').to_owned();
    if path.starts_with('/') {
        return Ok(path);
    }
    Err(node
        .problem("expected an absolute path, such as \"/data\"")
        .help("this is only the name by which tables find the folder that Ordeal makes"))
}

pub(super) fn kubernetes(node: Node<'_>) -> Read<KubernetesConfig> {
    let section = node.section::<file::Kubernetes>("[kubernetes]")?;
    let source = section.exactly_one(&["manifests", "namespace"])?;
    if source.key() == "namespace" {
        section.refuse(&["agent_image"], "namespace")?;
        if section.node("context").is_none() {
            return Err(source.problem("attaching to a namespace needs `context` too").help(
                "name the cluster's context; the current one is never assumed, since faults do real damage",
            ));
        }
    } else if source.items().is_empty() {
        return Err(source.problem("name at least one file or folder"));
    }
    Ok(KubernetesConfig {
        manifests: section.or_default("manifests", |node| node.list(Node::located_text))?,
        namespace: section.optional("namespace", Node::template)?,
        context: section.optional("context", Node::template)?,
        agent_image: section.optional("agent_image", Node::template)?,
        chaos_mesh: section.or_default("chaos_mesh", Node::flag)?,
        links: section.or_default("links", |node| node.list(link))?,
    })
}

fn link(node: Node<'_>) -> Read<Located<(String, String)>> {
    match node.text()?.split_once("->") {
        Some((caller, callee)) => Ok(node.locate((caller.trim().to_owned(), callee.trim().to_owned()))),
        None => {
            Err(node.problem("expected a caller and its callee").help("for example \"orders -> payments\""))
        }
    }
}
