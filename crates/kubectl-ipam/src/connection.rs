//! kubectl's connection flags, and the client that they describe.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use cadastre_api::keys;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::{api::Api, names};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Global options", next_display_order = 100)]
pub struct Connection {
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "CONTEXT")]
    context: Option<String>,
    /// The kubeconfig cluster
    #[arg(long, global = true, value_name = "CLUSTER")]
    cluster: Option<String>,
    /// The kubeconfig user
    #[arg(long, global = true, value_name = "KUBECONFIG_USER")]
    user: Option<String>,
    /// The namespace that `pools` and `list` keep to, and of owners and manifests that name none
    #[arg(short, long, global = true, value_name = "NAMESPACE", value_parser = names::object_name)]
    pub namespace: Option<String>,
    /// List every namespace, which is the default, even with -n
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "impersonate")]
    as_group: Vec<String>,
    /// How long to wait for each answer of the API server; 0 sets no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = names::duration)]
    pub request_timeout: Duration,
    #[arg(skip)]
    has_edited: Arc<AtomicBool>,
}

impl Connection {
    /// The namespace that the user has asked to keep to.
    pub fn only_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    pub fn names_a_cluster(&self) -> bool {
        self.context.is_some() || self.cluster.is_some()
    }

    pub fn to_context(&self, context: &str) -> Self {
        Self { context: Some(context.into()), ..self.clone() }
    }

    /// The names of the kubeconfig's contexts.
    pub fn contexts(&self) -> Result<Vec<String>> {
        let file = self.kubeconfig().map_err(|error| anyhow!(unconfigured(&error)))?;
        Ok(file.contexts.into_iter().map(|context| context.name).collect())
    }

    /// Whether a pool or a claim has been written through it.
    pub fn has_edited(&self) -> bool {
        self.has_edited.load(Ordering::Relaxed)
    }

    pub async fn open(&self) -> Result<Api> {
        let mut config = self.config().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        if let Some(user) = &self.impersonate {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        if is_on_loopback(&config) && is_proxied_by_environment(&config) {
            config.proxy_url = None;
        }
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config).map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
        Ok(Api::new(noting_edits(with_timeout(client, self.request_timeout), self.has_edited.clone()), server))
    }

    pub fn kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        }
    }

    async fn config(&self) -> Result<Config> {
        let is_unspecified = self.kubeconfig.is_none() && self.context.is_none();
        let file = match self.kubeconfig() {
            Ok(file) => file,
            Err(error) => {
                let in_a_pod = Config::incluster().ok().filter(|_| is_unspecified);
                return in_a_pod.with_context(|| unconfigured(&error));
            }
        };
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| {
            anyhow!("cannot use the kubeconfig ({error}); see `kubectl config get-contexts`, and pass --context")
        })
    }
}

fn unconfigured(error: &KubeconfigError) -> String {
    // The parser's message goes on to quote the file, which holds credentials.
    let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
    format!("no cluster is configured ({cause}); set KUBECONFIG or pass --kubeconfig")
}

fn is_on_loopback(config: &Config) -> bool {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// kubectl never sends loopback traffic to such a proxy, though it does to a kubeconfig's own.
fn is_proxied_by_environment(config: &Config) -> bool {
    let named = ["HTTPS_PROXY", "https_proxy"].into_iter().filter_map(|name| std::env::var(name).ok());
    named.filter_map(|url| url.parse::<http::Uri>().ok()).any(|url| config.proxy_url.as_ref() == Some(&url))
}

fn noting_edits(client: Client, has_edited: Arc<AtomicBool>) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: http::Request<_>| {
        let (client, has_edited, uri) = (client.clone(), has_edited.clone(), request.uri().to_string());
        let is_edit =
            request.method() != http::Method::GET && uri.contains(keys::API_VERSION) && !uri.contains("dryRun=");
        // A deletion says in its body whether it is a dry run. It only opens addresses, so the guard can do without it.
        let is_edit = is_edit && request.method() != http::Method::DELETE;
        async move {
            let response = client.send(request).await?;
            has_edited.fetch_or(is_edit && response.status().is_success(), Ordering::Relaxed);
            Ok::<_, kube::Error>(response)
        }
    });
    Client::new(service, namespace)
}

/// Limits the wait for the head of each response, so that a quiet watch stays open.
fn with_timeout(client: Client, limit: Duration) -> Client {
    if limit.is_zero() {
        return client;
    }
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let client = client.clone();
        async move {
            let late =
                || format!("no answer within {}, which --request-timeout can raise", humantime::format_duration(limit));
            let response = tokio::time::timeout(limit, client.send(request)).await;
            response.unwrap_or_else(|_| Err(kube::Error::Service(late().into())))
        }
    });
    Client::new(service, namespace)
}
