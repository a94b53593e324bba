//! Gets a claim its instance.
//!
//! The finalizer is there before the launch, and the provider launches once for each claim, so a
//! leader may die at any point: its successor finds the instance, to record it or to terminate it.

use jiff::Timestamp;
use kube::ResourceExt;

use super::reached;
use crate::cloud::{CloudError, Instance};
use crate::cluster::crds::{self, NodeClaim};
use crate::controller::marks::{self, condition};
use crate::controller::{Controller, Error, snapshot};
use crate::lifecycle::offerings::{self, Shortage};
use crate::model::instance::InstanceType;
use crate::model::labels::Requirement;

impl Controller {
    pub(super) async fn launch(&self, claim: &NodeClaim) -> Result<(), Error> {
        let claim = self.store.claims.edit(claim, marks::add_finalizer).await?;
        let Some(claim) = claim.filter(|claim| marks::deleted(&**claim).is_none()) else {
            return Ok(());
        };
        let class_name = &claim.spec.node_class_ref.name;
        let class = match self.class(class_name, Timestamp::now()) {
            Ok(class) => class,
            Err(cause) => return self.launch_failed(&claim, "NodeClassNotReady", cause).await,
        };
        let requirements: Vec<Requirement> = snapshot::requirements(&claim);
        let requests = crds::resources(&claim.spec.resources.requests);
        let choices =
            offerings::choices(&class.instance_types, &requirements, claim.labels(), &requests);
        let launched = if choices.is_empty() {
            let found = self.cloud("Get", self.provider.find(&claim)).await?;
            found.ok_or(CloudError::NoCapacity(Vec::new()))
        } else {
            self.cloud("Create", self.provider.launch(&claim, &choices)).await
        };
        match launched {
            Ok(instance) => {
                self.avoid(class_name, &instance.passed_over);
                self.record_launch(&claim, &instance, &class.instance_types).await
            }
            Err(CloudError::Failed(cause)) => {
                self.launch_failed(&claim, "LaunchFailed", cause).await
            }
            // The next plan avoids these offerings, and may need quite other nodes.
            Err(CloudError::NoCapacity(shortages)) => {
                self.avoid(class_name, &shortages);
                let message = match shortages.is_empty() {
                    true => "no available offering meets the claim's requirements".to_owned(),
                    false => CloudError::NoCapacity(shortages).to_string(),
                };
                self.warn(&*claim, "InsufficientCapacityError", message);
                self.delete_claim(&claim, "insufficient_capacity").await
            }
        }
    }

    fn avoid(&self, class: &str, shortages: &[Shortage]) {
        if !shortages.is_empty()
            && let Some(market) = self.memory.borrow_mut().classes.get_mut(class)
        {
            market.sold_out(shortages, Timestamp::now());
        }
    }

    async fn record_launch(
        &self,
        claim: &NodeClaim,
        instance: &Instance,
        instance_types: &[InstanceType],
    ) -> Result<(), Error> {
        let price = snapshot::price(&instance.labels, |name| {
            instance_types.iter().find(|it| it.name == name)
        });
        let record = |claim: &mut NodeClaim| {
            claim.labels_mut().extend(instance.labels.clone());
            let price = price.map(|price| (marks::PRICE.to_owned(), price.dollars().to_string()));
            claim.annotations_mut().extend(instance.annotations.clone().into_iter().chain(price));
            let status = claim.status.get_or_insert_default();
            status.provider_id = Some(instance.provider_id.clone());
            status.image_id = Some(instance.image.clone());
            status.capacity = crds::amounts(&instance.capacity);
            status.allocatable = crds::amounts(&instance.allocatable);
            reached(claim, condition::LAUNCHED);
        };
        self.store.claims.edit(claim, record).await?;
        tracing::info!(claim = claim.name_any(), instance = instance.provider_id, "launched");
        Ok(())
    }

    async fn launch_failed(
        &self,
        claim: &NodeClaim,
        reason: &'static str,
        cause: String,
    ) -> Result<(), Error> {
        self.warn(claim, reason, &cause);
        self.set_condition(claim, condition::LAUNCHED, (None, reason, &cause)).await?;
        Err(CloudError::Failed(cause).into())
    }
}
