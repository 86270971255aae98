//! The journal's reader. The input is a segment, and each row found in it must be fit to store and to count.

use std::fs;

use spendgate::events::{Event, Row};
use spendgate::ledger::each_in_journal;
use spendgate::limits::tallies;

pub fn check(segment: &[u8]) {
    let data_dir = tempfile::tempdir().unwrap();
    fs::create_dir(data_dir.path().join("journal")).unwrap();
    // As a segment of the old format, which has no checksums for the fuzzer to guess, and of the new one.
    fs::write(data_dir.path().join("journal/000000000002.v2.log"), segment).unwrap();
    fs::write(data_dir.path().join("journal/000000000001.log"), segment).unwrap();
    let check_row = |row: &Row| {
        assert_eq!(row.id.time(), row.time);
        assert_eq!(serde_json::from_str::<Row>(&serde_json::to_string(row).unwrap()).unwrap(), *row);
        let event = Event::from(row.clone());
        event.who().subjects().for_each(|subject| tallies(&event, &subject).for_each(drop));
    };
    each_in_journal(data_dir.path(), check_row).unwrap();
}
