//! Files made of frames, written and read one record at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::iter;

use protocol::codec::{Frame, MAX_BODY_BYTES, Message};

/// Appends `record`.
pub fn write(file: &mut impl Write, record: &impl Message) -> io::Result<()> {
    let frame = record.to_frame();
    file.write_all(&frame.header())?;
    file.write_all(&frame.body)
}

/// The records of the family `M` in `file`.
pub fn read<M: Message>(file: impl Read) -> impl Iterator<Item = io::Result<M>> {
    frames(file).filter_map(|frame| frame.and_then(|frame| decode(&frame)).transpose())
}

/// The frames in `file`, not yet decoded.
pub fn frames(file: impl Read) -> impl Iterator<Item = io::Result<Frame>> {
    let mut file = BufReader::new(file);
    iter::from_fn(move || next_frame(&mut file).transpose())
}

/// The record in `frame`, if it is of the family `M`.
pub fn decode<M: Message>(frame: &Frame) -> io::Result<Option<M>> {
    M::from_frame(frame).map_err(io::Error::other)
}

fn next_frame(file: &mut impl BufRead) -> io::Result<Option<Frame>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut header = [0; Frame::HEADER_BYTES];
    file.read_exact(&mut header)?;
    let (kind, length) = Frame::parse_header(header, MAX_BODY_BYTES).map_err(io::Error::other)?;
    let mut body = vec![0; length];
    file.read_exact(&mut body)?;
    Ok(Some(Frame { kind, body }))
}
