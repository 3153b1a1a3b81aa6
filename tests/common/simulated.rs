//! An agent's parts on a simulated disk, for the tests that step them or give them threads.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use flume_wal::agent::{Home, Wiring};
use flume_wal::plan::{Plan, Registry, Request};
use wal::disk::Disk;
use wal::disk::sim::SimDisk;
use wal::{Options, Store};

/// The plan of `config`, which must have no error.
pub fn plan(config: &str, registry: &Registry) -> Plan {
    let request = Request {
        file: "",
        agent: None,
        system: &BTreeMap::new(),
    };
    let (plan, findings) = Plan::check(config.as_bytes(), request, registry);
    plan.unwrap_or_else(|| panic!("{findings:?}"))
}

/// Wires `config` to the store at `/store` of `disk`, which it makes if there is none, and commits
/// the start.
pub fn wire(disk: &SimDisk, config: &str, registry: &Registry) -> Wiring {
    let plan = plan(config, registry);
    let (disk, root): (Arc<dyn Disk>, _) = (Arc::new(disk.clone()), Path::new("/store"));
    let logs = Home::at(root).logs(&plan);
    let mut store = Store::open(disk.clone(), root, &logs, &Options::default()).unwrap();
    let wiring = Wiring::new(plan, &mut store, &disk, false);
    for committer in &wiring.committers {
        committer.step();
    }
    wiring
}
