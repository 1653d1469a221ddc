//! Process topologies: a rank's neighbours, and the subgrids of a Cartesian grid.

use crate::call::Decoded;
use rtrace_probes::calls::{Arg, Derivation};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The indexes in a neighbourhood collective's arrays that stand for a real process, not `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Neighbours {
    pub incoming: Vec<u32>,
    pub outgoing: Vec<u32>,
}

impl Neighbours {
    pub fn counted(incoming: u32, outgoing: u32) -> Self {
        Self { incoming: (0..incoming).collect(), outgoing: (0..outgoing).collect() }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Axis {
    length: u32,
    is_periodic: bool,
    coordinate: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Topology {
    None,
    Grid(Vec<Axis>),
    Graph(Neighbours),
    /// The edges that this process contributed to a distributed graph.
    Edges(Vec<(u32, u32)>),
}

impl Topology {
    pub(super) fn made_by(call: &Decoded<'_>, derivation: Derivation, rank: u32, size: u32, parent: &Self) -> Self {
        let (ints, more) = (call.ints(Arg::Ints), call.ints(Arg::MoreInts));
        match (derivation, parent) {
            (Derivation::Cart, _) => {
                let mut rest = rank;
                let axis = |(&length, &periodic): (&i32, &i32)| {
                    let length = length.max(1).cast_unsigned();
                    let coordinate = rest % length;
                    rest /= length;
                    Axis { length, is_periodic: periodic != 0, coordinate }
                };
                let last_first: Vec<Axis> = ints.iter().zip(&more).rev().map(axis).collect();
                Self::Grid(last_first.into_iter().rev().collect())
            }
            (Derivation::CartSub, Self::Grid(axes)) => {
                let remaining = axes.iter().zip(call.ints(Arg::PerDimension)).filter(|&(_, remains)| remains != 0);
                Self::Grid(remaining.map(|(&axis, _)| axis).collect())
            }
            (Derivation::Graph, _) => {
                let edges_through =
                    |node: Option<u32>| node.and_then(|node| ints.get(node as usize)).map_or(0, |&sum| sum);
                let degree = edges_through(Some(rank))
                    .abs_diff(edges_through(rank.checked_sub(1)))
                    .min(size.saturating_mul(size));
                Self::Graph(Neighbours::counted(degree, degree))
            }
            (Derivation::DistGraphAdjacent, _) => {
                let real =
                    |ranks: Vec<i32>| (0..).zip(ranks).filter(|&(_, rank)| rank >= 0).map(|(at, _)| at).collect();
                Self::Graph(Neighbours { incoming: real(ints), outgoing: real(more) })
            }
            (Derivation::DistGraph, _) => {
                let sources = ints.iter().zip(more).flat_map(|(&source, degree)| (0..degree).map(move |_| source));
                let edges = sources.zip(call.ints(Arg::Edges));
                Self::Edges(edges.map(|(from, to)| (from.cast_unsigned(), to.cast_unsigned())).collect())
            }
            _ => Self::None,
        }
    }

    /// The number of the subgrid that this process belongs to after `MPI_Cart_sub`.
    pub(super) fn part(&self, call: &Decoded<'_>) -> Option<i64> {
        let Self::Grid(axes) = self else { return None };
        let dropped = axes.iter().zip(call.ints(Arg::PerDimension)).filter(|&(_, remains)| remains == 0);
        Some(
            dropped.fold(0i64, |part, (axis, _)| {
                part.wrapping_mul(axis.length.into()).wrapping_add(axis.coordinate.into())
            }),
        )
    }

    /// The neighbours in a grid or graph that this process can determine by itself.
    pub(super) fn neighbours(&self) -> Option<Cow<'_, Neighbours>> {
        match self {
            Self::None | Self::Edges(_) => None,
            Self::Graph(neighbours) => Some(Cow::Borrowed(neighbours)),
            Self::Grid(axes) => {
                let sides = |axis: &Axis| {
                    [axis.coordinate > 0, axis.coordinate + 1 < axis.length].map(|inside| inside || axis.is_periodic)
                };
                let real: Vec<u32> =
                    (0..).zip(axes.iter().flat_map(sides)).filter(|&(_, real)| real).map(|(at, _)| at).collect();
                Some(Cow::Owned(Neighbours { incoming: real.clone(), outgoing: real }))
            }
        }
    }
}
