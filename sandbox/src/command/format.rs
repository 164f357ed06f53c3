//! Tells from its first bytes what kind of program a file is.

/// How much of a file is read. Linkers put the loader's name well within it.
pub(crate) const HEAD_BYTES: u64 = 4096;
/// The most of a `#!` line that Linux reads.
const SHEBANG_BYTES: usize = 256;

/// ELF's numbers for processors, with the names that image platforms use.
const MACHINES: [(u64, &str); 9] = [
    (3, "386"),
    (8, "mips"),
    (21, "ppc64"),
    (22, "s390x"),
    (40, "arm"),
    (62, "amd64"),
    (183, "arm64"),
    (243, "riscv64"),
    (258, "loong64"),
];

/// What a file holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Format {
    /// It starts with `#!`. The words keep any carriage return, as they do for Linux.
    Script {
        interpreter: String,
        argument: String,
    },
    /// A Linux program. A static one has no loader.
    Elf {
        architecture: &'static str,
        loader: Option<String>,
    },
    /// A program for the operating system of this name.
    Foreign(&'static str),
    /// A shell can try to run it.
    Text,
    Data,
}

impl Format {
    pub fn of(head: &[u8]) -> Self {
        let is_text = !head.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == 0);
        match head {
            [b'#', b'!', ..] => {
                let line = String::from_utf8_lossy(&head[2..head.len().min(SHEBANG_BYTES)]);
                let line = line.split('\n').next().unwrap_or_default().trim_matches([' ', '\t']);
                let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((line, ""));
                let argument = argument.trim_start_matches([' ', '\t']).into();
                Self::Script { interpreter: interpreter.into(), argument }
            }
            [0x7f, b'E', b'L', b'F', ..] => Elf(head).format().unwrap_or(Self::Data),
            [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, ..8, ..] => {
                Self::Foreign("macOS")
            }
            _ if is_text => Self::Text,
            [b'M', b'Z', ..] => Self::Foreign("Windows"),
            _ => Self::Data,
        }
    }

    /// Whether its first bytes declare it to be a program.
    pub fn is_program(&self) -> bool {
        !matches!(self, Self::Text | Self::Data)
    }

    /// Whether its `#!` line names a program that cannot exist, since the name ends in a carriage
    /// return. After an option, some interpreters accept one.
    pub fn has_crlf_in_name(&self) -> bool {
        let Self::Script { interpreter, argument } = self else { return false };
        let is_env = interpreter.ends_with("/env") && !argument.starts_with('-');
        interpreter.ends_with('\r') || is_env && argument.ends_with('\r')
    }
}

/// The start of an ELF file.
struct Elf<'a>(&'a [u8]);

impl Elf<'_> {
    fn format(&self) -> Option<Format> {
        let machine = self.number(18, 2)?;
        let known = MACHINES.iter().find(|(number, _)| *number == machine);
        let architecture = known.map_or("another processor", |(_, name)| name);
        Some(Format::Elf { architecture, loader: self.loader() })
    }

    /// The path in the `PT_INTERP` program header.
    fn loader(&self) -> Option<String> {
        const PT_INTERP: u64 = 3;
        let word = if *self.0.get(4)? == 2 { 8 } else { 4 };
        let table = self.number(24 + word, word)?;
        let (size, count) = (self.number(30 + 3 * word, 2)?, self.number(32 + 3 * word, 2)?);
        let mut headers = (0..count).map_while(|index| table.checked_add(index * size));
        let header = headers.find(|header| self.number(*header, 4) == Some(PT_INTERP))?;
        let path = self.0.get(self.number(header + word, word)?.try_into().ok()?..)?;
        let path = std::ffi::CStr::from_bytes_until_nul(path).ok()?;
        Some(path.to_string_lossy().into())
    }

    fn number(&self, offset: u64, bytes: u64) -> Option<u64> {
        let bytes = self.0.get(offset.try_into().ok()?..)?.get(..bytes as usize)?.iter();
        let push = |number, byte: &u8| number << 8 | u64::from(*byte);
        let is_big_endian = *self.0.get(5)? == 2;
        Some(if is_big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
    }
}
