//! What whole programs are written in: views of arrays, values, and the small things that should just work.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ndarray::{Array, s};
use pml::collective::{Collective, InPlace, Sum};
use pml::{
    Activity, AnyRequest, Config, Error, Pml, Rank, RequestSet, Result, Source, Subarray, SubarrayMut,
    UninitVec,
};

fn alone() -> Pml {
    pml::open(&Config::default()).unwrap()
}

#[test]
fn a_box_of_an_array_is_sent_and_received_in_its_place() -> Result<()> {
    let (world, cells) = (alone().world(), Vec::from_iter(0..4 * 5 * 6));
    let index = |[i, j, k]: [usize; 3]| (i * 5 + j) * 6 + k;
    for ranges in
        [[1..3, 1..4, 2..5], [0..4, 0..5, 5..6], [1..3, 0..5, 0..6], [2..3, 1..5, 0..6], [1..1, 0..5, 0..6]]
    {
        let (part, mut copy) =
            (Subarray::new(&cells, [4, 5, 6])?.part(ranges.clone())?, vec![usize::MAX; cells.len()]);
        let is_inside = |&cell: &usize| {
            [cell / 30, cell / 6 % 5, cell % 6].iter().zip(&ranges).all(|(at, range)| range.contains(at))
        };
        let (expected, mut packed) = (
            Vec::from_iter(cells.iter().copied().filter(is_inside)),
            UninitVec::<usize>::with_capacity(120)?,
        );
        world.sendrecv((&part, 0, 0), (&mut packed, 0, 0))?;
        assert_eq!(packed.0, expected);
        let [mut into] = SubarrayMut::new(&mut copy, [4, 5, 6])?.into_parts([ranges.clone()])?;
        world.sendrecv((&expected, 0, 0), (&mut into, 0, 0))?;
        assert!(expected.is_empty() || into[[0, 0, 0]] == index(ranges.clone().map(|range| range.start)));
        assert!(
            cells
                .iter()
                .zip(copy)
                .all(|(cell, copy)| copy == if is_inside(cell) { *cell } else { usize::MAX })
        );
    }
    Ok(())
}

#[test]
fn boxes_that_overlap_or_stick_out_are_refused() {
    let mut cells = [0_u8; 12];
    let mut parts =
        |parts| SubarrayMut::new(&mut cells, [3, 4]).and_then(|all| all.into_parts(parts)).map(|[_, _]| ());
    assert_eq!(parts([[0..3, 0..2], [0..3, 2..4]]), Ok(()));
    assert_eq!(parts([[0..2, 0..3], [1..3, 2..4]]), Err(Error::Layout("two parts of an array overlap")));
    assert_eq!(parts([[0..1, 0..1], [1..2, 1..5]]), Err(Error::Layout("a part lies outside its array")));
    assert!(
        Subarray::new(&cells, [5, 2]).is_err() && Subarray::new(&cells[..0], [1 << 32, 1 << 32]).is_err()
    );
    let corner = Subarray::new(&cells, [3, 4]).unwrap().part([0..2, 0..2]).unwrap();
    assert!(std::panic::catch_unwind(|| corner[[0, 2]]).is_err());
}

#[test]
fn an_ndarray_travels_in_logical_order() -> Result<()> {
    let world = alone().world();
    let (from, mut into) = (
        Array::from_iter(0..60).into_shape_with_order((3, 4, 5)).unwrap(),
        Array::<i32, _>::zeros((6, 2, 4)),
    );
    let sent = from.slice(s![..;-1, 1..3, ..;3]).reversed_axes();
    world.sendrecv((&sent, 0, 0), (&mut into.slice_mut(s![1..4;2, .., 1..]), 0, 0))?;
    assert_eq!((into.slice(s![1..4;2, .., 1..]), into.sum()), (sent, sent.sum()));
    world.allreduce(from.slice(s![1, 2, ..4]), &mut into.slice_mut(s![0, 0, ..]), Sum)?;
    assert_eq!(into.slice(s![0, 0, ..]).to_vec(), [30, 31, 32, 33]);
    assert!(matches!(
        world.allreduce(InPlace, &mut into.slice_mut(s![.., 0, 0]), Sum),
        Err(Error::Layout(_))
    ));
    Ok(())
}

#[test]
fn a_serde_value_is_a_message_with_a_cap_on_its_size() -> Result<()> {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    #[serde(untagged)]
    enum Value {
        Number(f64),
        Table(BTreeMap<String, Value>),
    }
    let (world, value) = (alone().world(), Value::Table([("é".into(), Value::Number(0.1))].into()));
    (0..3).try_for_each(|_| world.send_serialized(&value, 0, 0))?;
    world.send(&[0x81_u8; 1000], 0, 0)?;
    assert!(matches!(world.recv_serialized::<Value>(5, 0, 0), Err(Error::Truncated { capacity: 5, .. })));
    assert!(world.recv_serialized::<u8>(99, 0, 0).unwrap_err().to_string().contains("is no u8"));
    assert_eq!(world.recv_serialized::<Value>(99, 0, 0)?.1, value);
    assert!(
        world.recv_serialized::<Value>(1000, 0, 0).unwrap_err().to_string().ends_with("it nests too deep")
    );
    Ok(())
}

#[test]
fn numbers_and_strings_are_messages_and_a_status_names_where_to_reply() -> Result<()> {
    let world = alone().world();
    world.send(&1.5, Rank::at(0), 0)?;
    let (status, number) = world.recv_value::<f64>(Source::Any, 0)?;
    world.send("hello", status.source(), 1)?;
    assert_eq!((number, world.recv_vec::<u8>(9, 0, 1)?.1), (1.5, b"hello".into()));
    world.send("", 0, 2)?;
    assert!(matches!(world.recv_value::<u8>(0, 2), Err(Error::PartialElement { .. })));
    assert!(matches!(world.send(&0_u8, Rank::at(1 << 32), 0), Err(Error::InvalidRank { .. })));
    assert!(world.is_rank(0) && !world.is_rank(1));
    Ok(())
}

#[test]
fn a_scope_has_persistent_requests_and_the_programs_own_errors() -> Result<(), Box<dyn std::error::Error>> {
    let (pml, mut sent, mut received) = (alone(), [1_u8, 2], UninitVec::<u8>::with_capacity(9)?);
    let world = pml.world();
    world.try_scope(|scope| {
        let (mut recv, mut send) = (
            scope.recv_init(&mut received, 0, 0).map_err(Error::from)?,
            scope.send_init(&mut sent, 0, 0).map_err(Error::from)?,
        );
        for _ in 0..2 {
            send.buffer_mut()?[1] += "3".parse::<u8>()?;
            recv.start().and(send.start()).and(recv.wait()).and(send.wait())?;
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    })?;
    assert_eq!(received.0, [1, 8]);
    let failed = world.try_scope(|scope| {
        let mut recv = scope.recv_init(&mut sent, 0, 0).map_err(Error::from)?;
        recv.start().map(|()| std::mem::forget(recv))?;
        Err::<(), Box<dyn std::error::Error>>("ours".into())
    });
    assert_eq!((failed.unwrap_err().to_string(), pml.counters()["pending.receives"]), ("ours".into(), 0));
    Ok(())
}

#[test]
fn a_communicator_closes_with_its_last_clone() -> Result<()> {
    let pml = alone();
    let (comm, is_open) =
        (pml.world().dup()?, |context| pml.dump().queues.iter().any(|queue| queue.context == context));
    let (clone, context) = (comm.clone(), comm.context());
    drop(comm);
    let mut requests: Vec<Box<dyn AnyRequest>> = vec![
        Box::new(clone.irecv(0_u8, 0, 0)?),
        Box::new(clone.isend("!", 0, 0)?),
        Box::new(clone.start(Collective::barrier())?),
    ];
    assert_eq!(
        requests
            .wait_all()
            .into_iter()
            .map(|status| status.map(|status| status.bytes()))
            .collect::<Result<Vec<_>>>()?,
        [1, 0, 0]
    );
    drop((requests, clone));
    assert!(!is_open(context));
    let comm = futures_lite::future::block_on(pml.world().idup()?)?;
    comm.clone().close()?;
    assert_eq!(comm.barrier(), Err(Error::Closed));
    Ok(())
}

#[test]
fn hooks_run_in_order_until_they_are_removed_and_a_local_handler_may_hold_an_rc() -> Result<()> {
    let (pml, log, own) = (Rc::new(alone()), Rc::new(RefCell::new(String::new())), Rc::new(Cell::new(None)));
    let writer = |letter: char| {
        let log = log.clone();
        move || {
            log.borrow_mut().push(letter);
            Activity::Idle
        }
    };
    let first = pml.add_hook(writer('a'));
    pml.set_hook(writer('b'));
    let (instance, id, write) = (Rc::downgrade(&pml), own.clone(), writer('c'));
    own.set(Some(pml.add_hook(move || {
        let pml = instance.upgrade().unwrap();
        pml.remove_hook(id.get().unwrap());
        pml.progress().map(|_| write()).unwrap()
    })));
    pml.progress()?;
    pml.set_hook(writer('d'));
    pml.progress()?;
    pml.remove_hook(first);
    pml.progress()?;
    assert_eq!(log.take(), "abcadd");

    let write = writer('!');
    pml.set_local_handler(0, move |_, _| _ = write());
    pml.send_active(pml.world().peers()[0], 0, &[], "")?;
    pml.wait_until(|| log.borrow().contains('!'))
}
