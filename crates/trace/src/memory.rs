//! Another process's memory.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use object::NativeEndian;
use object::elf::{ELFMAG, FileHeader64, ProgramHeader64};
use object::pod::{Pod, slice_from_all_bytes};

use crate::{Error, procfs};

/// It stays that of the program that ran when it was opened: after an `exec`, all access fails, unless
/// another process shares it.
pub struct Memory {
    file: File,
    /// It has random addresses, and so tells the program from the next.
    auxiliary_vector: Vec<u8>,
}

pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))
}

impl Memory {
    pub fn open(pid: u32) -> Result<Self, Error> {
        let tid = procfs::living_thread(pid)?;
        let auxiliary_vector = fs::read(format!("/proc/{tid}/auxv"))?;
        Ok(Self {
            file: File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?,
            auxiliary_vector,
        })
    }

    /// Whether the thread still runs that program.
    pub fn is_of(&self, tid: u32) -> bool {
        fs::read(format!("/proc/{tid}/auxv")).is_ok_and(|vector| vector == self.auxiliary_vector)
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, address)
    }

    /// Also writes code, and whatever else the process can only read.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    pub fn bytes(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        /// Lengths come from the process, which may have any rubbish there.
        const MOST: usize = 1 << 30;
        if length > MOST {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word)?;
        Ok(u64::from_ne_bytes(word))
    }

    pub fn words(&self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        Ok(words(&self.bytes(address, count.saturating_mul(8))?).collect())
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        self.write(address, object::pod::bytes_of_slice(words))
    }

    pub fn array<T: Pod>(&self, address: u64, count: usize) -> io::Result<Vec<T>> {
        let words = self.words(address, count.saturating_mul(size_of::<T>()).div_ceil(8))?;
        let bytes = &object::pod::bytes_of_slice(&words)[..count * size_of::<T>()];
        Ok(slice_from_all_bytes(bytes).map_err(|()| io::ErrorKind::InvalidData)?.to_vec())
    }

    /// The segments of the module whose ELF header is mapped at `start`.
    pub fn segments(&self, start: u64) -> io::Result<Vec<ProgramHeader64<NativeEndian>>> {
        let header = self.array::<FileHeader64<NativeEndian>>(start, 1)?[0];
        if header.e_ident.magic != ELFMAG {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let table = start.wrapping_add(header.e_phoff.get(NativeEndian));
        self.array(table, header.e_phnum.get(NativeEndian).into())
    }
}
