//! Follows frames from peer to peer, and gives each datagram that is not yet settled its loads.

use super::doubts::Loaded;
use super::fitting::{Cargo, Offer};
use super::frames::Frames;
use super::mesh::{LEAST_SHARE, Mesh, brought_by};
use super::stowing::Stower;
use super::{Load, Tunnels, streaming};
use crate::sorting::Member;
use crate::store::{Serial, Store};
use std::collections::VecDeque;

/// In a mesh, what reaches a peer depends on what that peer has sent. A few rounds settle it.
const MOST_VISITS: u8 = 8;

struct Loader<'a> {
    tunnels: &'a mut Tunnels,
    mesh: Mesh,
    lessons: usize,
    ripe_ns: i64,
    has_losses: bool,
    /// By tunnel: whether much of its cargo is frames that its far peer had anyway.
    floods: Vec<bool>,
}

impl Loader<'_> {
    fn cargo(&mut self, tunnel: usize, offers: &[Offer], may_pour: bool) -> Cargo {
        let (course, known) = (&self.mesh.courses[tunnel], &mut self.tunnels.known.all[tunnel]);
        if !known.is_tcp {
            let (own, latest) = (known.framing, self.tunnels.framing);
            let (sent, is_heavy, lessons) = (&course.sent[..], course.is_heavy, &mut self.lessons);
            let mut stower = Stower { sent, is_heavy, may_pour, framing: own.or(latest), lessons };
            let cargo = stower.cargo(offers);
            if stower.framing != own.or(latest) {
                self.tunnels.framing = stower.framing;
            }
            if cargo.iter().any(|parts| !parts.is_empty()) {
                known.framing = stower.framing;
            }
            return cargo;
        }
        if !course.is_heavy {
            return vec![Vec::new(); course.sent.len()];
        }
        let sequence = |serial: &Serial| self.tunnels.datagrams.get(*serial)?.role.sequence;
        let sequences = course.serials.iter().map(|serial| sequence(serial).unwrap_or_default());
        streaming::fill(offers, &course.sent, &Vec::from_iter(sequences))
    }

    /// Empties a tunnel that has only a few frames which its far peer had anyway, as its own
    /// messages would. In an overlay that floods, those are what they seem.
    fn drop_chance_fits(&mut self, tunnel: usize, offers: &[Offer], cargo: &mut Cargo) {
        let carried = || {
            let all = cargo.iter().flatten().map(|part| &offers[part.offer]);
            all.filter(|offer| offer.is_reported)
        };
        let has_few = carried().count() * LEAST_SHARE < offers.len();
        let needless = carried().filter(|offer| !offer.is_owed).count();
        self.floods[tunnel] = !has_few && 2 * needless > carried().count();
        let is_heavy = self.mesh.courses[tunnel].is_heavy;
        let is_needed = |offer: &Offer| offer.is_owed && (offer.came_out || is_heavy);
        if has_few && !self.tunnels.floods && !carried().any(is_needed) {
            for parts in cargo {
                parts.retain(|part| offers[part.offer].is_owed && offers[part.offer].came_out);
            }
        }
    }

    /// Loads one tunnel, and says whether it now brings other frames, or at other times.
    fn visit(&mut self, tunnel: usize, may_pour: bool) -> bool {
        let offers = self.mesh.offers(tunnel);
        let mut cargo = self.cargo(tunnel, &offers, may_pour);
        self.drop_chance_fits(tunnel, &offers, &mut cargo);
        let course = &mut self.mesh.courses[tunnel];
        let (sent, known) = (&course.sent, &self.tunnels.known.all[tunnel]);
        let loaded = Loaded {
            offers: &offers,
            sent,
            cargo: &cargo,
            ripe_ns: self.ripe_ns,
            framing: known.framing,
            begins_amid_traffic: self.tunnels.began_amid_traffic
                && self.tunnels.datagrams.first_serial() == 0,
            has_losses: self.has_losses,
        };
        let doubts = loaded.doubts(known.is_tcp);
        for ((serial, parts), doubt) in course.serials.iter().zip(&cargo).zip(doubts) {
            let Some(datagram) = self.tunnels.datagrams.get_mut(*serial) else { continue };
            datagram.role.doubt = doubt;
            datagram.role.loads.clear();
            datagram.role.loads.extend(parts.iter().map(|part| {
                let Offer { frame, length, .. } = offers[part.offer];
                let whole = self.mesh.frames.all[frame].load;
                let [from, to] = [part.from, part.to].map(|bytes| {
                    (u32::from(bytes) * u32::from(whole.length) / u32::from(length)) as u16
                });
                Load { offset: whole.offset + from, length: to - from, ..whole }
            }));
        }
        let brought = brought_by(&offers, sent, &cargo);
        std::mem::replace(&mut course.brought, brought) != course.brought
    }

    fn visit_all(&mut self, may_pour: bool) {
        let courses = &self.mesh.courses;
        let mut order =
            Vec::from_iter((0..courses.len()).filter(|tunnel| !courses[*tunnel].sent.is_empty()));
        // TCP comes last, as it takes only what no other tunnel has brought.
        order.sort_by_key(|tunnel| {
            let course = &courses[*tunnel];
            (self.tunnels.known.all[*tunnel].is_tcp, !course.is_heavy, course.sent[0].at_ns)
        });
        let (mut queue, mut visits) = (VecDeque::from(order.clone()), vec![0; courses.len()]);
        while let Some(tunnel) = queue.pop_front() {
            if !self.visit(tunnel, may_pour) {
                continue;
            }
            let far = self.mesh.courses[tunnel].ends.1;
            for next in order.iter().filter(|next| self.mesh.courses[**next].ends.0 == far) {
                if !queue.contains(next) && visits[*next] < MOST_VISITS {
                    visits[*next] += 1;
                    queue.push_front(*next);
                }
            }
        }
    }
}

/// Frames that a peer got after `ripe_ns` may still be waiting to be sent.
pub fn load(tunnels: &mut Tunnels, packets: &Store<Member>, ripe_ns: i64) {
    let mesh = Mesh::new(Frames::of(packets), tunnels);
    let floods = vec![false; mesh.courses.len()];
    let mut sent = mesh.courses.iter().flat_map(|course| &course.sent);
    let has_losses = sent.any(|datagram| datagram.at_ns < ripe_ns && !datagram.has_arrived());
    let mut loader = Loader { tunnels, mesh, lessons: 0, ripe_ns, has_losses, floods };
    loader.visit_all(false);
    if !loader.tunnels.floods && loader.floods.contains(&true) {
        loader.tunnels.floods = true;
        loader.visit_all(false);
    }
    if loader.mesh.has_unexplained() {
        loader.visit_all(true);
    }
}
