//! The `batch_pieces` table: a file's contents, as bytes or as lines. No file is ever read whole.

use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::store::Batches;
use crate::db::{self, BulkInsert, Connection, DbError};
use crate::types::Name;

/// The size of each piece of an upload but its last, so that an offset says which piece it is in.
pub(super) const PIECE_BYTES: usize = 64 << 10;
/// A download reads pieces until it has this much, or this many.
const BYTES_PER_READ: i64 = 256 << 10;
const PIECES_PER_READ: i64 = 256;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A file, a position and a content. One that is there already is left as it is.
pub(super) async fn insert_pieces(sql: &mut Connection, pieces: &[(&str, i64, &[u8])]) -> Result<(), DbError> {
    static INSERT: LazyLock<BulkInsert> = LazyLock::new(|| {
        BulkInsert::new(3, |_, rows| format!("INSERT INTO batch_pieces {rows} ON CONFLICT DO NOTHING"))
    });
    let inserted = INSERT.execute(sql, pieces, |&(file, position, content), values| {
        values.extend([file.into(), position.into(), content.into()]);
    });
    inserted.await.map(drop)
}

/// Where a line of an input file is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinePlace {
    /// How many lines that aren't blank come before it.
    pub index: u32,
    pub offset: u64,
}

/// A line that isn't blank, without its line break or a byte-order mark.
pub struct RawLine {
    pub place: LinePlace,
    /// Counted from 1 at the place where the reading began, blank lines included.
    pub number: u64,
    pub bytes: Bytes,
    /// The line goes on past `bytes`, so nothing after it can be read.
    pub is_too_long: bool,
}

/// The lines of an input file, or of a vendor's results, one at a time.
pub struct Lines<Reader = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>> {
    reader: Reader,
    next: LinePlace,
    number: u64,
    max_bytes: u64,
}

impl<Reader: AsyncBufRead + Unpin> Lines<Reader> {
    pub fn new(reader: Reader, max_bytes: usize) -> Self {
        Self { reader, next: LinePlace::default(), number: 0, max_bytes: max_bytes as u64 }
    }

    /// After an error, the reading must begin again.
    pub async fn next(&mut self) -> io::Result<Option<RawLine>> {
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = (&mut self.reader).take(self.max_bytes + 1).read_until(b'\n', &mut line).await? as u64;
            if length == 0 {
                return Ok(None);
            }
            let place = self.next;
            (self.number, self.next.offset) = (self.number + 1, place.offset + length);
            let is_too_long = length > self.max_bytes;
            if text_of(&line).is_empty() && !is_too_long {
                // A file may be nothing but blank lines.
                tokio::task::consume_budget().await;
                continue;
            }
            self.next.index += 1;
            let line = Bytes::from(line);
            let bytes = line.slice_ref(text_of(&line));
            return Ok(Some(RawLine { place, number: self.number, bytes, is_too_long }));
        }
    }

    /// Where the reading would go on.
    pub fn place(&self) -> LinePlace {
        self.next
    }
}

fn text_of(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii()
}

impl Batches {
    /// The lines of a file that has been checked, from this place on.
    pub fn lines_from(&self, file: &Name, from: LinePlace) -> Lines {
        self.lines(file, from, u32::MAX as usize)
    }

    /// The same for any upload, whose lines may be too long.
    pub fn lines(&self, file: &Name, from: LinePlace, max_bytes: usize) -> Lines {
        let start = (self.long_reads.clone(), file.clone(), from.offset as usize);
        let pieces = try_unfold(start, async |(db, file, offset)| {
            let query =
                db::query_scalar::<Vec<u8>>("SELECT content FROM batch_pieces WHERE file = $1 AND position = $2");
            let piece = query.bind(&*file).bind((offset / PIECE_BYTES) as i64).fetch_optional(db.pool()).await?;
            let piece = piece.filter(|piece| piece.len() > offset % PIECE_BYTES);
            let rest = piece.map(|piece| Bytes::from(piece).slice(offset % PIECE_BYTES..));
            Ok::<_, DbError>(rest.map(|rest| (rest.clone(), (db, file, offset + rest.len()))))
        });
        Lines { next: from, ..Lines::new(StreamReader::new(pieces.map_err(io::Error::other).boxed()), max_bytes) }
    }

    /// The bytes of any file.
    pub fn content(&self, file: &Name) -> BoxStream<'static, Result<Bytes, DbError>> {
        let parts = try_unfold((self.long_reads.clone(), file.clone(), 0), async |(db, file, from)| {
            let statement = "SELECT position, CAST(length(content) AS BIGINT) FROM batch_pieces
                WHERE file = $1 AND position >= $2 ORDER BY position LIMIT $3";
            let query = db::query_as::<(i64, i64)>(statement).bind(&*file).bind(from).bind(PIECES_PER_READ);
            let mut bytes = 0;
            let fitting = query.fetch_all(db.pool()).await?.into_iter().take_while(|(_, length)| {
                bytes += length;
                bytes - length < BYTES_PER_READ
            });
            let Some((last, _)) = fitting.last() else { return Ok(None) };
            let statement =
                "SELECT content FROM batch_pieces WHERE file = $1 AND position BETWEEN $2 AND $3 ORDER BY position";
            let query = db::query_scalar::<Vec<u8>>(statement).bind(&*file).bind(from).bind(last);
            Ok(Some((query.fetch_all(db.pool()).await?.concat().into(), (db, file, last + 1))))
        });
        parts.boxed()
    }
}
