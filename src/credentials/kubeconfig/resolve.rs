//! Turns the chosen cluster and user into an [`Access`].

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::entry::KubeconfigEntry;
use crate::Error;
use crate::credentials::exec::{Invocation, Plugin};
use crate::credentials::{Access, BearerToken, SecretSource};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
const EXEC_VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];
const NOT_IN_HEADER_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A user that is missing is an error only where credentials would be sent.
/// The caller's say in how exec plugins run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plugins {
    pub timeout: Option<Duration>,
    pub may_prompt: bool,
}

pub fn access(
    context: &KubeconfigEntry<'_>,
    cluster: &KubeconfigEntry<'_>,
    user: Result<Option<KubeconfigEntry<'_>>, Error>,
    plugins: Plugins,
) -> Result<Access, Error> {
    let server = cluster
        .text("server")?
        .ok_or_else(|| cluster.error("server is missing: add the API server's URL"))?;
    let mut access = Access {
        origin: cluster.origin(),
        server: if server.contains("://") { server.to_owned() } else { format!("http://{server}") },
        namespace: context.text("namespace")?.map(str::to_owned),
        tls_server_name: cluster.text("tls-server-name")?.map(str::to_owned),
        insecure: cluster.flag("insecure-skip-tls-verify")?,
        proxy_url: cluster.text("proxy-url")?.map(str::to_owned),
        ..Access::default()
    };
    if let Ok(Some(user)) = &user {
        access.impersonation = impersonation(user)?;
    }
    if !server.to_ascii_lowercase().starts_with("https://") {
        return Ok(access);
    }
    access.secrets.ca = cluster.source("certificate-authority")?;
    if access.insecure && access.secrets.ca.is_some() {
        return Err(
            cluster.error("a certificate authority and insecure-skip-tls-verify are both set: remove one")
        );
    }
    let Some(user) = user? else { return Ok(access) };
    access.origin = format!("{}, with {}", access.origin, user.origin_beside(cluster));

    if user.map("auth-provider")?.is_some() {
        return Err(
            user.error("auth-provider is not supported: use an exec plugin, such as kubelogin for OIDC")
        );
    }
    if let Some(chain) = user.source("client-certificate")? {
        let missing = || user.error("a client certificate needs its key: add client-key or client-key-data");
        access.secrets.certificate = Some((chain, user.source("client-key")?.ok_or_else(missing)?));
    }
    access.secrets.token = token(&user)?;
    if let (Some(exec), BearerToken::None, None) =
        (user.map("exec")?, &access.secrets.token, &access.secrets.certificate)
    {
        let invocation = invocation(&exec, cluster, &access, plugins)?;
        access.secrets.token = BearerToken::Plugin(Arc::new(Plugin::start(invocation)?));
    }
    Ok(access)
}

fn token(user: &KubeconfigEntry<'_>) -> Result<BearerToken, Error> {
    let token = user.text("token")?;
    let name = user.text("username")?;
    let password = user.text("password")?;
    Ok(match (user.text("tokenFile")?, token, name.or(password)) {
        (None, None, None) => BearerToken::None,
        (None, None, Some(_)) => {
            let pair = format!("{}:{}", name.unwrap_or_default(), password.unwrap_or_default());
            BearerToken::Basic(format!("Basic {}", BASE64_STANDARD.encode(pair)))
        }
        (_, _, Some(_)) => {
            return Err(user.error("a token and a username or password are both set: remove one"));
        }
        (Some(path), _, None) => BearerToken::Bearer {
            source: SecretSource::File(user.path(path)),
            fallback: token.map(str::to_owned),
        },
        (None, Some(token), None) => {
            BearerToken::Bearer { source: SecretSource::Bytes(token.into()), fallback: None }
        }
    })
}

fn impersonation(user: &KubeconfigEntry<'_>) -> Result<Vec<(String, String)>, Error> {
    let mut headers = Vec::new();
    let mut add = |name: &str, value: &str| headers.push((format!("Impersonate-{name}"), value.to_owned()));
    if let Some(name) = user.text("as")? {
        add("User", name);
    }
    if let Some(uid) = user.text("as-uid")? {
        add("Uid", uid);
    }
    for group in user.texts("as-groups")? {
        add("Group", group);
    }
    if let Some(extra) = user.map("as-user-extra")? {
        for key in extra.keys() {
            let name = format!("Extra-{}", utf8_percent_encode(key, NOT_IN_HEADER_NAMES));
            for value in extra.texts(key)? {
                add(&name, value);
            }
        }
    }
    if !headers.is_empty() && user.text("as")?.is_none() {
        return Err(user.error("as-uid, as-groups and as-user-extra need a user to impersonate: add `as`"));
    }
    Ok(headers)
}

fn invocation(
    exec: &KubeconfigEntry<'_>,
    cluster: &KubeconfigEntry<'_>,
    access: &Access,
    plugins: Plugins,
) -> Result<Invocation, Error> {
    let command = exec.text("command")?.ok_or_else(|| exec.error("command is missing: name the plugin"))?;
    let api_version = exec.text("apiVersion")?.filter(|version| EXEC_VERSIONS.contains(version));
    let api_version = api_version
        .ok_or_else(|| exec.error(format_args!("apiVersion must be {}", EXEC_VERSIONS.join(" or "))))?;
    let at_terminal = plugins.may_prompt && std::io::IsTerminal::is_terminal(&std::io::stdin());
    let interactive = match exec.text("interactiveMode")? {
        Some("Always") => true,
        Some("Never") => false,
        Some("IfAvailable") => at_terminal,
        None if api_version != EXEC_VERSIONS[0] => at_terminal,
        _ => return Err(exec.error("interactiveMode must be Never, IfAvailable or Always")),
    };
    let mut info = json!({ "kind": "ExecCredential", "apiVersion": api_version, "spec": { "interactive": interactive } });
    if exec.flag("provideClusterInfo")? {
        info["spec"]["cluster"] = cluster_info(cluster, access)?;
    }
    let mut env = Vec::new();
    for variable in exec.maps("env")? {
        let name =
            variable.text("name")?.ok_or_else(|| variable.error("name is missing: name the variable"))?;
        env.push((name.to_owned(), variable.text("value")?.unwrap_or_default().to_owned()));
    }
    env.push(("KUBERNETES_EXEC_INFO".to_owned(), info.to_string()));
    Ok(Invocation {
        origin: exec.origin(),
        command: if command.contains(std::path::is_separator) { exec.path(command) } else { command.into() },
        args: exec.texts("args")?.into_iter().map(str::to_owned).collect(),
        env,
        api_version: api_version.to_owned(),
        interactive,
        install_hint: exec.text("installHint")?.map(str::to_owned),
        timeout: plugins.timeout.unwrap_or(if at_terminal { LOGIN_TIMEOUT } else { DEFAULT_PLUGIN_TIMEOUT }),
    })
}

fn cluster_info(cluster: &KubeconfigEntry<'_>, access: &Access) -> Result<Value, Error> {
    let ca = access
        .secrets
        .ca
        .as_ref()
        .map(SecretSource::read)
        .transpose()
        .map_err(|error| cluster.error(error))?;
    let extensions = cluster.maps("extensions")?;
    let config =
        extensions.iter().find(|extension| extension.raw("name") == "client.authentication.k8s.io/exec");
    let fields = [
        ("server", Value::from(access.server.as_str())),
        ("tls-server-name", access.tls_server_name.clone().into()),
        ("insecure-skip-tls-verify", access.insecure.then_some(true).into()),
        ("certificate-authority-data", ca.map(|pem| BASE64_STANDARD.encode(pem)).into()),
        ("proxy-url", access.proxy_url.clone().into()),
        ("disable-compression", cluster.flag("disable-compression")?.then_some(true).into()),
    ];
    let mut info = Value::Object(crate::format::record::object(fields));
    info["config"] = config.map(|extension| extension.raw("extension").clone()).unwrap_or_default();
    Ok(info)
}
