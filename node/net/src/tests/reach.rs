//! Relays and lookups, and who gets them.

use std::collections::BTreeSet;

use super::*;

/// The numbers of the computers that are proven members to one stack.
type Guests = Arc<parking_lot::Mutex<BTreeSet<u8>>>;

fn computer(number: u8) -> ComputerId {
    ComputerId(SecretKey::from_seed(&[number; 32]).public())
}

struct Computer {
    net: Net,
    guests: Guests,
}

impl Computer {
    /// Only computer 1 listens and announces its address, so no hole can be punched.
    async fn new(number: u8, own_peers: &[u8], relay_for_guests: bool) -> Self {
        let all: Vec<_> = (0..8).map(computer).collect();
        let (own_peers, guests): (Vec<_>, _) =
            (own_peers.iter().map(|&it| computer(it)).collect(), Guests::default());
        let proven = guests.clone();
        let access = Access {
            own_peers: Arc::new(move |peer| own_peers.contains(&peer)),
            guests: Arc::new(move |peer| {
                proven.lock().iter().any(|&it| all[usize::from(it)] == peer)
            }),
            relay_for_guests,
        };
        let mut options = Options::new(SecretKey::from_seed(&[number; 32]), access);
        options.announce.extend((number == 1).then(|| "127.0.0.1".into()));
        let net = Net::start(options).unwrap();
        if number == 1 {
            net.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        }
        Self { net, guests }
    }

    async fn addresses(&self) -> Vec<Address> {
        let mut addresses = self.net.addresses();
        timeout(DEADLINE, addresses.wait_for(|all| !all.is_empty())).await.unwrap().unwrap().clone()
    }

    /// Both ends of a connection to `other`.
    async fn connect(&self, other: &Self) -> [Connection; 2] {
        let (near, _) = self.net.dial(other.net.me, &other.addresses().await).await.unwrap();
        loop {
            let far = other.net.accept().await.unwrap();
            if far.peer() == self.net.me {
                return [near, far];
            }
        }
    }
}

#[tokio::test]
async fn a_guest_is_relayed_for_only_by_choice_and_a_stranger_never() {
    for (proven, willing) in [(false, true), (true, false), (true, true)] {
        let (relay, home) =
            (Computer::new(1, &[], willing).await, Computer::new(2, &[1], false).await);
        relay.guests.lock().extend(proven.then_some(2));
        let _link = home.connect(&relay).await;
        // It asks whatever the relay's note has said.
        let reserve =
            |driver: &mut Driver| driver.swarm.listen_on(ids::circuit(computer(1))).unwrap();
        home.net.ask(reserve).await.unwrap();
        let caller = Computer::new(3, &[], false).await;
        let through = [Address::relayed(computer(1), &relay.addresses().await[0])];
        if proven && willing {
            assert_eq!(home.addresses().await, through);
        } else {
            sleep(STALL).await;
            assert!(caller.net.dial(computer(2), &through).await.is_err());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guest_that_the_relay_has_never_met_is_not_rationed_on_its_way_to_an_own_peer() {
    let (relay, home) = (Computer::new(1, &[2], false).await, Computer::new(2, &[1], false).await);
    let (guest, _link) = (Computer::new(3, &[], false).await, home.connect(&relay).await);
    let [near, far] = guest.connect(&home).await;
    assert_eq!([near.route(), far.route()], [Route::Relayed; 2]);
    assert!(!relay.net.is_exempt(computer(3)));
    home.guests.lock().insert(3);
    guest.guests.lock().insert(2);

    let pair = Pair { near, far, nets: [guest.net, home.net] };
    let (mut near, mut far) = pair.stream(Purpose::Data).await;
    let (sent, mut received) = (vec![7; 2 << 20], vec![0; 2 << 20]);
    tokio::try_join!(near.write_all(&sent), far.read_exact(&mut received)).unwrap();
    tokio::try_join!(far.write_all(&sent), near.read_exact(&mut received)).unwrap();
}

#[tokio::test]
async fn a_neighbour_says_where_a_computer_is_but_not_to_a_stranger() {
    let (relay, moved) = (Computer::new(1, &[2], false).await, Computer::new(2, &[1], false).await);
    let seeker = Computer::new(3, &[1], false).await;
    let _links = (moved.connect(&relay).await, seeker.connect(&relay).await);
    let now_at = moved.addresses().await;
    let enter = |driver: &mut Driver| {
        directory::insert(&mut driver.swarm.behaviour_mut().directory.inner, computer(1), &[]);
    };
    seeker.net.ask(enter).await.unwrap();
    assert!(seeker.net.reach(computer(2), &[]).await.is_err());

    relay.guests.lock().insert(3);
    let finding = async {
        loop {
            match seeker.net.reach(computer(2), &[]).await {
                Ok((_, address)) => break address,
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    assert_eq!(timeout(DEADLINE, finding).await.unwrap().as_slice(), now_at);
}
