//! A relay beside a LAN's own querier, and as the reporter of far members.

use crate::join;
use crate::lan::{Igmp, LEAVE, OLD_REPORT, QUERY, REPORT, igmp_frame};
use crate::world::{GROUP, World, ms};
use mcastrelay::{Placement, Time};

const ALL_HOSTS: [u8; 4] = [224, 0, 0, 1];
const ROUTER: [u8; 4] = [192, 168, 255, 254];
const ADVERTISEMENT: u8 = 0x30;

/// Two sites. Only the second has a member.
fn two_sites() -> World {
    let mut world = World::with_lans(1, &[0, 1]);
    world.lans[0].has_member = false;
    world.start(0, Placement::Root);
    world.start(1, join(0));
    world
}

/// Returns a general query that gives a second to answer and, in version 3, an interval of 4 s.
fn general_query(version: u8) -> Vec<u8> {
    let query = [QUERY, if version == 1 { 0 } else { 10 }, 0, 0, 0, 0, 0, 0, 2, 4, 0, 0];
    query[..if version == 3 { 12 } else { 8 }].into()
}

/// Runs for a time, and returns what the first relay has said on its LAN since the last call.
fn said_within(world: &mut World, time_ms: u64) -> Vec<Igmp> {
    world.run(ms(time_ms));
    std::mem::take(&mut world.lans[0].igmp)
}

/// Returns when, from the first of them, the general queries among these were sent.
fn query_times(said: &[Igmp]) -> Vec<u64> {
    let mut times: Vec<_> =
        said.iter().filter(|it| it.is_general_query()).map(|it| it.at).collect();
    times.dedup();
    times.iter().map(|at| (*at - times[0]).as_millis() as u64).collect()
}

#[test]
fn the_relay_yields_to_any_router_follows_its_version_and_reports_far_members_in_that() {
    for (version, report, length) in [(1, 0x12, 8), (2, OLD_REPORT, 8), (3, REPORT, 16)] {
        let mut world = two_sites();
        let early = said_within(&mut world, 1000);
        assert!(
            early.iter().filter(|it| it.message[0] == QUERY).all(|it| it.source.octets() > ROUTER)
        );
        said_within(&mut world, 2000);
        for _ in 0..60 {
            world.broadcast(0, None, igmp_frame(ROUTER, ALL_HOSTS, &general_query(version)));
            let said = said_within(&mut world, if version == 1 { 11_000 } else { 4000 });
            let kinds: Vec<_> = said.iter().map(|igmp| igmp.message[0]).collect();
            assert_eq!(kinds, [ADVERTISEMENT, report], "version {version}");
            assert!(said[1].names_the_group() && said[1].message.len() == length);
        }
        let querier = world.status(0).queriers[0];
        assert_eq!((querier.address, querier.version), (ROUTER.into(), version));

        world.set_member(1, false);
        let leaves = said_within(&mut world, 3000).into_iter().filter(Igmp::names_the_group);
        let leaves: Vec<_> = leaves.map(|igmp| igmp.message[0]).collect();
        assert_eq!(leaves, [&[][..], &[LEAVE; 2], &[REPORT; 2]][usize::from(version) - 1]);
    }
}

#[test]
fn the_relay_takes_over_from_a_silent_querier_at_its_pace() {
    let mut world = two_sites();
    said_within(&mut world, 3000);
    world.broadcast(0, None, igmp_frame(ROUTER, ALL_HOSTS, &general_query(3)));
    assert_eq!(query_times(&said_within(&mut world, 8400)), [0; 0]);
    assert_eq!(
        query_times(&said_within(&mut world, 13_000)),
        [0, 100, 400, 1300, 4000, 8000, 12_000]
    );
}

#[test]
fn before_version_3_no_report_of_the_relay_hides_a_local_member() {
    let mut world = two_sites();
    said_within(&mut world, 3000);
    for has_member in [false, true] {
        world.lans[0].has_member = has_member;
        let asked_at = world.now;
        world.broadcast(0, None, igmp_frame(ROUTER, ALL_HOSTS, &general_query(2)));
        let reports = said_within(&mut world, 4000).into_iter().filter(Igmp::names_the_group);
        let delays: Vec<_> = reports.map(|igmp| igmp.at - asked_at).collect();
        assert!(delays.len() == usize::from(!has_member) && delays.iter().all(|it| *it > ms(1000)));
    }
}

#[test]
fn a_switch_without_an_address_stays_in_charge_if_it_is_quick_and_else_sets_the_pace() {
    let probe_answer = |interval_s: u8| [QUERY, 10, 0, 0, 233, 252, 0, 253, 2, interval_s, 0, 0];
    let answered = |message: &[u8]| {
        let mut world = two_sites();
        let kinds: Vec<_> = said_within(&mut world, 40).iter().map(|it| it.message[0]).collect();
        assert_eq!(kinds, [ADVERTISEMENT, REPORT, REPORT], "the probe joins and leaves");
        world.broadcast(0, None, igmp_frame([0; 4], [233, 252, 0, 253], message));
        world
    };
    for message in [&probe_answer(1)[..], &probe_answer(1)[..8]] {
        let mut world = answered(message);
        for _ in 0..300 {
            assert_eq!(query_times(&said_within(&mut world, 1000)), [0; 0]);
            world.broadcast(0, None, igmp_frame([0; 4], ALL_HOSTS, &general_query(2)));
        }
    }
    let times = query_times(&said_within(&mut answered(&probe_answer(30)), 70_000));
    assert_eq!(times[4..], [4000, 34_000, 64_000]);
}

#[test]
fn a_lan_gets_a_query_from_0_0_0_0_before_switches_filter_unless_a_router_is_heard() {
    let is_anonymous = |igmp: &&Igmp| igmp.message[0] == QUERY && igmp.source.is_unspecified();
    let said = said_within(&mut two_sites(), 3000);
    let ends_at = |query: &Igmp| query.at + ms(100 * u64::from(query.message[1]));
    let (first, anonymous) =
        (said.iter().find(|it| it.is_general_query()), said.iter().find(is_anonymous));
    assert!(
        anonymous.unwrap().at > ms(1250) && ends_at(anonymous.unwrap()) < ends_at(first.unwrap())
    );

    // One with a higher address loses, and must still be able to come back.
    let mut world = two_sites();
    said_within(&mut world, 1000);
    world.broadcast(0, None, igmp_frame([212, 0, 0, 1], ALL_HOSTS, &general_query(3)));
    assert_eq!(said_within(&mut world, 250_000).iter().filter(is_anonymous).count(), 0);
}

#[test]
fn behind_a_port_that_spanning_tree_opens_late_the_querier_and_the_members_are_found_soon() {
    for (blocked_s, version) in [(8, 3), (30, 2), (50, 3)] {
        let mut world = two_sites();
        world.hosts[1].lan = None;
        world.hosts[0].lan = None;
        world.run(Time::from_secs(blocked_s));
        (world.hosts[0].lan, world.hosts[1].lan) = (Some(0), Some(1));
        let probe = if version == 3 { REPORT } else { LEAVE };
        let start = world.now;
        while !said_within(&mut world, 10).iter().any(|igmp| igmp.message[0] == probe) {
            assert!(world.now < start + ms(4100));
        }
        let mut answer = general_query(version);
        answer[4..8].copy_from_slice(&[233, 252, 0, 254]);
        world.broadcast(0, None, igmp_frame(ROUTER, [233, 252, 0, 254], &answer));
        let said = said_within(&mut world, 4500);
        let reports = said.iter().filter(|igmp| igmp.names_the_group());
        assert_eq!(
            reports.map(|igmp| igmp.message[0]).next(),
            Some([OLD_REPORT, REPORT][usize::from(version) - 2])
        );
        assert_eq!((query_times(&said).len(), world.copies_from(0, GROUP)), (2, vec![0, 1]));
    }
}

#[test]
fn members_behind_a_cable_that_is_plugged_in_late_are_found_at_once() {
    let mut world = two_sites();
    world.plug(1, None);
    world.run(Time::from_secs(20));
    world.plug(1, Some(1));
    world.run(ms(300));
    assert_eq!(world.copies_from(0, GROUP), [0, 1]);
}

#[test]
fn a_relay_that_ends_leaves_what_only_far_sites_wanted() {
    let mut world = two_sites();
    said_within(&mut world, 9000);
    world.stop(0);
    let said = said_within(&mut world, 0);
    assert!(
        matches!(&said[..], [leave] if leave.names_the_group() && leave.message[8..12] == [3, 0, 0, 0])
    );
}
