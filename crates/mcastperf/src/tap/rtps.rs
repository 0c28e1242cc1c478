//! Just enough of DDS's wire protocol, RTPS, to tell an application's samples from discovery.

const HEADER_BYTES: usize = 20;
const DATA: u8 = 0x15;
const DATA_FRAG: u8 = 0x16;
/// What follows these is encrypted, and may be anyone's sample.
const SEC_PREFIX: u8 = 0x31;
const SRTPS_PREFIX: u8 = 0x33;
const LITTLE_ENDIAN: u8 = 1;
/// The two top bits of an entity's kind are set for DDS's own writers and for a vendor's.
const NOT_THE_USERS: u8 = 0xc0;

/// A writer's GUID: its participant's prefix, and its entity's id.
pub type Writer = ([u8; 12], [u8; 4]);

pub fn is_rtps(payload: &[u8]) -> bool {
    payload.starts_with(b"RTPS")
}

/// The writer of the first sample in a UDP payload, of which the end may be missing.
pub fn writer_of_sample(payload: &[u8]) -> Option<Writer> {
    let (header, mut rest) = payload.split_first_chunk::<HEADER_BYTES>()?;
    if !is_rtps(header) {
        return None;
    }
    loop {
        let (&[kind, flags, first, second], body) = rest.split_first_chunk()?;
        if kind == SEC_PREFIX || kind == SRTPS_PREFIX {
            return Some((*header.last_chunk()?, [0; 4]));
        }
        if kind == DATA || kind == DATA_FRAG {
            let entity: [u8; 4] = body.get(8..12)?.try_into().ok()?;
            if entity[3] & NOT_THE_USERS == 0 {
                return Some((*header.last_chunk()?, entity));
            }
        }
        let read = if flags & LITTLE_ENDIAN == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        rest = body.get(read([first, second]).into()..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn message(submessages: &[Vec<u8>]) -> Vec<u8> {
        [b"RTPS\x02\x03\x01\x10participant1".to_vec(), submessages.concat()].concat()
    }

    fn data(kind: u8, writer_kind: u8) -> Vec<u8> {
        [&[kind, 1, 20, 0][..], &[0; 8], &[0, 0, 7, writer_kind], &[0; 8]].concat()
    }

    #[test]
    fn only_a_users_writer_has_samples() {
        let timestamp = [&[0x09, 0, 0, 8][..], &[0; 8]].concat();
        let writer = Some((*b"participant1", [0, 0, 7, 2]));
        assert_eq!(writer_of_sample(&message(&[timestamp.clone(), data(DATA, 2)])), writer);
        assert_eq!(writer_of_sample(&message(&[data(DATA, 0xc2), data(DATA_FRAG, 2)])), writer);
        assert_eq!(writer_of_sample(&message(&[timestamp, data(DATA, 0xc2)])), None);
        assert!(writer_of_sample(&message(&[data(SRTPS_PREFIX, 0xc2)])).is_some());
        let heartbeat = 0x07;
        assert_eq!(writer_of_sample(&message(&[data(heartbeat, 2)])), None);
        assert_eq!(writer_of_sample(&message(&[data(DATA, 2)])[1..]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_bytes_give_a_users_writer_or_none(body in prop::collection::vec(0..64u8, 0..200)) {
            let writer = writer_of_sample(&message(&[body]));
            prop_assert!(writer.is_none_or(|(prefix, _)| &prefix == b"participant1"));
        }
    }
}
