//! A loop's backlog.

use crate::backlog::{Backlog, Dialect};

/// The first byte picks an item, and the last line is also added as one.
///
/// A tick closes that item and no other, also for whoever reads the file anew. Adding keeps the old text.
pub fn backlog(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let open_items = |backlog: &Backlog| Vec::from_iter(backlog.open().map(|(_, item)| item.text.clone()));
    for dialect in [Dialect::AsWritten, Dialect::Strict] {
        let mut backlog = Backlog::parse(text.to_string(), dialect);
        let _ = (backlog.lacks_checkboxes(), backlog.copy_of_what_is_open());

        let mut longer = backlog.clone();
        longer.add(text.lines().last().unwrap_or_default());
        assert!(longer.text().starts_with(&*text));

        let mut expected = open_items(&backlog);
        if expected.is_empty() {
            continue;
        }
        let chosen = usize::from(data[0]) % expected.len();
        let (place, _) = backlog.open().nth(chosen).unwrap();
        let _ = backlog.context(place);
        backlog.tick_off(place);
        expected.remove(chosen);
        assert_eq!(open_items(&backlog), expected);
        let read_anew = Backlog::parse(backlog.text().to_owned(), dialect);
        assert_eq!(read_anew.open().count(), expected.len(), "{text:?} became {:?}", backlog.text());

        // The places of the other boxes have moved with the text.
        for place in Vec::from_iter(backlog.open().map(|(place, _)| place)) {
            backlog.tick_off(place);
        }
        let _ = backlog.lacks_checkboxes();
    }
}
