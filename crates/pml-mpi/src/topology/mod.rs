//! Virtual topologies. Ranks are never reordered.

mod cartesian;
mod dims;
mod graph;

use std::ffi::c_int;
use std::sync::Arc;

use pml::Rank;

use self::cartesian::Grid;
pub(crate) use self::cartesian::{coordinates, volume};
use self::graph::{Edges, Graph};
use crate::abi::*;
use crate::arguments::Ref;
use crate::comm::{self, Communicator, comm};
use crate::export::export;
use crate::failure::{Result, ensure};
use crate::state::state;

pub(crate) enum Topology {
    Cartesian(Grid),
    Graph(Graph),
    Distributed(Edges),
}

impl Topology {
    pub(crate) fn is_cartesian(&self) -> bool {
        matches!(self, Self::Cartesian(_))
    }

    /// Our destinations and our sources, in the order of a neighbour collective's blocks.
    pub(crate) fn neighbours(&self, Rank(ours): Rank) -> (Vec<Option<Rank>>, Vec<Option<Rank>>) {
        let listed = |ranks: &[c_int]| ranks.iter().map(|&rank| u32::try_from(rank).ok().map(Rank)).collect();
        let both = |ranks: &[c_int]| (listed(ranks), listed(ranks));
        match self {
            Self::Cartesian(grid) => both(&grid.neighbours(ours as c_int)),
            Self::Graph(graph) => both(graph.neighbours(ours as usize)),
            Self::Distributed(edges) => (listed(&edges.outgoing.ranks), listed(&edges.incoming.ranks)),
        }
    }
}

/// A communicator's topology, and our rank.
fn topology(of: Handle) -> Result<(Arc<Topology>, c_int)> {
    state(|state| {
        state.comms.get(of).and_then(|entry| Ok((entry.topology()?.clone(), entry.comm.team.me as c_int)))
    })
}

fn intra(handle: Handle) -> Result<Arc<Communicator>> {
    let comm = comm(handle)?;
    ensure!(!comm.is_inter(), ERR_COMM, "an intercommunicator cannot have a topology");
    Ok(comm)
}

/// Our rank in a topology of `nodes` ranks, which are the first.
fn place(within: &Communicator, nodes: c_int) -> Result<Option<usize>> {
    ensure!(
        nodes as usize <= within.size(),
        ERR_ARG,
        "the topology has {nodes} ranks, and the communicator {}",
        within.size()
    );
    Ok(Some(within.team.me).filter(|&rank| rank < nodes as usize))
}

/// Makes a communicator of the ranks that have our `color`, with a topology.
fn create(parent: Handle, color: Option<u32>, topology: Topology, new: Ref<Handle>) -> Result<()> {
    comm::publish(comm::split(&*comm(parent)?, color, 0)?, parent, new)
        .and_then(|()| attach(topology, new.get()))
}

fn attach(topology: Topology, to: Handle) -> Result<()> {
    match to {
        COMM_NULL => Ok(()),
        _ => state(|state| state.comms.get_mut(to).map(|entry| entry.topology = Some(topology.into()))),
    }
}

export! {
    fn Topo_test(of: MPI_Comm, kind: Ref<c_int>) on of {
        kind.set(match state(|state| state.comms.get(of).map(|entry| entry.topology.clone()))?.as_deref() {
            Some(Topology::Cartesian(_)) => CART,
            Some(Topology::Graph(_)) => GRAPH,
            Some(Topology::Distributed(_)) => DIST_GRAPH,
            None => UNDEFINED,
        })
    }
}
