//! What a shop has outside the cluster, where no owner reference can reach.

use anyhow::Result;
use deltafifo::kube::ObjectKey;

/// A server that holds a database for each shop. Each call must be safe to repeat.
pub trait Databases: Clone + Send + Sync + 'static {
    fn ensure(&self, shop: &ObjectKey) -> impl Future<Output = Result<()>> + Send;
    fn remove(&self, shop: &ObjectKey) -> impl Future<Output = Result<()>> + Send;
}

/// It only prints the statements that a real client would send.
#[derive(Clone)]
pub struct StandIn;

impl Databases for StandIn {
    async fn ensure(&self, shop: &ObjectKey) -> Result<()> {
        println!("CREATE DATABASE IF NOT EXISTS `{shop}`");
        Ok(())
    }

    async fn remove(&self, shop: &ObjectKey) -> Result<()> {
        println!("DROP DATABASE IF EXISTS `{shop}`");
        Ok(())
    }
}
