//! A mock of the UPnP gateway in a home's router, which forwards the port that it is asked to.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};

use super::{PATIENCE, Router, eventually_some};

const SERVICE: &str = "urn:schemas-upnp-org:service:WANIPConnection:1";
const ARGUMENTS: [&str; 4] =
    ["NewExternalPort", "NewProtocol", "NewInternalPort", "NewInternalClient"];

/// It listens on its router's LAN only, and answers only when it is told to.
#[derive(Debug)]
pub struct Gateway<'a> {
    router: &'a Router,
    search: UdpSocket,
    http: TcpListener,
}

impl<'a> Gateway<'a> {
    /// Starts to listen on `router`.
    pub fn on(router: &'a Router) -> Self {
        let open = || {
            let search = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 1900))?;
            search.join_multicast_v4(&Ipv4Addr::new(239, 255, 255, 250), &router.gateway())?;
            let http = TcpListener::bind((router.gateway(), 0))?;
            search.set_nonblocking(true).and(http.set_nonblocking(true))?;
            Ok::<_, std::io::Error>(Self { router, search, http })
        };
        router.on_network(open).expect("the gateway's sockets")
    }

    /// Whether a search waits for an answer.
    pub fn is_sought(&self) -> bool {
        !self.search.peek_from(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Answers until it has been asked to forward a port, and gives that port.
    pub fn forward_a_port(&self) -> u16 {
        eventually_some("the router is asked to forward a port", || {
            if let Ok((_, asker)) = self.search.recv_from(&mut [0; 512]) {
                let address = self.http.local_addr().expect("an address");
                let answer = format!("HTTP/1.1 200 OK\r\nLOCATION: http://{address}/root\r\n\r\n");
                self.search.send_to(answer.as_bytes(), asker).expect("an answer");
            }
            self.answer(self.http.accept().ok()?.0)
        })
    }

    fn answer(&self, mut stream: TcpStream) -> Option<u16> {
        let request = read_request(&stream)?;
        let field = |name: &str| request.split(&format!("<{name}>")).nth(1)?.split('<').next();
        let port = field("NewExternalPort").and_then(|port| port.parse().ok());
        let soap = |inner: &str| format!("<Envelope><Body>{inner}</Body></Envelope>");
        let body = if request.starts_with("GET /root") {
            format!(
                "<root><device><serviceList><service><serviceType>{SERVICE}</serviceType>\
                 <SCPDURL>/actions</SCPDURL><controlURL>/control</controlURL></service>\
                 </serviceList></device></root>"
            )
        } else if request.starts_with("GET /actions") {
            let argument =
                |name| format!("<argument><name>{name}</name><direction>in</direction></argument>");
            let arguments = ARGUMENTS.map(argument).concat();
            format!(
                "<scpd><actionList><action><name>AddPortMapping</name>\
                 <argumentList>{arguments}</argumentList></action></actionList></scpd>"
            )
        } else if let Some(port) = port {
            assert_eq!(field("NewInternalClient"), Some(&*self.router.inner.to_string()));
            assert_eq!(field("NewInternalPort"), field("NewExternalPort"));
            self.router.forward(port);
            soap("<AddPortMappingResponse/>")
        } else {
            soap(&format!(
                "<GetExternalIPAddressResponse><NewExternalIPAddress>{}</NewExternalIPAddress>\
                 </GetExternalIPAddressResponse>",
                self.router.public_ip()
            ))
        };
        let head =
            format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", body.len());
        write!(stream, "{head}\r\n\r\n{body}").ok()?;
        port
    }
}

/// The head and the body together.
fn read_request(stream: &TcpStream) -> Option<String> {
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request).ok()? > "\r\n".len() {}
    let length =
        request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
    Some(request)
}
