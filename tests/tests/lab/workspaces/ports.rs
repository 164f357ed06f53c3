//! Ports of a workspace, on the laptop's loopback.

use std::io::Read;
use std::net::{Shutdown, TcpStream};

use pitchin_tests::images::noise;
use pitchin_tests::lab::{PATIENCE, marker};
use rustix::process::Signal;

use super::*;

const ECHO_SERVER: &str = "
import socket, threading
def echo(connection):
    with connection:
        while data := connection.recv(1 << 18):
            connection.sendall(data)
server = socket.create_server(('127.0.0.1', 7000), backlog=256)
print('listening', flush=True)
while True:
    threading.Thread(target=echo, args=[server.accept()[0]]).start()";

#[test]
fn a_jupyter_kernel_runs_code_over_a_websocket_through_a_published_port() {
    let ((laptop, desk), token) = (laptop_and_desk(&Lab::new()), marker());
    laptop.write("project/question", "6 * 7");
    let login = format!("JUPYTER_TOKEN={token}");
    let words = ["-p", "8888", "-e", &login, "jupyter-notebook", "--no-browser", "--ip=127.0.0.1"];
    let server = Running::start(&mut do_command(&laptop, &words));
    server.wait_for("is running at");
    eventually("the server answers", || laptop.sh("curl -f http://127.0.0.1:8888/api").code == 0);
    assert_eq!(listeners(&desk, 8888), [""; 0]);

    let code = "from pathlib import Path\nanswer = eval(Path('question').read_text())\n\
                Path('answer').write_text(str(answer))\nanswer";
    let client = ["-c", include_str!("jupyter.py"), "127.0.0.1:8888", &token, code];
    assert_eq!(Ran::of(laptop.command("/usr/bin/python3").args(client)).ok().text(), "42");

    server.signal(Signal::TERM);
    server.finish().ok();
    assert_eq!(laptop.read("project/answer"), "42");
    assert_eq!(listeners(&laptop, 8888), [""; 0]);
}

/// Sends `mebibytes`, each unlike the others, and checks that they come back, and then the end.
fn assert_echoes(mut socket: &TcpStream, mebibytes: u64) {
    let noise = noise("forward", 1 << 20);
    let piece = |number: u64| [&number.to_be_bytes()[..], &noise[8..]].concat();
    std::thread::scope(|scope| {
        let mut sender = socket;
        scope.spawn(move || {
            (0..mebibytes).for_each(|number| sender.write_all(&piece(number)).unwrap());
            sender.shutdown(Shutdown::Write).unwrap();
        });
        let mut echoed = vec![0; noise.len()];
        for number in 0..mebibytes {
            socket.read_exact(&mut echoed).unwrap();
            assert!(echoed == piece(number), "mebibyte {number} differs");
        }
        assert_eq!(socket.read(&mut echoed).unwrap(), 0);
    });
}

#[test]
fn a_forward_carries_a_gibibyte_and_two_hundred_connections_at_once() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    laptop.run(["workspace", "start", "--name", "box"]).ok();
    let server = laptop.spawn(["exec", "box", "--", "python3", "-c", ECHO_SERVER]);
    server.wait_for("listening");
    let _forward = forward(&laptop, "box", 9000, 7000);
    for address in listeners(&laptop, 9000) {
        assert!(["127.0.0.1:9000", "[::1]:9000"].contains(&&*address), "it listens at {address}");
    }
    let connect = || {
        let socket = laptop.on_network(|| TcpStream::connect("127.0.0.1:9000")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket
    };

    // Each is answered while all the others are open.
    let sockets: Vec<_> = std::iter::repeat_with(connect).take(200).collect();
    let exchange = || {
        for (number, mut socket) in sockets.iter().enumerate() {
            socket.write_all(&number.to_be_bytes()).unwrap();
        }
        for (number, mut socket) in sockets.iter().enumerate() {
            let mut echoed = [0; size_of::<usize>()];
            socket.read_exact(&mut echoed).unwrap();
            assert_eq!(usize::from_be_bytes(echoed), number);
        }
    };
    exchange();
    // Half goes each way.
    assert_echoes(&connect(), 512);
    exchange();
    for node in [&laptop, &desk] {
        assert!(node.peak_memory() < 400 << 20, "{} held {}", node.name(), node.peak_memory());
    }
}
