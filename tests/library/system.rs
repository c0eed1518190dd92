//! Instances on the site's Portals library, which share its one interface.

use libtest_mimic::Trial;
use pml::bootstrap::Placement;
use pml::raw::Engine;
use pml::{Config, Error, Fabric, FabricKind, Pml};

use crate::fresh;
use crate::harness::{needing, tests};

fn config(settings: &str) -> Config {
    format!("[portals4]\nprovider = 'system'\n{settings}").parse().unwrap()
}

fn open(settings: &str, local_rank: u32) -> pml::Result<Fabric> {
    let mut placement = Placement::first_of(1);
    placement.local_rank = local_rank;
    Fabric::open(FabricKind::SystemPortals, &config(settings), placement)
}

fn works(pml: &Pml) {
    let mut word = [0_u64];
    pml.world().sendrecv((&[7_u64], 0, 0), (&mut word, 0, 0)).unwrap();
    assert_eq!(word, [7]);
}

pub(crate) fn play(role: &str) {
    match role {
        "share" => {
            let mut older = pml::open(&config("")).unwrap();
            // Many times what the interface has of portals and entries, if any were not given back.
            for _ in 0..100 {
                let newer = pml::open(&config("")).unwrap();
                older.world().send(&[1_u8], 0, 1).unwrap();
                works(&newer);
                assert_eq!(newer.world().iprobe(0, 1), Ok(None));
                assert_eq!(std::mem::replace(&mut older, newer).finalize().unwrap().total(), 1);
            }
            older.finalize().unwrap();
        }
        "fail midway" => {
            let standing = pml::open(&config("")).unwrap();
            for _ in 0..100 {
                let error = open("first_portal = 252", 0).err().unwrap().to_string();
                assert!(error.contains("do not fit a table"), "{error}");
                assert!(matches!(open("headers = 1", 0), Err(Error::Config(_))));
            }
            works(&pml::open(&config("")).unwrap());
            works(&standing);
        }
        "rank map" => {
            let mut engine = Engine::new(open("addressing = 'logical'", 0).unwrap(), config("").core());
            let ours = engine.address();
            engine.add_peers(std::slice::from_ref(&ours)).unwrap();
            let other = Engine::new(open("addressing = 'logical'", 0).unwrap(), config("").core());
            assert!(!engine.limits().adds_peers_later);
            assert!(matches!(engine.add_peers(&[other.address()]), Err(Error::Unsupported(_))));
        }
        "interfaces" => {
            use pml::backend::Backend;
            let chosen = |local_rank| match open("interfaces = [0, 3]", local_rank) {
                Ok(fabric) => fabric.description().transports.concat(),
                Err(error) => error.to_string(),
            };
            assert!((0..4).all(|local_rank| {
                chosen(local_rank).contains(["interface 0", "interface 3"][local_rank as usize % 2])
            }));
        }
        _ => unreachable!(),
    }
}

fn instances_share_the_interface_and_give_their_part_back() {
    fresh("system share", &[]);
}

fn a_start_that_fails_midway_releases_what_it_took() {
    fresh("system fail midway", &[]);
}

fn a_rank_map_admits_no_later_peer() {
    fresh("system rank map", &[]);
}

fn a_hosts_ranks_take_the_interfaces_in_turn() {
    fresh("system interfaces", &[]);
}

pub(crate) fn trials() -> Vec<Trial> {
    let trials = tests![
        instances_share_the_interface_and_give_their_part_back,
        a_start_that_fails_midway_releases_what_it_took,
        a_rank_map_admits_no_later_peer,
        a_hosts_ranks_take_the_interfaces_in_turn,
    ];
    let present = open("", 0).is_ok();
    trials.into_iter().map(|trial| needing("portals4", present, trial)).collect()
}
