//! Looking at a message before receiving it.

#![forbid(unsafe_code)]

use pml_core::backend::Backend;
use pml_core::{Mode, Result, Source, Tag, TagFilter};

use crate::scene::{Timing, complete};
use crate::trial::Trial;

pub(crate) fn a_probe_reports_what_the_receive_would_get_and_changes_nothing<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let (sends, _) = s.start(
            || Ok([s.isend(0, 1)?, s.isend(1, 2)?, t.world.isend(vec![0_u8; s.size + 1], s.to, 1)?]),
            || {
                for _ in 0..2 {
                    assert_eq!(t.world.iprobe(s.from, 3)?, None);
                    for (filter, tag) in [(TagFilter::from(2), 2), (1.into(), 1), (TagFilter::Any, 1)] {
                        let status = t.world.probe(s.from, filter)?;
                        assert_eq!(
                            (status.source(), status.tag(), status.bytes()),
                            (Some(s.from), Some(Tag(tag)), s.size)
                        );
                        assert_eq!(t.world.iprobe(Source::Any, filter)?, Some(status));
                    }
                }
                s.expect(Some(t.world.irecv(vec![0; s.size], s.from, TagFilter::Any)?), 0, 1)?;
                assert_eq!(t.world.probe(s.from, 1)?.bytes(), s.size + 1);
                s.expect(Some(t.world.irecv(vec![0; s.size], s.from, TagFilter::Any)?), 1, 2)?;
                t.world.recv(&mut vec![0_u8; s.size + 1], s.from, 1)
            },
        )?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_probe_does_not_see_what_a_posted_receive_gets<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes(|s| {
        let (send, recv) = s.start(|| s.isend(0, 0), || s.irecv(0))?;
        s.meet()?;
        assert!(
            s.receiver(|| Ok(t.world.iprobe(s.from, 0)?.is_none() && t.world.improbe(s.from, 0)?.is_none()))?
                != Some(false)
        );
        s.expect(recv, 0, 0).and(complete(send))
    })
}

pub(crate) fn probing_in_a_loop_makes_progress<B: Backend>(t: &mut Trial<B>) -> Result<()> {
    t.scenes_of(&t.sizes(), &[Timing::Expected], |s| {
        let (sends, _) = s.start(|| Ok([s.isend(0, 0)?, s.isend(1, 1)?]), || Ok(()))?;
        s.receiver(|| {
            while t.world.iprobe(s.from, 0)?.is_none() {}
            let message = loop {
                if let Some(message) = t.world.improbe(s.from, 1)? {
                    break message;
                }
            };
            s.expect(Some(message.irecv(vec![0; s.size])?), 1, 1)?;
            s.expect(Some(s.irecv(0)?), 0, 0)
        })?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn a_matched_probe_keeps_its_message_from_everyone_else<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let (sends, _) = s.start(
            || (0..3).map(|seed| s.isend(seed, 0)).collect::<Result<Vec<_>>>(),
            || {
                let (first, second) =
                    (t.world.mprobe(Source::Any, TagFilter::Any)?, t.world.mprobe(s.from, 0)?);
                s.expect(Some(s.irecv(0)?), 2, 0)?;
                assert_eq!(t.world.iprobe(s.from, 0)?, None);
                s.expect(Some(second.irecv(vec![0; s.size])?), 1, 0)?;
                let (announced, mut buffer) = (first.status(), vec![0; s.size]);
                assert_eq!(first.recv(&mut buffer)?, announced);
                s.check(announced, &buffer, 0, 0);
                Ok(())
            },
        )?;
        complete(sends.into_iter().flatten())
    })
}

pub(crate) fn dropping_a_probed_message_discards_it_and_releases_the_sender<B: Backend>(
    t: &mut Trial<B>,
) -> Result<()> {
    t.late_scenes(|s| {
        let (sends, recv) = s.start(
            || Ok([t.world.isend_as(Mode::Synchronous, s.data(0), s.to, 0)?, s.isend(1, 0)?]),
            || t.world.mprobe(s.from, 0).map(drop).and_then(|()| s.irecv(0)),
        )?;
        s.expect(recv, 1, 0).and(complete(sends.into_iter().flatten()))
    })
}
