//! Topics, and who hears them.

use super::*;

/// Publishes until `to` hears, since a message that finds nobody listening yet is dropped.
async fn tell(from: &Net, to: &Net, topic: [u8; 32]) -> GossipMessage {
    let (from, to) = (from.gossip(), to.gossip());
    let telling = async {
        loop {
            from.publish(topic, os::random::bytes::<16>().into());
            if let Ok(rumour) = timeout(Duration::from_millis(100), to.next()).await {
                return rumour.unwrap();
            }
        }
    };
    timeout(DEADLINE, telling).await.unwrap()
}

/// What `net` hears next that is not one of [`tell`]'s.
async fn news(net: &Net) -> GossipMessage {
    loop {
        let rumour = timeout(DEADLINE, net.gossip().next()).await.unwrap().unwrap();
        if rumour.bytes.len() != 16 {
            return rumour;
        }
    }
}

#[tokio::test]
async fn a_rumour_goes_on_only_when_it_is_judged_fit() {
    const TOPIC: [u8; 32] = [1; 32];
    let Pair { near, far, nets: [a, b] } = pair(1, true).await;
    let (c, address) = stack(3, 1, true).await;
    let onward = b.dial(c.me, &[address]).await.unwrap().0;
    let last = c.accept().await.unwrap();
    for (net, connection) in [(&a, &near), (&b, &far), (&b, &onward), (&c, &last)] {
        net.gossip().admit(connection, vec![TOPIC]);
        net.gossip().join(TOPIC);
    }
    tell(&a, &b, TOPIC).await;
    tell(&b, &c, TOPIC).await;
    for (bytes, judgement) in
        [(1, Judgement::Ignore), (2, Judgement::Reject), (MAX_GOSSIP_BYTES, Judgement::Forward)]
    {
        a.gossip().publish(TOPIC, vec![7; bytes]);
        news(&b).await.judge(judgement);
    }
    let heard = news(&c).await;
    assert_eq!((heard.topic, heard.from, heard.bytes.len()), (TOPIC, b.me, MAX_GOSSIP_BYTES));
}

#[tokio::test]
async fn a_topic_flows_only_while_both_sides_admit_it() {
    let (open, closed) = ([1; 32], [2; 32]);
    let Pair { near, far, nets: [a, b] } = pair(1, true).await;
    for topic in [open, closed] {
        a.gossip().join(topic);
        b.gossip().join(topic);
    }
    b.gossip().admit(&far, vec![open, closed]);
    for _ in 0..2 {
        a.gossip().admit(&near, vec![open]);
        while tell(&a, &b, open).await.topic != open {}
        a.gossip().publish(closed, b"secret".into());
        a.gossip().admit(&near, vec![closed]);
        while tell(&a, &b, closed).await.topic != closed {}
        a.gossip().publish(closed, os::random::bytes::<4>().into());
        assert_eq!(news(&b).await.bytes.len(), 4);
        a.gossip().admit(&near, Vec::new());
    }
    drop(near);
    timeout(DEADLINE, far.closed()).await.unwrap();
}
