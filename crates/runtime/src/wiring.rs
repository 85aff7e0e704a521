//! Opens one worker's share of every step, and says where each one's rows and progress go.

use penstock_plan::{Action, Host, Operator, Plan, Progress, Reader, Result, Step, Worker, Writer};

use crate::parcel::Address;

pub enum Body {
    Reader(Box<dyn Reader>),
    Operator(Box<dyn Operator>),
    Writer(Box<dyn Writer>),
}

/// Where a node's rows go.
pub enum Routes {
    /// For each port, the inputs that read it, with the worker that each is on.
    Ports(Vec<Vec<(usize, Address)>>),
    /// To this input, on the worker that the port numbers.
    Workers(Address),
}

/// A node whose progress another depends on.
pub struct Feed {
    pub stage: usize,
    pub node: usize,
    pub from_all_workers: bool,
}

/// A step, or one half of a step that exchanges.
pub struct Node {
    /// Its step's number in the plan.
    pub step: usize,
    pub body: Body,
    pub routes: Routes,
    /// One for each input.
    pub feeds: Vec<Feed>,
    /// What it reported at the end of the last step.
    pub progress: Progress,
}

impl Node {
    /// The input that it sends, if it is the half of a step before the exchange.
    pub fn sends(&self) -> Option<usize> {
        if let Routes::Workers(address) = self.routes { Some(address.input) } else { None }
    }
}

/// The nodes of each stage, each after those that feed it.
pub fn open_nodes(plan: &Plan, worker: Worker, host: Host) -> Result<Vec<Vec<Node>>> {
    let mut stages: Vec<Vec<Node>> = vec![Vec::new()];
    // Where each step's outputs come from.
    let mut homes: Vec<Address> = Vec::new();
    for (index, step) in plan.steps().iter().enumerate() {
        let mut add = |stage: usize, body: Result<Body>, routes| -> Result<Address> {
            let body = body.map_err(|error| step.blame(error))?;
            stages.resize_with(stages.len().max(stage + 1), Vec::new);
            stages[stage].push(Node { step: index, body, routes, feeds: Vec::new(), progress: Progress::START });
            Ok(Address { stage, node: stages[stage].len() - 1, input: 0 })
        };
        let gathers = host.count > 1 && matches!(&step.action, Action::Sink(sink) if sink.needs_one_host());
        let home = add(
            step.stage + usize::from(gathers),
            open(step, worker),
            Routes::Ports(vec![Vec::new(); step.ports.len()]),
        )?;
        let mut entries: Vec<Address> = (0..step.inputs.len()).map(|input| Address { input, ..home }).collect();
        if let Action::Transform(transform) = &step.action
            && transform.exchanges()
        {
            for entry in &mut entries {
                *entry = add(
                    step.stage - 1,
                    transform.open_sender(worker, entry.input).map(Body::Operator),
                    Routes::Workers(*entry),
                )?;
            }
            stages[home.stage][home.node].feeds = entries
                .iter()
                .map(|sender| Feed { stage: sender.stage, node: sender.node, from_all_workers: true })
                .collect();
        }
        let reader = if gathers { worker.index % host.workers } else { worker.index };
        for (entry, collection) in entries.into_iter().zip(&step.inputs) {
            let Address { stage, node, .. } = homes[collection.step];
            if let Routes::Ports(ports) = &mut stages[stage][node].routes {
                ports[collection.port].push((reader, entry));
            }
            stages[entry.stage][entry.node].feeds.push(Feed { stage, node, from_all_workers: false });
        }
        homes.push(home);
    }
    Ok(stages)
}

fn open(step: &Step, worker: Worker) -> Result<Body> {
    match &step.action {
        Action::Source(source) => source.open(worker).map(Body::Reader),
        Action::Transform(transform) => transform.open(worker).map(Body::Operator),
        Action::Sink(sink) => sink.open(worker).map(Body::Writer),
    }
}
