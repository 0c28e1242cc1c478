//! Rows that wait in a file without a name, so that memory does not grow with a stream's length.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

pub struct Spool<T> {
    file: Option<BufWriter<File>>,
    rows: u64,
    row: PhantomData<T>,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self { file: None, rows: 0, row: PhantomData }
    }
}

impl<T: IntoBytes + TryFromBytes + Immutable> Spool<T> {
    pub fn add(&mut self, row: &T) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            // /tmp is often in memory.
            none => none.insert(BufWriter::with_capacity(
                1 << 16,
                tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile())?,
            )),
        };
        self.rows += 1;
        file.write_all(row.as_bytes())
    }

    pub fn for_each(&mut self, mut take: impl FnMut(T) -> io::Result<()>) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.seek(SeekFrom::Start(0))?;
        let (mut reader, mut bytes) =
            (BufReader::with_capacity(1 << 16, file.get_ref()), vec![0; size_of::<T>()]);
        for _ in 0..self.rows {
            reader.read_exact(&mut bytes)?;
            take(T::try_read_from_bytes(&bytes).map_err(|_| io::ErrorKind::InvalidData)?)?;
        }
        file.seek(SeekFrom::End(0)).map(drop)
    }
}
