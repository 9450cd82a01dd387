//! `kubectl ipam`, through real kubectl. It runs as a user who has only the role `cadastre-editor`,
//! or `cadastre-viewer` where that should do.

mod checking;
mod claims;
mod feel;
mod looking;
mod moving;
mod pools;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster, Output, Run, User, eventually, workspace};
use serde_json::{Value, json};

use crate::fixtures::*;

#[tokio::test]
async fn an_operator_looks_and_edits() -> Result<()> {
    play!(
        &mut start().await?,
        looking::every_kind_of_pool_is_shown_listed_and_traced,
        looking::explain_agrees_with_admission_and_writes_nothing,
        pools::a_pool_is_created_edited_and_drained,
        pools::concurrent_edits_all_land,
        claims::a_reservation_passes_between_owners_and_is_never_taken_from_one,
        claims::a_claim_in_flight_is_left_to_the_webhook,
        feel::it_behaves_in_a_terminal_a_pipe_and_a_shell,
        looking::a_list_of_several_pages_is_read_whole,
    )
}

#[tokio::test]
async fn an_operator_moves_and_repairs() -> Result<()> {
    play!(
        &mut start().await?,
        moving::an_export_gives_owners_their_addresses_again,
        moving::an_export_of_the_first_version_is_still_read,
        moving::a_file_with_errors_imports_nothing,
        moving::galaxys_pods_keep_their_addresses,
        checking::faults_are_found_and_only_the_safe_ones_fixed,
        checking::the_webhook_and_its_certificate_are_checked,
    )
}

#[tokio::test]
async fn a_cluster_is_audited_before_cadastre_is_installed() -> Result<()> {
    let cluster = Cluster::start().await?;
    feel::each_obstacle_gets_one_sentence(&cluster).await?;
    checking::a_bare_cluster_is_audited(&cluster).await?;
    moving::pools_are_proposed_and_helms_are_guarded(&cluster).await
}

async fn start() -> Result<Scene> {
    let cadastre = Cadastre::options().short_grace().flags(["--galaxy-compat"]);
    let scene = Scene::start_with(Cluster::options(), cadastre.values(json!({"pods": {"galaxyCompat": true}}))).await?;
    for role in ["viewer", "editor"] {
        let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", role).with(json!({
            "roleRef": {"kind": "ClusterRole", "name": format!("cadastre-{role}")},
            "subjects": [{"kind": "User", "name": role}],
        }));
        scene.create(&binding).await?;
        let user = scene.as_user(role, None).await?;
        eventually("the role is bound", async || Ok(user.list("IPAllocation", "").await?)).await?;
    }
    scene.create(&opted_in(namespace("shop")).labelled("team", "a")).await?;
    eventually("the API server knows that the namespace opted in", async || {
        anyhow::ensure!(scene.dry_run(&floating_pod("shop/probe")).await.is_err());
        Ok(())
    })
    .await?;
    Ok(scene)
}

fn on_node(name: &str) -> Value {
    json!({"nodeName": name})
}

/// Does the kubelet's part.
async fn run_on(user: &User, pod: &str, address: &str) -> Result<()> {
    let status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    Ok(user.patch_status("Pod", pod, &status).await.map(drop)?)
}

fn sample(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(workspace::root().join("crates/kubectl-ipam/samples").join(name))?)
}

/// The plugin in one user's hands. A line is split at its spaces.
struct Ipam(User);

impl Ipam {
    async fn viewer(scene: &Scene) -> Result<Self> {
        scene.as_user("viewer", None).await.map(Self)
    }

    async fn editor(scene: &Scene) -> Result<Self> {
        scene.as_user("editor", None).await.map(Self)
    }

    fn run(&self, line: &str) -> Run {
        self.0.kubectl(["ipam"].into_iter().chain(line.split_whitespace())).env("LC_ALL", "C")
    }

    /// Fails unless it exits with `code` and says all of `words`, however its columns are padded.
    async fn fed(&self, input: impl Into<Vec<u8>>, line: &str, code: i32, words: &[&str]) -> Result<Output> {
        let output = self.run(line).stdin(input).output().await?;
        let said = format!("{}{}", output.stdout, output.stderr);
        assert_eq!(output.code, code, "kubectl ipam {line}\n{said}");
        assert_says(&said.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "), words);
        Ok(output)
    }

    async fn done(&self, line: &str, words: &[&str]) -> Result<Output> {
        self.fed("", line, 0, words).await
    }

    async fn refused(&self, line: &str, words: &[&str]) -> Result<Output> {
        self.fed("", line, 1, words).await
    }

    async fn json(&self, line: &str, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.fed("", &format!("{line} -o json"), code, &[]).await?.stdout)?)
    }

    /// The addresses that `list` shows.
    async fn listed(&self, filters: &str) -> Result<Vec<String>> {
        let rows = self.done(&format!("list --no-headers {filters}"), &[]).await?.stdout;
        Ok(rows.lines().filter_map(|row| row.split(' ').next()).map(Into::into).collect())
    }
}
