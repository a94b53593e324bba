//! Keeps what the API shows of each pool and each running node in step with what is known.

mod nodes;
mod pools;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::Controller;
use super::tasks::Tasks;

impl Controller {
    pub(super) async fn run_upkeep(self: &Rc<Self>) {
        let (mut pool_tasks, mut node_tasks) = (Tasks::default(), Tasks::default());
        let (mut lints, mut published) = (HashMap::new(), HashMap::new());
        self.repeat(Duration::from_millis(250), async || {
            pool_tasks.reap(|name| self.store.pools.get(name).is_some());
            node_tasks.reap(|name| self.store.claims.get(name).is_some());
            let now = Timestamp::now();
            let (mut pools, machines) = (self.pools(now), self.machines());
            self.pause_while_failed_nodes_remain(&mut pools, &machines);
            lints.retain(|name, _| pools.contains_key(name));
            published.retain(|name: &String, _| self.store.claims.get(name).is_some());
            self.memory.borrow_mut().pools.retain(|name, _| pools.contains_key(name));
            self.tend_pools(&pools, &machines, &mut lints, &mut pool_tasks);
            self.tend_nodes(&pools, &machines, &mut published, &mut node_tasks);
        })
        .await;
    }
}
