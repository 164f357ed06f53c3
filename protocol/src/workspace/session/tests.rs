use proptest::prelude::*;

use super::*;

fn frame(kind: u16, size: usize) -> Frame {
    Frame { kind, body: vec![0; size] }
}

/// One side, with its direction of the current link.
#[derive(Default)]
struct Side {
    channel: Channel,
    /// Sent, and not yet received by the other side.
    in_flight: VecDeque<Packet>,
    /// Whether this side has moved to the newest link. The two sides do not move together.
    is_linked: bool,
    /// What the other side had sent on the link that this one has not yet left.
    stale: VecDeque<Packet>,
    pushed: Vec<Item>,
    popped: Vec<Item>,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Push(usize),
    Send,
    Receive,
    Pop,
    Heartbeat,
    Relink,
}

/// Two sides, and a link that keeps its order but may be cut at any point.
#[derive(Default)]
struct Rig([Side; 2]);

impl Rig {
    fn step(&mut self, side: usize, step: Step) {
        let [first, second] = &mut self.0;
        let (this, other) = if side == 0 { (first, second) } else { (second, first) };
        match step {
            Step::Push(size) if this.channel.has_room() => {
                let frame = frame(this.pushed.len() as u16, size);
                this.pushed.push(Item::Frame(frame.clone()));
                this.channel.push(frame);
            }
            Step::Push(_) => {}
            Step::Send => {
                // What is written to a link that has been cut is lost.
                let packet = this.channel.next_packet();
                this.in_flight.extend(packet.filter(|_| this.is_linked));
            }
            Step::Receive => {
                let source = if this.is_linked { &mut other.in_flight } else { &mut this.stale };
                if let Some(packet) = source.pop_front() {
                    this.channel.receive(packet).unwrap();
                }
            }
            Step::Pop => this.popped.extend(this.channel.pop()),
            Step::Heartbeat => this.channel.heartbeat(),
            Step::Relink if this.is_linked => {}
            Step::Relink => {
                this.channel.relink();
                this.stale.clear();
                this.is_linked = true;
            }
        }
    }

    fn cut(&mut self) {
        for side in 0..2 {
            let in_flight = std::mem::take(&mut self.0[1 - side].in_flight);
            if std::mem::take(&mut self.0[side].is_linked) {
                self.0[side].stale = in_flight;
            }
        }
    }

    /// Ends both directions, and lets a link that holds deliver all that is left.
    fn finish(&mut self) {
        for side in &mut self.0 {
            side.channel.end(Ending::Exited(3));
            side.pushed.push(Item::End(Ending::Exited(3)));
        }
        for _ in 0..1000 {
            if self.0.iter().all(|side| side.channel.is_end_acknowledged()) {
                return;
            }
            for step in [Step::Relink, Step::Send, Step::Receive, Step::Pop] {
                self.step(0, step);
                self.step(1, step);
            }
        }
        panic!("the session is stuck");
    }
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let step = prop_oneof![
        3 => (0..4_usize).prop_map(Step::Push),
        6 => Just(Step::Send),
        5 => Just(Step::Receive),
        3 => Just(Step::Pop),
        1 => Just(Step::Heartbeat),
        3 => Just(Step::Relink),
    ];
    prop::collection::vec((0..2_usize, step), 0..120)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_cut_at_any_step_loses_repeats_and_reorders_nothing(
        steps in steps(),
        every in 1..40_usize,
    ) {
        for first_cut in 0..=steps.len() {
            let mut rig = Rig::default();
            for (index, &(side, step)) in steps.iter().enumerate() {
                if index >= first_cut && (index - first_cut).is_multiple_of(every) {
                    rig.cut();
                }
                rig.step(side, step);
            }
            rig.finish();
            let [origin, worker] = &rig.0;
            prop_assert_eq!(&worker.popped, &origin.pushed);
            prop_assert_eq!(&origin.popped, &worker.pushed);
        }
    }
}

/// Moves all that `from` has to send.
fn flush(from: &mut Channel, to: &mut Channel) {
    while let Some(packet) = from.next_packet() {
        to.receive(packet).unwrap();
    }
}

fn kinds(channel: &mut Channel) -> Vec<u16> {
    let kind = |item| if let Item::Frame(Frame { kind, .. }) = item { Some(kind) } else { None };
    std::iter::from_fn(|| channel.pop()).filter_map(kind).collect()
}

#[test]
fn a_slow_reader_stops_the_source_and_not_the_other_direction() {
    for size in [0, MAX_FRAME_BYTES] {
        let (mut worker, mut origin) = (Channel::default(), Channel::default());
        while worker.has_room() {
            worker.push(frame(0, size));
        }
        worker.end(Ending::Exited(0));
        flush(&mut worker, &mut origin);
        origin.push(frame(7, 1));
        origin.heartbeat();
        flush(&mut origin, &mut worker);
        assert!(!worker.has_room());
        assert_eq!(kinds(&mut worker), [7]);

        assert_eq!(kinds(&mut origin).len(), WINDOW_BYTES.div_ceil(size + OVERHEAD_BYTES));
        flush(&mut origin, &mut worker);
        assert!(worker.has_room() && worker.is_end_acknowledged());
    }
}

#[test]
fn an_urgent_frame_overtakes_only_ordinary_frames_that_were_never_sent() {
    let (mut origin, mut worker) = (Channel::default(), Channel::default());
    (1..=3).for_each(|kind| origin.push(frame(kind, 0)));
    worker.receive(origin.next_packet().unwrap()).unwrap();
    origin.relink();
    origin.push_urgent(frame(8, 0));
    origin.push_urgent(frame(9, 0));
    flush(&mut origin, &mut worker);
    assert_eq!(kinds(&mut worker), [1, 8, 9, 2, 3]);
}

#[test]
fn giving_up_keeps_what_has_arrived_and_the_real_ending() {
    let lost = Ending::Fault("lost".into());
    let mut origin = Channel::default();
    origin.receive(Packet::Data((0, Item::Frame(frame(1, 0))))).unwrap();
    origin.give_up(lost.clone());
    assert_eq!(origin.pop(), Some(Item::Frame(frame(1, 0))));
    assert_eq!(origin.pop(), Some(Item::End(lost.clone())));

    let mut origin = Channel::default();
    origin.receive(Packet::Data((0, Item::End(Ending::Exited(0))))).unwrap();
    origin.give_up(lost);
    assert_eq!([origin.pop(), origin.pop()], [Some(Item::End(Ending::Exited(0))), None]);
}

#[test]
fn a_peer_that_breaks_the_rules_is_refused() {
    let data = |number| Packet::Data((number, Item::Frame(frame(0, PIECE_BYTES))));
    let mut channel = Channel::default();
    assert_eq!(channel.receive(Packet::Ack(1)), Err(Violation::Unsent));
    assert_eq!(channel.receive(data(1)), Err(Violation::Gap));
    let flood = (0..100).try_for_each(|number| channel.receive(data(number)));
    assert_eq!(flood, Err(Violation::Overflow));

    let mut channel = Channel::default();
    channel.receive(Packet::Data((0, Item::End(Ending::Cancelled)))).unwrap();
    assert_eq!(channel.receive(data(1)), Err(Violation::AfterEnd));
}
