//! Graphs: those of which every rank has all, and distributed ones, of which it has its own edges.

use std::ffi::c_int;

use super::{Topology, attach, create, intra, place, topology};
use crate::abi::*;
use crate::arguments::{self, Array, List, Ref, or_undefined};
use crate::comm::{self, Communicator, refuse_rank};
use crate::export::export;
use crate::failure::{Result, ensure, failure};
use crate::instance::either;

pub(crate) struct Graph {
    /// Where each node's edges end.
    ends: Vec<c_int>,
    edges: Vec<c_int>,
}

#[derive(Default)]
pub(crate) struct Edges {
    pub(super) incoming: Ends,
    pub(super) outgoing: Ends,
    is_weighted: bool,
}

/// The other ends of some edges, and their weights if they have any.
#[derive(Default)]
pub(super) struct Ends {
    pub(super) ranks: Vec<c_int>,
    weights: Vec<c_int>,
}

fn check_ranks(ranks: &[c_int], size: usize) -> Result<()> {
    ranks
        .iter()
        .find(|&&rank| rank as usize >= size)
        .map_or(Ok(()), |&rank| Err(refuse_rank(rank, size as u32)))
}

impl Graph {
    fn new(nodes: c_int, ends: List<c_int>, edges: List<c_int>) -> Result<Self> {
        ensure!(nodes >= 0, ERR_ARG, "a graph cannot have {nodes} nodes");
        let ends = ends.read(nodes)?.to_vec();
        ensure!([0].iter().chain(&ends).is_sorted(), ERR_ARG, "the index of a graph must not fall");
        let edges = edges.read(ends.last().copied().unwrap_or(0))?.to_vec();
        check_ranks(&edges, ends.len()).map(|()| Self { ends, edges })
    }

    pub(super) fn neighbours(&self, node: usize) -> &[c_int] {
        &self.edges
            [node.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[node] as usize]
    }
}

fn ask_graph(of: Handle, question: impl FnOnce(&Graph) -> Result<()>) -> Result<()> {
    match &*topology(of)?.0 {
        Topology::Graph(graph) => question(graph),
        _ => Err(failure!(ERR_TOPOLOGY, "the topology is no graph")),
    }
}

fn ask_neighbours(of: Handle, node: c_int, question: impl FnOnce(&[c_int]) -> Result<()>) -> Result<()> {
    ask_graph(of, |graph| {
        check_ranks(&[node], graph.ends.len()).and_then(|()| question(graph.neighbours(node as usize)))
    })
}

fn ask_edges(of: Handle, question: impl FnOnce(&Edges) -> Result<()>) -> Result<()> {
    match &*topology(of)?.0 {
        Topology::Distributed(edges) => question(edges),
        _ => Err(failure!(ERR_TOPOLOGY, "the topology is no distributed graph")),
    }
}

impl Ends {
    fn read(count: Wide, ranks: List<c_int>, weights: List<c_int>, size: usize) -> Result<Self> {
        ensure!(count >= 0, ERR_ARG, "there cannot be {count} edges");
        ensure!(
            count == 0 || weights.address() != WEIGHTS_EMPTY,
            ERR_ARG,
            "{count} edges have MPI_WEIGHTS_EMPTY"
        );
        let weights = weights.read(if weights.address() == UNWEIGHTED { 0 } else { count })?.to_vec();
        ensure!(weights.iter().all(|&weight| weight >= 0), ERR_ARG, "an edge's weight is negative");
        let ranks = ranks.read(count)?.to_vec();
        ranks.split(|&rank| rank == PROC_NULL).try_for_each(|ranks| check_ranks(ranks, size))?;
        Ok(Self { ranks, weights })
    }

    fn give(&self, room: c_int, ranks: Array<c_int>, weights: Array<c_int>) -> Result<()> {
        let is_wanted = !matches!(weights.address(), UNWEIGHTED | WEIGHTS_EMPTY);
        ranks.fill(&self.ranks, room).and(if is_wanted { weights.fill(&self.weights, room) } else { Ok(()) })
    }
}

/// Tells both ends of each edge that we know, as its source, its destination and its weight, and gives our own.
fn distribute(
    among: &Communicator,
    known: impl Iterator<Item = [c_int; 3]>,
    is_weighted: bool,
) -> Result<Edges> {
    let mut letters = vec![Vec::new(); among.size()];
    for edge @ [source, dest, _] in known {
        letters[source as usize].push(edge);
        if dest != source {
            letters[dest as usize].push(edge);
        }
    }
    let (sent, mut received): (Vec<usize>, _) =
        (letters.iter().map(Vec::len).collect(), vec![0_usize; among.size()]);
    either!(&among.inner, inner => inner.alltoall(&sent, &mut received))?;
    let mut ours = vec![[0; 3]; received.iter().sum()];
    either!(&among.inner, inner => inner.alltoallv(letters.concat(), &mut ours, &sent, &received))?;

    let mut edges = Edges { is_weighted, ..Edges::default() };
    for [source, dest, weight] in ours {
        for (near, far, ends) in [(source, dest, &mut edges.outgoing), (dest, source, &mut edges.incoming)] {
            if near as usize == among.team.me {
                ends.ranks.push(far);
                ends.weights.extend(is_weighted.then_some(weight));
            }
        }
    }
    Ok(edges)
}

export! {
    fn Graph_create(
        parent: MPI_Comm, nodes: c_int, ends: List<c_int>, edges: List<c_int>, _reorder: c_int, new: Ref<MPI_Comm>,
    ) on parent {
        let (old, graph) = (intra(parent)?, Graph::new(nodes, ends, edges)?);
        create(parent, place(&old, nodes)?.map(|_| 0), Topology::Graph(graph), new)
    }

    fn Graph_map(of: MPI_Comm, nodes: c_int, _ends: List<c_int>, _edges: List<c_int>, rank: Ref<c_int>) on of {
        rank.set(or_undefined::<c_int>(place(&*intra(of)?, nodes)?))
    }

    fn Graphdims_get(of: MPI_Comm, nodes: Ref<c_int>, edges: Ref<c_int>) on of {
        ask_graph(of, |graph| nodes.set(graph.ends.len() as c_int).and(edges.set(graph.edges.len() as c_int)))
    }

    fn Graph_get(of: MPI_Comm, most_nodes: c_int, most_edges: c_int, ends: Array<c_int>, edges: Array<c_int>) on of {
        ask_graph(of, |graph| ends.fill(&graph.ends, most_nodes).and(edges.fill(&graph.edges, most_edges)))
    }

    fn Graph_neighbors_count(of: MPI_Comm, node: c_int, count: Ref<c_int>) on of {
        ask_neighbours(of, node, |neighbours| count.set(neighbours.len() as c_int))
    }

    fn Graph_neighbors(of: MPI_Comm, node: c_int, room: c_int, found: Array<c_int>) on of {
        ask_neighbours(of, node, |neighbours| found.fill(neighbours, room))
    }

    fn Dist_graph_create_adjacent(
        parent: MPI_Comm, indegree: c_int, sources: List<c_int>, inweights: List<c_int>, outdegree: c_int,
        destinations: List<c_int>, outweights: List<c_int>, hints: MPI_Info, _reorder: c_int, new: Ref<MPI_Comm>,
    ) on parent {
        let size = intra(parent)?.size();
        let edges = Edges {
            incoming: Ends::read(indegree.into(), sources, inweights, size)?,
            outgoing: Ends::read(outdegree.into(), destinations, outweights, size)?,
            is_weighted: inweights.address() != UNWEIGHTED,
        };
        comm::duplicate(parent, hints, new).and_then(|()| attach(Topology::Distributed(edges), new.get()))
    }

    fn Dist_graph_create(
        parent: MPI_Comm, count: c_int, sources: List<c_int>, degrees: List<c_int>, destinations: List<c_int>,
        weights: List<c_int>, hints: MPI_Info, _reorder: c_int, new: Ref<MPI_Comm>,
    ) on parent {
        let (old, sources, degrees) = (intra(parent)?, sources.read(count)?, degrees.read(count)?);
        check_ranks(sources, old.size())?;
        let total = degrees.iter().map(|&degree| arguments::count(degree)).sum::<Result<usize>>()?;
        let ends = Ends::read(total as Wide, destinations, weights, old.size())?;
        check_ranks(&ends.ranks, old.size())?;
        let sources = sources.iter().zip(degrees).flat_map(|(&source, &degree)| std::iter::repeat_n(source, degree as usize));
        let known = sources.enumerate().map(|(edge, source)| [source, ends.ranks[edge], ends.weights.get(edge).copied().unwrap_or(0)]);
        let edges = distribute(&old, known, weights.address() != UNWEIGHTED)?;
        comm::duplicate(parent, hints, new).and_then(|()| attach(Topology::Distributed(edges), new.get()))
    }

    fn Dist_graph_neighbors_count(of: MPI_Comm, indegree: Ref<c_int>, outdegree: Ref<c_int>, is_weighted: Ref<c_int>) on of {
        ask_edges(of, |edges| {
            indegree.set(edges.incoming.ranks.len() as c_int).and(outdegree.set(edges.outgoing.ranks.len() as c_int))?;
            is_weighted.set(edges.is_weighted)
        })
    }

    fn Dist_graph_neighbors(
        of: MPI_Comm, indegree: c_int, sources: Array<c_int>, inweights: Array<c_int>, outdegree: c_int,
        destinations: Array<c_int>, outweights: Array<c_int>,
    ) on of {
        ask_edges(of, |edges| edges.incoming.give(indegree, sources, inweights).and(edges.outgoing.give(outdegree, destinations, outweights)))
    }
}
