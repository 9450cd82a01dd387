//! Cadastre's admission webhook and controllers.

mod release;
mod self_test;
mod server;
mod tls;

use clap::Parser;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    namespace: String,
    #[arg(long)]
    listen: std::net::SocketAddr,
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    tls: tls::Options,
    #[command(flatten)]
    server: server::Options,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt().init();
    let client = kube::Client::try_default().await?;
    if args.self_test {
        return self_test::run(client).await;
    }
    let listener = server::bind(args.listen)?;
    tokio::spawn(release::hand_over_crds(client.clone()));
    let tls = tls::start(client, &args.namespace, &args.tls).await?;
    tracing::info!(certificate_expires_at = tls.expires_at(), "serving");
    let shutdown = async { drop(tokio::signal::ctrl_c().await) };
    server::serve(listener, tls, &args.server, axum::Router::new(), shutdown).await
}
