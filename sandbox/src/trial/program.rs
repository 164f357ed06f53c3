//! The only file of a trial's image: a static Linux program of about 200 bytes.
//!
//! For each of its arguments, an absolute path, it prints the first 64 bytes of that file, or an empty
//! line if it cannot read any. It is built here because a node may have no network, and no Linux
//! program to copy.

/// Where an image has it, without the first slash.
pub(crate) const PROGRAM_PATH: &str = "bin/trial";

#[rustfmt::skip]
const X86_64: &[u8] = &[
    0x5e,                         //       pop rsi                  argc
    0x5e,                         //       pop rsi                  argv[0]
    0x5e,                         // next: pop rsi
    0x48, 0x85, 0xf6,             //       test rsi, rsi
    0x74, 0x2b,                   //       jz done
    0x31, 0xd2,                   //       xor edx, edx             O_RDONLY
    0xb8, 0x01, 0x01, 0x00, 0x00, //       mov eax, 257             openat
    0x0f, 0x05,                   //       syscall
    0x89, 0xc7,                   //       mov edi, eax
    0x48, 0x8d, 0x74, 0x24, 0xc0, //       lea rsi, [rsp - 64]      the buffer
    0xc6, 0x06, 0x0a,             //       mov byte ptr [rsi], 10   a newline
    0xb2, 0x40,                   //       mov dl, 64
    0x31, 0xc0,                   //       xor eax, eax             read
    0x0f, 0x05,                   //       syscall
    0xb2, 0x01,                   //       mov dl, 1
    0x39, 0xd0,                   //       cmp eax, edx
    0x0f, 0x4f, 0xd0,             //       cmovg edx, eax           at least 1 byte
    0xbf, 0x01, 0x00, 0x00, 0x00, //       mov edi, 1
    0x89, 0xf8,                   //       mov eax, edi             write
    0x0f, 0x05,                   //       syscall
    0xeb, 0xcf,                   //       jmp next
    0x31, 0xff,                   // done: xor edi, edi
    0xb8, 0xe7, 0x00, 0x00, 0x00, //       mov eax, 231             exit_group
    0x0f, 0x05,                   //       syscall
];

#[rustfmt::skip]
const AARCH64: &[u8] = &[
    0xf3, 0x43, 0x00, 0x91, //       add x19, sp, 16          argv + 1
    0xff, 0x03, 0x01, 0xd1, //       sub sp, sp, 64           the buffer
    0x61, 0x86, 0x40, 0xf8, // next: ldr x1, [x19], 8
    0x01, 0x02, 0x00, 0xb4, //       cbz x1, done
    0x02, 0x00, 0x80, 0xd2, //       mov x2, 0                O_RDONLY
    0x08, 0x07, 0x80, 0xd2, //       mov x8, 56               openat
    0x01, 0x00, 0x00, 0xd4, //       svc 0
    0xe1, 0x03, 0x00, 0x91, //       mov x1, sp
    0x42, 0x01, 0x80, 0x52, //       mov w2, 10               a newline
    0x22, 0x00, 0x00, 0x39, //       strb w2, [x1]
    0x02, 0x08, 0x80, 0xd2, //       mov x2, 64
    0xe8, 0x07, 0x80, 0xd2, //       mov x8, 63               read
    0x01, 0x00, 0x00, 0xd4, //       svc 0
    0x1f, 0x04, 0x00, 0xf1, //       cmp x0, 1
    0x02, 0xc4, 0x9f, 0x9a, //       csinc x2, x0, xzr, gt    at least 1 byte
    0x20, 0x00, 0x80, 0xd2, //       mov x0, 1
    0x08, 0x08, 0x80, 0xd2, //       mov x8, 64               write
    0x01, 0x00, 0x00, 0xd4, //       svc 0
    0xf0, 0xff, 0xff, 0x17, //       b next
    0x00, 0x00, 0x80, 0xd2, // done: mov x0, 0
    0xc8, 0x0b, 0x80, 0xd2, //       mov x8, 94               exit_group
    0x01, 0x00, 0x00, 0xd4, //       svc 0
];

/// The program for this processor, as an ELF file with one segment.
pub(crate) fn program() -> Vec<u8> {
    const ADDRESS: u64 = 0x40_0000;
    const HEADER: u16 = 64;
    const SEGMENT: u16 = 56;
    let (machine, code) = if cfg!(target_arch = "aarch64") { (183, AARCH64) } else { (62, X86_64) };
    let start = u64::from(HEADER + SEGMENT);
    let size = start + code.len() as u64;

    // 64 bits, little-endian, version 1.
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // An executable for `machine`, version 1.
    file.extend([2, machine, 1, 0].map(u16::to_le_bytes).as_flattened());
    // The entry point, and the offsets of the segments and the sections.
    file.extend([ADDRESS + start, HEADER.into(), 0].map(u64::to_le_bytes).as_flattened());
    // No flags, the sizes of the two headers, one segment and no sections.
    file.extend([0, 0, HEADER, SEGMENT, 1, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
    // The segment is loaded, readable and executable, and is the whole file.
    file.extend([1, 5].map(u32::to_le_bytes).as_flattened());
    file.extend([0, ADDRESS, ADDRESS, size, size, 0x1_0000].map(u64::to_le_bytes).as_flattened());
    file.extend(code);
    file
}
