//! A peer's root and generation, which keep the tree free of cycles.

use crate::tunnel::wire::{Lineage, Rank, Standing, WayUp};
use crate::{PeerId, Placement, Time};

/// A founder starts ahead, so that what has formed without it need not wait for a raise.
const FOUNDERS_GENERATION: u64 = 1 << 32;

pub struct Position {
    rank: Rank,
    root: Rank,
    root_changed_at: Time,
    /// As the parent last told it.
    parents_way: WayUp,
    generation: u64,
    parent_generation: u64,
    /// The generation that would-be children, here or below, are waiting for.
    requested_generation: u64,
}

impl Position {
    /// Starts as the root of a tree of one.
    pub fn new(id: PeerId, placement: &Placement, started_ms: u64) -> Self {
        let (standing, generation) = match placement {
            Placement::Root => (Standing::Founder, FOUNDERS_GENERATION),
            Placement::Parent(_) => (Standing::Fixed, 0),
            Placement::Join(_) => (Standing::Joiner, 0),
        };
        let rank = Rank { standing, started_ms, id };
        Self {
            rank,
            root: rank,
            root_changed_at: Time::ZERO,
            parents_way: WayUp { top: id, is_doomed: false },
            generation,
            parent_generation: 0,
            requested_generation: 0,
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn root(&self) -> Rank {
        self.root
    }

    pub fn root_changed_at(&self) -> Time {
        self.root_changed_at
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Says whether the parent is configured, as opposed to chosen.
    pub fn is_fixed(&self) -> bool {
        self.rank.standing == Standing::Fixed
    }

    /// Says whether a tree with that root is not worth joining.
    ///
    /// Offers may name a root that has gone. Giving up then keeps two orphans from waiting for
    /// each other.
    pub fn rejects_root(&self, root: Rank) -> bool {
        root == self.rank || (!self.is_fixed() && root > self.root)
    }

    /// Returns the least generation that a new parent must have.
    pub fn required_of_parent(&self, has_children: bool) -> u64 {
        // Without children there is no cycle to fear.
        if has_children { self.generation.saturating_add(1) } else { 0 }
    }

    pub fn parents_way(&self) -> WayUp {
        self.parents_way
    }

    /// Returns what a heartbeat tells a parent, or else a child, about the tree.
    pub fn lineage(&self, is_for_parent: bool, way: WayUp) -> Lineage {
        match is_for_parent {
            true => Lineage::Up { needs: self.requested_generation },
            false => Lineage::Down { root: self.root, generation: self.generation, way },
        }
    }

    /// Takes the root and the generation of a new parent.
    pub fn join(&mut self, root: Rank, generation: u64, now: Time) {
        (self.generation, self.parent_generation) = (generation, generation);
        self.parents_way = WayUp { top: root.id, is_doomed: false };
        self.set_root(root, now);
    }

    /// Notes what the parent's heartbeat says of the tree.
    pub fn follow_parent(&mut self, root: Rank, generation: u64, way: WayUp, now: Time) {
        self.parents_way = way;
        self.parent_generation = self.parent_generation.max(generation);
        self.set_root(root, now);
    }

    pub fn become_root(&mut self, now: Time) {
        self.set_root(self.rank, now);
    }

    pub fn request_generation(&mut self, generation: u64) {
        self.requested_generation = self.requested_generation.max(generation);
    }

    /// Raises the generation to the parent's or, at a root, to the one requested.
    pub fn raise_generation(&mut self, has_parent: bool) {
        let target = if has_parent { self.parent_generation } else { self.requested_generation };
        self.generation = self.generation.max(target);
    }

    fn set_root(&mut self, root: Rank, now: Time) {
        if root != self.root {
            (self.root, self.root_changed_at) = (root, now);
        }
    }
}
