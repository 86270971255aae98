//! Transactions and replies as `transaction.lua` reads and writes them. Redis would spend most of its time on JSON.
//!
//! Everything is little-endian, for Lua's `struct`. A count is four bytes, a text is its length and its bytes, a stamp
//! is a double, and a number is two doubles. A record is stored as its stamp, its text and its numbers.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut};
use redis::Cmd;

use crate::counters::store::transaction::{
    EntryOp, MAX_NUMBER, Record, RecordOp, Stage, StoreReply, Transaction, Write,
};

/// In every key's name. Replicas with different ones would share nothing, so a new one rules out a rolling upgrade.
const FORMAT: u32 = 2;
const USUAL_TRANSACTION_BYTES: usize = 1024;
/// The bits in the low half of a number.
const LOW_BITS: u32 = 51;

/// All have one hash tag, so a cluster keeps them in one slot.
pub(super) struct Keys {
    /// A hash of the entries by id.
    pub entries: String,
    /// One sorted set of all the lists. A member is a list's name, a zero byte and an entry's id.
    lists: String,
    /// What comes before a record's name in its key.
    pub records: String,
}

impl Keys {
    /// `fleet` keeps installations that share a Redis apart.
    pub fn of(fleet: &str) -> Self {
        let key = |name| format!("{{spendgate:{FORMAT}:{fleet}}}:{name}");
        Self { entries: key("entries"), lists: key("lists"), records: key("record:") }
    }
}

/// The call of the script that has this hash.
pub(super) fn request(script: &str, keys: &Keys, batch: &[Arc<Transaction>]) -> Cmd {
    let names = || batch.iter().flat_map(|transaction| &transaction.records).map(|op| op.name.as_str());
    let mut call = redis::cmd("EVALSHA");
    call.arg(script).arg(2 + names().count()).arg(&keys.entries).arg(&keys.lists);
    names().fold(&mut call, |call, name| call.arg([&keys.records, name].concat()));
    let mut out = Encoder(Vec::with_capacity(USUAL_TRANSACTION_BYTES * batch.len()));
    for Transaction { records, entries, list, if_unlisted } in batch.iter().map(Arc::as_ref) {
        out.count(records.len()).count(entries.len()).text(list.as_deref().unwrap_or_default()).byte(*if_unlisted);
        records.iter().for_each(|op| out.record(op));
        entries.iter().for_each(|op| out.entry(op));
    }
    call.arg(out.0);
    // Each entry's body is an argument of its own. Lua would hash it again if it had to cut it out of a longer text.
    for op in batch.iter().flat_map(|transaction| &transaction.entries).filter(|op| op.to != Stage::Absent) {
        call.arg(&op.body);
    }
    call
}

/// The script gives one text, which has each transaction's records and then the rest of its reply.
pub(super) fn replies(batch: &[Arc<Transaction>], packed: &[u8]) -> anyhow::Result<Vec<StoreReply>> {
    let mut packed = Decoder(packed);
    let replies = batch.iter().map(|transaction| packed.reply(transaction)).collect::<anyhow::Result<_>>()?;
    ensure!(packed.0.is_empty(), "the script's reply is too long");
    Ok(replies)
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn record(&mut self, op: &RecordOp) {
        self.double(op.stamp.into()).count(op.ranges.len()).byte(op.write.is_some());
        for range in &op.ranges {
            self.count(range.index + 1).number(range.least).number(range.most);
        }
        let Some(Write { text, numbers, lifetime }) = &op.write else { return };
        match text {
            Some((stamp, text)) => self.count(8 + 4 + text.len()).double((*stamp).into()).text(text),
            None => self.text(""),
        };
        // As text, since Redis is slow to print a number.
        let mut digits = itoa::Buffer::new();
        self.text(lifetime.map_or("", |lifetime| digits.format(lifetime.as_millis())));
        // Most numbers stay as they are, and the script copies each run of those at once.
        let runs = numbers
            .chunk_by(|one, next| one.is_copy() && next.is_copy() && one.from.map(|index| index + 1) == next.from);
        self.count(runs.clone().count());
        for run in runs {
            let term = &run[0];
            self.count(term.from.map_or(0, |index| index + 1));
            if term.is_copy() {
                self.count(run.len());
            } else {
                self.count(0).number(term.floor.unwrap_or(-MAX_NUMBER)).number(term.add);
            }
        }
    }

    fn entry(&mut self, op: &EntryOp) {
        self.text(&op.id).byte(op.from.is_none()).byte(op.from.unwrap_or_default() as u8).byte(op.to as u8);
        self.text(&op.lists.iter().flat_map(|list| [list, "\0"]).collect::<String>());
    }

    fn number(&mut self, number: i128) -> &mut Self {
        let number = number.clamp(-2 * MAX_NUMBER, 2 * MAX_NUMBER);
        self.double(number >> LOW_BITS).double(number & ((1 << LOW_BITS) - 1))
    }

    fn double(&mut self, whole: i128) -> &mut Self {
        self.0.put_f64_le(whole as i64 as f64);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.count(text.len()).0.put_slice(text.as_bytes());
        self
    }

    fn count(&mut self, count: usize) -> &mut Self {
        self.0.put_u32_le(count as u32);
        self
    }

    fn byte(&mut self, byte: impl Into<u8>) -> &mut Self {
        self.0.push(byte.into());
        self
    }
}

struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    fn reply(&mut self, transaction: &Transaction) -> anyhow::Result<StoreReply> {
        let records = transaction.records.iter().map(|_| self.record()).collect::<anyhow::Result<_>>()?;
        let (is_applied, stage) = (self.0.try_get_u8()? == 1, self.0.try_get_u8()?);
        let stage = [Stage::Absent, Stage::Held, Stage::Ended].into_iter().nth(stage.into()).context("a bad stage")?;
        Ok(StoreReply { is_applied, records, stage, listed: self.each(Self::text)? })
    }

    fn record(&mut self) -> anyhow::Result<Record> {
        let (stamp, text) = (self.whole()?.try_into()?, self.text()?);
        Ok(Record { stamp, text, numbers: self.each(|it| Ok((it.whole()? << LOW_BITS) + it.whole()?))? })
    }

    /// The items that fill the next so many bytes.
    fn each<T>(&mut self, read: impl Fn(&mut Self) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
        let mut items = Self(self.bytes()?);
        std::iter::from_fn(|| (!items.0.is_empty()).then(|| read(&mut items))).collect()
    }

    fn whole(&mut self) -> anyhow::Result<i128> {
        Ok((self.0.try_get_f64_le()? as i64).into())
    }

    fn text(&mut self) -> anyhow::Result<String> {
        Ok(str::from_utf8(self.bytes()?)?.to_owned())
    }

    fn bytes(&mut self) -> anyhow::Result<&'a [u8]> {
        let length = self.0.try_get_u32_le()? as usize;
        self.0.split_off(..length).context("the script's reply is cut short")
    }
}
